"""Sentence embeddings."""

import re
from collections.abc import Iterable

import numpy as np

from npurt import _native
from npurt._arrays import Array
from npurt._error import Error
from npurt._task import LockedTask
from npurt._text import checked_text

# Enough to sort by length, and few enough for Ctrl-C to be heard between them.
_TEXTS_AT_ONCE = 1024


def _renumber(error: Error, first: int) -> None:
    """The library counts the texts of one call from 1. This names the caller's own index."""
    if found := re.match(r"text (\d+) of \d+", message := str(error)):
        error.args = (f"texts[{first + int(found[1]) - 1}]{message[found.end() :]}",)


class Embedder(LockedTask[_native.Embedder]):
    """A sentence encoder: a Hugging Face folder, or a .fb file that was converted from one.

    `weights` converts it in memory, as npu-convert's flag does. The options are those of `load`.
    Threads that share it take turns.
    """

    __module__ = "npurt"
    _load = staticmethod(_native.load_embedder)

    @property
    def width(self) -> int:
        """The floats in an embedding."""
        return self._native.width()

    @property
    def max_tokens(self) -> int:
        """A text with more tokens, its prompt's and the special ones included, loses its end."""
        return self._native.max_tokens()

    def embed(
        self,
        texts: str | Iterable[str],
        *,
        prompt: str | None = None,
        prompt_name: str | None = None,
    ) -> Array:
        """A float32 row for each text, or for a single str that row alone.

        `prompt`, or the model's own of that name, goes before each text in place of the default.
        """
        if prompt_name is not None:
            if prompt is not None:
                raise Error("give either 'prompt' or 'prompt_name'")
            prompt = self._native.find_prompt(checked_text(prompt_name, "prompt_name"))
        if prompt is not None and "\0" in checked_text(prompt, "prompt"):
            raise Error("'prompt' holds a null character")
        listed = [texts] if isinstance(texts, str) else list(texts)
        for index, text in enumerate(listed):
            checked_text(text, f"texts[{index}]")
        rows = np.empty((len(listed), self.width), np.float32)
        for first in range(0, len(listed), _TEXTS_AT_ONCE):
            part = slice(first, first + _TEXTS_AT_ONCE)
            try:
                with self._lock:
                    rows[part] = self._native.embed(listed[part], prompt)
            except Error as error:
                _renumber(error, first)
                raise
        return rows.reshape(-1) if isinstance(texts, str) else rows
