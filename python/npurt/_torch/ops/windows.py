"""Convolutions and pools."""

import functools
from collections.abc import Callable, Sequence

import torch

from npurt._torch.graph import Attribute, Graph, Refusal, Size, Value, product
from npurt._torch.registry import FLOATS, Rule, lowers


def window_attributes(axes: int, **lists: Sequence[int] | int) -> dict[str, Attribute]:
    """PyTorch lets one number stand for all axes, and pads both ends alike."""
    attributes: dict[str, Attribute] = {}
    for name, given in lists.items():
        numbers = list(given) if isinstance(given, Sequence) else [given]
        if not all(isinstance(number, int) for number in numbers):
            raise Refusal(f"its {name} depend on a dynamic size")
        attributes[name] = numbers * (axes // len(numbers)) * (2 if name == "pads" else 1)
    return attributes


@lowers("convolution", Rule.WIDEN, FLOATS)
def convolution(
    g: Graph,
    x: Value,
    weight: Value,
    bias: Value | None,
    strides: list[int],
    pads: list[int],
    dilations: list[int],
    transposed: bool,
    output_padding: list[int],
    groups: Size,
) -> Value:
    if not isinstance(groups, int):
        raise Refusal("its number of groups is dynamic")
    window = window_attributes(x.rank - 2, strides=strides, pads=pads, dilations=dilations)
    if transposed:
        window |= window_attributes(x.rank - 2, output_padding=output_padding)
    return x.apply("ConvTranspose" if transposed else "Conv", weight, bias, group=groups, **window)


def _pool(op: str, x: Value, axes: int, **attributes: Attribute) -> Value:
    batch = range(axes + 2 - x.rank)  # An image may come without one.
    return x.unsqueeze(batch).apply(op, **attributes).squeeze(batch)


def max_pool(
    axes: int,
    g: Graph,
    x: Value,
    kernel: list[int],
    strides: list[int],
    pads: list[int],
    dilations: list[int],
    ceil_mode: bool,
) -> tuple[Value, Callable[[], Value]]:
    window = window_attributes(
        axes, kernel_shape=kernel, strides=strides or kernel, pads=pads, dilations=dilations
    )
    window["ceil_mode"] = ceil_mode

    def positions() -> Value:
        # PyTorch counts within each channel, and the core op within the whole tensor.
        return _pool("MaxPoolIndices", x, axes, **window) % product(x.sizes()[-axes:])

    return _pool("MaxPool", x, axes, **window), positions


def average_pool(
    axes: int,
    g: Graph,
    x: Value,
    kernel: list[int],
    strides: list[int],
    pads: list[int],
    ceil_mode: bool,
    counts_padding: bool,
    divisor: int | None,
) -> Value:
    window = window_attributes(axes, kernel_shape=kernel, strides=strides or kernel, pads=pads)
    window["ceil_mode"] = ceil_mode
    if divisor is not None:
        return _pool("SumPool", x, axes, **window) / divisor
    return _pool("AveragePool", x, axes, count_include_pad=counts_padding, **window)


def _even_kernel(x: Value, sizes: list[Size]) -> list[int] | None:
    """The kernel of an ordinary pool that gives these sizes, if there is one."""
    kernel = []
    for before, after in zip(x.fixed_sizes[-len(sizes) :], sizes, strict=True):
        if not before or not isinstance(after, int) or after == 0 or before % after:
            return None
        kernel.append(before // after)
    return kernel


def _pool_adaptively(x: Value, axis: int, count: Size, averages: bool) -> Value:
    """Along one axis. Windows differ in length, so each is gathered as long as the longest."""
    g, size = x.graph, x.size(axis)
    if count == 0:
        return x.slice(axis, 0, 0)
    steps = g.iota(count).unsqueeze([1])
    starts, ends = steps * size // count, ((steps + 1) * size + (count - 1)) // count
    positions = starts + g.iota(size // count + 2)
    windows = x.apply("Gather", positions.minimum(ends - 1), axis=axis)
    if not averages:
        return windows.reduce("ReduceMax", [axis + 1], False)
    windows = (positions < ends).along(axis, windows.rank).where(windows, 0)
    lengths = (ends - starts).squeeze([1]).along(axis, x.rank)
    return windows.reduce("ReduceSum", [axis + 1], False) / lengths


def adaptive_pool(x: Value, sizes: list[Size], averages: bool) -> Value:
    axes = range(x.rank - len(sizes), x.rank)
    if all(size == 1 for size in sizes):
        return x.reduce("ReduceMean" if averages else "ReduceMax", axes, True)
    if kernel := _even_kernel(x, sizes):
        op = "AveragePool" if averages else "MaxPool"
        return _pool(op, x, len(sizes), kernel_shape=kernel, strides=kernel)
    for axis, size in zip(axes, sizes, strict=True):
        x = _pool_adaptively(x, axis, size, averages)
    return x


for axes in (2, 3):
    lowers(f"max_pool{axes}d_with_indices", Rule.WIDEN, FLOATS | {torch.uint8, torch.int8})(
        functools.partial(max_pool, axes)
    )
    lowers(f"avg_pool{axes}d", Rule.WIDEN, FLOATS)(functools.partial(average_pool, axes))
    lowers(f"_adaptive_avg_pool{axes}d", Rule.WIDEN, FLOATS)(
        lambda g, x, sizes: adaptive_pool(x, sizes, True)
    )
    lowers(f"adaptive_max_pool{axes}d", Rule.WIDEN, FLOATS)(
        lambda g, x, sizes: (adaptive_pool(x, sizes, False), None)
    )


@lowers("col2im", Rule.WIDEN, FLOATS)
def fold(
    g: Graph,
    x: Value,
    sizes: list[Size],
    kernel: list[int],
    dilations: list[int],
    pads: list[int],
    strides: list[int],
) -> Value:
    window = window_attributes(2, dilations=dilations, pads=pads, strides=strides)
    batch = range(3 - x.rank)
    image = x.unsqueeze(batch).apply("Col2Im", g.integers(sizes), g.integers(kernel), **window)
    return image.squeeze(batch)
