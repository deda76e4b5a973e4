"""PyTorch's CUDA devices, as npurt names them and orders work on them."""

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack

from npurt._error import Error

CPU = torch.device("cpu")


def is_gpu(device: torch.device) -> bool:
    """ROCm's builds call their devices "cuda" too."""
    return device.type == "cuda" and torch.version.hip is None


def device_name(device: torch.device) -> str:
    return f"cuda:{device.index}"


def current_stream(device: torch.device) -> int:
    if torch.cuda.is_current_stream_capturing():
        raise Error(
            "a call waits for its results, so a CUDA graph cannot capture it", "unsupported"
        )
    return torch._C._cuda_getCurrentRawStream(device.index)


def capsule(tensor: Tensor) -> object:
    """Of a dense tensor. Unlike `__dlpack__`, it leaves the order of streams to the caller."""
    return to_dlpack(tensor)
