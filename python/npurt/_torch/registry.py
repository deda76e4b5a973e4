"""Which aten ops become core ops, and by what rule their operands' dtypes are converted.

A lowering takes the graph and then every argument of the op's schema, by position. It returns a
Value or a sequence of them, which is cast to the dtype that PyTorch traced. In a sequence, a result
that few graphs read may be a function that makes it, and one that npurt cannot make is None.
"""

import enum
import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from npurt._torch.graph import DTYPE_NUMBERS, Graph, Operand, Refusal, Value

ALL_DTYPES = frozenset(DTYPE_NUMBERS)
FLOATS = frozenset(dtype for dtype in ALL_DTYPES if dtype.is_floating_point)
NUMBERS = ALL_DTYPES - {torch.bool}

_WIDER = {torch.float16: torch.float32, torch.bfloat16: torch.float32, torch.bool: torch.int32}
_OPERAND_TYPES = {"Tensor", "Optional[Tensor]", "List[Tensor]", "number", "Optional[number]"}
_SELECTORS = {"condition", "mask", "attn_mask", "index"}


class Rule(enum.Enum):
    """What becomes of an op's tensors and scalars, apart from masks and indices."""

    KEEP = enum.auto()
    RESULT = enum.auto()  # They take the result's dtype.
    WIDEN = enum.auto()  # As RESULT, but halves become float32 and bools int32.
    PROMOTE = enum.auto()  # As WIDEN, after all but scalars are rounded to the result's dtype.
    COMMON = enum.auto()  # They take the dtype that they promote to, whatever the result's.
    TRUTH = enum.auto()  # They become bools.


@dataclass(frozen=True)
class Entry:
    lower: Callable[..., Any]
    rule: Rule
    dtypes: Collection[torch.dtype]  # Those that the first operand may have.


REGISTRY: dict[str, Entry] = {}

Lowering = TypeVar("Lowering", bound=Callable[..., object])


def lowers(
    names: str, rule: Rule = Rule.KEEP, dtypes: Collection[torch.dtype] = ALL_DTYPES
) -> Callable[[Lowering], Lowering]:
    """Registers a lowering. A name is an aten overload's, or has a prefix such as `prims:`."""

    def register(lower: Lowering) -> Lowering:
        for name in names.split():
            full = name.replace(":", ".") if ":" in name else f"aten.{name}"
            REGISTRY[full] = Entry(lower, rule, dtypes)
        return lower

    return register


@functools.cache
def op_name(target: Callable[..., object]) -> str:
    """Such as `aten.add.Tensor`, `aten.relu` or `operator.floordiv`."""
    if isinstance(target, torch._ops.OpOverload):
        return str(target).removesuffix(".default")
    module = (getattr(target, "__module__", None) or "python").lstrip("_")
    return f"{module}.{getattr(target, '__name__', target)}"


def traced_dtype(traced: object) -> torch.dtype:
    if isinstance(traced, torch.Tensor):
        return traced.dtype
    if isinstance(traced, bool | torch.SymBool):
        return torch.bool
    return torch.int64 if isinstance(traced, int | torch.SymInt) else torch.float64


@functools.cache
def _parameters(target: torch._ops.OpOverload) -> list[tuple[str, object, bool]]:
    """The name of each, its default, and whether the dtype rule converts it."""
    return [
        (
            each.name,
            each.default_value,
            str(each.type) in _OPERAND_TYPES and each.name not in _SELECTORS,
        )
        for each in target._schema.arguments
    ]


def _bind(
    target: Callable[..., object], args: Sequence[object], kwargs: Mapping[str, object]
) -> list[tuple[Any, bool]]:
    if not isinstance(target, torch._ops.OpOverload):
        return [(arg, True) for arg in args]
    return [
        (args[i] if i < len(args) else kwargs.get(name, default), converts)
        for i, (name, default, converts) in enumerate(_parameters(target))
    ]


def _promoted_dtype(operands: Sequence[Operand]) -> torch.dtype:
    traced = [each.traced if isinstance(each, Value) else each for each in operands]
    if not any(isinstance(each, torch.Tensor) for each in traced):
        return functools.reduce(torch.promote_types, map(traced_dtype, traced))
    # Promotion looks only at dtypes, and at whether each is a number, a scalar tensor or more.
    stand_ins = [
        torch.zeros([1] * min(each.dim(), 1), dtype=each.dtype)
        if isinstance(each, torch.Tensor)
        else torch.zeros((), dtype=traced_dtype(each)).item()
        for each in traced
    ]
    return torch.result_type(*stand_ins)


def _converter(graph: Graph, rule: Rule, operands: Sequence[Operand]) -> Callable[[Operand], Value]:
    if rule == Rule.TRUTH:
        dtype = torch.bool
    elif rule == Rule.COMMON:
        dtype = _promoted_dtype(operands)
    else:
        dtype = traced_dtype(graph.result)
    wide = _WIDER.get(dtype, dtype) if rule in (Rule.WIDEN, Rule.PROMOTE) else dtype

    def convert(operand: Operand) -> Value:
        if rule == Rule.PROMOTE and isinstance(operand, Value) and wide != dtype:
            operand = operand.to(dtype) if operand.rank or dtype == torch.bool else operand
        return graph.operand(operand, wide)

    return convert


def lower_call(
    graph: Graph,
    target: Callable[..., object],
    args: Sequence[object],
    kwargs: Mapping[str, object],
    expected: object,
) -> object:
    """Adds one call of an op to the graph. `expected` is what PyTorch traced for its result."""
    entry = REGISTRY.get(op_name(target))
    if entry is None:
        raise Refusal("npurt has no such op")
    if args and isinstance(args[0], Value) and args[0].dtype not in entry.dtypes:
        raise Refusal(f"npurt does not have it for {args[0].dtype}")
    graph.expected = expected
    bound = _bind(target, args, kwargs)
    if entry.rule == Rule.KEEP:
        return entry.lower(graph, *(arg for arg, _ in bound))
    convert = _converter(graph, entry.rule, [arg for arg, converts in bound if converts])

    def converted(arg: Operand | list[Operand] | None) -> Value | list[Value] | None:
        if isinstance(arg, list):
            return [convert(each) for each in arg]
        return None if arg is None else convert(arg)

    return entry.lower(graph, *(converted(arg) if converts else arg for arg, converts in bound))
