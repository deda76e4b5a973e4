"""Paths as the native module takes them."""

import os

from npurt._error import Error

AnyPath = str | os.PathLike[str]


def encoded(path: AnyPath) -> bytes:
    name = os.fsencode(path)
    if b"\0" in name:
        raise Error(f"the path {name[:200]!r} holds a null character")
    return name
