"""npurt as an `onnx.backend`. The module itself will do wherever ONNX asks for a backend."""

import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from npurt._arrays import Array, Input
from npurt._error import Error
from npurt._model import Model, load
from npurt._options import OptionValue

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]

_Inputs = Sequence[Input] | Mapping[str, Input] | Array


class _Prepared(base.BackendRep):
    def __init__(self, model: Model) -> None:
        self._model = model
        self._results = base.namedtupledict("Outputs", [port.name for port in model.outputs])

    def run(self, inputs: _Inputs, **_: object) -> tuple[Array, ...]:
        if isinstance(inputs, Mapping):
            arrays = self._model.run(**inputs)
        else:
            arrays = self._model.run(*(inputs if isinstance(inputs, Sequence) else [inputs]))
        return self._results(*arrays)


def prepare(model: onnx.ModelProto, device: str = "CPU", **options: Any) -> base.BackendRep:  # noqa: ANN401
    """Loads the model. `options` are those of `npurt.load`."""
    if not re.fullmatch(r"CPU(:0)?|CUDA(:[0-9]{1,4})?", device):
        message = f"there is no device '{device}'; give 'CPU', 'CUDA' or, for one GPU, 'CUDA:1'"
        raise Error(message, "unsupported")
    name = "cpu" if device.startswith("CPU") else device.lower()
    # ONNX's runner passes a test's tolerances on to the backend.
    settings: dict[str, OptionValue] = {
        k: v for k, v in options.items() if k not in ("rtol", "atol")
    }
    return _Prepared(load(model.SerializeToString(), device=name, **settings))


def run_model(
    model: onnx.ModelProto, inputs: _Inputs, device: str = "CPU", **options: OptionValue
) -> tuple[Array, ...]:
    return prepare(model, device, **options).run(inputs)


def run_node(
    node: onnx.NodeProto,
    inputs: _Inputs,
    device: str = "CPU",
    outputs_info: object = None,
    opset_version: int | None = None,
    **options: OptionValue,
) -> tuple[Array, ...]:
    """Runs one node. Its outputs' types are inferred, so `outputs_info` is not read."""
    if not isinstance(inputs, Mapping):
        names = [name for name in node.input if name]
        given = inputs if isinstance(inputs, Sequence) else [inputs]
        if len(given) != len(names):
            raise Error(f"the node takes {len(names)} inputs, not {len(given)}")
        inputs = dict(zip(names, given, strict=True))
    arrays = {name: np.asarray(value) for name, value in inputs.items()}
    graph = helper.make_graph(
        [node],
        "node",
        [_declaration(name, array) for name, array in arrays.items()],
        [helper.make_empty_tensor_value_info(name) for name in node.output if name],
    )
    versions = {node.domain: 1, "": onnx.defs.onnx_opset_version()}
    versions[node.domain] = opset_version or versions[node.domain]
    opsets = [helper.make_opsetid(*item) for item in versions.items()]
    return run_model(helper.make_model(graph, opset_imports=opsets), arrays, device, **options)


def is_compatible(model: onnx.ModelProto, device: str = "CPU", **options: OptionValue) -> bool:
    """Whether npurt has all that the model needs. A damaged model raises `npurt.Error`."""
    try:
        prepare(model, device, **options)
    except Error as error:
        if error.code != "unsupported":
            raise
        return False
    return True


@functools.cache
def supports_device(device: str) -> bool:
    """Whether a model runs on the device here and now."""
    try:
        run_node(
            helper.make_node("Neg", ["x"], ["y"]),
            [np.ones(1, np.float32)],
            device,
            opset_version=13,
        )
    except Error:
        return False
    return True


def _declaration(name: str, array: Array) -> onnx.ValueInfoProto:
    dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
    return helper.make_tensor_value_info(name, dtype, array.shape)
