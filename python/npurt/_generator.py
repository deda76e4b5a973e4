"""Language models."""

import json
from collections.abc import Iterable, Mapping
from typing import Unpack

from npurt import _native
from npurt._chat import Chat, Reply
from npurt._options import OptionValue, native_options
from npurt._paths import AnyPath, encoded
from npurt._sampling import Sampling
from npurt._tokenizer import Tokenizer


class Generator:
    """A language model: a Hugging Face folder, or a .fb, GGUF or ONNX file.

    `weights` converts it in memory, as npu-convert's flag does. The options are those of `load`.
    Threads may share it, and all replies in progress are decoded together.
    """

    __module__ = "npurt"

    def __init__(
        self, path: AnyPath, *, weights: str | None = None, **options: OptionValue
    ) -> None:
        self._native = _native.load_generator(
            encoded(path, "path"), weights or "", native_options(options)
        )

    @property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer._of(self._native.tokenizer())

    @property
    def context_length(self) -> int:
        """The most tokens that a prompt and its reply may have together."""
        return self._native.context_length()

    def chat(
        self,
        messages: Iterable[Mapping[str, str]] = (),
        *,
        system: str | None = None,
        variables: Mapping[str, object] | None = None,
    ) -> Chat:
        """A conversation. `variables` are for its template, such as {"enable_thinking": False}."""
        native = _native.Chat(self._native)
        native.set_variables(json.dumps(dict(variables)) if variables else "")
        chat = Chat(native)
        first = [] if system is None else [{"role": "system", "content": system}]
        chat.messages = [*first, *messages]
        return chat

    def complete(self, prompt: str | Iterable[int], **sampling: Unpack[Sampling]) -> Reply:
        """Continues a text or its token ids, with no template."""
        return self.chat()._complete(prompt, sampling)
