"""Keeps F.interpolate whole under torch.compile, whose tracing would make gathers of it.

Calls are exchanged for an op of npurt's own, which the registry knows and PyTorch can run too.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.nn import functional

_MODES = ("nearest", "nearest-exact", "linear", "bilinear", "trilinear", "bicubic")

_library = torch.library.Library("npurt", "FRAGMENT")
_library.define(
    "interpolate(Tensor input, SymInt[]? size, float[]? scale_factor, str mode,"
    " bool? align_corners, bool antialias) -> Tensor"
)


def _in_pytorch(
    x: Tensor,
    size: list[int] | None,
    scales: list[float] | None,
    mode: str,
    aligned: bool | None,
    antialias: bool,
) -> Tensor:
    return functional.interpolate(x, size, scales, mode, aligned, antialias=antialias)


_library.impl("interpolate", _in_pytorch, "CPU")
torch.library.register_fake("npurt::interpolate", _in_pytorch, lib=_library)


def _interpolate(
    input: Tensor,
    size: Sequence[int] | int | None = None,
    scale_factor: Sequence[float] | float | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    def by_axis(given: object, kinds: tuple[type, ...]) -> list[object] | None:
        numbers = list(given) if isinstance(given, Sequence) else [given] * (input.dim() - 2)
        return numbers if all(isinstance(number, kinds) for number in numbers) else None

    sizes, scales = by_axis(size, (int, torch.SymInt)), by_axis(scale_factor, (int, float))
    is_plain = input.device.type == "cpu" and input.is_floating_point() and mode in _MODES
    needs_gradient = input.requires_grad and torch.is_grad_enabled()
    # The op has no rules for derivatives or vmap.
    is_transformed = torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0
    is_plain = is_plain and not (needs_gradient or is_transformed or recompute_scale_factor)
    if is_plain and (sizes or scales):
        return torch.ops.npurt.interpolate(input, sizes, scales, mode, align_corners, antialias)
    return functional.interpolate(
        input, size, scale_factor, mode, align_corners, recompute_scale_factor, antialias
    )


def keep_ops_whole(module: torch.fx.GraphModule) -> None:
    nodes = module.graph.find_nodes(op="call_function", target=functional.interpolate)
    for node in nodes:
        node.target = _interpolate
    if nodes:
        module.recompile()
