"""Paths as the native module takes them."""

import os

from npurt._error import Error

AnyPath = str | os.PathLike[str]


def encoded(path: AnyPath, parameter: str) -> bytes:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"'{parameter}' takes a str or a path, not {type(path).__name__}")
    name = os.fsencode(path)
    if b"\0" in name:
        raise Error(f"the path {name[:200]!r} holds a null character")
    return name
