"""A graph of core ops under construction, and its values, which compose like tensors."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence

import sympy
import torch

from npurt import _native
from npurt._torch.weight_memory import address_of, checked_span

# Under ONNX's numbers.
DTYPE_NUMBERS = {
    torch.float32: 1,
    torch.uint8: 2,
    torch.int8: 3,
    torch.int16: 5,
    torch.int32: 6,
    torch.int64: 7,
    torch.bool: 9,
    torch.float16: 10,
    torch.float64: 11,
    torch.bfloat16: 16,
}
_DTYPES = {number: dtype for dtype, number in DTYPE_NUMBERS.items()}
_ABSENT = -1
TO_END = 2**63 - 1


class Refusal(Exception):
    """An op cannot be lowered as it is used. The message says why."""


def fixed_size(size: int | torch.SymInt) -> int | None:
    """A traced size as a number, unless it is dynamic."""
    if isinstance(size, int):
        return size
    return int(size.node.expr) if size.node.expr.is_Integer else None


def example_size(size: int | torch.SymInt) -> int | None:
    """What a size or stride was in the traced call, unless it depends on data."""
    return size if isinstance(size, int) else size.node.hint


def product(sizes: Sequence[Size]) -> Size:
    return functools.reduce(operator.mul, sizes, 1)


def _binary(op: str, reflected: bool = False) -> Callable[[Value, Operand], Value]:
    def method(self: Value, other: Operand) -> Value:
        other = self.graph.operand(other, self.dtype)
        return self.graph.add(op, other, self) if reflected else self.graph.add(op, self, other)

    return method


class Value:
    """A tensor of the graph. Its operators convert a number to its dtype, and promote nothing."""

    def __init__(self, graph: Graph, index: int, dtype: torch.dtype) -> None:
        self.graph = graph
        self.index = index
        self.dtype = dtype
        self.number: float | None = None  # Of a constant that was made from one.
        self.traced: object = None  # PyTorch's fake tensor or symbolic number, if it has one.
        self.matrix: Value | None = None  # The matrix that this is a batch of copies of.

    __add__, __radd__ = _binary("Add"), _binary("Add")
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", reflected=True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul")
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", reflected=True)
    __mod__, __rmod__ = _binary("Mod"), _binary("Mod", reflected=True)
    __lt__, __le__ = _binary("Less"), _binary("LessOrEqual")
    __gt__, __ge__ = _binary("Greater"), _binary("GreaterOrEqual")
    __and__, __or__, __xor__ = _binary("And"), _binary("Or"), _binary("Xor")
    equals, maximum, minimum = _binary("Equal"), _binary("Max"), _binary("Min")

    def __floordiv__(self, other: Size) -> Value:
        return (self - self % other) / other

    def __rfloordiv__(self, other: int) -> Value:
        return (other - other % self) / self

    def __neg__(self) -> Value:
        return self.apply("Neg")

    def __invert__(self) -> Value:
        return self.apply("Not")

    def __bool__(self) -> bool:
        raise Refusal("it needs a fixed number where the graph computes one")

    @functools.cached_property
    def fixed_sizes(self) -> tuple[int | None, ...]:
        """None stands for a size that is open."""
        if isinstance(self.traced, torch.Tensor):
            return tuple(map(fixed_size, self.traced.shape))
        return self.graph.inferred_sizes(self)

    @property
    def rank(self) -> int:
        return len(self.fixed_sizes)

    def axis(self, dim: int) -> int:
        return dim % max(self.rank, 1)

    def size(self, dim: int) -> Size:
        fixed = self.fixed_sizes[dim]
        return self.measured_size(dim) if fixed is None else fixed

    def measured_size(self, dim: int) -> Value:
        """The size in a run, whatever PyTorch traced."""
        return self.apply("Shape", start=self.axis(dim), end=self.axis(dim) + 1).squeeze([0])

    def sizes(self) -> list[Size]:
        return [self.size(axis) for axis in range(self.rank)]

    def apply(self, op: str, *others: Value | None, **attributes: Attribute) -> Value:
        return self.graph.add(op, self, *others, **attributes)

    def compose(self, name: str, *others: Value | None, **attributes: Attribute) -> Value:
        return self.graph.compose(name, self, *others, **attributes)[0]

    def to(self, dtype: torch.dtype) -> Value:
        if dtype == self.dtype:
            return self
        if self.dtype.is_floating_point and dtype in (torch.uint8, torch.int8, torch.int16):
            return self.to(torch.int32).to(dtype)  # PyTorch wraps, where a direct Cast saturates.
        return self.apply("Cast", to=DTYPE_NUMBERS[dtype])

    def sign_bit(self) -> Value:
        """Unlike `< 0`, it is true of -0 and of a negative NaN."""
        if not self.dtype.is_floating_point:
            return self.to(torch.int64) < 0
        bits = {2: torch.int16, 4: torch.int32, 8: torch.int64}[self.dtype.itemsize]
        return self.apply("BitCast", to=DTYPE_NUMBERS[bits]) < 0

    def where(self, chosen: Operand, other: Operand) -> Value:
        """`chosen` where this is true, else `other`. One of the two is a Value."""
        dtype = next(each.dtype for each in (chosen, other) if isinstance(each, Value))
        operands = (self.graph.operand(each, dtype) for each in (chosen, other))
        return self.apply("Where", *operands)

    def expecting(self, condition: Value, message: str) -> Value:
        """This value, in a run that fails unless all of `condition` is true."""
        return self.apply("Expect", condition, message=message)

    def reduce(self, op: str, axes: Sequence[int], keep: bool) -> Value:
        return self.apply(op, self.graph.integers(axes), keepdims=keep) if axes else self

    def reshape(self, sizes: Sequence[Size]) -> Value:
        return self.apply("Reshape", self.graph.integers(sizes), allowzero=1)

    def flatten(self) -> Value:
        return self.reshape([-1])

    def as_vector(self) -> Value:
        """Gives a scalar the axis that PyTorch lets ops run along."""
        return self if self.rank else self.unsqueeze([0])

    def expand(self, sizes: Sequence[Size]) -> Value:
        return self.apply("Expand", self.graph.integers(sizes))

    def squeeze(self, axes: Sequence[int]) -> Value:
        return self.apply("Squeeze", self.graph.integers(axes)) if axes else self

    def unsqueeze(self, axes: Sequence[int]) -> Value:
        return self.apply("Unsqueeze", self.graph.integers(axes)) if axes else self

    def along(self, axis: int, rank: int) -> Value:
        """Lets this value's first axis broadcast against `axis` of a tensor of that rank."""
        return self.unsqueeze(range(self.rank, rank - axis))

    def permute(self, order: Sequence[int]) -> Value:
        return self if list(order) == sorted(order) else self.apply("Transpose", perm=list(order))

    def unpermute(self, order: Sequence[int]) -> Value:
        return self.permute(sorted(range(len(order)), key=order.__getitem__))

    def slice(self, axis: int, start: Size, end: Size = TO_END, step: Size = 1) -> Value:
        return self.apply("Slice", *(self.graph.integers([n]) for n in (start, end, axis, step)))


Size = int | Value
Operand = float | Value
Attribute = float | str | Sequence[int]


def _indices(values: Sequence[Value | None]) -> list[int]:
    return [_ABSENT if value is None else value.index for value in values]


class Graph:
    def __init__(self, is_guarded: bool) -> None:
        self.native = _native.GraphBuilder()
        self.expected: object = None  # What PyTorch traced for the op that is being lowered.
        self.assertions: Value | None = None  # True, in a run that has passed them all.
        self.size_names: Mapping[sympy.Symbol, sympy.Symbol] = {}  # In place of PyTorch's symbols.
        self.is_guarded = is_guarded  # Dynamo traces again where a size is 0 or 1; export does not.
        self._borrowed: list[torch.Tensor] = []
        self._inputs: set[int] = set()
        self._extended_inputs: set[int] = set()
        self._lists: dict[tuple[Size, ...], Value] = {}

    @property
    def result(self) -> torch.Tensor:
        """The fake tensor for the op's first result."""
        return self.results[0]

    @property
    def results(self) -> Sequence[torch.Tensor]:
        """The fake tensors for all of the op's results."""
        return self.expected if isinstance(self.expected, tuple | list) else [self.expected]

    def input(self, name: str, dtype: torch.dtype, sizes: Sequence[int | torch.SymInt]) -> Value:
        declared = [(-1, self._name(s)) if (n := fixed_size(s)) is None else (n, "") for s in sizes]
        self._inputs.add(index := self.native.input(name, DTYPE_NUMBERS[dtype], declared))
        return Value(self, index, dtype)

    def _name(self, size: torch.SymInt) -> str:
        return str(size.node.expr.xreplace(self.size_names))

    def constant(self, name: str, tensor: torch.Tensor) -> Value:
        """A tensor on the CPU is read in place until the graph is finished."""
        checked_span(tensor)
        tensor = tensor.detach().resolve_neg().contiguous().cpu()
        self._borrowed.append(tensor)
        dtype = DTYPE_NUMBERS[tensor.dtype]
        index = self.native.borrow(name, dtype, tensor.shape, address_of(tensor))
        return Value(self, index, tensor.dtype)

    def operand(self, operand: Operand, dtype: torch.dtype) -> Value:
        if isinstance(operand, Value):
            return operand.to(dtype)
        if dtype.is_floating_point:
            index = self.native.reals(DTYPE_NUMBERS[dtype], [], [float(operand)])
        else:
            operand = int(bool(operand) if dtype == torch.bool else operand)
            if not -TO_END - 1 <= operand <= TO_END:
                raise Refusal(f"the number {operand} does not fit in int64")
            index = self.native.integers(DTYPE_NUMBERS[dtype], [], [operand])
        value = Value(self, index, dtype)
        value.number = operand
        return value

    def require(self, condition: Operand, message: str) -> None:
        """Makes a run fail unless all of `condition` is true."""
        earlier = self.operand(True if self.assertions is None else self.assertions, torch.bool)
        self.assertions = earlier.expecting(self.operand(condition, torch.bool), message)

    def reals(self, numbers: Sequence[float]) -> Value:
        index = self.native.reals(DTYPE_NUMBERS[torch.float32], [len(numbers)], numbers)
        return Value(self, index, torch.float32)

    def integers(self, numbers: Sequence[Size]) -> Value:
        key = tuple(numbers)
        if key not in self._lists:
            self._lists[key] = self._new_list(key)
        return self._lists[key]

    def _new_list(self, numbers: Sequence[Size]) -> Value:
        fixed = [number for number in numbers if isinstance(number, int)]
        if len(fixed) == len(numbers):
            index = self.native.integers(DTYPE_NUMBERS[torch.int64], [len(fixed)], fixed)
            return Value(self, index, torch.int64)
        return self.concat([self.operand(n, torch.int64).unsqueeze([0]) for n in numbers], 0)

    def iota(self, count: Size) -> Value:
        return self.add("Range", *(self.operand(n, torch.int64) for n in (0, count, 1)))

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        if len(parts) == 1:
            return parts[0]
        joined = self.add("Concat", *parts, axis=axis)
        if parts[0].index in self._inputs:
            self._extended_inputs.add(joined.index)
        return joined

    def extends_input(self, value: Value) -> bool:
        """Whether a tie would make it a cache."""
        return value.index in self._extended_inputs

    def add(self, op: str, *inputs: Value | None, **attributes: Attribute) -> Value:
        return self.add_multi(op, 1, *inputs, **attributes)[0]

    def add_multi(
        self, op: str, outputs: int, *inputs: Value | None, **attributes: Attribute
    ) -> list[Value]:
        return self._values(self.native.add(op, _indices(inputs), attributes, outputs))

    def compose(self, name: str, *inputs: Value | None, **attributes: Attribute) -> list[Value]:
        """Adds one of the compositions that graph/compose/named.cc lists."""
        return self._values(self.native.compose(name, _indices(inputs), attributes))

    def _values(self, results: Sequence[tuple[int, int]]) -> list[Value]:
        return [Value(self, index, _DTYPES[dtype]) for index, dtype in results]

    def inferred_sizes(self, value: Value) -> tuple[int | None, ...]:
        sizes = self.native.sizes(value.index)
        if sizes is None:
            raise Refusal("the rank of a value depends on data")
        return tuple(size if size >= 0 else None for size in sizes)
