"""The conditions on sizes in a .pt2 file. They are Python's source, which is parsed, never run."""

import ast
import collections
import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import sympy
import torch
from torch.export.graph_signature import InputKind
from torch.utils import _pytree as pytree

from npurt._error import Error

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.Not: torch.sym_not,
    ast.And: operator.and_,
    ast.Or: operator.or_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": abs,
    "float": torch.sym_float,
    "torch.sym_float": torch.sym_float,
    "math.ceil": math.ceil,
    "math.floor": math.floor,
    "math.trunc": math.trunc,
    "round": round,
    "max": lambda *numbers: functools.reduce(torch.sym_max, numbers),
    "min": lambda *numbers: functools.reduce(torch.sym_min, numbers),
}


def _arguments(program: torch.export.ExportedProgram) -> dict[str, object]:
    """The traced arguments, under each name by which the conditions may know them."""
    nodes = program.graph.find_nodes(op="placeholder")
    leaves = [
        node.meta.get("val")
        for node, spec in zip(nodes, program.graph_signature.input_specs, strict=True)
        if spec.kind == InputKind.USER_INPUT
    ]
    ordered, named = pytree.tree_unflatten(leaves, program.call_spec.in_spec)
    parameters = program.module_call_graph[0].signature.forward_arg_names or ()
    found = {"flat_args": leaves, "args": ordered, "kwargs": named}
    for parameter, argument in zip(parameters, ordered, strict=False):
        found[parameter] = argument
        # Each of `*inputs` is called `inputs_0` and so on.
        group, _, index = parameter.rpartition("_")
        if index.isdecimal() and group not in parameters:
            found[group] = ordered[parameters.index(parameter) - int(index) :]
    # Any other name is that of `**options`.
    return collections.defaultdict(lambda: named, found | named)


def _compute(node: ast.AST, arguments: dict[str, object]) -> Any:  # noqa: ANN401
    def apply(function: Callable[..., Any], *operands: ast.AST) -> Any:  # noqa: ANN401
        return function(*(_compute(each, arguments) for each in operands))

    match node:
        case ast.Constant(value=int() | float() as number):
            return number
        case ast.Name(id="L"):
            return arguments
        case ast.Subscript(value=whole, slice=ast.Constant(value=key)):
            return _compute(whole, arguments)[key]
        case ast.Attribute(value=whole, attr=field):  # Classes have become dicts.
            return _compute(whole, arguments)[field]
        case ast.Call(func=ast.Attribute(value=tensor, attr="size"), args=[]):
            return _compute(tensor, arguments).shape
        case ast.Call(func=function, args=operands):
            return apply(_FUNCTIONS[ast.unparse(function)], *operands)
        case ast.UnaryOp(op=op, operand=operand):
            return apply(_OPERATORS[type(op)], operand)
        case ast.BinOp(left=a, op=op, right=b) | ast.Compare(left=a, ops=[op], comparators=[b]):
            return apply(_OPERATORS[type(op)], a, b)
        case ast.BoolOp(op=op, values=operands):
            return apply(lambda *truths: functools.reduce(_OPERATORS[type(op)], truths), *operands)
    raise LookupError


def saved_guards(program: torch.export.ExportedProgram, texts: Sequence[str]) -> list[sympy.Basic]:
    arguments, guards = _arguments(program), []
    for text in texts:
        if ".stride()" in text or ".storage_offset()" in text:
            continue  # npurt's inputs are dense.
        try:
            truth = _compute(ast.parse(text, mode="eval").body, arguments)
        except (AttributeError, LookupError, SyntaxError, TypeError):
            problem = f"runs could not check the condition {text[:200]!r}; export with fixed sizes"
            raise Error(problem, "unsupported") from None
        if isinstance(truth, torch.SymBool):
            guards.append(truth.node.expr)
    return guards
