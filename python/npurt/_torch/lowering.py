"""Walks an aten graph, and builds the graph of core ops that computes the same."""

import copy
import math
import operator
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch.fx import Node
from torch.utils import _pytree as pytree

from npurt import _native
from npurt._error import Error
from npurt._model import Model
from npurt._options import OptionValue, native_options
from npurt._torch import gpus, ops  # noqa: F401 (ops fills the registry)
from npurt._torch.graph import DTYPE_NUMBERS, Graph, Refusal, Value
from npurt._torch.registry import lower_call, op_name, traced_dtype

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def traced(node: Node) -> Any:  # noqa: ANN401
    """The fake tensors or symbolic numbers that PyTorch computed for a node."""
    return node.meta.get("val")


def _results_in_use(node: Node) -> object:
    """Of several, the first and those that are read. Others may be such as a generator's state."""
    results = traced(node)
    if not isinstance(results, list | tuple) or any(
        user.target is not operator.getitem for user in node.users
    ):
        return results
    return [*results[:1], *(results[user.args[1]] for user in node.users if user.users)]


def tensors_of(node: Node) -> list[torch.Tensor]:
    """Its results, and then its operands."""
    values = pytree.tree_leaves([_results_in_use(node), *map(traced, node.all_input_nodes)])
    return [value for value in values if isinstance(value, torch.Tensor)]


def depends_on_data(node: Node) -> bool:
    """Whether it reads a number that the data decide.

    Tracing puts another number in its place once an assertion says that the two are equal, so only
    by computing it can the assertion fail.
    """
    if node.target is torch.ops.aten.sym_size.int:
        return torch.Tag.dynamic_output_shape in getattr(node.args[0].target, "tags", ())
    return node.target is torch.ops.aten._local_scalar_dense.default


def obstacle(value: object) -> str | None:
    """Why npurt cannot hold this, or some part of it."""
    if isinstance(value, torch.Tensor):
        if value.dtype not in DTYPE_NUMBERS:
            return f"npurt does not take {value.dtype} from PyTorch"
        if value.device.type != "cpu" and not gpus.is_gpu(value.device):
            return f"a tensor is on the device '{value.device}', not on the CPU or an NVIDIA GPU"
        if value.layout != torch.strided or value.is_nested or value.is_neg():
            return "a tensor is sparse, nested or lazily negated"
    elif isinstance(value, list | tuple):
        return next(filter(None, map(obstacle, value)), None)
    elif isinstance(value, complex):
        return "npurt has no complex numbers"
    return None


def _tagged(value: Value, expected: object) -> Value:
    value = copy.copy(value)
    vars(value).pop("fixed_sizes", None)
    value.traced = expected
    return value


class Lowering:
    """Add the inputs and constants, lower the nodes in their order, and finish."""

    def __init__(self, is_guarded: bool = False) -> None:
        self.graph = Graph(is_guarded)
        self.refusals: dict[Node, str] = {}
        self._values: dict[Node, Any] = {}
        # An input and an axis for each expression that is the size of one.
        self._axes: dict[object, tuple[Value, int]] = {}

    def add_input(self, node: Node, name: str) -> None:
        self._values[node] = value = self._port(traced(node), name)
        if not isinstance(value, Value):
            return
        for axis, size in enumerate(getattr(traced(node), "shape", ())):
            if isinstance(size, torch.SymInt):
                self._axes.setdefault(size.node.expr, (value, axis))

    def add_constant(self, node: Node, name: str, constant: object) -> None:
        if obstacle(constant) is not None:
            constant = None
        elif isinstance(constant, torch.Tensor):
            constant = _tagged(self.graph.constant(name, constant), constant)
        self._values[node] = constant

    def add_size(self, node: Node) -> bool:
        """Defines a symbolic integer that is fixed or is an input's size. False for any other."""
        if not isinstance(traced(node), torch.SymInt):
            return False
        expression = traced(node).node.expr
        if expression.is_Integer:
            self._values[node] = int(expression)
        elif expression in self._axes:
            value, axis = self._axes[expression]
            size = self.graph.operand(value.size(axis), torch.int64)
            self._values[node] = _tagged(size, traced(node))
        else:
            return False
        return True

    def value(self, node: Node) -> Value:
        value = self._values[node]
        return self.graph.operand(value, traced_dtype(traced(node)))

    def lower(self, nodes: Iterable[Node]) -> None:
        """An op that is refused is noted and gives way to an input, so that all such are found."""
        for node in nodes:
            if node.target is operator.getitem:
                source, index = node.args
                self._values[node] = self._values[source] and self._values[source][index]
            elif depends_on_data(node) or not self.add_size(node):
                try:
                    self._values[node] = self._call(node)
                except (Refusal, Error) as reason:
                    self.refusals[node] = str(reason)
                    self._values[node] = self._port(traced(node), node.name)

    def finish(self, outputs: Mapping[str, Value], options: Mapping[str, OptionValue]) -> Model:
        self._add_outputs(outputs)
        return Model(self.graph.native.finish(native_options(options)), options)

    def release(self, outputs: Mapping[str, Value]) -> _native.Graph:
        """In place of `finish`: the graph as an importer gives it, with its own weights."""
        self._add_outputs(outputs)
        return self.graph.native.release()

    def _add_outputs(self, outputs: Mapping[str, Value]) -> None:
        outputs = dict(outputs)
        if self.graph.assertions is not None:
            # They run only if an output needs them, and the one that does is copied.
            carrier = min(outputs, key=lambda name: _cost_of_copy(outputs[name]))
            outputs[carrier] = outputs[carrier].expecting(self.graph.assertions, "")
        for name, value in outputs.items():
            self.graph.native.output(name, value.index)

    def _port(self, expected: object, name: str) -> object:
        if isinstance(expected, list | tuple):
            return [self._port(each, name) for each in expected]
        if obstacle(expected) or not isinstance(expected, (torch.Tensor, *SYMBOLIC)):
            return expected if isinstance(expected, int | float) else None
        port = self.graph.input(name, traced_dtype(expected), getattr(expected, "shape", ()))
        return _tagged(port, expected)

    def _call(self, node: Node) -> object:
        expected = traced(node)
        operands = [traced(each) for each in node.all_input_nodes]
        if reason := obstacle(
            [_results_in_use(node), *operands, *node.args, *node.kwargs.values()]
        ):
            raise Refusal(reason)
        self.graph.native.set_origin(node.name)
        args = [self._argument(arg) for arg in node.args]
        kwargs = {name: self._argument(arg) for name, arg in node.kwargs.items()}
        result: Any = lower_call(self.graph, node.target, args, kwargs, expected)
        if not isinstance(result, list | tuple):
            return None if expected is None else self._conform(result, expected, node.name)
        results: list[object] = [None] * len(result)
        for user in node.users:
            if user.target is not operator.getitem:
                results = [self._conform(*pair, "") for pair in zip(result, expected, strict=True)]
            elif user.users:
                index = user.args[1]
                results[index] = self._conform(result[index], expected[index], user.name)
        return results

    def _argument(self, arg: object) -> object:
        if isinstance(arg, list | tuple):
            return [self._argument(each) for each in arg]
        # What has no value, such as a subgraph, is read only by ops that are refused.
        return self._values.get(arg) if isinstance(arg, Node) else arg

    def _conform(self, result: Any, expected: object, name: str) -> object:  # noqa: ANN401
        """Gives a result PyTorch's dtype, and refuses it if its sizes are not PyTorch's."""
        result = result() if callable(result) else result
        if result is None:
            raise Refusal("npurt computes only its main result, and the graph reads another")
        if not isinstance(result, Value):
            return result
        sizes = self.graph.inferred_sizes(result)
        wanted = tuple(getattr(expected, "shape", ()))
        if not wanted and sizes == (1,):
            result, sizes = result.squeeze([0]), ()
        if len(sizes) != len(wanted) or any(
            size is not None and isinstance(other, int) and size != other
            for size, other in zip(sizes, wanted, strict=True)
        ):
            raise Refusal(f"npurt would give the sizes {sizes}, where PyTorch gives {wanted}")
        result = result.to(traced_dtype(expected))
        self.graph.native.name(result.index, name)
        return _tagged(result, expected)


def _cost_of_copy(value: Value) -> float:
    if value.graph.extends_input(value):
        return math.inf  # It could no longer grow in place, or be rewound.
    cost = value.dtype.itemsize
    for size in value.fixed_sizes:
        cost *= 64 if size is None else size
    return cost


def describe_refusals(refusals: Mapping[Node, str]) -> str:
    """A line for each op and reason."""
    groups: dict[tuple[str, str], list[Node]] = {}
    for node, reason in refusals.items():
        groups.setdefault((op_name(node.target), reason), []).append(node)
    lines = []
    for (name, reason), nodes in groups.items():
        others = f" and {len(nodes) - 1} more" if len(nodes) > 1 else ""
        lines.append(f"  {name}, at '{nodes[0].name}'{others}: {reason}")
    return "\n".join(lines)
