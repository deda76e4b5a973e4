"""The fused inference ops of nn.MultiheadAttention and nn.TransformerEncoderLayer, spelled out.

PyTorch has no decompositions for them. These are traced below the layer that removes in-place ops,
so they call none.
"""

import math

import torch
from torch import Tensor

aten = torch.ops.aten
_BY_KEY = 1  # The type of a mask [batch, keys].


def _linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return torch.addmm(bias, x.reshape(-1, x.size(-1)), weight.t()).view(*x.shape[:-1], -1)


def multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor]:
    parts = zip((query, key, value), qkv_weight.split(width), qkv_bias.split(width), strict=True)
    q, k, v = (_linear(*part).unflatten(-1, (heads, -1)).transpose(1, 2) for part in parts)
    if mask is not None:
        mask = mask[:, None, None] if mask_type == _BY_KEY and mask.dim() == 2 else mask
        mask = torch.where(mask != 0, -math.inf, 0.0).to(q.dtype)
    if need_weights:
        scores = q @ k.transpose(2, 3) * (width // heads) ** -0.5
        weights = (scores if mask is None else scores + mask).softmax(-1)
        y, weights = weights @ v, weights.mean(1) if average_weights else weights
    else:
        y = aten._scaled_dot_product_flash_attention_for_cpu(q, k, v, attn_mask=mask)[0]
        weights = query.new_empty(0)
    return _linear(y.transpose(1, 2).flatten(2), out_weight, out_bias), weights


def encoder_layer(
    x: Tensor,
    width: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    uses_gelu: bool,
    norms_first: bool,
    epsilon: float,
    first_gain: Tensor,
    first_shift: Tensor,
    second_gain: Tensor,
    second_shift: Tensor,
    up_weight: Tensor,
    up_bias: Tensor,
    down_weight: Tensor,
    down_bias: Tensor,
    mask: Tensor | None = None,
    mask_type: int | None = None,
) -> Tensor:
    def attend(x: Tensor) -> Tensor:
        weights = (qkv_weight, qkv_bias, out_weight, out_bias)
        return multi_head_attention(x, x, x, width, heads, *weights, mask, False, True, mask_type)[
            0
        ]

    def feed_forward(x: Tensor) -> Tensor:
        activation = aten.gelu if uses_gelu else aten.relu
        return _linear(activation(_linear(x, up_weight, up_bias)), down_weight, down_bias)

    for block, *affine in (
        (attend, first_gain, first_shift),
        (feed_forward, second_gain, second_shift),
    ):
        if norms_first:
            x = x + block(aten.native_layer_norm(x, [width], *affine, epsilon)[0])
        else:
            x = aten.native_layer_norm(x + block(x), [width], *affine, epsilon)[0]
    return x
