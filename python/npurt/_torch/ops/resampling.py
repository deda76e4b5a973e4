"""Interpolation and grid sampling."""

import functools
from collections.abc import Sequence

import numpy as np
import torch

from npurt._torch.graph import Attribute, Graph, Refusal, Size, Value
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


def _nearest(x: Value, sizes: list[Size], scales: Scales, offset: float) -> Value:
    g = x.graph
    if all(map(_has_whole_factor, x.fixed_sizes[2:], sizes, scales)):
        form = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        return x.apply("Resize", None, None, g.integers([*x.sizes()[:2], *sizes]), **form)
    # PyTorch's picks follow from its arithmetic in float32.
    for axis, (size, scale) in enumerate(zip(sizes, scales, strict=True), 2):
        step = 1 / scale if scale else g.operand(x.size(axis), torch.float32) / size
        picks = ((g.iota(size).to(torch.float32) + offset) * step).to(torch.int64)
        x = x.apply("Gather", picks.minimum(x.size(axis) - 1), axis=axis)
    return x


def _blend(x: Value, sizes: list[Size], scales: Scales, aligned: bool, **form: Attribute) -> Value:
    g = x.graph
    form["coordinate_transformation_mode"] = "align_corners" if aligned else "half_pixel"
    if aligned or not any(scales):
        return x.apply("Resize", None, None, g.integers([*x.sizes()[:2], *sizes]), **form)
    # A given scale sets the step, whatever size it is rounded to. Resize takes it in float32, so it
    # is rounded up and any extra pixel is cut off.
    factors = [1.0, 1.0]
    for before, after, scale in zip(x.fixed_sizes[2:], sizes, scales, strict=True):
        if not scale:
            raise Refusal("it has a scale for only some of its axes")
        if form["mode"] == "linear" and 1 < scale < 2:
            # PyTorch only copies an axis that is too short to grow.
            if isinstance(after, Value):
                grows = after > x.size(len(factors))
                x = x.expecting(
                    grows, f"an axis is too short to grow by {scale}; give a size instead"
                )
            elif before == after:
                scale = 1.0
        factor = np.float32(scale)
        factors.append(float(np.nextafter(factor, np.inf) if float(factor) < scale else factor))
    y = x.apply("Resize", None, g.reals(factors), **form)
    for axis, size in enumerate(sizes, 2):
        y = y.slice(axis, 0, size)
    return y


@lowers("npurt:interpolate", Rule.WIDEN, _IMAGES)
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
        return _nearest(x, sizes, scales, 0.5 if mode == "nearest-exact" else 0)
    if antialias and aligned:
        raise Refusal("npurt does not antialias with aligned corners")
    return _blend(
        x,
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
    lowers(names, Rule.WIDEN, _IMAGES)(functools.partial(_upsample, *settings))
for name, mode in {
    "upsample_nearest": "nearest",
    "_upsample_nearest_exact": "nearest-exact",
}.items():
    lowers(f"{name}1d.vec {name}2d.vec {name}3d.vec", Rule.WIDEN, _IMAGES | {torch.uint8})(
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
