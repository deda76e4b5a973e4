"""Conversations with a language model, and their replies."""

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple, Unpack

from npurt import _native
from npurt._error import Error
from npurt._sampling import Sampling, native_sampling
from npurt._text import checked_ids, checked_text


class _Facts(NamedTuple):
    text: str
    finish: str
    tokens: list[int]
    prompt_tokens: list[int]
    reused_tokens: int
    batched_tokens: int
    prompt_seconds: float
    decode_seconds: float


class Reply(Iterator[str]):
    """A reply, which is computed as it is read. Iterating gives its text piece by piece.

    The properties describe what has been read so far.
    """

    __module__ = "npurt"

    def __init__(self, native: _native.Chat, turn: "threading.RLock") -> None:
        self._native: _native.Chat | None = native
        self._turn = turn
        self._facts = _Facts(*native.reply())

    def __next__(self) -> str:
        while self._native is not None:
            if piece := self.step():
                return piece
        raise StopIteration

    def step(self) -> str:
        """Runs at most one step of the generator, and gives the new text, which may be empty."""
        with self._turn:
            if self._native is None:
                return ""
            try:
                piece, has_ended = self._native.next()
            except Error:
                self._let_go()
                raise
            if has_ended:
                self._let_go()
            return piece

    def read(self) -> str:
        """Waits for the end, and gives the whole text."""
        for _ in self:
            pass
        return self.text

    def cancel(self) -> None:
        """Ends the reply at its next read, or within the present one. Any thread may call it."""
        if (native := self._native) is not None and not self._facts.finish:
            native.cancel()

    @property
    def text(self) -> str:
        return self._now().text

    @property
    def finish(self) -> str | None:
        """stop_token, stop_string, max_tokens, cancelled, context_full or error, once it ends."""
        return self._facts.finish or None

    @property
    def tokens(self) -> list[int]:
        """With the token that ended the reply, if one did."""
        return list(self._now().tokens)

    @property
    def prompt_tokens(self) -> list[int]:
        return list(self._facts.prompt_tokens)

    @property
    def reused_tokens(self) -> int:
        """How many of the prompt's were found in a cache."""
        return self._now().reused_tokens

    @property
    def batched_tokens(self) -> int:
        """How many of its own were decoded in a batch with other replies."""
        return self._now().batched_tokens

    @property
    def prompt_seconds(self) -> float:
        """The work on the prompt, which gives the first token."""
        return self._now().prompt_seconds

    @property
    def decode_seconds(self) -> float:
        return self._now().decode_seconds

    def _now(self) -> _Facts:
        with self._turn:
            if self._native is not None:
                self._facts = _Facts(*self._native.reply())
            return self._facts

    def _let_go(self) -> None:
        """The chat may go on to another reply, or be freed."""
        self._now()
        self._native = None


class Chat:
    """One conversation, from `Generator.chat()`. It keeps its messages and their KV cache.

    A call that changes it first cancels a reply that has not been read to its end.
    """

    __module__ = "npurt"

    def __init__(self, native: _native.Chat) -> None:
        self._native = native
        self._turn = threading.RLock()
        self._reply: Reply | None = None

    @property
    def messages(self) -> list[dict[str, str]]:
        """A copy, with the keys "role" and "content". A reply joins them when it ends."""
        with self._turn:
            return [{"role": role, "content": text} for role, text in self._native.messages()]

    @messages.setter
    def messages(self, messages: Iterable[Mapping[str, str]]) -> None:
        pairs = []
        for message in messages:
            if message.keys() != {"role", "content"}:
                raise Error(f"a message has the keys 'role' and 'content', not {list(message)}")
            pairs.append([checked_text(message[key], key) for key in ("role", "content")])
            if "\0" in message["role"]:
                raise Error("a role holds a null character")
        with self._idle():
            self._native.remove_messages(0, len(self._native.messages()))
            for role, content in pairs:
                self._native.add_message(role, content)

    def send(self, text: str, **sampling: Unpack[Sampling]) -> Reply:
        """Adds a message from the user, and begins the reply. If that fails, nothing is added."""
        text = checked_text(text, "text")
        return self._start(lambda how: self._native.send(text, how), sampling)

    def reply(self, **sampling: Unpack[Sampling]) -> Reply:
        """Begins the reply to the messages as they are."""
        return self._start(self._native.start, sampling)

    def _complete(self, prompt: str | Iterable[int], sampling: Sampling) -> Reply:
        if isinstance(prompt, str):
            text = checked_text(prompt, "prompt")
            return self._start(lambda how: self._native.start_text(text, how), sampling)
        ids = checked_ids(prompt, "prompt")
        return self._start(lambda how: self._native.start_tokens(ids, how), sampling)

    def _start(self, start: Callable[[_native.Sampling], None], sampling: Sampling) -> Reply:
        how = native_sampling(sampling)
        with self._idle():
            start(how)
            self._reply = Reply(self._native, self._turn)
            return self._reply

    @contextlib.contextmanager
    def _idle(self) -> Iterator[None]:
        if self._reply is not None:
            self._reply.cancel()
        with self._turn:
            if self._reply is not None:
                self._reply.cancel()
                with contextlib.suppress(Error):
                    self._reply.read()
            yield
