"""Sizes and other numbers of the graph, and assertions on them.

Their arithmetic is that of tensors, and is registered beside it.
"""

import torch

from npurt._torch.graph import Graph, Operand, Size, Value, product
from npurt._torch.registry import Rule, lowers

lowers("sym_size.int")(lambda g, x, dim: x.measured_size(dim))
lowers("sym_numel")(lambda g, x: product(x.sizes()))
lowers("_local_scalar_dense")(lambda g, x: x.reshape([]))
lowers("torch:sym_float", Rule.RESULT)(lambda g, x: x)
# Unlike those of tensors, these two stay symbolic and so leave no kernel.
lowers("operator:floordiv", Rule.RESULT)(lambda g, x, y: x // y)
lowers("operator:mod", Rule.RESULT)(lambda g, x, y: x % y)
lowers("torch:sym_ite", Rule.RESULT)(lambda g, test, x, y: test.to(torch.bool).where(x, y))


@lowers("torch:sym_sum")
def total(g: Graph, *terms: list[Size] | Size) -> Size:
    return sum(each for term in terms for each in (term if isinstance(term, list) else [term]))


@lowers("_assert_scalar _assert_async.msg")
def assertion(g: Graph, condition: Operand, message: str) -> None:
    if condition is not True:
        g.require(condition, message)


@lowers("_assert_tensor_metadata sym_constrain_range_for_size")
def hint(g: Graph, x: Value, *_: object) -> None:
    """Tracing has checked the first, and follows the second with an assertion."""
