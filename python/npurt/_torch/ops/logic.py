"""Comparisons, logic, bitwise ops and selection."""

import math

import torch

from npurt._torch.graph import Graph, Value
from npurt._torch.registry import ALL_DTYPES, FLOATS, Rule, lowers

_INTEGRAL = ALL_DTYPES - FLOATS
_INTEGERS = _INTEGRAL - {torch.bool}
_COMPARISONS = {
    "lt": Value.__lt__,
    "le": Value.__le__,
    "gt": Value.__gt__,
    "ge": Value.__ge__,
    "eq": Value.equals,
    "ne": lambda x, y: ~x.equals(y),
}


def _bitwise(op: str, x: Value, y: Value) -> Value:
    return x.apply(op if x.dtype == torch.bool else f"Bitwise{op}", y)


for name, compare in _COMPARISONS.items():
    lowers(f"{name}.Tensor {name}.Scalar operator:{name}", Rule.COMMON)(
        lambda g, x, y, compare=compare: compare(x, y)
    )
for name, op in {"and": "And", "or": "Or", "xor": "Xor"}.items():
    lowers(f"logical_{name}", Rule.TRUTH)(lambda g, x, y, op=op: x.apply(op, y))
    symbolic = "" if name == "xor" else f"operator:{name}_"
    lowers(f"bitwise_{name}.Tensor bitwise_{name}.Scalar {symbolic}", Rule.RESULT, _INTEGRAL)(
        lambda g, x, y, op=op: _bitwise(op, x, y)
    )
for name, op in {"left": "ShiftLeft", "right": "ShiftRight"}.items():
    shifts = f"bitwise_{name}_shift.Tensor bitwise_{name}_shift.Tensor_Scalar"
    lowers(f"{shifts} __{name[0]}shift__.Tensor __{name[0]}shift__.Scalar", Rule.RESULT, _INTEGERS)(
        lambda g, x, y, op=op: x.apply(op, y)
    )


@lowers("logical_not torch:sym_not", Rule.TRUTH)
def logical_not(g: Graph, x: Value) -> Value:
    return ~x


@lowers("bitwise_not", dtypes=_INTEGRAL)
def bitwise_not(g: Graph, x: Value) -> Value:
    return ~x if x.dtype == torch.bool else -1 - x


def _as_float(x: Value) -> Value:
    return x if x.dtype.is_floating_point else x.to(torch.float32)


lowers("signbit")(lambda g, x: x.sign_bit())
lowers("isnan")(lambda g, x: _as_float(x).apply("IsNaN"))
lowers("isfinite")(lambda g, x: _as_float(x).apply("IsFinite"))
lowers("isinf")(lambda g, x: _as_float(x).apply("Abs").equals(math.inf))


@lowers("where.self", Rule.RESULT)
def where(g: Graph, condition: Value, x: Value, y: Value) -> Value:
    return condition.to(torch.bool).where(x, y)


@lowers("masked_fill.Scalar masked_fill.Tensor", Rule.RESULT)
def masked_fill(g: Graph, x: Value, mask: Value, filler: Value) -> Value:
    return mask.where(filler, x)
