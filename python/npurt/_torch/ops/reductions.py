"""Reductions, running sums, softmax, and searches for the largest elements."""

import math

import torch

from npurt._torch.graph import Graph, Operand, Refusal, Size, Value, product
from npurt._torch.registry import FLOATS, Rule, lowers

Dims = list[int] | int | None


def _axes(x: Value, dims: Dims) -> list[int]:
    """No dims means all of them."""
    listed = [dims] if isinstance(dims, int) else dims or range(x.rank)
    return [x.axis(dim) for dim in listed] if x.rank else []


def _register_reduction(op: str, whole: str, by_dims: str) -> None:
    lowers(whole, Rule.PROMOTE)(lambda g, x, *_: x.reduce(op, _axes(x, None), False))
    lowers(by_dims, Rule.PROMOTE)(lambda g, x, dims, keep, *_: x.reduce(op, _axes(x, dims), keep))


_register_reduction("ReduceSum", "sum", "sum.dim_IntList")
_register_reduction("ReduceProd", "prod", "prod.dim_int")
_register_reduction("ReduceMax", "max", "amax")
_register_reduction("ReduceMin", "min", "amin")
_register_reduction("ReduceMean", "mean", "mean.dim")


def _truth(op: str, x: Value, dims: Dims = None, keep: bool = False) -> Value:
    # Only floats reduce in a fused kernel. Here an empty list of dims reduces nothing.
    return x.to(torch.float32).reduce(op, [] if dims == [] else _axes(x, dims), keep) > 0


lowers("any any.dim any.dims", Rule.TRUTH)(lambda g, *args: _truth("ReduceMax", *args))
lowers("all all.dim all.dims", Rule.TRUTH)(lambda g, *args: _truth("ReduceMin", *args))


@lowers("var_mean.correction", Rule.WIDEN, FLOATS)
def variance_and_mean(
    g: Graph, x: Value, dims: Dims, correction: Value | None, keep: bool
) -> tuple[Value, Value]:
    axes = _axes(x, dims)
    mean = x.reduce("ReduceMean", axes, True)
    deviations = x - mean
    count = g.operand(product([x.size(axis) for axis in axes]), x.dtype)
    freedom = (count - (1 if correction is None else correction)).maximum(0)
    variance = (deviations * deviations).reduce("ReduceSum", axes, keep) / freedom
    return variance, mean if keep else mean.squeeze(axes)


lowers("var.correction", Rule.WIDEN, FLOATS)(lambda *args: variance_and_mean(*args)[0])


def _position(op: str, x: Value, dim: int | None, keep: bool) -> Value:
    if dim is None:
        return x.flatten().apply(op).reshape([1] * x.rank if keep else [])
    return x.as_vector().apply(op, axis=dim, keepdims=keep)


def _extreme(kind: str, x: Value, dim: int, keep: bool) -> tuple[Value, Value]:
    return x.reduce(f"Reduce{kind}", _axes(x, dim), keep), _position(f"Arg{kind}", x, dim, keep)


lowers("argmax")(lambda g, *args: _position("ArgMax", *args))
lowers("argmin")(lambda g, *args: _position("ArgMin", *args))
lowers("max.dim", Rule.WIDEN)(lambda g, *args: _extreme("Max", *args))
lowers("min.dim", Rule.WIDEN)(lambda g, *args: _extreme("Min", *args))


@lowers("topk", Rule.WIDEN)
def topk(g: Graph, x: Value, count: Size, dim: int, largest: bool, *_: object) -> list[Value]:
    return g.add_multi("TopK", 2, x.as_vector(), g.integers([count]), axis=dim, largest=largest)


@lowers("sort", Rule.WIDEN)
def sort(g: Graph, x: Value, dim: int, descending: bool) -> list[Value]:
    return topk(g, x, x.as_vector().size(dim), dim, descending)


lowers("sort.stable", Rule.WIDEN)(lambda g, x, stable, *args: sort(g, x, *args))


@lowers("histc", Rule.RESULT, (torch.float32, torch.float64))
def histogram(g: Graph, x: Value, bins: int, low: Value, high: Value) -> Value:
    if low.number is None or high.number is None or not 0 < high.number - low.number < math.inf:
        raise Refusal("it has no fixed and finite range")
    x = x.flatten()
    is_counted = (x >= low) & (x <= high)
    places = is_counted.where((x - low) * bins / (high - low), 0).to(torch.int64).minimum(bins - 1)
    counts = g.operand(0, torch.int64).expand([bins])
    return counts.apply("ScatterElements", places, is_counted.to(torch.int64), reduction="add")


def _running(op: str, x: Value, dim: Operand, *_: object) -> Value:
    return x.as_vector().apply(op, x.graph.operand(dim, torch.int64))


lowers("cumsum", Rule.PROMOTE)(lambda g, *args: _running("CumSum", *args))
lowers("cumprod", Rule.PROMOTE)(lambda g, *args: _running("CumProd", *args))


@lowers("_softmax", Rule.PROMOTE, FLOATS)
def softmax(g: Graph, x: Value, dim: int, *_: object) -> Value:
    return x.as_vector().apply("Softmax", axis=dim)


@lowers("_safe_softmax", Rule.PROMOTE, FLOATS)
def softmax_or_zeros(g: Graph, x: Value, dim: int, *_: object) -> Value:
    return x.as_vector().compose("softmax_or_zeros", axis=x.axis(dim))


@lowers("_log_softmax", Rule.PROMOTE, FLOATS)
def log_softmax(g: Graph, x: Value, dim: int, *_: object) -> Value:
    return x.as_vector().compose("log_softmax", axis=x.axis(dim))
