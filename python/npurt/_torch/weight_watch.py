"""Tells cheaply whether any of a list of weights has been written to.

A tensor's version counter misses too much: writes through `.data`, batch norm's updates of its
statistics, and all writes in inference mode. So each storage is marked copy-on-write. With no
second owner that copies nothing, and PyTorch removes the mark whenever it hands out a pointer
that can write. A lost mark only raises suspicion, which a hash of the elements settles.

Memory that PyTorch did not allocate cannot be marked, and an older NumPy view writes past the mark.
For those there remain the version counter and a few sampled bytes.
"""

import threading
import weakref
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from npurt import _native
from npurt._torch.weight_memory import checked_span

_is_marked = torch._C._is_cow_tensor

# A mark is shared by all who watch a storage, so one who renews it must tell the others.
_watches: weakref.WeakSet["WeightWatch"] = weakref.WeakSet()
_lock = threading.Lock()


def addresses_of(weights: Iterable[Tensor]) -> tuple[int, ...]:
    return tuple(map(Tensor.const_data_ptr, weights))


def _storage_address(weight: Tensor) -> int:
    return weight.const_data_ptr() - weight.storage_offset() * weight.itemsize


class WeightWatch:
    """Later calls must bring weights with the same addresses, sizes and strides."""

    def __init__(self, weights: Sequence[Tensor], threads: int) -> None:
        self._spans = [checked_span(weight) for weight in weights]
        self._storages = [_storage_address(weight) for weight in weights]
        self._suspects: set[int] = set()  # Storages whose marks have been renewed.
        with _lock:
            self._mark(weights)
            _watches.add(self)
            self._signs = self._read_signs(weights)
        self.digests = _native.digests(self._spans, threads)

    def has_changed(self, weights: Sequence[Tensor]) -> bool:
        """Once it has, this watch is spent."""
        with _lock:
            if self._read_signs(weights) == self._signs and not self._suspects:
                return False
            self._mark(weights)
            before, self._signs = self._signs, self._read_signs(weights)
            suspects, self._suspects = self._suspects, set()
        for index, storage in enumerate(self._storages):
            is_suspect = storage in suspects or any(
                old[index] != new[index] for old, new in zip(before, self._signs, strict=True)
            )
            if is_suspect and _native.digests([self._spans[index]], 1) != [self.digests[index]]:
                return True
        return False

    def _read_signs(self, weights: Sequence[Tensor]) -> list[Sequence[int]]:
        marks = list(map(_is_marked, weights))
        versions = [
            0 if marked or weight.is_inference() else weight._version
            for weight, marked in zip(weights, marks, strict=True)
        ]
        return [marks, versions, _native.sample_digests(self._spans)]

    def _mark(self, weights: Sequence[Tensor]) -> None:
        renewed = set()
        for weight, storage in zip(weights, self._storages, strict=True):
            if not _is_marked(weight):
                try:
                    torch._lazy_clone(weight)
                except RuntimeError:
                    continue
                renewed.add(storage)
        for watch in _watches if renewed else ():
            watch._suspects |= renewed.intersection(watch._storages)
