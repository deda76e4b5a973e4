"""The part of tasks/include/npurt_tasks.h that a benchmark of generation needs, through ctypes."""

import ctypes
import weakref
from collections.abc import Mapping, Sequence
from ctypes import byref, c_double, c_int32, c_int64, c_size_t, c_uint64, c_void_p
from pathlib import Path

from bench.lib.npurt_ctypes import check_status, load_library

MODEL_DEFAULT = -1


class _Sampling(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("max_tokens", c_int64),
        ("temperature", c_double),
        ("top_k", c_int64),
        ("top_p", c_double),
        ("min_p", c_double),
        ("repetition_penalty", c_double),
        ("seed", c_uint64),
        ("has_seed", c_int32),
        ("ignores_end", c_int32),
        ("stop_strings", c_void_p),
        ("stop_string_count", c_size_t),
        ("stop_tokens", c_void_p),
        ("stop_token_count", c_size_t),
    )


class Reply(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("finish", c_int32),
        ("text", c_void_p),
        ("text_size", c_size_t),
        ("new_text_size", c_size_t),
        ("tokens", ctypes.POINTER(c_int32)),
        ("token_count", c_size_t),
        ("prompt_tokens", c_void_p),
        ("prompt_token_count", c_size_t),
        ("reused_token_count", c_size_t),
        ("batched_token_count", c_size_t),
        ("prompt_seconds", c_double),
        ("decode_seconds", c_double),
    )


class Generator:
    """A loaded language model. Its chats are handles, which last as long as it does."""

    def __init__(self, build: Path, model: Path, settings: Mapping[str, str]) -> None:
        self._core = load_library(build / "lib/libnpurt.so")
        self._tasks = ctypes.CDLL(str(build / "lib/libnpurt_tasks.so"))
        options = c_void_p()
        self._core.npurt_options_create(byref(options))
        weakref.finalize(self, self._core.npurt_options_free, options)
        for key, value in settings.items():
            self._core.npurt_options_set(options, key.encode(), value.encode())
        self._generator = c_void_p()
        self._call("generator_load", bytes(model), options, byref(self._generator))
        weakref.finalize(self, self._tasks.npurt_generator_free, self._generator)

    def _call(self, name: str, *arguments: object) -> None:
        function = getattr(self._tasks, f"npurt_{name}")
        function.restype = c_void_p
        check_status(self._core, function(*arguments))

    def start(self, prompt: Sequence[int], max_tokens: int) -> c_void_p:
        """Returns a new chat with a greedy reply."""
        chat = c_void_p()
        self._call("chat_create", self._generator, byref(chat))
        weakref.finalize(self, self._tasks.npurt_chat_free, chat)
        defaults = [MODEL_DEFAULT] * 4
        sampling = _Sampling(ctypes.sizeof(_Sampling), max_tokens, 0, *defaults, ignores_end=1)
        tokens = (c_int32 * len(prompt))(*prompt)
        self._call("chat_start_tokens", chat, tokens, c_size_t(len(prompt)), byref(sampling))
        return chat

    def reply(self, chat: c_void_p, *, advances: bool = False) -> Reply:
        reply = Reply(ctypes.sizeof(Reply))
        self._call("chat_next" if advances else "chat_get_reply", chat, byref(reply))
        return reply

    def cancel(self, chat: c_void_p) -> None:
        self._tasks.npurt_chat_cancel(chat)
