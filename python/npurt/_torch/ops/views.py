"""Ops whose result is a view of their operand."""

import itertools

import torch

from npurt._torch.graph import TO_END, Graph, Refusal, Size, Value, example_size, fixed_size
from npurt._torch.registry import lowers

lowers("alias detach")(lambda g, x: x)
lowers("permute")(lambda g, x, dims: x.permute([x.axis(dim) for dim in dims]))
lowers("t")(lambda g, x: x.permute(range(x.rank)[::-1]))
lowers("unsqueeze")(lambda g, x, dim: x.unsqueeze([dim]))


def _resolved(g: Graph, sizes: list[Size]) -> list[Size]:
    """Prefers the fixed sizes that PyTorch traced, as npurt may be unable to prove them."""
    pairs = zip(map(fixed_size, g.result.shape), sizes, strict=True)
    return [fixed if isinstance(fixed, int) else size for fixed, size in pairs]


@lowers("view reshape _unsafe_view")
def view(g: Graph, x: Value, sizes: list[Size]) -> Value:
    result = x.reshape(_resolved(g, sizes))
    if x.matrix is not None and result.fixed_sizes[-2:] == x.matrix.fixed_sizes:
        result.matrix = x.matrix
    return result


@lowers("expand")
def expand(g: Graph, x: Value, sizes: list[Size], implicit: bool) -> Value:
    result = x.expand([1 if size == -1 else size for size in _resolved(g, sizes)])
    if x.rank == 2 and None not in x.fixed_sizes and result.fixed_sizes[-2:] == x.fixed_sizes:
        result.matrix = x
    return result


@lowers("transpose.int")
def transpose(g: Graph, x: Value, first: int, second: int) -> Value:
    swapped = {x.axis(first): x.axis(second), x.axis(second): x.axis(first)}
    return x.permute([swapped.get(axis, axis) for axis in range(x.rank)])


def _may_be_one(g: Graph, x: Value, axis: int) -> bool:
    source: torch.Tensor = x.traced
    return not g.is_guarded or example_size(source.shape[axis]) is None


@lowers("squeeze squeeze.dim squeeze.dims")
def squeeze(g: Graph, x: Value, dims: list[int] | int | None = None) -> Value:
    listed = range(x.rank) if dims is None else [dims] if isinstance(dims, int) else dims
    axes = [x.axis(dim) for dim in listed if x.rank]
    for axis in axes:
        # Tracing keeps a dynamic axis, and all that follows has the result's rank built in.
        if x.fixed_sizes[axis] is None and _may_be_one(g, x, axis):
            problem = f"squeeze() would remove axis {axis}, which it kept while that was traced"
            remedy = "name only the axes to remove, or trace with that size fixed at 1"
            g.require(~x.measured_size(axis).equals(1), f"{problem}; {remedy}")
    return x.squeeze([axis for axis in axes if x.fixed_sizes[axis] == 1])


@lowers("slice.Tensor")
def slice_axis(
    g: Graph, x: Value, dim: int, start: Size | None, end: Size | None, step: Size
) -> Value:
    return x.slice(dim, 0 if start is None else start, TO_END if end is None else end, step)


@lowers("select.int")
def select(g: Graph, x: Value, dim: int, index: Size) -> Value:
    if isinstance(index, Value):
        return x.apply("Gather", index, axis=dim)
    return x.slice(dim, index, index + 1 or TO_END).squeeze([dim])


@lowers("unbind.int")
def unbind(g: Graph, x: Value, dim: int) -> list[Value]:
    return [select(g, x, dim, index) for index in range(len(g.results))]


@lowers("split_with_sizes")
def split_with_sizes(g: Graph, x: Value, sizes: list[Size], dim: int) -> list[Value]:
    edges = itertools.accumulate(sizes, initial=0)
    return [x.slice(dim, start, end) for start, end in itertools.pairwise(edges)]


@lowers("split.Tensor")
def split(g: Graph, x: Value, size: Size, dim: int) -> list[Value]:
    return split_with_sizes(g, x, [size] * len(g.results), dim)


@lowers("unfold")
def unfold(g: Graph, x: Value, dim: int, size: int, step: int) -> Value:
    if x.rank == 0:
        return x.expand([size])
    axis = x.axis(dim)
    starts = g.iota((x.size(axis) - size) // step + 1) * step
    windows = x.apply("Gather", starts.unsqueeze([1]) + g.iota(size), axis=axis)
    return windows.permute([*range(axis + 1), *range(axis + 2, x.rank + 1), axis + 1])


@lowers("diagonal")
def diagonal(g: Graph, x: Value, offset: int, first: int, second: int) -> Value:
    pair = [x.axis(first), x.axis(second)]
    x = x.permute([axis for axis in range(x.rank) if axis not in pair] + pair)
    x = x.slice(-1 if offset > 0 else -2, abs(offset))
    *batch, rows, columns = x.sizes()
    positions = g.iota(g.operand(rows, torch.int64).minimum(columns)) * (columns + 1)
    return x.reshape([*batch, rows * columns]).apply("Gather", positions, axis=-1)


def _steps(tensor: torch.Tensor) -> list[tuple[str, str]]:
    """The size and stride of each axis with several elements, as text: `==` would add guards."""
    pairs = zip(map(str, tensor.shape), map(str, tensor.stride()), strict=True)
    return [pair for pair in pairs if pair[0] != "1"]


@lowers("as_strided")
def as_strided(
    g: Graph, x: Value, sizes: list[Size], strides: list[Size], offset: Size | None
) -> Value:
    source: torch.Tensor = x.traced
    if offset is not None:
        # An offset counts from the start of the storage, which npurt does not see.
        raise Refusal("it has a storage offset")
    if _steps(source) == _steps(g.result):
        return x.reshape(sizes)
    if None in x.fixed_sizes or not all(isinstance(n, int) for n in (*sizes, *strides)):
        raise Refusal("its sizes or strides are dynamic")
    order = sorted(range(x.rank), key=source.stride, reverse=True)
    last = sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))
    if not source.permute(order).is_contiguous() or last >= max(source.numel(), 1):
        raise Refusal("it may read storage that lies outside its operand")
    positions = g.operand(0, torch.int64)
    for size, stride in zip(sizes, strides, strict=True):
        positions = positions.unsqueeze([-1]) + g.iota(size) * stride
    return x.permute(order).flatten().apply("Gather", positions)
