"""The entry points of the commands, whose code is in the native module."""

import os
import signal
import sys

from npurt import _native


def _call(name: str) -> int:
    # As in a program of their own: Python would hold back the first and ignores the second.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    return _native.call_command(name, [os.fsencode(word) for word in [name, *sys.argv[1:]]])


def npu_convert() -> int:
    return _call("npu-convert")


def npu_embed() -> int:
    return _call("npu-embed")


def npu_format() -> int:
    return _call("npu-format")


def npu_generate() -> int:
    return _call("npu-generate")


def npu_inspect() -> int:
    return _call("npu-inspect")


def npu_run() -> int:
    return _call("npu-run")


def npu_transcribe() -> int:
    return _call("npu-transcribe")
