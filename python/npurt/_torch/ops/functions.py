"""Elementwise functions of one operand."""

import math

from npurt._torch.graph import Graph, Value
from npurt._torch.registry import FLOATS, Rule, lowers

_CORE_OPS = {
    "abs operator:abs": "Abs",
    "acos": "Acos",
    "acosh": "Acosh",
    "asin": "Asin",
    "asinh": "Asinh",
    "atan": "Atan",
    "atanh": "Atanh",
    "cos": "Cos",
    "cosh": "Cosh",
    "erf": "Erf",
    "exp": "Exp",
    "expm1": "Expm1",
    "log": "Log",
    "log1p": "Log1p",
    "neg operator:neg": "Neg",
    "reciprocal": "Reciprocal",
    "sigmoid": "Sigmoid",
    "silu": "Silu",
    "sin": "Sin",
    "sinh": "Sinh",
    "sqrt torch:_sym_sqrt": "Sqrt",
    "tan": "Tan",
    "tanh": "Tanh",
}
_ROUNDINGS = {
    "ceil math:ceil": "Ceil",
    "floor math:floor": "Floor",
    "round builtins:round": "Round",
    "trunc math:trunc torch:sym_int": "Trunc",
}

for names, op in _CORE_OPS.items():
    lowers(names, Rule.WIDEN)(lambda g, x, op=op: x.apply(op))
for names, op in _ROUNDINGS.items():
    lowers(names)(lambda g, x, op=op: x.apply(op) if x.dtype.is_floating_point else x)


@lowers("round.decimals", Rule.WIDEN, FLOATS)
def round_to_decimals(g: Graph, x: Value, decimals: int) -> Value:
    unit = 10.0 ** abs(decimals)
    return (x * unit).apply("Round") / unit if decimals >= 0 else (x / unit).apply("Round") * unit


@lowers("frac", Rule.WIDEN, FLOATS)
def fraction(g: Graph, x: Value) -> Value:
    return x - x.apply("Trunc")


@lowers("sign", Rule.WIDEN)
def sign(g: Graph, x: Value) -> Value:
    return (x > 0).to(x.dtype) - (x < 0).to(x.dtype)


@lowers("rsqrt", Rule.WIDEN)
def reciprocal_root(g: Graph, x: Value) -> Value:
    return x.apply("Sqrt").apply("Reciprocal")


@lowers("exp2", Rule.WIDEN)
def exp2(g: Graph, x: Value) -> Value:
    return g.operand(2, x.dtype).apply("Pow", x)


def logarithm(x: Value, base: int) -> Value:
    # Models floor these, so a power of the base must give its exponent exactly.
    estimate = x.apply("Log") / math.log(base)
    whole = estimate.apply("Round")
    power = x.graph.operand(base, x.dtype).apply("Pow", whole)
    return power.equals(x).where(whole, estimate)


lowers("log2", Rule.WIDEN)(lambda g, x: logarithm(x, 2))
lowers("log10", Rule.WIDEN)(lambda g, x: logarithm(x, 10))
