"""The precision on a GPU that rounds no more than PyTorch's settings let eager PyTorch."""

from collections.abc import Callable, Sequence

import torch
from torch.fx import Node

from npurt._torch import gpus
from npurt._torch.lowering import traced

_HALVES = {torch.float16: "f16", torch.bfloat16: "bf16"}
_MATRIX_PRODUCTS = {"addmm", "addmv", "baddbmm", "bmm", "dot", "linear", "matmul", "mm", "mv"}


def _convolutions_allow_tf32() -> bool:
    return torch.backends.cudnn.conv.fp32_precision == "tf32"


def _products_allow_tf32() -> bool:
    return torch.backends.cuda.matmul.fp32_precision == "tf32"


def _tf32_setting(node: Node) -> Callable[[], bool] | None:
    """The one that governs the node, if it is a product in float32."""
    name = getattr(getattr(node.target, "overloadpacket", None), "__name__", "")
    if name == "convolution":
        setting = _convolutions_allow_tf32
    elif name in _MATRIX_PRODUCTS or "scaled_dot_product" in name or "grouped_mm" in name:
        setting = _products_allow_tf32
    else:
        return None
    operand = traced(node.all_input_nodes[0])
    return setting if getattr(operand, "dtype", None) == torch.float32 else None


def wants_tf32(node: Node) -> bool | None:
    """As the settings are now. None where it does not matter to the node."""
    setting = _tf32_setting(node)
    if setting is None:
        return None
    is_depthwise = (
        setting is _convolutions_allow_tf32
        and node.args[-1] != 1
        and traced(node.args[1]).size(1) == 1
    )
    return None if is_depthwise and setting() else setting()


class GpuPrecision:
    """Of one part. Dynamo does not guard cuDNN's setting, so each call asks."""

    def __init__(self, nodes: Sequence[Node], inputs: Sequence[Node]) -> None:
        values = [traced(node) for node in (*inputs, *nodes) if node.users]
        tensors = [x for x in values if isinstance(x, torch.Tensor) and gpus.is_gpu(x.device)]
        dtypes = {x.dtype for x in tensors if x.is_floating_point()}
        # Then eager PyTorch too stores every result in 16 bits.
        self._half = _HALVES.get(dtypes.pop()) if len(dtypes) == 1 else None
        self._settings = {setting for node in nodes if (setting := _tf32_setting(node))}

    def now(self) -> str:
        if self._half is not None:
            return self._half
        return "tf32" if self._settings and all(setting() for setting in self._settings) else "f32"
