"""Ops that make tensors, copy them or change their dtype.

Their arguments for layout, device and memory format change no element, and the dtype is the one
that PyTorch traced.
"""

import torch

from npurt._torch.graph import TO_END, Graph, Operand, Refusal, Size, Value
from npurt._torch.registry import Rule, lowers


@lowers("clone _to_copy prims:convert_element_type lift_fresh_copy")
def copy(g: Graph, x: Value, *_: object) -> Value:
    return x


@lowers("copy", Rule.RESULT)
def copy_into(g: Graph, target: Value, source: Value, *_: object) -> Value:
    return source.squeeze(range(source.rank - target.rank)).expand(target.sizes())


@lowers("scalar_tensor", Rule.RESULT)
def scalar_tensor(g: Graph, number: Value, *_: object) -> Value:
    return number


@lowers("full", Rule.RESULT)
def full(g: Graph, sizes: list[Size], number: Value, *_: object) -> Value:
    return number.expand(sizes)


@lowers("full_like fill.Scalar fill.Tensor")
def full_like(g: Graph, x: Value, number: Operand, *_: object) -> Value:
    return g.operand(number, g.result.dtype).expand(x.sizes())


@lowers("empty.memory_format empty_strided empty_permuted")
def empty(g: Graph, sizes: list[Size], *_: object) -> Value:
    return g.operand(0, g.result.dtype).expand(sizes)


def _is_whole(number: Operand) -> bool:
    if isinstance(number, Value):
        return not number.dtype.is_floating_point
    return abs(number) <= TO_END and number == int(number)


@lowers("arange.start_step")
def arange(g: Graph, start: Operand, end: Operand, step: Operand, *_: object) -> Value:
    bounds = (start, end, step)
    whole = all(map(_is_whole, bounds))
    if not (whole or g.result.is_floating_point()):
        raise Refusal("it counts integers between bounds that are not whole")
    return g.add("Range", *(g.operand(n, torch.int64 if whole else torch.float64) for n in bounds))
