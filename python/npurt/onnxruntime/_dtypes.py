"""Element types as ONNX names and numbers them."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from npurt._arrays import dtype_named

# NumPy's names, at ONNX's numbers.
_NUMBERED = (
    *(None, "float32", "uint8", "int8", "uint16", "int16", "int32", "int64", "object", "bool"),
    *("float16", "float64", "uint32", "uint64", None, None, "bfloat16", "float8_e4m3fn"),
    *("float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "uint4", "int4", "float4_e2m1fn"),
    *("float8_e8m0fnu", "uint2", "int2"),
)
_RENAMED = {
    "float32": "float",
    "float64": "double",
    "float4_e2m1fn": "float4e2m1",
    "float8_e8m0fnu": "float8e8m0",
    "object": "string",
}


def tensor_type(dtype: str) -> str:
    return f"tensor({_RENAMED.get(dtype, dtype.replace('_', ''))})"


def onnx_number(dtype: np.dtype[Any]) -> int:
    if dtype.name not in _NUMBERED:
        raise RuntimeError(f"a tensor cannot have the dtype {dtype}")
    return _NUMBERED.index(dtype.name)


def numpy_dtype(element_type: DTypeLike | int) -> np.dtype[Any]:
    """From anything that NumPy takes for a dtype, or from ONNX's number."""
    if not isinstance(element_type, int):
        return dtype_named(element_type)
    if element_type not in range(len(_NUMBERED)) or (name := _NUMBERED[element_type]) is None:
        raise RuntimeError(f"{element_type} is not the number of an element type that npurt has")
    return dtype_named(name)
