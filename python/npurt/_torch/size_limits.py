"""The conditions on its inputs' sizes under which an exported program was traced."""

import contextlib
import functools
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence

import sympy
import torch
from torch._guards import detect_fake_mode

from npurt._torch.graph import Value

# PyTorch lets a lower bound up to this one pass unchecked: it traces for sizes from 2, and takes
# the result to hold for 0 and 1.
_ASSUMED_LEAST = 2


_OPERATORS: dict[str, Callable[[Value, Value], Value]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "Max": Value.maximum,
    "Min": Value.minimum,
    "Equality": Value.equals,
    "Unequality": lambda a, b: ~a.equals(b),
    "StrictLessThan": operator.lt,
    "LessThan": operator.le,
    "StrictGreaterThan": operator.gt,
    "GreaterThan": operator.ge,
    "And": operator.and_,
    "Or": operator.or_,
}


def tracing_guards(program: torch.export.ExportedProgram) -> list[sympy.Basic]:
    """What tracing assumed of automatic sizes beyond their ranges, as when it took a branch."""
    mode = detect_fake_mode([node.meta.get("val") for node in program.graph.nodes])
    if mode is None or mode.shape_env is None:
        return []
    guards = (mode.shape_env.simplify(guard.expr) for guard in mode.shape_env.guards)
    return [guard for guard in dict.fromkeys(guards) if guard.free_symbols and not _is_usual(guard)]


def _is_usual(guard: sympy.Basic) -> bool:
    """Whether it only says that some size is not 0 or 1."""
    if not isinstance(guard, sympy.Ne | sympy.Lt | sympy.Le | sympy.Gt | sympy.Ge):
        return False
    guard = guard.reversed if guard.lhs.is_Integer else guard
    is_size = not type(guard.lhs).__name__.endswith("Mod")
    from_two = sympy.Dummy(integer=True, nonnegative=True) + _ASSUMED_LEAST
    return is_size and guard.rhs.is_Integer and guard.func(from_two, guard.rhs) == sympy.true


def _evaluate(expression: sympy.Basic, symbols: Mapping[sympy.Symbol, Value]) -> Value:
    """Raises KeyError for what is no integer arithmetic on these symbols."""
    if expression.is_Symbol:
        return symbols[expression]
    if expression.is_Integer:
        return next(iter(symbols.values())).graph.operand(int(expression), torch.int64)
    if expression.is_Pow and expression.exp.is_Integer and expression.exp > 0:
        return functools.reduce(
            operator.mul, [_evaluate(expression.base, symbols)] * expression.exp
        )
    combine = _OPERATORS[type(expression).__name__]
    return functools.reduce(combine, (_evaluate(each, symbols) for each in expression.args))


def size_conditions(
    program: torch.export.ExportedProgram,
    guards: Sequence[sympy.Basic],
    inputs: Mapping[str, Value],
) -> Iterator[tuple[Value, str]]:
    """Each with the message for a run that breaks it."""
    firsts: dict[sympy.Symbol, tuple[Value, str]] = {}
    for name, value in inputs.items():
        for label, expression, size in _dynamic_sizes(name, value):
            limits = program.range_constraints.get(expression)
            if limits is not None and limits.lower > _ASSUMED_LEAST:
                message = f"{label} must be at least {limits.lower}, as it was exported"
                yield size >= int(limits.lower), message
            if limits is not None and math.isfinite(limits.upper):
                message = f"{label} must be at most {limits.upper}, as it was exported"
                yield size <= int(limits.upper), message
            if len(expression.free_symbols) != 1:
                continue
            # A size that derives from another is a whole multiple of it, plus a number.
            [symbol] = expression.free_symbols
            offset, term = expression.as_coeff_Add()
            factor, rest = term.as_coeff_Mul()
            if rest != symbol:
                continue
            root = (size - int(offset)) // int(factor)
            first, first_label = firsts.setdefault(symbol, (root, label))
            if first is not root or factor != 1:
                message = f"{label} must be {expression}, as it was exported"
                source = "" if first is root else f", where {symbol} follows from {first_label}"
                yield size.equals(first * int(factor) + int(offset)), message + source
    symbols = {symbol: value for symbol, (value, _) in firsts.items()}
    for guard in guards if symbols else ():
        with contextlib.suppress(KeyError):
            condition = _evaluate(guard, symbols)
            names = (f"{symbol} follows from {firsts[symbol][1]}" for symbol in guard.free_symbols)
            yield (
                condition,
                f"it was exported for sizes with {guard}, where {', '.join(sorted(names))}",
            )


def _dynamic_sizes(name: str, value: Value) -> Iterator[tuple[str, sympy.Expr, Value]]:
    if isinstance(value.traced, torch.SymInt):
        yield f"'{name}'", value.traced.node.expr, value
    for axis, traced in enumerate(getattr(value.traced, "shape", ())):
        if isinstance(size := value.size(axis), Value):
            yield f"axis {axis} of '{name}'", traced.node.expr, size
