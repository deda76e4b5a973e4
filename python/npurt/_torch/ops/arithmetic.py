"""Elementwise arithmetic on two or three operands."""

import math

import torch

from npurt._torch.graph import Graph, Refusal, Value
from npurt._torch.registry import NUMBERS, Rule, lowers, traced_dtype


def scaled(x: Value, factor: Value | None) -> Value:
    return x if factor is None or factor.number == 1 else x * factor


@lowers("add.Tensor add.Scalar operator:add", Rule.PROMOTE)
def add(g: Graph, x: Value, y: Value, alpha: Value | None = None) -> Value:
    return x + scaled(y, alpha)


@lowers("sub.Tensor sub.Scalar operator:sub", Rule.PROMOTE)
def subtract(g: Graph, x: Value, y: Value, alpha: Value | None = None) -> Value:
    return x - scaled(y, alpha)


@lowers("rsub.Tensor rsub.Scalar", Rule.PROMOTE)
def subtract_from(g: Graph, x: Value, y: Value, alpha: Value) -> Value:
    return y - scaled(x, alpha)


@lowers("mul.Tensor mul.Scalar operator:mul", Rule.PROMOTE)
def multiply(g: Graph, x: Value, y: Value) -> Value:
    return x * y


def _divisor(y: Value) -> Value:
    """PyTorch raises on an integer division by zero, where the core ops give 0."""
    if y.dtype.is_floating_point or y.number:
        return y
    return y.expecting(~y.equals(0), "an integer is divided by zero")


@lowers("div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode operator:truediv", Rule.PROMOTE)
def divide(g: Graph, x: Value, y: Value, rounding: str | None = None) -> Value:
    if rounding == "floor":
        return floor_divide(g, x, y)
    quotient = x / _divisor(y)
    if rounding is None or not x.dtype.is_floating_point:
        return quotient
    return quotient.to(g.result.dtype).apply("Trunc")


@lowers("floor_divide", Rule.PROMOTE)
def floor_divide(g: Graph, x: Value, y: Value) -> Value:
    # Not the floor of x / y, whose rounding can reach the next whole number.
    y = _divisor(y)
    rest = x.apply("FMod", y)
    below = (~rest.equals(0) & ((rest < 0) ^ (y < 0))).to(x.dtype)
    if not x.dtype.is_floating_point:
        return x / y - below
    return y.equals(0).where(x / y, ((x - rest) / y).apply("Round") - below)


@lowers("remainder.Tensor remainder.Scalar remainder.Scalar_Tensor", Rule.RESULT, NUMBERS)
def remainder(g: Graph, x: Value, y: Value) -> Value:
    return x % _divisor(y)


@lowers("fmod.Tensor fmod.Scalar", Rule.RESULT, NUMBERS)
def fmod(g: Graph, x: Value, y: Value) -> Value:
    return x.apply("FMod", _divisor(y))


@lowers("pow.Tensor_Tensor pow.Tensor_Scalar pow.Scalar operator:pow", Rule.PROMOTE)
def power(g: Graph, x: Value, exponent: Value) -> Value:
    # As in PyTorch, whose results for these differ from pow()'s at -0 and minus infinity.
    if exponent.number in (0.5, -0.5) and traced_dtype(g.result) != torch.float16:
        return x.apply("Sqrt") if exponent.number == 0.5 else x.apply("Sqrt").apply("Reciprocal")
    return x.apply("Pow", exponent)


def _bound(limit: Value, is_lower: bool) -> Value:
    """A number outside the dtype's range wraps, bounds nothing or fails, by PyTorch's version."""
    if limit.number is None or limit.dtype.is_floating_point:
        return limit
    info = torch.iinfo(limit.dtype)
    if info.min <= limit.number <= info.max:
        return limit
    clamp = torch.clamp_min if is_lower else torch.clamp_max
    extreme = torch.tensor(info.min if is_lower else info.max, dtype=limit.dtype, device="cpu")
    try:
        return limit.graph.operand(clamp(extreme, limit.number).item(), limit.dtype)
    except RuntimeError:
        raise Refusal(f"the bound {limit.number} does not fit in {limit.dtype}") from None


@lowers("maximum clamp_min clamp_min.Tensor torch:sym_max", Rule.PROMOTE)
def maximum(g: Graph, x: Value, y: Value) -> Value:
    return x.maximum(_bound(y, is_lower=True))


@lowers("minimum clamp_max clamp_max.Tensor torch:sym_min", Rule.PROMOTE)
def minimum(g: Graph, x: Value, y: Value) -> Value:
    return x.minimum(_bound(y, is_lower=False))


def _unless_nan(x: Value, other: Value) -> Value:
    return x.apply("IsNaN").where(other, x) if x.dtype.is_floating_point else x


lowers("fmax", Rule.PROMOTE)(lambda g, x, y: _unless_nan(x, y).maximum(_unless_nan(y, x)))
lowers("fmin", Rule.PROMOTE)(lambda g, x, y: _unless_nan(x, y).minimum(_unless_nan(y, x)))


@lowers("clamp clamp.Tensor hardtanh", Rule.PROMOTE)
def clamp(g: Graph, x: Value, low: Value | None, high: Value | None) -> Value:
    x = x if low is None else maximum(g, x, low)
    return x if high is None else minimum(g, x, high)


@lowers("addcmul", Rule.PROMOTE)
def add_product(g: Graph, x: Value, a: Value, b: Value, factor: Value) -> Value:
    return x + scaled(a, factor) * b


@lowers("addcdiv", Rule.PROMOTE)
def add_quotient(g: Graph, x: Value, a: Value, b: Value, factor: Value) -> Value:
    return x + scaled(a, factor) / b


@lowers("lerp.Scalar lerp.Tensor", Rule.PROMOTE)
def lerp(g: Graph, start: Value, end: Value, weight: Value) -> Value:
    # From the nearer end, so that weights of 0 and 1 give the ends exactly.
    span = end - start
    return (weight.apply("Abs") < 0.5).where(start + weight * span, end - span * (1 - weight))


@lowers("copysign.Tensor copysign.Scalar", Rule.PROMOTE)
def copy_sign(g: Graph, x: Value, y: Value) -> Value:
    size = x.apply("Abs")
    return y.sign_bit().where(-size, size)


@lowers("hypot", Rule.PROMOTE)
def hypotenuse(g: Graph, x: Value, y: Value) -> Value:
    # By the ratio of the two, as their squares may overflow.
    x, y = x.apply("Abs"), y.apply("Abs")
    longer = x.maximum(y)
    ratio = x.equals(y).where(1, x.minimum(y) / longer)
    length = longer * (1 + ratio * ratio).apply("Sqrt")
    return (x.equals(math.inf) | y.equals(math.inf)).where(math.inf, length)


@lowers("atan2", Rule.PROMOTE)
def atan2(g: Graph, y: Value, x: Value) -> Value:
    def is_negative(value: Value) -> Value:
        return (value < 0) | (1 / value < 0)  # The second holds for -0.

    rise, run = y.apply("Abs"), x.apply("Abs")
    # Two zeros have the slope 0, and two infinities 1.
    angle = rise.equals(run).where((rise > 0).to(y.dtype), rise / run).apply("Atan")
    angle = is_negative(x).where(math.pi - angle, angle)
    return is_negative(y).where(-angle, angle)
