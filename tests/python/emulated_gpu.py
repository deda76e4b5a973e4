"""Tensors on the device "emulated", whose two GPUs share the host's memory."""

import ctypes
import weakref
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import npurt

if "emulated" not in npurt.devices():
    pytest.skip("this build has no emulated GPU", allow_module_level=True)

HOST, EMULATED = 1, 12  # DLPack's types of device.

library = ctypes.CDLL(str(Path(npurt._native.__file__).parents[1] / "lib/libnpurt_emulated.so"))
library.npurt_emulated_adopt.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def relabelled(capsule, device):
    """DLTensor's device follows its pointer. A versioned one has 32 bytes before that."""
    name = _name_of(capsule)
    tensor = _pointer_of(capsule, name) + (32 if name == b"dltensor_versioned" else 0)
    (ctypes.c_int32 * 2).from_address(tensor + 8)[:] = device
    return capsule


def adopt(owner, address, length, gpu):
    """The host's memory passes for the GPU's as long as `owner` lives."""
    library.npurt_emulated_adopt(address, length, gpu)
    weakref.finalize(owner, library.npurt_emulated_adopt, address, 0, gpu)


class OnGpu:
    """A DLPack producer of a copy of an array, or of a view of that. It notes the streams."""

    def __init__(self, array, gpu=1, view=lambda whole: whole):
        whole = np.array(array)
        adopt(whole, whole.ctypes.data, whole.nbytes, gpu)
        self.array, self.gpu, self.streams = view(whole), gpu, []

    def __dlpack_device__(self):
        return EMULATED, self.gpu

    def __dlpack__(self, *, stream=None, max_version=None):
        self.streams.append(stream)
        return relabelled(self.array.__dlpack__(max_version=max_version), (EMULATED, self.gpu))


def consumed(result, **request):
    """A NumPy array that shares a result's memory, and holds it through DLPack alone."""
    capsule = relabelled(result.__dlpack__(**request), (HOST, 0))
    return np.from_dlpack(SimpleNamespace(__dlpack__=lambda **_: capsule))
