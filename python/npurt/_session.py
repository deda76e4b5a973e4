"""A stream of runs, with its state."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NoReturn

from npurt import _native
from npurt._arrays import Array, Input
from npurt._error import Error

# Some 30 years, which is never.
_LONGEST_SECONDS = 1e9


@dataclass(frozen=True)
class Memory:
    """A session's bytes of working memory and state on the host: now, and at most so far."""

    __module__ = "npurt"

    held: int
    peak: int


class Session:
    """One stream of runs, from `Model.session()`. Threads that share it take turns."""

    __module__ = "npurt"

    def __init__(self, native: _native.Session, state_names: Sequence[str]) -> None:
        self._native = native
        self._state_names = state_names
        self._turn = threading.Lock()

    def run(self, /, *arrays: Input, **named: Input) -> list[Array]:
        """As `Model.run`. A run that succeeds also advances the state."""
        with self._turn:
            return self._native.run(arrays, named)

    def cancel(self) -> None:
        """Makes the run in progress and all later ones fail, until `resume`."""
        self._native.cancel()

    def set_deadline(self, seconds: float) -> None:
        """The same, once that time has passed from now. It replaces an earlier deadline."""
        self._native.set_deadline(round(1e6 * min(max(seconds, 0), _LONGEST_SECONDS)))

    def resume(self) -> None:
        """Ends a cancel and removes the deadline."""
        self._native.resume()

    def trim(self) -> None:
        """Frees the plans and the working memory. The state stays."""
        with self._turn:
            self._native.trim()

    @property
    def memory(self) -> Memory:
        return Memory(*self._native.memory())

    def get_state(self, name: str) -> Array | None:
        """A copy of the state, or None until a run or `set_state` gives it a value."""
        with self._turn:
            return self._native.state(self._index_of(name))

    def set_state(self, name: str, array: Input) -> None:
        """Copies the array into the state."""
        with self._turn:
            self._native.set_state(self._index_of(name), array)

    def reset_state(self) -> None:
        """Makes every state as it is in a new session."""
        with self._turn:
            self._native.reset_state()

    def rewind_state(self, length: int) -> None:
        """Keeps the first `length` entries of each cache."""
        with self._turn:
            self._native.rewind_state(length)

    def save_state(self) -> bytes:
        """All states, as bytes that any session on the same model can restore."""
        with self._turn:
            return self._native.save_state()

    def restore_state(self, saved: bytes | bytearray | memoryview) -> None:
        """Refuses damaged bytes, and those saved from another model."""
        with self._turn:
            self._native.restore_state(bytes(saved))

    def set_slots(self, count: int, capacity: int) -> None:
        """Gives each cache `count` empty slots of `capacity` entries; a count of 0 ends that."""
        with self._turn:
            self._native.set_slots(_not_negative(count, "count"), capacity)

    def slot_length(self, slot: int) -> int:
        with self._turn:
            return self._native.slot_length(_not_negative(slot, "slot"))

    def rewind_slot(self, slot: int, length: int) -> None:
        """Keeps the slot's first `length` entries. With 0, its sequence leaves."""
        with self._turn:
            self._native.rewind_slot(_not_negative(slot, "slot"), length)

    def save_slot(self, slot: int) -> bytes:
        """The bytes that `save_state` would give for that sequence alone."""
        with self._turn:
            return self._native.save_slot(_not_negative(slot, "slot"))

    def restore_slot(self, slot: int, saved: bytes | bytearray | memoryview) -> None:
        """Takes those of `save_slot`, or of `save_state` in a session with a batch of 1."""
        with self._turn:
            self._native.restore_slot(_not_negative(slot, "slot"), bytes(saved))

    def __reduce__(self) -> NoReturn:
        # copy.copy comes here too. Its result would share the state.
        raise TypeError(
            "a session cannot be copied or pickled; make another, and give its restore_state() "
            "this one's save_state()"
        )

    def _index_of(self, name: str) -> int:
        if name not in self._state_names:
            raise Error(f"there is no state {name!r}; the model's states are {self._state_names}")
        return self._state_names.index(name)


def _not_negative(number: int, name: str) -> int:
    if number < 0:
        raise Error(f"the {name} is {number}, but it cannot be negative")
    return number
