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


def _capsule(value: Any) -> object:  # noqa: ANN401
    try:
        return value.__dlpack__(max_version=(1, 0))
    except TypeError:  # A producer from before DLPack 1.0.
        return value.__dlpack__()


def _torch_capsule(torch: ModuleType, tensor: Any) -> object:  # noqa: ANN401
    if tensor._is_zerotensor():  # It has no storage.
        tensor = tensor.clone()
    if type(tensor) is torch.Tensor and not tensor.is_neg():
        # Several microseconds sooner than __dlpack__. numpy() would forbid a later resize_.
        return torch.to_dlpack(tensor)
    if tensor._python_dispatch:  # DLPack would give a null pointer, or bytes with another meaning.
        raise BufferError("its class defines __torch_dispatch__; give a plain tensor")
    return _capsule(tensor.detach().resolve_neg())


def array_or_capsule(value: Any, preferred: str) -> object:  # noqa: ANN401
    """Refuses with BufferError, whose text the caller puts after the name of the input."""
    if isinstance(value, Mapping):
        raise BufferError("it is a mapping, not an array; give inputs by name as run(**inputs)")
    if value is None:
        raise BufferError("it is None, not an array")
    try:
        return _array_or_capsule(value, preferred)
    except Error:
        raise
    except (BufferError, RuntimeError, ValueError) as error:
        message = f"a {type(value).__name__} cannot be read as an array: {error}"
        raise BufferError(message) from error


def _array_or_capsule(value: Any, preferred: str) -> object:  # noqa: ANN401
    if hasattr(value, "__dlpack__"):
        torch = sys.modules.get("torch")
        if torch is not None and isinstance(value, torch.Tensor):
            return _torch_capsule(torch, value)
        return _capsule(value)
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
