"""A part's results as tensors with the strides that PyTorch traced, which later views rely on."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from npurt._arrays import Array
from npurt._torch.graph import example_size, fixed_size
from npurt._torch.registry import traced_dtype


def _memory_order(tensor: Tensor) -> list[int]:
    """Its axes from the outermost to the innermost."""
    strides = [example_size(stride) for stride in tensor.stride()]
    order = list(range(tensor.dim()))
    if None in strides:
        return order
    places = [axis for axis in order if fixed_size(tensor.size(axis)) != 1]
    for place, axis in zip(places, sorted(places, key=lambda a: -(strides[a] or 0)), strict=True):
        order[place] = axis
    return order


class PartOutput:
    """The model gives it densely, with its axes in `order`."""

    def __init__(self, expected: object) -> None:
        self._is_number = not isinstance(expected, Tensor)
        tensor = expected if isinstance(expected, Tensor) else torch.empty(())
        self.order = _memory_order(tensor)
        is_plain = self.order == sorted(self.order)
        self._inverse = None if is_plain else np.argsort(self.order).tolist()
        self._dtype = traced_dtype(expected)
        is_fixed = all(isinstance(n, int) for n in (*tensor.shape, *tensor.stride()))
        self._strides = tensor.stride() if is_fixed else None
        self._has_dense_strides = is_fixed and (
            torch.empty_strided(tensor.shape, tensor.stride(), device="meta")
            .permute(self.order)
            .is_contiguous()
        )

    def from_array(self, array: Array) -> object:
        if self._is_number:
            return array.item()
        if self._inverse is not None:
            array = array.transpose(self._inverse)
        if self._dtype == torch.bfloat16:
            return self.finish(torch.from_numpy(array.view(np.int16)).view(torch.bfloat16))
        return self.finish(torch.from_numpy(array))

    def allocate(self, sizes: Sequence[int], device: torch.device) -> tuple[Tensor, Tensor]:
        """From the model's sizes, a tensor for `finish` and the view that the model writes."""
        if self._inverse is not None:
            sizes = [sizes[axis] for axis in self._inverse]
        if self._has_dense_strides:
            tensor = torch.empty_strided(sizes, self._strides, dtype=self._dtype, device=device)
        else:
            tensor = torch.empty_permuted(sizes, self.order, dtype=self._dtype, device=device)
        return tensor, tensor if self._inverse is None else tensor.permute(self.order)

    def finish(self, tensor: Tensor) -> object:
        if self._is_number:
            return tensor.item()
        if self._strides is None or tensor.stride() == self._strides:
            return tensor
        return tensor.new_empty_strided(tensor.shape, self._strides).copy_(tensor)
