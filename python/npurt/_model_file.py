"""Which file a model maps, so that a pickle can name it in place of holding the weights."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

_IDENTIFIER = b"NPUR"
# A .fb file starts with the checksum of its graph, which covers those of the weights.
_HEAD_BYTES = 1 << 16


def _stamp_of(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


@dataclass(frozen=True)
class ModelFile:
    path: Path
    stamp: tuple[int, ...]

    @staticmethod
    def at(path: bytes) -> "ModelFile | None":
        """To be called before the load. Where it gives None, the load will say what is wrong."""
        try:
            resolved = Path(os.fsdecode(path)).resolve()
            return ModelFile(resolved, _stamp_of(resolved.stat()))
        except (OSError, RuntimeError):
            return None

    def digest(self) -> str | None:
        """The same for a copy on any host. None for ONNX, or once the path leads elsewhere."""
        try:
            with self.path.open("rb") as file:
                status, head = os.fstat(file.fileno()), file.read(_HEAD_BYTES)
        except OSError:
            return None
        if _stamp_of(status) != self.stamp or head[4:8] != _IDENTIFIER:
            return None
        return f"{status.st_size}:{hashlib.sha256(head).hexdigest()}"
