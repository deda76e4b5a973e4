"""Splits an aten graph into parts for npurt, and a host graph that calls them and runs the rest.

A part is a run of consecutive ops that npurt has, so what stays in PyTorch keeps its order.

Views and arithmetic on sizes belong to neither side: each side repeats those that it needs. So only
tensors with storage of their own cross over, and a result that aliases another tensor in eager
PyTorch is a true view of it here.
"""

import itertools
import operator
from collections.abc import Callable, Collection, Iterable, Mapping

import torch
from torch.fx import Graph, GraphModule, Node

from npurt._options import OptionValue
from npurt._torch.lowering import SYMBOLIC, Lowering, traced
from npurt._torch.part import Part

aten = torch.ops.aten
_GIVEN = ("placeholder", "get_attr")


def _source(node: Node) -> Node:
    """The op that made a value, which may be one of several."""
    return _source(node.args[0]) if node.target is operator.getitem else node


def _is_repeatable(node: Node) -> bool:
    node = _source(node)
    if node.op != "call_function":
        return False
    if isinstance(traced(node), (*SYMBOLIC, int, float)):
        return node.target is not aten._local_scalar_dense.default
    return getattr(node.target, "is_view", False) or node.target is aten._unsafe_view.default


def _survey(graph: Graph) -> dict[Node, str]:
    """Why npurt refuses each op that it does. Only an attempt to lower them tells for certain."""
    lowering = Lowering(is_guarded=True)
    for node in graph.nodes:
        if node.op in _GIVEN:
            lowering.add_input(node, node.name)
    lowering.lower(node for node in graph.nodes if node.op == "call_function")
    return lowering.refusals


def _closure(nodes: Iterable[Node], joins: Callable[[Node], bool]) -> tuple[set[Node], set[Node]]:
    """The nodes with those before them that join, and what all of these read from outside."""
    inside, outside = set(nodes), set()
    pending = list(inside)
    while pending:
        for node in set(pending.pop().all_input_nodes) - inside:
            if joins(node):
                inside.add(node)
                pending.append(node)
            else:
                outside.add(node)
    return inside, outside


def _steps(
    graph: Graph,
    refusals: Collection[Node],
    weights: Collection[Node],
    options: Mapping[str, OptionValue],
) -> list[Part | list[Node]]:
    """The parts, and the runs of the host's own nodes, in their order."""

    def is_npurts(node: Node) -> bool:
        return node.op == "call_function" and _source(node) not in refusals

    position = {node: index for index, node in enumerate(graph.nodes)}.__getitem__
    repeatable = {node for node in graph.nodes if _is_repeatable(node)}
    anchored = [node for node in graph.nodes if node not in repeatable]
    # Constants come first, so that they cut no run in two.
    anchored.sort(key=lambda node: (node.op not in _GIVEN, position(_source(node))))
    runs = [list(run) for _, run in itertools.groupby(anchored, is_npurts)]

    steps: list[Part | list[Node]] = []
    needed: set[Node] = set()  # By the steps that follow.
    for run in reversed(runs):
        outputs = [node for node in run if node in needed]
        if is_npurts(run[0]) and outputs:
            nodes, inputs = _closure(run, lambda node: node in repeatable and is_npurts(node))
            ordered = sorted(nodes, key=position), sorted(inputs, key=position)
            steps.append(Part(*ordered, outputs, weights, options))
            needed |= inputs
            on_host = list(inputs & repeatable)
        else:
            steps.append(on_host := run)
        needed |= _closure(on_host, repeatable.__contains__)[1]
    return steps[::-1]


def _host_graph(steps: Iterable[Part | list[Node]]) -> Graph:
    host = Graph()
    copies: dict[Node, Node] = {}

    def copy(node: Node) -> Node:
        if node not in copies:
            copies[node] = host.node_copy(node, copy)
        return copies[node]

    for step in steps:
        if isinstance(step, Part):
            operands = [[copy(node) for node in nodes] for nodes in (step.weights, step.inputs)]
            results = host.call_function(step.run, tuple(operands))
            for index, node in enumerate(step.outputs):
                copies[node] = host.call_function(operator.getitem, (results, index))
        else:
            for node in step:
                copy(node)
    return host


def partition(
    module: GraphModule, weights: Collection[Node], options: Mapping[str, OptionValue]
) -> tuple[GraphModule, dict[Node, str]]:
    """Gives the host graph, and the ops that compute in it, each with the reason."""
    refusals = _survey(module.graph)
    host = _host_graph(_steps(module.graph, refusals, weights, options))
    # Arithmetic on sizes costs nothing, wherever it is done.
    noted = {node: why for node, why in refusals.items() if not isinstance(traced(node), SYMBOLIC)}
    return GraphModule(module, host), noted
