"""A model of one ONNX node, for the lists of cases that bench/cpu/single_ops.py times."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET = 20

# A function's draw is an input of the model, an array is a constant, and None is left out.
Operand = Callable[[np.random.Generator], np.ndarray] | np.ndarray | None


@dataclass(frozen=True)
class SingleOp:
    op: str
    label: str
    operands: list[Operand]
    attributes: dict[str, Any] = field(default_factory=dict)
    outputs: int = 1
    open_axes: tuple[int, ...] = ()  # The model leaves the inputs' sizes along these open.

    def __str__(self) -> str:
        return f"{self.op}, {self.label}"

    def write(self, path: Path) -> dict[str, np.ndarray]:
        """Saves the model, and returns its inputs."""
        rng = np.random.default_rng(0)
        names = ["" if operand is None else f"x{i}" for i, operand in enumerate(self.operands)]
        named = dict(zip(names, self.operands, strict=True))
        inputs = {name: draw(rng) for name, draw in named.items() if callable(draw)}
        results = [f"y{i}" for i in range(self.outputs)]
        graph = helper.make_graph(
            [helper.make_node(self.op, names, results, **self.attributes)],
            self.op,
            [
                helper.make_tensor_value_info(
                    name,
                    helper.np_dtype_to_tensor_dtype(x.dtype),
                    [f"size{i}" if i in self.open_axes else n for i, n in enumerate(x.shape)],
                )
                for name, x in inputs.items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in results],
            [
                numpy_helper.from_array(x, name)
                for name, x in named.items()
                if isinstance(x, np.ndarray)
            ],
        )
        model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", OPSET)])
        onnx.save(onnx.shape_inference.infer_shapes(model, strict_mode=True), path)
        return inputs


def normal(*shape: int) -> Operand:
    return lambda rng: rng.standard_normal(shape, np.float32)


def uniform(low: float, high: float, *shape: int) -> Operand:
    return lambda rng: rng.uniform(low, high, shape).astype(np.float32)


def integers(end: int, *shape: int, dtype: type[np.integer] = np.int64) -> Operand:
    return lambda rng: rng.integers(end, size=shape).astype(dtype)
