"""Interpolation and grid sampling."""

import functools
from collections.abc import Mapping, Sequence

import numpy as np
import torch

from npurt._torch.graph import Attribute, Graph, Refusal, Size, Value, example_size
from npurt._torch.registry import FLOATS, Rule, lowers

Scales = Sequence[float | None]
# Scales and positions are worked out in float32, which would spoil float64 images.
_IMAGES = FLOATS - {torch.float64}


def _scaled_size(size: Size, scale: float) -> Size:
    if isinstance(size, int):
        return int(size * scale)
    numerator, denominator = scale.as_integer_ratio()
    if denominator <= 256:  # The product is exact, and stays symbolic this way.
        return size * numerator // denominator
    return (size.to(torch.float64) * scale).to(torch.int64)


def _has_whole_factor(before: int | None, after: Size, scale: float | None) -> bool:
    """Whether rounding cannot move a pick across the edge of a pixel."""
    if scale is None and before and isinstance(after, int):
        scale = after / before
    return scale in (1, 2, 3, 4, 8, 16, 32)


def _is_channels_last(x: Value) -> bool:
    """In the tensor that PyTorch traced, which has 4 or 5 axes."""
    if not isinstance(x.traced, torch.Tensor):
        return False
    dense = 1
    for axis in 1, *range(x.rank - 1, 1, -1), 0:
        size = example_size(x.traced.size(axis))
        if size is None or (size != 1 and example_size(x.traced.stride(axis)) != dense):
            return False
        dense *= size
    return True


def _has_shortcuts(x: Value, sizes: list[Size]) -> Value:
    """Whether eager's "nearest" ignores the scale of an axis that keeps or doubles its size.

    Only the kernel that it chooses for small or channels-last images does.
    """
    g = x.graph
    result = g.operand(x.rank == 4, torch.bool) & (g.operand(sum(sizes), torch.int64) <= 128)
    if x.rank > 3 and _is_channels_last(x):
        result |= g.operand(x.size(1), torch.int64) > 3
    return result


def _nearest(x: Value, sizes: list[Size], scales: Scales, exact: bool) -> Value:
    g = x.graph
    if all(map(_has_whole_factor, x.fixed_sizes[2:], sizes, scales)):
        form = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        wide = x.to(torch.float32)
        return wide.apply("Resize", None, None, g.integers([*x.sizes()[:2], *sizes]), **form)
    # PyTorch's picks follow from its arithmetic in float32.
    y = x
    for axis, (size, scale) in enumerate(zip(sizes, scales, strict=True), 2):
        before, after = (g.operand(each, torch.int64) for each in (x.size(axis), size))
        ratio = before.to(torch.float32) / after
        step = 1 / scale if scale else ratio
        if scale and not exact:
            is_whole = after.equals(before) | after.equals(before * 2)
            step = (is_whole & _has_shortcuts(x, sizes)).where(ratio, step)
        picks = ((g.iota(size).to(torch.float32) + (0.5 if exact else 0)) * step).to(torch.int64)
        y = y.apply("Gather", picks.minimum(before - 1), axis=axis)
    return y


def _by_factors(x: Value, scales: Mapping[int, float], form: Mapping[str, Attribute]) -> Value:
    """Resize takes a scale in float32. It is rounded up, so an axis may have an extra pixel."""
    factors = []
    for axis in range(x.rank):
        factor = np.float32(scale := scales.get(axis, 1.0))
        factors.append(float(np.nextafter(factor, np.inf) if float(factor) < scale else factor))
    return x.apply("Resize", None, x.graph.reals(factors), **form)


def _blend(x: Value, sizes: list[Size], scales: Scales, aligned: bool, **form: Attribute) -> Value:
    g = x.graph
    form["coordinate_transformation_mode"] = "align_corners" if aligned else "half_pixel"
    if aligned or not any(scales):
        return x.apply("Resize", None, None, g.integers([*x.sizes()[:2], *sizes]), **form)
    # A given scale sets the step, whatever size it is rounded to. But except for plain "bicubic",
    # PyTorch only copies an axis that is too short to grow.
    may_copy = form["mode"] == "linear" or form["antialias"]
    certain, doubtful = {}, {}
    for axis, (size, scale) in enumerate(zip(sizes, scales, strict=True), 2):
        if not scale:
            raise Refusal("it has a scale for only some of its axes")
        if may_copy and 1 < scale < 1.5 and isinstance(size, Value):
            doubtful[axis] = scale
        elif not (may_copy and size == x.fixed_sizes[axis]):
            certain[axis] = scale
    y = _by_factors(x, certain, form) if certain else x
    for axis in certain:
        y = y.slice(axis, 0, sizes[axis - 2])
    for axis, scale in doubtful.items():
        before, after = x.size(axis), g.operand(sizes[axis - 2], torch.int64)
        copied = y.apply("Gather", g.iota(after).minimum(before - 1), axis=axis)
        grown = _by_factors(y, {axis: scale}, form).slice(axis, 0, after)
        y = (after > before).where(grown, copied)
    return y


@lowers("npurt:interpolate", dtypes=_IMAGES | {torch.uint8})
def interpolate(
    g: Graph,
    x: Value,
    sizes: list[Size] | None,
    scales: Scales | None,
    mode: str,
    aligned: bool | None,
    antialias: bool,
) -> Value:
    scales = scales or [None] * (x.rank - 2)
    if any(isinstance(scale, Value) for scale in scales):
        raise Refusal("its scale is computed by the graph; give a size instead")
    if sizes is None:
        sizes = [_scaled_size(x.size(i), float(scale or 1)) for i, scale in enumerate(scales, 2)]
    if mode.startswith("nearest"):
        return _nearest(x, sizes, scales, mode == "nearest-exact")
    if x.dtype == torch.uint8:
        raise Refusal("npurt does not blend torch.uint8")
    if antialias and aligned:
        raise Refusal("npurt does not antialias with aligned corners")
    return _blend(
        x.to(torch.float32),
        sizes,
        scales,
        bool(aligned),
        mode="cubic" if mode == "bicubic" else "linear",
        cubic_coeff_a=-0.5 if antialias else -0.75,
        antialias=antialias,
        exclude_outside=antialias,
    )


def _upsample_nearest(
    mode: str, g: Graph, x: Value, sizes: list[Size] | None, scales: Scales | None
) -> Value:
    return interpolate(g, x, sizes, scales, mode, None, False)


def _upsample(
    mode: str,
    antialias: bool,
    g: Graph,
    x: Value,
    sizes: list[Size] | None,
    aligned: bool,
    scales: Scales | None,
) -> Value:
    return interpolate(g, x, sizes, scales, mode, aligned, antialias)


_UPSAMPLINGS = {
    "upsample_linear1d.vec upsample_bilinear2d.vec upsample_trilinear3d.vec": ("linear", False),
    "upsample_bicubic2d.vec": ("bicubic", False),
    "_upsample_bilinear2d_aa.vec": ("linear", True),
    "_upsample_bicubic2d_aa.vec": ("bicubic", True),
}
for names, settings in _UPSAMPLINGS.items():
    lowers(names, dtypes=_IMAGES)(functools.partial(_upsample, *settings))
for name, mode in {
    "upsample_nearest": "nearest",
    "_upsample_nearest_exact": "nearest-exact",
}.items():
    lowers(f"{name}1d.vec {name}2d.vec {name}3d.vec", dtypes=_IMAGES | {torch.uint8})(
        functools.partial(_upsample_nearest, mode)
    )


@lowers("grid_sampler_2d grid_sampler_3d", Rule.WIDEN, FLOATS)
def grid_sample(g: Graph, x: Value, grid: Value, mode: int, padding: int, aligned: bool) -> Value:
    return x.apply(
        "GridSample",
        grid,
        mode=("linear", "nearest", "cubic")[mode],
        padding_mode=("zeros", "border", "reflection")[padding],
        align_corners=aligned,
    )
