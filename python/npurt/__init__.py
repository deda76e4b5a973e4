"""Runs neural networks: `npurt.load(path).run(*arrays, **named)` gives a list of NumPy arrays."""

import importlib
from typing import TYPE_CHECKING

from npurt import _native

__version__ = _native.version

# Each name's module is imported at its first use: PyTorch is optional, and the commands start
# without NumPy.
_HOMES = {
    "Chat": "_chat",
    "DeviceArray": "_native",
    "Embedder": "_embedder",
    "Error": "_error",
    "Generator": "_generator",
    "Memory": "_session",
    "Model": "_model",
    "Placement": "_model",
    "Port": "_model",
    "Reply": "_chat",
    "Segment": "_transcriber",
    "Session": "_session",
    "Tokenizer": "_tokenizer",
    "Transcriber": "_transcriber",
    "Transcript": "_transcriber",
    "convert": "_convert",
    "dequantize": "_tensors",
    "devices": "_model",
    "from_format": "_tensors",
    "from_torch": "_torch",
    "load": "_model",
    "quantize": "_tensors",
    "to_format": "_tensors",
}

if TYPE_CHECKING:
    from npurt._chat import Chat as Chat
    from npurt._chat import Reply as Reply
    from npurt._convert import convert as convert
    from npurt._embedder import Embedder as Embedder
    from npurt._error import Error as Error
    from npurt._generator import Generator as Generator
    from npurt._model import Model as Model
    from npurt._model import Placement as Placement
    from npurt._model import Port as Port
    from npurt._model import devices as devices
    from npurt._model import load as load
    from npurt._native import DeviceArray as DeviceArray
    from npurt._session import Memory as Memory
    from npurt._session import Session as Session
    from npurt._tensors import dequantize as dequantize
    from npurt._tensors import from_format as from_format
    from npurt._tensors import quantize as quantize
    from npurt._tensors import to_format as to_format
    from npurt._tokenizer import Tokenizer as Tokenizer
    from npurt._torch import from_torch as from_torch
    from npurt._transcriber import Segment as Segment
    from npurt._transcriber import Transcriber as Transcriber
    from npurt._transcriber import Transcript as Transcript
else:
    # `from npurt import *` and help() must work without PyTorch.
    __all__ = [name for name, home in _HOMES.items() if home != "_torch"]

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'npurt' has no attribute '{name}'")
        found = globals()[name] = getattr(importlib.import_module(f"npurt.{_HOMES[name]}"), name)
        return found

    def __dir__() -> list[str]:
        return sorted({*__all__, "__version__"})
