"""LSTM, GRU and RNN. A direction of a layer is one product for all steps, then a recurrence."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass

from npurt._torch.graph import Attribute, Graph, Refusal, Value
from npurt._torch.ops.products import linear
from npurt._torch.registry import FLOATS, Rule, lowers


@dataclass(frozen=True)
class Cell:
    op: str
    gates: list[int]  # PyTorch's, in the core op's order.
    attributes: Mapping[str, Attribute]


_CELLS = {
    "lstm": Cell("Lstm", [0, 3, 1, 2], {}),
    "gru": Cell("Gru", [1, 0, 2], {"linear_before_reset": 1}),
    "rnn_tanh": Cell("Rnn", [0], {"f": "tanh"}),
    "rnn_relu": Cell("Rnn", [0], {"f": "relu"}),
}


def _run_direction(
    cell: Cell, x: Value, states: list[Value], parameters: list[Value], reverse: bool
) -> list[Value]:
    """`x` has its steps first. Gives the output of each step, and the last states."""
    g, width = x.graph, states[0].size(-1)
    weights, recurrent, *biases = (
        g.concat([each.slice(0, gate * width, (gate + 1) * width) for gate in cell.gates], 0)
        for each in parameters
    )
    extra = states[1:]
    if biases and cell.op == "Gru":
        # The reset gate scales the candidate's recurrent bias, which so stays in the recurrence.
        extra = [biases[1].slice(0, 2 * width)]
        biases[1] = biases[1].slice(0, 0, 2 * width).apply("Pad", g.integers([0, width]))
    projected = linear(g, x, weights, biases[0] + biases[1] if biases else None)
    operands = (projected, recurrent, states[0], None, *extra)
    return g.add_multi(cell.op, 1 + len(states), *operands, reverse=reverse, **cell.attributes)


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
