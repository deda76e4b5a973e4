"""LSTM, GRU and RNN: their layers and directions."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass

from npurt._torch.graph import Attribute, Graph, Refusal, Value
from npurt._torch.registry import FLOATS, Rule, lowers


@dataclass(frozen=True)
class Cell:
    composition: str
    gates: list[int]  # PyTorch's, in the core op's order.
    attributes: Mapping[str, Attribute]


_CELLS = {
    "lstm": Cell("lstm", [0, 3, 1, 2], {}),
    "gru": Cell("gru", [1, 0, 2], {"linear_before_reset": 1}),
    "rnn_tanh": Cell("rnn", [0], {"f": "tanh"}),
    "rnn_relu": Cell("rnn", [0], {"f": "relu"}),
}


def _run_direction(
    cell: Cell, x: Value, states: list[Value], parameters: list[Value], reverse: bool
) -> list[Value]:
    """`x` has its steps first. Gives the output of each step, and the last states."""
    weights, recurrent, *biases = (p.compose("reorder_gates", order=cell.gates) for p in parameters)
    operands = (x, weights, recurrent, *(biases or (None, None)), *states)
    return x.graph.compose(cell.composition, *operands, reverse=reverse, **cell.attributes)


def recurrence(
    cell: Cell,
    g: Graph,
    x: Value,
    initial: Value | list[Value],
    parameters: list[Value],
    has_biases: bool,
    layers: int,
    dropout: float,
    training: bool,
    bidirectional: bool,
    batch_first: bool,
) -> list[Value]:
    directions, count = 1 + bidirectional, 4 if has_biases else 2
    if training and dropout and layers > 1:
        raise Refusal("it has dropout, as in training")
    if len(parameters) != layers * directions * count:
        raise Refusal("npurt has no LSTM with a projection")
    order = [1, 0, 2] if batch_first else [0, 1, 2]
    x = x.permute(order)
    stacks = initial if isinstance(initial, list) else [initial]
    finals = []
    for layer in range(layers):
        outputs = []
        for i in range(layer * directions, (layer + 1) * directions):
            states = [stack.slice(0, i, i + 1).squeeze([0]) for stack in stacks]
            own = parameters[i * count : (i + 1) * count]
            output, *last = _run_direction(cell, x, states, own, reverse=i % directions == 1)
            outputs.append(output)
            finals.append([state.unsqueeze([0]) for state in last])
        x = g.concat(outputs, 2)
    return [x.permute(order), *(g.concat(states, 0) for states in zip(*finals, strict=True))]


for name, cell in _CELLS.items():
    lowers(f"{name}.input", Rule.WIDEN, FLOATS)(functools.partial(recurrence, cell))
