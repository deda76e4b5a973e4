"""Splits an aten graph into parts for npurt, and a host graph that calls them and runs the rest.

A part is a run of consecutive ops that npurt has, so what stays in PyTorch keeps its order. They
are all on one device, and copies between devices are PyTorch's.

Views and arithmetic on sizes belong to neither side: each side repeats those that it needs. So only
tensors with storage of their own cross over, and a result that aliases another tensor in eager
PyTorch is a true view of it here.
"""

import functools
import operator
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass

import torch
from torch.fx import Graph, GraphModule, Node

from npurt._options import OptionValue
from npurt._torch import gpus
from npurt._torch.gpu_precision import wants_tf32
from npurt._torch.lowering import SYMBOLIC, Lowering, tensors_of, traced
from npurt._torch.part import Part

aten = torch.ops.aten
_GIVEN = ("placeholder", "get_attr")
_COPIES = (aten._to_copy.default, aten.copy.default, torch.ops.prims.device_put.default)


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


def _device(node: Node) -> torch.device | None:
    """Where an op runs. None for one on numbers alone."""
    return next((tensor.device for tensor in tensors_of(_source(node))), None)


def _crosses_devices(node: Node) -> bool:
    """An op on a GPU takes a CPU's tensor without axes as it takes a number."""
    own = _device(node)
    others = [tensor for tensor in tensors_of(node) if tensor.device != own]
    return any(x.device != gpus.CPU or x.dim() > 0 or node.target in _COPIES for x in others)


def _survey(graph: Graph) -> dict[Node, str]:
    """Why npurt refuses each op that it does. Only an attempt to lower them tells for certain."""
    lowering = Lowering(is_guarded=True)
    for node in graph.nodes:
        if node.op in _GIVEN:
            lowering.add_input(node, node.name)
    calls = [node for node in graph.nodes if node.op == "call_function"]
    lowering.lower(calls)
    crossing = [node for node in calls if node is _source(node) and _crosses_devices(node)]
    return dict.fromkeys(crossing, "its tensors are on several devices") | lowering.refusals


@dataclass
class _Run:
    """Consecutive nodes for one side. None stands for a need that none of them has."""

    nodes: list[Node]
    is_npurts: bool
    device: torch.device | None = None
    tf32: bool | None = None

    def absorb(self, later: "_Run") -> bool:
        needs = ((self.device, later.device), (self.tf32, later.tf32))
        if self.is_npurts != later.is_npurts or any(
            None not in (a, b) and a != b for a, b in needs
        ):
            return False
        self.nodes += later.nodes
        self.device = self.device or later.device
        self.tf32 = later.tf32 if self.tf32 is None else self.tf32
        return True


def _runs(
    nodes: Iterable[Node], is_npurts: Callable[[Node], bool], has_precision: bool
) -> list[_Run]:
    runs: list[_Run] = []
    for node in nodes:
        run = _Run([node], is_npurts(node))
        if run.is_npurts:
            run.device = _device(node)
        if run.device is not None and gpus.is_gpu(run.device) and not has_precision:
            run.tf32 = wants_tf32(node)
        if not (runs and runs[-1].absorb(run)):
            runs.append(run)
    return runs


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

    def joins(device: torch.device, node: Node) -> bool:
        return node in repeatable and is_npurts(node) and _device(node) in (None, device, gpus.CPU)

    steps: list[Part | list[Node]] = []
    needed: set[Node] = set()  # By the steps that follow.
    for each in reversed(_runs(anchored, is_npurts, "precision" in options)):
        run, device = each.nodes, each.device or gpus.CPU
        outputs = [node for node in run if node in needed]
        if each.is_npurts and outputs:
            nodes, inputs = _closure(run, functools.partial(joins, device))
            ordered = sorted(nodes, key=position), sorted(inputs, key=position)
            steps.append(Part(*ordered, outputs, weights, device, options))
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
    # Arithmetic on sizes costs nothing, wherever it is done, and a transfer computes nothing.
    noted = {
        node: why
        for node, why in refusals.items()
        if not isinstance(traced(node), SYMBOLIC)
        and not (node.target in _COPIES and _crosses_devices(node))
    }
    return GraphModule(module, host), noted
