"""This process's resident memory, from Linux's /proc."""

import ctypes
import gc
from pathlib import Path
from typing import NamedTuple


class Memory(NamedTuple):
    """In bytes. `resident` and its `peak` include the touched pages of mapped files."""

    resident: int
    peak: int
    anonymous: int


def _status() -> Memory:
    lines = Path("/proc/self/status").read_text().splitlines()
    fields = dict(line.split(":", 1) for line in lines)
    return Memory(*(1024 * int(fields[key].split()[0]) for key in ("VmRSS", "VmHWM", "RssAnon")))


class MemoryMeter:
    """Measures growth from the moment that it is made."""

    def __init__(self) -> None:
        # Freed memory that stayed resident would hide as much growth.
        gc.collect()
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
        self._start = _status()

    def growth(self) -> Memory:
        return Memory(*(now - then for now, then in zip(_status(), self._start, strict=True)))
