"""What PyTorch breaks into simpler ops before npurt sees a graph: all that the registry lacks."""

import functools
from collections.abc import Callable, Mapping

import torch
from torch._decomp import core_aten_decompositions, get_decompositions
from torch.utils import _pytree as pytree

from npurt._torch.fused_layers import encoder_layer, multi_head_attention
from npurt._torch.registry import REGISTRY, op_name

aten = torch.ops.aten

Table = dict[torch._ops.OpOverload, Callable[..., object]]

# PyTorch can decompose these too, but does not by default.
_FURTHER = """_batch_norm_no_update _batch_norm_with_update_functional _native_batch_norm_legit
    _native_batch_norm_legit_functional bucketize linalg_vector_norm repeat_interleave"""

# Their parts would pass sums to each other in float16.
_WIDENED = """_native_multi_head_attention _transformer_encoder_layer_fwd _weight_norm_interface
    multi_margin_loss multilabel_margin_loss_forward nll_loss_forward nll_loss2d_forward"""


def _in_float32(decomposition: Callable[..., object]) -> Callable[..., object]:
    def casting(source: torch.dtype, to: torch.dtype) -> Callable[[object], object]:
        return lambda x: x.to(to) if isinstance(x, torch.Tensor) and x.dtype == source else x

    def widened(x: torch.Tensor, *args: object, **kwargs: object) -> object:
        if x.dtype != torch.float16:
            return decomposition(x, *args, **kwargs)
        args, kwargs = pytree.tree_map(casting(x.dtype, torch.float32), (args, kwargs))
        results = decomposition(x.float(), *args, **kwargs)
        return pytree.tree_map(casting(torch.float32, x.dtype), results)

    return widened


def _for_npurt(defaults: Mapping[torch._ops.OpOverload, Callable[..., object]]) -> Table:
    table = {
        **defaults,
        **get_decompositions([getattr(aten, name) for name in _FURTHER.split()]),
        aten._native_multi_head_attention.default: multi_head_attention,
        aten._transformer_encoder_layer_fwd.default: encoder_layer,
    }
    for name in _WIDENED.split():
        if (op := getattr(aten, name).default) in table:
            table[op] = _in_float32(table[op])
    # A random op stays whole, and so in PyTorch, where it draws the numbers that it always does.
    return {
        op: decomposition
        for op, decomposition in table.items()
        if op_name(op) not in REGISTRY and not _is_random_kernel(op)
    }


def _is_random_kernel(op: torch._ops.OpOverload) -> bool:
    return torch.Tag.nondeterministic_seeded in op.tags and not op._can_decompose()


@functools.cache
def for_compile() -> Table:
    return _for_npurt(core_aten_decompositions())


def for_export() -> Table:
    """Not cached, as the defaults include the composite ops of libraries that are loaded by now."""
    return _for_npurt(torch.export.default_decompositions().materialize())
