"""Loaded models."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from npurt import _native
from npurt._arrays import Array, Input
from npurt._error import Error
from npurt._options import OptionValue, native_options
from npurt._paths import AnyPath, encoded
from npurt._session import Session


@dataclass(frozen=True)
class Port:
    """An input, output or state as the model declares it.

    `dtype` is NumPy's or ml_dtypes' name. In `shape`, an open size is its name or None, and an
    open rank makes the whole None.
    """

    __module__ = "npurt"

    name: str
    dtype: str
    shape: tuple[int | str | None, ...] | None


@dataclass(frozen=True)
class Placement:
    """Where an op runs, and why if that is not the model's device."""

    __module__ = "npurt"

    node: str
    op: str
    device: str
    reason: str
    is_fallback: bool


class Model:
    """An immutable model, from `load` or `from_torch`. Any number of threads may run it at once."""

    __module__ = "npurt"

    def __init__(self, native: _native.Model, options: Mapping[str, OptionValue]) -> None:
        self._native = native
        self._options = dict(options)
        # A run takes one of these, or makes another. The GIL guards the list.
        self._idle: list[_native.Session] = []

    @cached_property
    def inputs(self) -> tuple[Port, ...]:
        return tuple(Port(*port) for port in self._native.inputs())

    @cached_property
    def outputs(self) -> tuple[Port, ...]:
        return tuple(Port(*port) for port in self._native.outputs())

    @cached_property
    def states(self) -> tuple[Port, ...]:
        """The inputs that sessions feed from their last run."""
        return tuple(Port(*port) for port in self._native.states())

    @cached_property
    def placements(self) -> tuple[Placement, ...]:
        return tuple(Placement(*placement) for placement in self._native.placements())

    def run(self, /, *arrays: Input, **named: Input) -> list[Array]:
        """Takes the inputs in order or by name, and gives new arrays in the order of `outputs`."""
        try:
            session = self._idle.pop()
        except IndexError:
            session = None
        if session is None:
            session = self._stateless_session()
        try:
            return session.run(arrays, named)
        finally:
            self._idle.append(session)

    def session(self, **options: OptionValue) -> Session:
        """A stream of runs with its own state. What `options` leave out is as at the load."""
        native = _native.Session(self._native, native_options(options))
        return Session(native, [state.name for state in self.states])

    def save(self, path: AnyPath) -> None:
        """Writes a .fb file, atomically."""
        self._native.save(encoded(path))

    def _stateless_session(self) -> _native.Session:
        if self.states:
            raise Error("the model has state, which a session carries; run model.session()")
        return _native.Session(self._native, native_options({}))


def load(path: AnyPath, **options: OptionValue) -> Model:
    """Maps a .fb file, or converts an ONNX file in memory.

    The options are the C API's, such as `device="cuda"`, `threads=4` and `state={"h": "h_out"}`.
    """
    return Model(_native.load(encoded(path), native_options(options)), options)
