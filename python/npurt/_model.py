"""Loaded models."""

import itertools
import os
import tempfile
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from npurt import _native
from npurt._arrays import Array, Input
from npurt._error import Error
from npurt._model_file import ModelFile
from npurt._options import OptionValue, native_options, option_texts
from npurt._paths import AnyPath, encoded
from npurt._session import Session

# Odd, and large so that the sessions of models with neighbouring seeds do not meet.
_SEED_SPACING = 0x9E3779B97F4A7C15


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

    def __init__(
        self,
        native: _native.Model,
        options: Mapping[str, OptionValue],
        file: ModelFile | None = None,
        reload: Callable[[Mapping[str, OptionValue]], "Model"] | None = None,
    ) -> None:
        self._native = native
        self._options = option_texts(options)
        self._file = file
        # A run takes one of these, or makes another. The GIL guards the list.
        self._idle: list[_native.Session] = []
        self._session_numbers = itertools.count()
        # Inputs that were folded in as weights are fed to a second model, loaded when that happens.
        self._folded = {port[0]: Port(*port) for port in native.folded_inputs()}
        self._reload = reload if self._folded else None
        self._unfolded: Model | None = None

    @cached_property
    def inputs(self) -> tuple[Port, ...]:
        return tuple(Port(*port) for port in self._native.inputs())

    @cached_property
    def optional_inputs(self) -> tuple[Port, ...]:
        """Those with default values. In `run`, they follow `inputs`."""
        return (*(Port(*port) for port in self._native.optional_inputs()), *self._folded.values())

    @cached_property
    def outputs(self) -> tuple[Port, ...]:
        return tuple(Port(*port) for port in self._native.outputs())

    @cached_property
    def states(self) -> tuple[Port, ...]:
        """The inputs that sessions feed from their last run."""
        return tuple(Port(*port) for port in self._native.states())

    @property
    def metadata(self) -> dict[str, str]:
        """ONNX's properties, labels and the like, as a new dict."""
        return self._native.metadata()

    @cached_property
    def placements(self) -> tuple[Placement, ...]:
        return tuple(Placement(*placement) for placement in self._native.placements())

    def run(self, /, *arrays: Input, **named: Input) -> list[Array]:
        """Takes the inputs in order or by name, and gives new arrays in the order of `outputs`.

        If an input is on the model's GPU, they are `DeviceArray`s there. `out=` takes buffers for
        them, as a list or by name, unless an input has that name.
        """
        return self._run(arrays, named, None)

    def session(self, **options: OptionValue) -> Session:
        """A stream of runs with its own state. What `options` leave out is as at the load."""
        native = _native.Session(self._native, native_options(options))
        return Session(native, [state.name for state in self.states])

    def save(self, path: AnyPath) -> None:
        """Writes a .fb file, atomically."""
        self._native.save(encoded(path, "path"))

    def trim(self) -> None:
        """Frees the working memory and the threads that `run` keeps between calls."""
        self._idle = []
        self._unfolded = None

    def __reduce__(self) -> tuple[Callable[..., "Model"], tuple[object, ...]]:
        if self._file and (digest := self._file.digest()):
            return _load_same_file, (str(self._file.path), digest, self._options)
        with tempfile.TemporaryDirectory() as folder:
            self.save(path := Path(folder, "model.fb"))
            # As an array, it can travel out of band and be computed on where it arrives.
            return _load_contents, (np.fromfile(path, np.uint8), self._options)

    def __copy__(self) -> "Model":
        return self

    def __deepcopy__(self, memo: object) -> "Model":
        return self

    def _run(
        self,
        arrays: tuple[Input, ...],
        named: dict[str, Input],
        watch: Callable[[_native.Session], AbstractContextManager[None]] | None,
    ) -> list[Array]:
        if self._folded and (len(arrays) > len(self.inputs) or self._folded.keys() & named):
            names = (port.name for port in self.inputs + self.optional_inputs)
            given = {**dict(zip(names, arrays, strict=False)), **named}
            # Too many inputs, or one given twice, are for the session to refuse.
            if (
                len(given) == len(arrays) + len(named)
                and (model := self._taking(given)) is not self
            ):
                return model._run((), given, watch)
        session = self._idle_session()
        try:
            if watch is None:
                return session.run(arrays, named)
            with watch(session):
                return session.run(arrays, named)
        finally:
            self._idle.append(session)

    def _run_after(
        self,
        stream: int,
        arrays: tuple[Input, ...],
        allocate: Callable[[int, tuple[int, ...]], object],
    ) -> None:
        """After a stream's work on the model's GPU. `allocate` gives each output's capsule."""
        session = self._idle_session()
        try:
            session.run_after(stream, arrays, allocate)
        finally:
            self._idle.append(session)

    def _idle_session(self) -> _native.Session:
        # Outside a handler, whose IndexError a failure would otherwise show.
        try:
            return self._idle.pop()
        except IndexError:
            pass
        return self._stateless_session()

    def _taking(self, names: Iterable[str]) -> "Model":
        """This model, or one of the same source in which none of these inputs is folded."""
        wanted = self._folded.keys() & names
        if not wanted or self._reload is None:
            return self
        model = self._unfolded or self
        if not wanted.isdisjoint(model._folded):
            fed = wanted.union(port[0] for port in model._native.optional_inputs())
            model = self._reload({**self._options, "feed": ",".join(fed)})
            # Otherwise its random ops would draw this one's numbers again.
            model._session_numbers = self._session_numbers
            self._unfolded = model
        return model

    def _stateless_session(self) -> _native.Session:
        if self.states:
            raise Error("the model has state, which a session carries; run model.session()")
        options = {}
        if "seed" in self._options:
            # With one seed, these sessions would all draw the same numbers.
            step = next(self._session_numbers) * _SEED_SPACING
            options["seed"] = (int(self._options["seed"]) + step) % 2**64
        return _native.Session(self._native, native_options(options))


def load(source: AnyPath | bytes, **options: OptionValue) -> Model:
    """Maps a .fb file, or converts another model in memory. Bytes are a file's contents.

    The options are the C API's, such as `device="cuda:1"`, `threads=4` and `state={"h": "h_out"}`.
    """
    if isinstance(source, bytes | bytearray | memoryview):
        return _load_contents(np.frombuffer(bytes(source), np.uint8), options)
    path = encoded(source, "source")
    file = ModelFile.at(path)
    native, data_paths = _native.load(path, native_options(options))
    files = {_absolute(path): file} | {_absolute(data): ModelFile.at(data) for data in data_paths}
    return Model(native, options, file, partial(_load_unchanged, _absolute(path), files))


def _absolute(path: bytes) -> Path:
    return Path(os.fsdecode(path)).absolute()


def _load_unchanged(
    source: Path, files: Mapping[Path, ModelFile | None], options: Mapping[str, OptionValue]
) -> Model:
    """`files` are the model's own and its external data, as they were at the first load."""
    for path, file in files.items():
        if file is None or ModelFile.at(bytes(path)) != file:
            raise Error(f"'{path}' has changed since it was loaded; load it again", "io_error")
    return load(source, **options)


def devices() -> list[str]:
    """The devices of this installation. Whether one works on this machine shows at a load."""
    return _native.devices()


# Pickles name these two, so later releases keep them here with their parameters.


def _load_contents(contents: Array, options: Mapping[str, OptionValue]) -> Model:
    native = _native.load_memory(contents, native_options(options))
    return Model(native, options, reload=partial(_load_contents, contents))


def _load_same_file(path: str, digest: str, options: Mapping[str, OptionValue]) -> Model:
    model = load(path, **options)
    if model._file is None or model._file.digest() != digest:
        raise Error(
            f"'{path}' is not the model that was pickled; put that file back", "invalid_model"
        )
    return model
