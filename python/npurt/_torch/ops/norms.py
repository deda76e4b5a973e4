"""Normalisations. The statistics that some also return are made only where they are read."""

from collections.abc import Callable

import torch

from npurt._torch.graph import Graph, Size, Value
from npurt._torch.registry import FLOATS, Rule, lowers

WithStatistics = tuple[Value, Callable[[], Value], Callable[[], Value]]


def _affine(x: Value, weight: Value | None, bias: Value | None) -> Value:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def _affine_by_channel(x: Value, weight: Value | None, bias: Value | None) -> Value:
    return _affine(x, *(None if v is None else v.along(1, x.rank) for v in (weight, bias)))


def _standardise(x: Value, axis: int, epsilon: float) -> WithStatistics:
    """Over the axes from one on. The statistics are the mean and 1 over the deviation."""
    axes = range(axis, x.rank)

    def mean() -> Value:
        return x.reduce("ReduceMean", axes, True)

    def inverse_deviation() -> Value:
        deviations = x - mean()
        return 1 / ((deviations * deviations).reduce("ReduceMean", axes, True) + epsilon).apply(
            "Sqrt"
        )

    return x.apply("LayerNorm", axis=axis, epsilon=epsilon), mean, inverse_deviation


@lowers("native_layer_norm", Rule.WIDEN, FLOATS)
def layer_norm(
    g: Graph, x: Value, sizes: list[Size], weight: Value | None, bias: Value | None, epsilon: float
) -> WithStatistics:
    y, mean, inverse_deviation = _standardise(x, x.rank - len(sizes), epsilon)
    return _affine(y, weight, bias), mean, inverse_deviation


@lowers("rms_norm", Rule.WIDEN, FLOATS)
def rms_norm(
    g: Graph, x: Value, sizes: list[Size], weight: Value | None, epsilon: float | None
) -> Value:
    epsilon = torch.finfo(x.dtype).eps if epsilon is None else epsilon
    return _affine(x.apply("RmsNorm", axis=-len(sizes), epsilon=epsilon), weight, None)


@lowers("native_group_norm", Rule.WIDEN, FLOATS)
def group_norm(
    g: Graph,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    batch: Size,
    channels: Size,
    pixels: Size,
    groups: int,
    epsilon: float,
) -> WithStatistics:
    grouped = x.reshape([x.size(0), groups, channels // groups, *x.sizes()[2:]])
    y, mean, inverse_deviation = _standardise(grouped, 2, epsilon)
    return (
        _affine_by_channel(y.reshape(x.sizes()), weight, bias),
        lambda: mean().reshape([batch, groups]),
        lambda: inverse_deviation().reshape([batch, groups]),
    )


@lowers("_native_batch_norm_legit_no_training", Rule.WIDEN, FLOATS)
def batch_norm(
    g: Graph,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value,
    variance: Value,
    momentum: float,
    epsilon: float,
) -> WithStatistics:
    deviation = (variance + epsilon).apply("Sqrt")
    scale = (1 if weight is None else weight) / deviation
    shift = (0 if bias is None else bias) - mean * scale

    def nothing() -> Value:
        return mean.slice(0, 0, 0)

    return _affine_by_channel(x, scale, shift), nothing, nothing
