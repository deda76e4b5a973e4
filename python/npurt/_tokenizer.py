"""Text to token ids, and back."""

from collections.abc import Iterable

from npurt import _native
from npurt._paths import AnyPath, encoded
from npurt._text import checked_ids, checked_text

# The flags of npurt_tasks.h.
_NO_FRAME, _PLAIN_TEXT, _WHOLE, _DECODE_SPECIAL = 1, 2, 4, 8


class Tokenizer:
    """A tokenizer.json, a folder with one, or a model that holds one. Threads may share it."""

    __module__ = "npurt"

    def __init__(self, path: AnyPath) -> None:
        self._native = _native.load_tokenizer(encoded(path, "path"))

    @classmethod
    def _of(cls, native: _native.Tokenizer) -> "Tokenizer":
        tokenizer = cls.__new__(cls)
        tokenizer._native = native
        return tokenizer

    def encode(
        self,
        text: str,
        *,
        add_special_tokens: bool = True,
        split_special_tokens: bool = False,
        truncate: bool = True,
    ) -> list[int]:
        """The ids that `tokenizers` gives, without padding.

        With `split_special_tokens`, the spelling of a special token is ordinary text. `truncate`
        applies the file's own limit, if it has one.
        """
        flags = _NO_FRAME * (not add_special_tokens) + _PLAIN_TEXT * bool(split_special_tokens)
        return self._native.encode(checked_text(text, "text"), flags + _WHOLE * (not truncate))

    def decode(self, ids: Iterable[int], *, skip_special_tokens: bool = True) -> str:
        flags = _DECODE_SPECIAL * (not skip_special_tokens)
        return self._native.decode(checked_ids(ids, "ids"), flags)
