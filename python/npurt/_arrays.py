"""The rarer ways from an object to an array, which native/arrays.cc calls."""

import sys
from collections.abc import Mapping
from types import ModuleType
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from npurt._error import Error


class SupportsDLPack(Protocol):
    def __dlpack_device__(self) -> Any: ...  # noqa: ANN401


Array = NDArray[Any]
Input = ArrayLike | SupportsDLPack
# Of a session on a device: DLPack's type of device, its number, and the session's stream or 0.
Place = tuple[int, int, int] | None


def dtype_named(name: DTypeLike) -> np.dtype[Any]:
    """Knows ml_dtypes' names too, and imports it only for them."""
    try:
        return np.dtype(name)
    except TypeError:
        try:
            import ml_dtypes  # noqa: F401
        except ImportError:
            message = f"NumPy has no dtype '{name}'; the package ml_dtypes adds the narrow ones"
            raise Error(message, "unsupported") from None
        return np.dtype(name)


def _capsule(value: Any, place: Place) -> object:  # noqa: ANN401
    # The producer makes that stream wait for the tensor. One on another device is refused later.
    is_there = place and place[2] and tuple(value.__dlpack_device__()) == place[:2]
    ordering = {"stream": place[2]} if place and is_there else {}
    try:
        return value.__dlpack__(max_version=(1, 0), **ordering)
    except TypeError:  # A producer from before DLPack 1.0.
        return value.__dlpack__(**ordering)


def _torch_capsule(torch: ModuleType, tensor: Any, place: Place) -> object:  # noqa: ANN401
    if tensor._is_zerotensor():  # It has no storage.
        tensor = tensor.clone()
    if type(tensor) is torch.Tensor and not tensor.is_neg() and not tensor.is_cuda:
        # Several microseconds sooner than __dlpack__. numpy() would forbid a later resize_.
        return torch.to_dlpack(tensor)
    if tensor._python_dispatch:  # DLPack would give a null pointer, or bytes with another meaning.
        raise BufferError("its class defines __torch_dispatch__; give a plain tensor")
    tensor = tensor.detach().resolve_neg()
    if not tensor.is_cuda:
        return _capsule(tensor, place)
    with torch.cuda.device(tensor.device):  # PyTorch exports only from its current GPU.
        return _capsule(tensor.contiguous(), place)


def _torch_of(value: object) -> ModuleType | None:
    """PyTorch, if this is one of its tensors."""
    torch = sys.modules.get("torch")
    return torch if torch is not None and isinstance(value, torch.Tensor) else None


def writable_array_or_capsule(value: Any, place: Place) -> object:  # noqa: ANN401
    """As `array_or_capsule`, but never of a copy."""
    if isinstance(value, np.ndarray):
        if not value.flags.writeable:
            raise BufferError("it is read-only")
        return value
    if not hasattr(value, "__dlpack__"):
        raise BufferError(f"a {type(value).__name__} is neither a NumPy array nor a DLPack tensor")
    try:
        if (torch := _torch_of(value)) is None:
            return _capsule(value, place)
        if value.requires_grad or value.is_neg() or value._is_zerotensor():
            raise BufferError("it requires gradients, or does not hold its elements plainly")
        if value.is_cuda and not value.is_contiguous():
            raise BufferError("a tensor in the device's memory must be contiguous")
        return _torch_capsule(torch, value, place)
    except (BufferError, RuntimeError, ValueError) as error:
        raise BufferError(f"a {type(value).__name__} cannot be written to: {error}") from error


def array_or_capsule(value: Any, preferred: str, place: Place = None) -> object:  # noqa: ANN401
    """Refuses with BufferError, whose text the caller puts after the name of the input."""
    if isinstance(value, Mapping):
        raise BufferError("it is a mapping, not an array; give inputs by name as run(**inputs)")
    if value is None:
        raise BufferError("it is None, not an array")
    try:
        return _array_or_capsule(value, preferred, place)
    except Error:
        raise
    except (BufferError, RuntimeError, ValueError) as error:
        message = f"a {type(value).__name__} cannot be read as an array: {error}"
        raise BufferError(message) from error


def _array_or_capsule(value: Any, preferred: str, place: Place) -> object:  # noqa: ANN401
    if hasattr(value, "__dlpack__"):
        torch = _torch_of(value)
        return _capsule(value, place) if torch is None else _torch_capsule(torch, value, place)
    array = np.asarray(value)
    is_literal = type(value) in (bool, int, float, list, tuple)
    if not (preferred and is_literal and array.dtype.kind in "biuf"):
        return array
    may_round = "float" in preferred
    # NumPy has rounded large integers that stand beside floats, or that no one integer type holds.
    exact = np.array(value, object) if array.dtype.kind == "f" and not may_round else array
    try:
        with np.errstate(invalid="ignore"):
            cast = exact.astype(dtype_named(preferred))
    except (OverflowError, TypeError, ValueError):
        return array
    # An integer that would change keeps its dtype, which the run then refuses.
    return cast if may_round or np.array_equal(cast, exact) else array


def dense_copy(array: Array) -> Array:
    dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder()
    return np.array(array, dtype, order="C")
