"""Matrix products and attention."""

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from npurt._torch.graph import Graph, Operand, Refusal, Size, Value, product
from npurt._torch.ops.arithmetic import scaled
from npurt._torch.registry import FLOATS, NUMBERS, Rule, lowers


@lowers("mm bmm matmul mv dot", Rule.WIDEN, NUMBERS)
def matmul(g: Graph, a: Value, b: Value) -> Value:
    # PyTorch repeats a weight for each item of a batch that it cannot flatten.
    if b.matrix is not None and a.rank == b.rank and a.fixed_sizes[:-2] == b.fixed_sizes[:-2]:
        b = b.matrix
    return a.apply("MatMul", b)


@lowers("linear", Rule.WIDEN, NUMBERS)
def linear(g: Graph, x: Value, weight: Value, bias: Value | None) -> Value:
    y = x.apply("MatMul", weight.permute(range(weight.rank)[::-1]))
    return y if bias is None else y + bias


@lowers("addmm baddbmm addmv", Rule.WIDEN, NUMBERS)
def add_matmul(g: Graph, bias: Value, a: Value, b: Value, beta: Value, alpha: Value) -> Value:
    y = scaled(matmul(g, a, b), alpha)
    if beta.number is None:
        return y + beta.equals(0).where(0, bias * beta)
    # With a beta of 0 the bias is not read, so a NaN in it does not reach the result.
    return y if beta.number == 0 else y + scaled(bias, beta)


@lowers("_grouped_mm transformers:grouped_mm_fallback", Rule.KEEP, FLOATS)
def grouped_matmul(
    g: Graph, x: Value, weights: Value, ends: Value | None, bias: Value | None = None, *_: object
) -> Value:
    if ends is None or bias is not None or (x.rank, weights.rank) != (2, 3):
        raise Refusal("npurt has it for a matrix's rows in groups, without a bias")
    wide = torch.promote_types(x.dtype, torch.float32)
    return x.to(wide).apply("GroupedMatMul", weights.to(wide), ends)


def _common_batch(*operands: Value) -> list[Size]:
    """What the axes before the heads broadcast to."""
    common = operands[0].graph.operand(0, torch.int64)
    for x in operands:
        common = common.expand(x.sizes()[:-3])
    return common.sizes()


@lowers("scaled_dot_product_attention", Rule.WIDEN, FLOATS)
def attention(
    g: Graph,
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None,
    dropout: float,
    causal: bool,
    scale: Operand | None,
    *_: object,
) -> Value:
    if dropout:
        raise Refusal("it has dropout, as in training")
    mask = None if mask is None else mask.compose("additive_mask", q)
    factor = None if scale is None else g.operand(scale, torch.float64)
    rank = g.result.dim()
    batch = _common_batch(q, k, v) if rank > 4 else []

    def with_four_axes(x: Value) -> Value:
        x = x.unsqueeze(range(max(rank, 4) - x.rank))
        if rank <= 4:
            return x
        return x.expand([*batch, 1, 1, 1]).reshape([product(batch), *x.sizes()[-3:]])

    operands = [None if x is None else with_four_axes(x) for x in (q, k, v, mask)]
    [y] = g.compose(
        "attention", *operands, factor, causal=causal, zero_masked_rows=mask is not None
    )
    return y.squeeze(range(4 - rank)) if rank <= 4 else y.reshape([*batch, *y.sizes()[1:]])


@lowers("_scaled_dot_product_flash_attention_for_cpu", Rule.WIDEN, FLOATS)
def flash_attention(
    g: Graph,
    q: Value,
    k: Value,
    v: Value,
    dropout: float,
    causal: bool,
    mask: Value | None,
    scale: Operand | None,
) -> tuple[Value, None]:
    return attention(g, q, k, v, mask, dropout, causal, scale), None


# CUDA's kernels also give what a backward pass needs, which npurt does not.


@lowers("_scaled_dot_product_flash_attention", Rule.KEEP, FLOATS)
def cuda_flash_attention(
    g: Graph,
    q: Value,
    k: Value,
    v: Value,
    dropout: float,
    causal: bool,
    _debugs: bool,
    scale: Operand | None,
) -> list[Value | None]:
    if causal and not statically_known_true(q.traced.size(-2) == k.traced.size(-2)):
        raise Refusal("its causal mask is aligned with the last keys")
    wide = torch.promote_types(q.dtype, torch.float32)
    y = attention(g, q.to(wide), k.to(wide), v.to(wide), None, dropout, causal, scale)
    return [y, *[None] * 8]


@lowers(
    "_scaled_dot_product_efficient_attention _scaled_dot_product_cudnn_attention",
    Rule.WIDEN,
    FLOATS,
)
def cuda_biased_attention(
    g: Graph,
    q: Value,
    k: Value,
    v: Value,
    bias: Value | None,
    _for_backward: bool,
    dropout: float,
    causal: bool,
    *rest: Operand | None,
) -> list[Value | None]:
    return [attention(g, q, k, v, bias, dropout, causal, scale=rest[-1]), *[None] * 8]
