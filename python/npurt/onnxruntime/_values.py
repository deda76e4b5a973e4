"""OrtValue: an array on the host, or ZipMap's dicts."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from npurt._arrays import Array
from npurt.onnxruntime._dtypes import numpy_dtype, onnx_number, tensor_type
from npurt.onnxruntime._forms import Result


def require_host(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise RuntimeError(
            f"npurt's Python package takes no memory on the device {device_type!r}; use 'cpu'"
        )


def array_at(address: int, shape: Sequence[int], element_type: DTypeLike | int) -> Array:
    """A view of the caller's memory."""
    dtype = numpy_dtype(element_type)
    sizes = tuple(shape)
    if any(size < 0 for size in sizes):
        raise RuntimeError(f"the shape {list(sizes)} has a negative size")
    # NumPy would read the first as pointers, and gives each element of the others a whole byte.
    if dtype.hasobject or dtype.name in ("int4", "uint4", "int2", "uint2", "float4_e2m1fn"):
        raise RuntimeError(f"memory of {dtype} cannot be bound by its address; bind an array")
    length = math.prod(sizes) * dtype.itemsize
    if length == 0:
        return np.empty(sizes, dtype)
    if not address:
        raise RuntimeError("the buffer's address is null")
    return np.ndarray(sizes, dtype, memoryview((ctypes.c_char * length).from_address(address)))


class OrtValue:
    def __init__(self, held: Result, type_name: str = "") -> None:
        self._held = held
        self._type_name = type_name

    @classmethod
    def ortvalue_from_numpy(
        cls, array: Array, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> "OrtValue":
        """Shares the memory of a dense array."""
        require_host(device_type)
        onnx_number(array.dtype)
        return cls(np.asarray(array, order="C"))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(
        cls, data: Array, /, onnx_element_type: int
    ) -> "OrtValue":
        """Takes the array's bits for elements of that type."""
        dense = np.asarray(data, order="C")
        if numpy_dtype(onnx_element_type).itemsize != dense.itemsize:
            raise RuntimeError(f"the type {onnx_element_type} is not as wide as {dense.dtype}")
        view = array_at(dense.ctypes.data, dense.shape, onnx_element_type)
        return cls(dense.view(view.dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: DTypeLike | int,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> "OrtValue":
        require_host(device_type)
        return cls.ortvalue_from_numpy(np.zeros(tuple(shape), numpy_dtype(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> "OrtValue":  # noqa: ANN401
        return cls.ortvalue_from_numpy(np.from_dlpack(data))

    def numpy(self) -> Array:
        """Shares the memory."""
        if not isinstance(self._held, np.ndarray):
            raise RuntimeError(f"the value is a {self._type_name}, and not a tensor")
        return self._held.view()

    def update_inplace(self, data: "Array | OrtValue") -> None:
        own, new = self.numpy(), np.asarray(data)
        if new.dtype != own.dtype or new.size != own.size:
            raise RuntimeError(f"{own.dtype} {own.shape} cannot take {new.dtype} {new.shape}")
        own[...] = new.reshape(own.shape)

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def data_type(self) -> str:
        return tensor_type(self.numpy().dtype.name) if self.is_tensor() else self._type_name

    def element_type(self) -> int:
        return onnx_number(self.numpy().dtype)

    def data_ptr(self) -> int:
        return self.numpy().ctypes.data

    def tensor_size_in_bytes(self) -> int:
        return self.numpy().nbytes

    def device_name(self) -> str:
        return "cpu"

    def has_value(self) -> bool:
        return True

    def is_tensor(self) -> bool:
        return isinstance(self._held, np.ndarray)

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return False

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **keywords: Any) -> object:  # noqa: ANN401
        return self.numpy().__dlpack__(**keywords)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.numpy().__dlpack_device__()
