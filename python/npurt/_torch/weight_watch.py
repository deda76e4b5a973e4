"""Tells whether any of a list of weights has changed, whoever wrote to it and by whatever way.

PyTorch's version counters miss writes through `.data`, NumPy and pointers, so only the memory
itself counts: its hashes are compared at each call. Where the kernel records writes to a weight's
pages, those pages are hashed only after one.
"""

import mmap
import threading
import weakref
from collections.abc import Collection, Iterable, Sequence

import torch
from torch import Tensor

from npurt import _native
from npurt._torch import gpus
from npurt._torch.weight_memory import Span, address_of, checked_span, overlapping, trackable

# Less is hashed as quickly as the kernel is asked.
_LEAST_TRACKED_BYTES = 1 << 15

# A page's record of writes is shared by all who watch it, so one who clears it tells the others.
_watches: weakref.WeakSet["WeightWatch"] = weakref.WeakSet()
_lock = threading.Lock()


def addresses_of(weights: Iterable[Tensor]) -> tuple[int, ...]:
    return tuple(map(address_of, weights))


def _pieces(weight: Tensor) -> tuple[Span, Span, Span]:
    """What lies before its whole pages, those pages, and the rest."""
    address, length = checked_span(weight)
    head = min(-address % mmap.PAGESIZE, length)
    pages = (length - head) // mmap.PAGESIZE * mmap.PAGESIZE
    return (address, head), (address + head, pages), (address + head + pages, length - head - pages)


def _release(spans: Iterable[Span]) -> None:
    for span in spans:
        _native.release_pages(*span)


class WeightWatch:
    """The weights must keep their addresses for as long as it is asked."""

    def __init__(self, weights: Sequence[Tensor], threads: int) -> None:
        self._threads = threads
        pieces = [_pieces(weight) for weight in weights]
        spans = list(dict.fromkeys(span for each in pieces for span in each))
        # A GPU writes to pinned memory without the kernel's knowledge.
        pinned = [checked_span(w) for w in weights if torch.cuda.is_initialized() and w.is_pinned()]
        large = {pages for _, pages, _ in pieces if pages[1] >= _LEAST_TRACKED_BYTES}
        self._suspects: set[Span] = set()  # Those whose record of writes has been cleared.
        with _lock:
            self._tracked = _protect(large - overlapping(large, pinned))
            _watches.add(self)
        weakref.finalize(self, _release, self._tracked)
        self._untracked = sorted(set(spans) - set(self._tracked))
        self._digests = dict(zip(spans, _native.digests(spans, threads), strict=True))
        self.digests = [tuple(self._digests[span] for span in each) for each in pieces]

    def has_changed(self) -> bool:
        with _lock:
            touched = {
                span
                for span, maps_file in self._tracked.items()
                if not _native.are_pages_untouched(*span, maps_file)
            }
            if touched:
                renewed = _protect(touched)
                self._tracked.update(renewed)
                for span in touched - renewed.keys():
                    self._untracked.append(span)
                    del self._tracked[span]
            if self._differ(list(self._suspects)):
                return True
            self._suspects.clear()
        return self._differ(self._untracked)

    def _differ(self, spans: Sequence[Span]) -> bool:
        return _native.digests(spans, self._threads) != list(map(self._digests.get, spans))


class GpuWeightWatch:
    """The same on a GPU, which hashes them all in one launch on PyTorch's current stream."""

    def __init__(self, weights: Sequence[Tensor], device: torch.device) -> None:
        self._device = device
        self._native = _native.DeviceDigests(
            gpus.device_name(device), list(map(checked_span, weights))
        )
        self._first = self._hash()
        self.digests = [(digest,) for digest in self._first]

    def has_changed(self) -> bool:
        return self._hash() != self._first

    def _hash(self) -> list[int]:
        return self._native.after(gpus.current_stream(self._device))


def _protect(spans: Collection[Span]) -> dict[Span, bool]:
    """Gives those that the kernel tracks from now on. The caller holds the lock."""
    for watch in _watches:
        watch._suspects |= overlapping(watch._tracked, spans)
    return {span: kind for span, kind in trackable(spans).items() if _native.protect_pages(*span)}
