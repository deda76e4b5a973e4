#!/usr/bin/env python3
"""Writes small memory-bound models on 16 MB tensors, in ONNX's test layout, for compare.py."""

import argparse
import sys
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

sys.path.append(str(Path(__file__).resolve().parents[2] / "models"))
from data_sets import EXPORTED, MODEL_FILE, write_data_sets

SHAPE = (8, 512, 1024)

# A case may use any of these names. Those it uses become its inputs and its weights.
INPUTS = {"x": SHAPE, "z": SHAPE, "per_row": (*SHAPE[:2], 1), "per_item": (SHAPE[0], 1, SHAPE[2])}
WEIGHTS = {"scale": SHAPE[-1:], "bias": SHAPE[-1:]}
CONSTANTS: dict[str, np.ndarray] = {
    "half": np.array(0.5, np.float32),
    "one": np.array(1, np.float32),
    "two": np.array(2, np.float32),
    "root_two": np.array(np.sqrt(2), np.float32),
    "epsilon": np.array(1e-5, np.float32),
    "last_axis": np.array([-1], np.int64),
}

# Graph bodies in ONNX's text syntax, each computing y. Every chain has ten ops.
CASES = {
    "chain_arithmetic": """
        a = Mul(x, half)   b = Add(a, z)   c = Mul(b, b)   d = Sub(c, x)   e = Abs(d)
        f = Add(e, one)    g = Div(b, f)   h = Max(g, z)   i = Neg(h)      y = Add(i, x)
    """,
    "chain_transcendental": """
        a = Tanh(x)   b = Mul(a, z)    c = Exp(b)    d = Add(c, one)   e = Log(d)
        f = Sqrt(e)   g = Sigmoid(z)   h = Mul(f, g) i = Erf(h)        y = Sub(i, a)
    """,
    "chain_broadcast": """
        a = Mul(x, scale)   b = Add(a, bias)   c = Sub(b, per_row)   d = Mul(c, per_item)
        e = Relu(d)         f = Add(e, x)      g = Mul(f, per_row)   h = Min(g, two)
        i = Add(h, per_item)                   y = Mul(i, half)
    """,
    "chain_select": """
        a = Greater(x, z)   b = Mul(x, scale)   c = Sub(z, bias)     d = Where(a, b, c)
        e = Abs(d)          f = Less(e, one)    g = Mul(d, d)        h = Where(f, g, e)
        i = Sub(h, half)    y = Relu(i)
    """,
    "chain_reduce": """
        a = Add(x, z)   b = ReduceMean(a, last_axis)   c = Sub(a, b)     d = Abs(c)
        e = ReduceMax(d, last_axis)                    f = Add(e, epsilon)
        g = Div(c, f)   h = Mul(g, scale)              i = Add(h, bias)  y = Relu(i)
    """,
    "chain_transpose": """
        a = Mul(x, scale)   b = Sigmoid(a)   c = Mul(a, b)     d = Add(c, z)   e = Mul(d, d)
        f = ReduceSum(e, last_axis)          g = Sqrt(f)       h = Div(d, g)   i = Add(h, bias)
        y = Transpose<perm = [1, 0, 2]>(i)
    """,
    "softmax": "y = Softmax<axis = -1>(x)",
    "softmax_decomposed": """
        peak = ReduceMax(x, last_axis)   shifted = Sub(x, peak)   powers = Exp(shifted)
        total = ReduceSum(powers, last_axis)                      y = Div(powers, total)
    """,
    "rms_norm": """
        squares = Pow(x, two)   mean = ReduceMean(squares, last_axis)   safe = Add(mean, epsilon)
        rms = Sqrt(safe)        unit = Div(x, rms)                      y = Mul(unit, scale)
    """,
    "bias_gelu": """
        biased = Add(x, bias)    scaled = Div(biased, root_two)   erf = Erf(scaled)
        gate = Add(erf, one)     gated = Mul(biased, gate)        y = Mul(gated, half)
    """,
}


def write_case(name: str, folder: Path) -> None:
    rng = np.random.default_rng(0)
    graph = onnx.parser.parse_graph(f"{name} () => (float[?, ?, ?] y) {{ {CASES[name]} }}")
    used = {operand for node in graph.node for operand in node.input}

    def draw(shapes: Mapping[str, tuple[int, ...]]) -> dict[str, np.ndarray]:
        return {key: rng.standard_normal(shapes[key], np.float32) for key in shapes if key in used}

    feed = draw(INPUTS)
    for key, array in feed.items():
        graph.input.append(
            onnx.helper.make_tensor_value_info(key, onnx.TensorProto.FLOAT, array.shape)
        )
    for key, array in (draw(WEIGHTS) | CONSTANTS).items():
        if key in used:
            graph.initializer.append(numpy_helper.from_array(array, key))
    model = onnx.helper.make_model_gen_version(
        graph, opset_imports=[onnx.helper.make_opsetid("", 18)]
    )
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(onnx.shape_inference.infer_shapes(model, strict_mode=True), folder / MODEL_FILE)
    write_data_sets(folder, [feed])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "-o", "--output", type=Path, default=EXPORTED / "fusion", help="the parent folder"
    )
    output = parser.parse_args().output
    for name in CASES:
        write_case(name, output / name)
        print(output / name)


if __name__ == "__main__":
    main()
