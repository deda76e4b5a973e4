"""ONNX models of any node count, in the shapes that strain a converter and a planner.

Their tensors are tiny, so that the time goes to the graph and not to arithmetic.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

WIDTH = 16


class Builder:
    def __init__(self, node_count: int) -> None:
        self._node_count = node_count
        self._random = np.random.default_rng(0)
        self.model = helper.make_model(
            onnx.GraphProto(name="large"), opset_imports=[helper.make_opsetid("", 17)]
        )
        self._graph = self.model.graph

    def has_room(self) -> bool:
        return len(self._graph.node) < self._node_count

    def input(self, *sizes: int | str) -> str:
        name = f"x{len(self._graph.input)}"
        self._graph.input.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, sizes))
        return name

    def output(self, name: str) -> None:
        self._graph.output.add(name=name)

    def constant(self, array: np.ndarray[Any, Any]) -> str:
        name = f"w{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def weight(self, *sizes: int) -> str:
        return self.constant(self._random.random(sizes, np.float32) / WIDTH)

    def integers(self, *numbers: int) -> str:
        return self.constant(np.array(numbers, np.int64))

    def add(self, op: str, *inputs: str, **attributes: Any) -> str:  # noqa: ANN401
        name = f"t{len(self._graph.node)}"
        self._graph.node.append(helper.make_node(op, inputs, [name], **attributes))
        return name

    def linear(self, x: str) -> str:
        return self.add("Add", self.add("MatMul", x, self.weight(WIDTH, WIDTH)), self.weight(WIDTH))


def chain(b: Builder) -> None:
    x = b.input("batch", WIDTH)
    while b.has_room():
        x = b.add("Tanh", b.add("Add", x, b.weight(WIDTH)))
    b.output(x)


def views(b: Builder) -> None:
    x = b.add("Relu", b.input(4, 6))
    shape = b.integers(4, 6)
    while b.has_room():
        x = b.add("Reshape", b.add("Transpose", x), shape)
    b.output(b.add("Relu", x))


def fan_out(b: Builder) -> None:
    """One result is read by every branch, and all the branches' results are alive at once."""
    x = b.add("Tanh", b.input("batch", WIDTH))
    parts: list[str] = []
    while b.has_room():
        parts += [b.linear(x), b.add("LeakyRelu", x, alpha=1 / (len(parts) + 2))]
    b.output(b.add("Concat", *parts, axis=1))


def ports(b: Builder) -> None:
    """Each node has an input, an open size and an output of its own."""
    count = 0
    while b.has_room():
        b.output(b.add("Relu", b.input(f"size{(count := count + 1)}")))


def weights(b: Builder) -> None:
    x = b.input("batch", WIDTH)
    while b.has_room():
        x = b.linear(x)
    b.output(x)


def convolutions(b: Builder) -> None:
    """Residual blocks, with channels that do not fill their block."""
    channels = 6
    x = b.input(1, channels, "height", 8)
    while b.has_room():
        y = b.add("Conv", x, b.weight(channels, channels, 3, 3), pads=[1] * 4)
        y = b.add("BatchNormalization", y, *(b.weight(channels) for _ in range(4)))
        y = b.add("Conv", b.add("Relu", y), b.weight(channels, channels, 1, 1))
        x = b.add("Tanh", b.add("Add", x, y))
    b.output(x)


def transformer(b: Builder) -> None:
    """Encoder layers as exporters spell them. All read one mask."""
    x = b.input(1, "sequence", WIDTH)
    mask = b.add("Neg", b.input(1, 1, 1, "sequence"))

    def heads(x: str, *order: int) -> str:
        split = b.add("Reshape", b.linear(x), b.integers(0, 0, 2, WIDTH // 2))
        return b.add("Transpose", split, perm=order)

    def add_and_norm(x: str, y: str) -> str:
        return b.add("LayerNormalization", b.add("Add", x, y), b.weight(WIDTH), b.weight(WIDTH))

    while b.has_room():
        scores = b.add("MatMul", heads(x, 0, 2, 1, 3), heads(x, 0, 2, 3, 1))
        scores = b.add("Add", b.add("Mul", scores, b.constant(np.array(0.35, np.float32))), mask)
        y = b.add("MatMul", b.add("Softmax", scores), heads(x, 0, 2, 1, 3))
        y = b.add("Reshape", b.add("Transpose", y, perm=[0, 2, 1, 3]), b.integers(0, 0, WIDTH))
        x = add_and_norm(x, b.linear(y))
        x = add_and_norm(x, b.linear(b.add("Relu", b.linear(x))))
    b.output(x)


SHAPES: dict[str, Callable[[Builder], None]] = {
    shape.__name__: shape
    for shape in (chain, views, fan_out, ports, weights, convolutions, transformer)
}


def make(shape: str, node_count: int) -> onnx.ModelProto:
    """The last repeat of the shape may take the model a few nodes past the count."""
    builder = Builder(node_count)
    SHAPES[shape](builder)
    return builder.model
