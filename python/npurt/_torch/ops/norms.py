"""Normalisations. The statistics that some also return are made only where they are read."""

from collections.abc import Callable

import torch

from npurt._torch.graph import Graph, Size, Value
from npurt._torch.registry import FLOATS, Rule, lowers

WithStatistics = tuple[Value, Callable[[], Value], Callable[[], Value]]


def _statistic(index: int, x: Value, axis: int, epsilon: float) -> Value:
    """Over the axes from one on: the mean for index 0, and 1 over the deviation for 1."""
    return x.graph.compose("norm_statistics", x, axis=axis, epsilon=epsilon)[index]


@lowers("native_layer_norm", Rule.WIDEN, FLOATS)
def layer_norm(
    g: Graph, x: Value, sizes: list[Size], weight: Value | None, bias: Value | None, epsilon: float
) -> WithStatistics:
    axis = x.rank - len(sizes)
    return (
        x.compose("normalize", weight, bias, axis=axis, epsilon=epsilon),
        lambda: _statistic(0, x, axis, epsilon),
        lambda: _statistic(1, x, axis, epsilon),
    )


@lowers("rms_norm", Rule.WIDEN, FLOATS)
def rms_norm(
    g: Graph, x: Value, sizes: list[Size], weight: Value | None, epsilon: float | None
) -> Value:
    epsilon = torch.finfo(x.dtype).eps if epsilon is None else epsilon
    return x.compose("normalize", weight, centred=False, axis=-len(sizes), epsilon=epsilon)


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
    def statistic(index: int) -> Value:
        grouped = x.compose("split_groups", groups=groups)
        return _statistic(index, grouped, 2, epsilon).reshape([batch, groups])

    y = x.compose("group_norm", weight, bias, groups=groups, epsilon=epsilon)
    return y, lambda: statistic(0), lambda: statistic(1)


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
    def nothing() -> Value:
        return mean.slice(0, 0, 0)

    return x.compose("batch_norm", mean, variance, weight, bias, epsilon=epsilon), nothing, nothing
