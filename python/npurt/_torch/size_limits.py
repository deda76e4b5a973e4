"""What an exported program says of its inputs' sizes: their names, and the conditions on them."""

import functools
import math
import operator
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

import sympy
import torch
from torch._guards import detect_fake_mode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils import _pytree as pytree

from npurt._error import Error
from npurt._torch.graph import Refusal, Value
from npurt._torch.ops.functions import logarithm

# PyTorch lets a size's lower bound up to this one pass unchecked: it traces for sizes from 2, and
# takes the result to hold for 0 and 1.
_ASSUMED_LEAST = 2

_REAL_FUNCTIONS = "Acos Asin Atan Cos Cosh Exp Log Sin Sinh Sqrt Tan Tanh"


def _rounding(op: str) -> Callable[[Value], Value]:
    return lambda x: x.to(torch.float64).apply(op).to(torch.int64)


def _real_function(op: str) -> Callable[[Value], Value]:
    return lambda x: x.to(torch.float64).apply(op)


def _bitwise(op: str) -> Callable[[Value, Value], Value]:
    return lambda x, y: x.apply(f"Bitwise{op}", y)


def _divide(x: Value, y: Value) -> Value:
    return x.to(torch.float64) / y


def _power(x: Value, y: Value) -> Value:
    return x.apply("Pow", y)


# By the names of sympy's and PyTorch's classes.
_UNARY: dict[str, Callable[[Value], Value]] = {
    "Abs": lambda x: x.apply("Abs"),
    "Identity": lambda x: x,
    "Not": operator.invert,
    "ToFloat": lambda x: x.to(torch.float64),
    "OpaqueUnaryFn_log2": lambda x: logarithm(x.to(torch.float64), 2),
    **{f"OpaqueUnaryFn_{op.lower()}": _real_function(op) for op in _REAL_FUNCTIONS.split()},
    "CeilToInt": _rounding("Ceil"),
    "FloorToInt": _rounding("Floor"),
    "RoundToInt": _rounding("Round"),
    "TruncToInt": _rounding("Trunc"),
}
_BINARY: dict[str, Callable[[Value, Value], Value]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "IntTrueDiv": _divide,
    "FloatTrueDiv": _divide,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "Pow": _power,
    "PowByNatural": _power,
    "FloatPow": _power,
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
    **{f"BitwiseFn_bitwise_{op.lower()}": _bitwise(op) for op in ("And", "Or", "Xor")},
}


def _traced_values(program: torch.export.ExportedProgram) -> list[object]:
    return pytree.tree_leaves([node.meta.get("val") for node in program.graph.nodes])


def _environment(program: torch.export.ExportedProgram) -> ShapeEnv | None:
    mode = detect_fake_mode(_traced_values(program))
    return None if mode is None else mode.shape_env


def dim_names(program: torch.export.ExportedProgram) -> dict[sympy.Symbol, sympy.Symbol]:
    """For each of PyTorch's symbols that stands for a named `Dim`, one of that name."""
    environment = _environment(program)
    if environment is None:
        return {}
    names = environment.source_name_to_debug_name
    return {
        symbol: sympy.Symbol(names[source.name], integer=True)
        for symbol, sources in environment.var_to_sources.items()
        for source in sources
        if names.get(source.name, "").isidentifier()
    }


def tracing_guards(
    program: torch.export.ExportedProgram, saved: Sequence[sympy.Basic]
) -> list[sympy.Basic]:
    """What tracing assumed of automatic sizes beyond their ranges, as when it took a branch.

    A program from a file has forgotten that, and `saved` is what the file says.
    """
    environment = _environment(program)
    if environment is None:
        return []
    tensors = (each for each in _traced_values(program) if isinstance(each, torch.Tensor))
    sizes = {n.node.expr for each in tensors for n in each.shape if isinstance(n, torch.SymInt)}
    factors = {part for size in sizes for part in sympy.Mul.make_args(environment.simplify(size))}
    assumed = [*(guard.expr for guard in environment.guards), *saved]
    guards = dict.fromkeys(map(environment.simplify, assumed))
    return [guard for guard in guards if guard.free_symbols and not _is_usual(guard, factors)]


def _is_usual(guard: sympy.Basic, factors: Collection[sympy.Expr]) -> bool:
    """Whether it only says that a size, or a product of sizes, is not 0 or 1."""
    if not isinstance(guard, sympy.Ne | sympy.Lt | sympy.Le | sympy.Gt | sympy.Ge):
        return False
    guard = guard.reversed if guard.lhs.is_Integer else guard
    is_size = all(
        part in factors or part.as_base_exp()[0] in factors or (part.is_Integer and part > 0)
        for part in sympy.Mul.make_args(guard.lhs)
    )
    from_two = sympy.Dummy(integer=True, nonnegative=True) + _ASSUMED_LEAST
    return is_size and guard.rhs.is_Integer and guard.func(from_two, guard.rhs) == sympy.true


def _evaluate(expression: sympy.Basic, symbols: Mapping[sympy.Symbol, Value]) -> Value:
    if expression.is_Symbol and expression in symbols:
        return symbols[expression]
    if expression.is_Number:
        graph = next(iter(symbols.values())).graph
        if expression.is_Integer:
            return graph.operand(int(expression), torch.int64)
        return graph.operand(float(expression), torch.float64)
    kind = type(expression).__name__
    if kind not in _UNARY and kind not in _BINARY:
        raise Refusal(f"npurt cannot compute {expression}")
    operands = [_evaluate(each, symbols) for each in expression.args]
    if kind in _UNARY:
        return _UNARY[kind](*operands)
    dtype = functools.reduce(torch.promote_types, (each.dtype for each in operands))
    return functools.reduce(_BINARY[kind], (each.to(dtype) for each in operands))


def size_conditions(
    program: torch.export.ExportedProgram,
    guards: Sequence[sympy.Basic],
    inputs: Mapping[str, Value],
    names: Mapping[sympy.Symbol, sympy.Symbol],
) -> Iterator[tuple[Value, str]]:
    """Each with the message for a run that breaks it."""
    sizes = [each for name, value in inputs.items() for each in _dynamic_sizes(name, value)]
    symbols: dict[sympy.Symbol, Value] = {}
    labels: dict[sympy.Symbol, str] = {}
    for label, expression, size in sizes:
        # A symbol is read from a size that is a whole multiple of it, plus a number.
        offset, term = expression.as_coeff_Add()
        factor, symbol = term.as_coeff_Mul()
        if symbol.is_Symbol and symbol not in symbols:
            symbols[symbol] = size if symbol == expression else (size - int(offset)) // int(factor)
            labels[symbol] = label

    def checked(condition: sympy.Basic, message: str) -> Iterator[tuple[Value, str]]:
        if not condition.free_symbols <= symbols.keys():
            return  # It is about a size that the run does not read from its inputs.
        try:
            holds = _evaluate(condition, symbols)
        except Refusal as reason:
            problem = f"runs could not check that {message}, as {reason}; export with fixed sizes"
            raise Error(f"cannot convert the program: {problem}", "unsupported") from None
        read = condition.free_symbols & labels.keys()
        sources = sorted(f"{names.get(each, each)} follows from {labels[each]}" for each in read)
        yield holds, f"{message}, as it was exported, where {', '.join(sources)}"

    for label, expression, size in sizes:
        limits = program.range_constraints.get(expression)
        is_number = isinstance(size.traced, torch.SymInt)
        if limits is not None and limits.lower > (-math.inf if is_number else _ASSUMED_LEAST):
            message = f"{label} must be at least {limits.lower}, as it was exported"
            yield size >= int(limits.lower), message
        if limits is not None and math.isfinite(limits.upper):
            message = f"{label} must be at most {limits.upper}, as it was exported"
            yield size <= int(limits.upper), message
        if symbols.get(expression) is not size:
            symbols[actual := sympy.Dummy()] = size
            message = f"{label} must be {expression.xreplace(names)}"
            yield from checked(sympy.Eq(actual, expression, evaluate=False), message)
    for guard in guards if symbols else ():
        yield from checked(guard, f"the sizes must have {guard.xreplace(names)}")


def _dynamic_sizes(name: str, value: Value) -> Iterator[tuple[str, sympy.Expr, Value]]:
    if isinstance(value.traced, torch.SymInt):
        yield f"'{name}'", value.traced.node.expr, value
    for axis, traced in enumerate(getattr(value.traced, "shape", ())):
        if isinstance(size := value.size(axis), Value):
            yield f"axis {axis} of '{name}'", traced.node.expr, size
