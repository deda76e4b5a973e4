"""Storage formats and quantisation of single arrays."""

from collections.abc import Sequence

from numpy.typing import DTypeLike

from npurt import _native
from npurt._arrays import Array, Input, dtype_named


def to_format(array: Input, format: str, *, c0: int = 0) -> Array:
    """The array in a storage format, such as "FRACTAL_NZ". A `c0` of 0 is the format's default."""
    return _native.to_format(array, format, c0)


def from_format(array: Input, format: str, shape: Sequence[int], *, c0: int = 0) -> Array:
    """Reverses `to_format`. `shape` is the plain array's, which padding hides."""
    return _native.from_format(array, format, shape, c0)


def quantize(
    array: Input,
    mode: str,
    *,
    dtype: DTypeLike = "int8",
    group_size: int = 0,
    factors: Input | None = None,
) -> tuple[Array, Array]:
    """The values and their scales, along the last axis.

    `mode` is "static", "per_token", "per_group", "mx" or "none". `factors` are the static mode's
    scales, or smoothing scales.
    """
    return _native.quantize(array, mode, dtype_named(dtype), group_size, factors)


def dequantize(
    values: Input, scales: Input, mode: str, *, dtype: DTypeLike = "float32", group_size: int = 0
) -> Array:
    """The numbers that `quantize`'s results stand for. Smoothing is not undone."""
    return _native.dequantize(values, scales, mode, dtype_named(dtype), group_size)
