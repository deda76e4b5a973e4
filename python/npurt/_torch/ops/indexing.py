"""Gathers and scatters."""

import functools
import math
from dataclasses import dataclass

import torch

from npurt._torch.graph import Graph, Size, Value, product
from npurt._torch.ops.views import diagonal, slice_axis
from npurt._torch.registry import NUMBERS, Rule, lowers

_MASKS = (torch.bool, torch.uint8)


def _from_start(index: Value) -> Value:
    """The core ops count a negative index from the end, where these of PyTorch raise."""
    return index.expecting(index >= 0, "an index is negative")


@lowers("embedding")
def embedding(g: Graph, table: Value, index: Value, *_: object) -> Value:
    return table.apply("Gather", _from_start(index))


@lowers("index_select")
def index_select(g: Graph, x: Value, dim: int, index: Value) -> Value:
    return x.as_vector().apply("Gather", _from_start(index).as_vector(), axis=dim)


@lowers("gather")
def gather(g: Graph, x: Value, dim: int, index: Value, sparse_grad: bool) -> Value:
    return x.as_vector().apply("GatherElements", _from_start(index).as_vector(), axis=dim)


def _coordinates(x: Value) -> Value:
    """Those of the elements that are not zero, as [rank, count]."""
    padded, count = x.graph.add_multi("NonZero", 2, x.as_vector())
    return padded.slice(0, 0, x.rank).slice(1, 0, count.squeeze([0]))


@lowers("nonzero")
def nonzero(g: Graph, x: Value) -> Value:
    return _coordinates(x).permute([1, 0])


@dataclass
class _Selection:
    """A subscript of tensors, in the terms of GatherND and ScatterND."""

    order: list[int]  # Brings the indexed axes to the front.
    tuples: Value
    arrangement: list[int]  # Takes what is gathered to PyTorch's order of axes.


def _indices_by_axis(subscript: list[Value | None]) -> dict[int, Value]:
    indices: list[Value | None] = []
    for index in subscript:
        if index is not None and index.dtype in _MASKS:
            rows = _coordinates(index)
            indices += [rows.slice(0, row, row + 1).squeeze([0]) for row in range(index.rank)]
        else:
            indices.append(None if index is None else index.to(torch.int64))
    return {axis: index for axis, index in enumerate(indices) if index is not None}


def _select(x: Value, indices: dict[int, Value]) -> _Selection:
    axes = list(indices)
    sizes = functools.reduce(Value.__add__, indices.values()).sizes()
    tuples = x.graph.concat([index.expand(sizes).unsqueeze([-1]) for index in indices.values()], -1)
    others = [axis for axis in range(x.rank) if axis not in indices]
    # The indices' own axes stay in the place of the indexed ones if those are neighbours.
    place = axes[0] if axes[-1] - axes[0] < len(axes) else 0
    kept = range(len(sizes), len(sizes) + len(others))
    return _Selection(axes + others, tuples, [*kept[:place], *range(len(sizes)), *kept[place:]])


@lowers("index.Tensor _unsafe_index.Tensor")
def index(g: Graph, x: Value, subscript: list[Value | None]) -> Value:
    indices = _indices_by_axis(subscript)
    if len(indices) == 1:
        [(axis, positions)] = indices.items()
        return x.apply("Gather", positions, axis=axis)
    selection = _select(x, indices)
    gathered = x.permute(selection.order).apply("GatherND", selection.tuples)
    return gathered.permute(selection.arrangement)


@lowers("index_put", Rule.RESULT)
def index_put(
    g: Graph, x: Value, subscript: list[Value | None], values: Value, accumulate: bool
) -> Value:
    given = [(axis, each) for axis, each in enumerate(subscript) if each is not None]
    if len(given) == 1 and given[0][1].dtype in _MASKS and values.rank == 0 and not accumulate:
        # This way no size depends on data.
        [(axis, mask)] = given
        return mask.to(torch.bool).along(axis, x.rank).where(values, x)
    indices = _indices_by_axis(subscript)
    selection = _select(x, indices)
    x = x.permute(selection.order)
    sizes = selection.tuples.sizes()[:-1] + x.sizes()[len(indices) :]
    values = values.squeeze(range(values.rank - len(sizes)))
    values = values.expand([sizes[axis] for axis in selection.arrangement])
    updates = values.unpermute(selection.arrangement)
    result = x.apply(
        "ScatterND", selection.tuples, updates, reduction="add" if accumulate else "none"
    )
    return result.unpermute(selection.order)


@lowers("slice_scatter", Rule.RESULT)
def slice_scatter(
    g: Graph, x: Value, source: Value, dim: int, start: Size | None, end: Size | None, step: Size
) -> Value:
    if step != 1:
        positions = slice_axis(g, g.iota(x.size(dim)), 0, start, end, step)
        return index_put(g, x, [*[None] * x.axis(dim), positions], source, False)
    before = x.slice(dim, 0, 0 if start is None else start)
    after = x.slice(dim, before.size(dim) + source.size(dim))
    return g.concat([part for part in (before, source, after) if part.size(dim) != 0] or [x], dim)


@lowers("diagonal_scatter", Rule.RESULT)
def diagonal_scatter(
    g: Graph, x: Value, source: Value, offset: int, first: int, second: int
) -> Value:
    sizes = x.sizes()
    positions = diagonal(g, g.iota(product(sizes)).reshape(sizes), offset, first, second)
    return x.flatten().apply("ScatterND", positions.unsqueeze([-1]), source).reshape(sizes)


@lowers("masked_select")
def masked_select(g: Graph, x: Value, mask: Value) -> Value:
    sizes = mask.where(x, x).sizes()
    return index(g, x.expand(sizes).flatten(), [mask.expand(sizes).flatten()])


@lowers("masked_scatter")
def masked_scatter(g: Graph, x: Value, mask: Value, source: Value) -> Value:
    sizes = mask.where(x, x).sizes()
    mask = mask.expand(sizes).flatten()
    counts = mask.to(torch.int64).apply("CumSum", g.operand(0, torch.int64))
    # The element in front is read where nothing has been taken yet, even from an empty source.
    taken = source.flatten().apply("Pad", g.integers([1, 0])).apply("Gather", counts)
    return mask.where(taken, x.expand(sizes).flatten()).reshape(sizes)


def _scatter(x: Value, dim: int, index: Value, source: Value, reduction: str = "none") -> Value:
    if 0 in index.fixed_sizes:
        return x
    index = _from_start(index).as_vector()
    for axis in range(source.rank):
        source = source.slice(axis, 0, index.size(axis))
    source = source.expand(index.sizes())
    return x.as_vector().apply("ScatterElements", index, source, axis=dim, reduction=reduction)


lowers("scatter.src scatter.value", Rule.RESULT)(lambda g, *args: _scatter(*args))
lowers("scatter_add", Rule.WIDEN)(lambda g, x, dim, index, y: _scatter(x, dim, index, y, "add"))


@lowers("scatter_reduce.two", Rule.WIDEN, NUMBERS)
def scatter_reduce(
    g: Graph, x: Value, dim: int, index: Value, source: Value, kind: str, include_self: bool
) -> Value:
    limits = None if x.dtype.is_floating_point else torch.iinfo(x.dtype)
    reduction, neutral = {
        "sum": ("add", 0),
        "mean": ("add", 0),
        "prod": ("mul", 1),
        "amax": ("max", limits.min if limits else -math.inf),
        "amin": ("min", limits.max if limits else math.inf),
    }[kind]
    if not include_self:
        x = _scatter(x, dim, index, g.operand(neutral, x.dtype))
    result = _scatter(x, dim, index, source, reduction)
    if kind != "mean":
        return result
    counts = g.operand(include_self, x.dtype).expand(x.sizes())
    counts = _scatter(counts, dim, index, g.operand(1, x.dtype), "add").maximum(1)
    return result // counts if limits else result / counts
