"""The memory that a weight lies in, which native code reads unchecked."""

import bisect
import itertools
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from torch import Tensor

from npurt._error import Error

Span = tuple[int, int]  # An address, and a length in bytes.

# The first, which earlier releases lack, leaves a copy-on-write tensor shared.
address_of: Callable[[Tensor], int] = getattr(Tensor, "const_data_ptr", Tensor.data_ptr)

_MOST_MAPPINGS = 16384  # A quarter of what Linux allows a process by default.


def checked_span(weight: Tensor) -> Span:
    """Offloading frees a storage and keeps the tensor."""
    if not weight.numel():
        return address_of(weight), 0
    last = sum((size - 1) * step for size, step in zip(weight.shape, weight.stride(), strict=True))
    held = weight.untyped_storage().nbytes()
    if (weight.storage_offset() + last + 1) * weight.itemsize > held:
        raise Error(
            f"a weight of sizes {list(weight.shape)} has a storage of only {held} bytes; "
            "bring it back into memory first"
        )
    return address_of(weight), (last + 1) * weight.itemsize


def overlapping(spans: Iterable[Span], others: Iterable[Span]) -> set[Span]:
    """Those of `spans` that share a byte with any of `others`."""
    others = sorted(others)
    starts = [address for address, _ in others]
    # How far the first n of them reach.
    reach = [0, *itertools.accumulate((address + length for address, length in others), max)]
    return {span for span in spans if reach[bisect.bisect_left(starts, sum(span))] > span[0]}


def trackable(spans: Collection[Span]) -> dict[Span, bool]:
    """Those that only this process can write to, each with whether it maps a file."""
    try:
        lines = Path("/proc/self/maps").read_bytes().splitlines() if spans else []
    except OSError:
        return {}
    shared, files = [], []
    for edges, permissions, _, _, inode, *_ in map(bytes.split, lines):
        first, end = (int(edge, 16) for edge in edges.split(b"-"))
        if permissions.endswith(b"s"):
            shared.append((first, end - first))
        if inode != b"0":
            files.append((first, end - first))
    largest_first = sorted(set(spans) - overlapping(spans, shared), key=lambda span: -span[1])
    room = max(_MOST_MAPPINGS - len(lines), 0) // 2  # Tracking may split a mapping in three.
    in_files = overlapping(spans, files)
    return {span: span in in_files for span in largest_first[:room]}
