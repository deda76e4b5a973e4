"""Keeps F.interpolate whole under torch.compile, whose tracing would make gathers of it.

Calls are exchanged for an op of npurt's own, which the registry knows and PyTorch can run too.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.nn import functional

from npurt._torch import gpus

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
_library.impl("interpolate", _in_pytorch, "CUDA")
torch.library.register_fake("npurt::interpolate", _in_pytorch, lib=_library)


def _remember(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:  # noqa: ANN401
    x, _, ctx.scales, ctx.mode, ctx.aligned, ctx.antialias = inputs
    ctx.sizes = list(x.shape)


def _gradient(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:  # noqa: ANN401
    axes = gradient.dim() - 2
    name = f"upsample_{ctx.mode.replace('-', '_')}{axes}d{'_aa' * ctx.antialias}_backward"
    backward = getattr(torch.ops.aten, "_" * (ctx.antialias or ctx.mode == "nearest-exact") + name)
    aligned = [] if ctx.mode.startswith("nearest") else [bool(ctx.aligned)]
    result = backward(gradient, gradient.shape[2:], ctx.sizes, *aligned, *(ctx.scales or []))
    return result, None, None, None, None, None


torch.library.register_autograd(
    "npurt::interpolate", _gradient, setup_context=_remember, lib=_library
)


def _interpolate(
    input: Tensor,
    size: Sequence[int] | int | None = None,
    scale_factor: Sequence[float] | float | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    def by_axis(given: object, kinds: tuple[type, ...]) -> list[Any] | None:
        numbers = list(given) if isinstance(given, Sequence) else [given] * (input.dim() - 2)
        return numbers if all(isinstance(number, kinds) for number in numbers) else None

    sizes = by_axis(size, (int, torch.SymInt))
    scales = by_axis(scale_factor, (int, float, torch.SymInt, torch.SymFloat))
    scales = scales and list(map(float, scales))  # PyTorch fixes a symbolic scale too.
    if scales and recompute_scale_factor:
        sizes = [torch.sym_int(n * scale) for n, scale in zip(input.shape[2:], scales, strict=True)]
        scales = None
    # npurt follows the CPU's kernels, from which CUDA's differ for some scales that are not whole.
    is_alike = gpus.is_gpu(input.device) and all(scale.is_integer() for scale in scales or ())
    is_plain = (input.device.type == "cpu" or is_alike) and mode in _MODES
    # The op has no rules for forward derivatives or vmap.
    is_transformed = torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0
    if is_plain and not is_transformed and (sizes or scales):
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
