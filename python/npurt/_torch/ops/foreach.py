"""The foreach ops, as one ordinary op for each tensor of the list.

The planner gives those that are small a single parallel launch.
"""

import functools

import torch

from npurt._torch.graph import Graph, Value
from npurt._torch.ops.views import select
from npurt._torch.registry import lower_call, lowers

aten = torch.ops.aten

_UNARY = """abs acos asin atan ceil cos cosh erf exp expm1 floor frac log log10 log1p log2 neg
    reciprocal round rsqrt sigmoid sign sin sinh sqrt tan tanh trunc"""
_BY_LIST_OR_SCALARS = "List Scalar ScalarList"
_OTHERS = {
    "add": (aten.add.Tensor, f"{_BY_LIST_OR_SCALARS} Tensor"),
    "sub": (aten.sub.Tensor, _BY_LIST_OR_SCALARS),
    "mul": (aten.mul.Tensor, f"{_BY_LIST_OR_SCALARS} Tensor"),
    "div": (aten.div.Tensor, f"{_BY_LIST_OR_SCALARS} Tensor"),
    "pow": (aten.pow.Tensor_Tensor, f"{_BY_LIST_OR_SCALARS} ScalarAndTensor"),
    "maximum": (aten.maximum.default, _BY_LIST_OR_SCALARS),
    "minimum": (aten.minimum.default, _BY_LIST_OR_SCALARS),
    "clamp_min": (aten.maximum.default, _BY_LIST_OR_SCALARS),
    "clamp_max": (aten.minimum.default, _BY_LIST_OR_SCALARS),
    "lerp": (aten.lerp.Tensor, _BY_LIST_OR_SCALARS),
    "addcmul": (aten.addcmul.default, "Scalar ScalarList"),
    "addcdiv": (aten.addcdiv.default, "Scalar ScalarList"),
}


def for_each(op: torch._ops.OpOverload, g: Graph, *args: object) -> list[object]:
    return [
        lower_call(g, op, [arg[i] if isinstance(arg, list) else arg for arg in args], {}, expected)
        for i, expected in enumerate(g.results)
    ]


def for_each_with_packed_scalars(
    op: torch._ops.OpOverload,
    g: Graph,
    x: list[Value],
    a: list[Value],
    b: list[Value],
    packed: Value,
) -> list[object]:
    return for_each(op, g, x, a, b, [select(g, packed, 0, i) for i in range(len(x))])


for name in _UNARY.split():
    lowers(f"_foreach_{name}")(functools.partial(for_each, getattr(aten, name).default))
for name, (op, overloads) in _OTHERS.items():
    for overload in overloads.split():
        lowers(f"_foreach_{name}.{overload}")(functools.partial(for_each, op))
for name in ("addcmul", "addcdiv"):
    lowers(f"_foreach_{name}.Tensor")(
        functools.partial(for_each_with_packed_scalars, getattr(aten, name).default)
    )
lowers("_foreach_copy")(functools.partial(for_each, aten.copy.default))
