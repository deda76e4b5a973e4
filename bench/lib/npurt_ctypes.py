"""The part of runtime/include/npurt.h that a benchmark needs, through ctypes.

It loads any build of libnpurt.so, so that two builds can be compared with nothing installed.
"""

import copy
import ctypes
import functools
import time
import weakref
from collections.abc import Callable, Mapping
from ctypes import POINTER, byref, c_char_p, c_int32, c_int64, c_size_t, c_void_p
from pathlib import Path

import numpy as np
from onnx.helper import np_dtype_to_tensor_dtype, tensor_dtype_to_np_dtype

FORMAT_ND = 2
DEVICE_ACCELERATOR = 1
ANY_RANK = -1


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("dtype", c_int32),
        ("format", c_int32),
        ("device", c_int32),
        ("rank", c_int32),
        ("sizes", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("c0", c_int64),
        ("data", c_void_p),
        ("byte_size", c_size_t),
    )


class _Port(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("name", c_char_p),
        ("dtype", c_int32),
        ("rank", c_int32),
        ("sizes", POINTER(c_int64)),
        ("size_names", POINTER(c_char_p)),
    )


# The parameters of the functions that return a status.
_FALLIBLE = {
    "npurt_options_create": (POINTER(c_void_p),),
    "npurt_options_set": (c_void_p, c_char_p, c_char_p),
    "npurt_model_load": (c_char_p, c_void_p, POINTER(c_void_p)),
    "npurt_model_input_count": (c_void_p, POINTER(c_size_t)),
    "npurt_model_output_count": (c_void_p, POINTER(c_size_t)),
    "npurt_model_input": (c_void_p, c_size_t, POINTER(_Port)),
    "npurt_session_create": (c_void_p, c_void_p, POINTER(c_void_p)),
    "npurt_session_set_input": (c_void_p, c_size_t, POINTER(_Tensor)),
    "npurt_session_set_output": (c_void_p, c_size_t, POINTER(_Tensor)),
    "npurt_session_reset_state": (c_void_p,),
    "npurt_session_rewind_state": (c_void_p, c_int64),
    "npurt_session_set_slots": (c_void_p, c_size_t, c_int64),
    "npurt_session_get_output": (c_void_p, c_size_t, POINTER(_Tensor)),
}


def check_status(library: ctypes.CDLL, status: int | None, *_: object) -> None:
    if status:
        message = library.npurt_status_message(status).decode(errors="replace")
        library.npurt_status_free(status)
        raise RuntimeError(message)


@functools.cache
def load_library(path: Path) -> ctypes.CDLL:
    """Declares the functions' types. A failed status raises RuntimeError."""
    library = ctypes.CDLL(str(path))

    check = functools.partial(check_status, library)
    for name, parameters in _FALLIBLE.items():
        # An older build, loaded for comparison, may lack some.
        if function := getattr(library, name, None):
            function.argtypes, function.restype, function.errcheck = parameters, c_void_p, check
    # These two are timed, so their status is checked once the clock has stopped.
    for function in (library.npurt_session_prepare, library.npurt_session_run):
        function.argtypes, function.restype = (c_void_p,), c_void_p
    for handle in ("status", "options", "model", "session"):
        function = getattr(library, f"npurt_{handle}_free")
        function.argtypes, function.restype = (c_void_p,), None
    library.npurt_status_message.argtypes = (c_void_p,)
    library.npurt_status_message.restype = c_char_p
    library.npurt_version.restype = c_char_p
    return library


class Session:
    """A loaded model and one session on it."""

    def __init__(self, library: ctypes.CDLL, model: Path, settings: Mapping[str, str]) -> None:
        self._library = library
        self._inputs: dict[str, np.ndarray] = {}
        options = self._options(settings)
        self._model = self._create("model_load", "model_free", bytes(model), options)
        self._session = self._create("session_create", "session_free", self._model, options)

    def sibling(self, settings: Mapping[str, str]) -> "Session":
        """Returns another session on the same model."""
        other = copy.copy(self)
        other._inputs = {}
        options = other._options(settings)
        other._session = other._create("session_create", "session_free", self._model, options)
        return other

    def _options(self, settings: Mapping[str, str]) -> c_void_p:
        options = self._create("options_create", "options_free")
        for key, value in settings.items():
            self._library.npurt_options_set(options, key.encode(), value.encode())
        return options

    def _create(self, create: str, free: str, *arguments: object) -> c_void_p:
        handle = c_void_p()
        getattr(self._library, f"npurt_{create}")(*arguments, byref(handle))
        weakref.finalize(self, getattr(self._library, f"npurt_{free}"), handle)
        return handle

    @functools.cached_property
    def input_names(self) -> list[str]:
        count = c_size_t()
        self._library.npurt_model_input_count(self._model, byref(count))
        ports = [_Port(struct_size=ctypes.sizeof(_Port)) for _ in range(count.value)]
        for index, port in enumerate(ports):
            self._library.npurt_model_input(self._model, index, byref(port))
        return [port.name.decode() for port in ports]

    def set_deadline(self, seconds: float) -> None:
        self._library.npurt_session_set_deadline(self._session, c_int64(round(1e6 * seconds)))

    def resume(self) -> None:
        self._library.npurt_session_resume(self._session)

    def reset_state(self) -> None:
        self._library.npurt_session_reset_state(self._session)

    def rewind_state(self, length: int) -> None:
        self._library.npurt_session_rewind_state(self._session, length)

    def set_slots(self, count: int, capacity: int) -> None:
        self._library.npurt_session_set_slots(self._session, count, capacity)

    def set_inputs(
        self, inputs: Mapping[str, np.ndarray], on_device: Mapping[str, int] | None = None
    ) -> None:
        """Later runs read these arrays in place, so the session keeps them alive.

        `on_device` has the addresses of copies in the device's memory, to be read instead.
        """
        for index, name in enumerate(self.input_names):
            array = np.asarray(inputs[name], order="C")
            tensor = _Tensor(
                struct_size=ctypes.sizeof(_Tensor),
                dtype=np_dtype_to_tensor_dtype(array.dtype),
                format=FORMAT_ND,
                rank=array.ndim,
                sizes=(c_int64 * array.ndim)(*array.shape),
                device=DEVICE_ACCELERATOR if on_device else 0,
                data=on_device[name] if on_device else array.ctypes.data,
                byte_size=array.nbytes,
            )
            self._library.npurt_session_set_input(self._session, index, byref(tensor))
            self._inputs[name] = array

    def keep_on_device(self, index: int, dtype: np.dtype) -> None:
        """Later runs leave that output in the device's memory, where outputs() cannot read it."""
        tensor = _Tensor(
            struct_size=ctypes.sizeof(_Tensor),
            dtype=np_dtype_to_tensor_dtype(dtype),
            format=FORMAT_ND,
            device=DEVICE_ACCELERATOR,
            rank=ANY_RANK,
        )
        self._library.npurt_session_set_output(self._session, index, byref(tensor))

    def _seconds(self, function: Callable[[c_void_p], int | None]) -> float:
        start = time.perf_counter()
        status = function(self._session)
        seconds = time.perf_counter() - start
        check_status(self._library, status)
        return seconds

    def prepare(self) -> float:
        """Binds to the inputs' sizes, and returns the seconds that it took."""
        return self._seconds(self._library.npurt_session_prepare)

    def run(self) -> float:
        """Returns the seconds that the run took."""
        return self._seconds(self._library.npurt_session_run)

    def outputs(self) -> list[np.ndarray]:
        """Returns copies of the last run's results."""
        count = c_size_t()
        self._library.npurt_model_output_count(self._model, byref(count))
        arrays = []
        for index in range(count.value):
            tensor = _Tensor(struct_size=ctypes.sizeof(_Tensor), format=FORMAT_ND)
            self._library.npurt_session_get_output(self._session, index, byref(tensor))
            data = ctypes.string_at(tensor.data, tensor.byte_size)
            elements = np.frombuffer(data, tensor_dtype_to_np_dtype(tensor.dtype))
            arrays.append(elements.reshape(tensor.sizes[: tensor.rank]))
        return arrays
