"""What an embedder and a transcriber share."""

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from npurt import _native
from npurt._options import OptionValue, native_options
from npurt._paths import AnyPath, encoded

Native = TypeVar("Native")


class LockedTask(Generic[Native]):
    """A task's model, which one thread at a time may use."""

    _load: Callable[[bytes, str, _native.Options], Native]

    def __init__(
        self, path: AnyPath, *, weights: str | None = None, **options: OptionValue
    ) -> None:
        self._native = self._load(encoded(path, "path"), weights or "", native_options(options))
        self._lock = threading.Lock()
