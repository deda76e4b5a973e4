"""Steps through a language model whose KV cache is the session's state."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from npurt_ctypes import Session, load_library

KV_CACHE = "past_key_values.*=present.*"


class Decoder:
    """One sequence. `seconds` is the time that the last step spent in npurt_session_run."""

    def __init__(self, library: Path, model: Path, **settings: str) -> None:
        self._session = Session(load_library(library), model, {"state": KV_CACHE, **settings})
        self.length = 0
        self.seconds = 0.0

    def step(self, tokens: Sequence[int]) -> np.ndarray:
        """Appends the tokens, and returns the logits after each."""
        total = self.length + len(tokens)
        self._session.set_inputs(
            {
                "input_ids": np.array([tokens], np.int64),
                "attention_mask": np.ones((1, total), np.int64),
                "position_ids": np.arange(self.length, total)[None],
            }
        )
        self.seconds = self._session.run()
        self.length = total
        logits: np.ndarray = self._session.outputs()[0][0]
        return logits

    def rewind(self, length: int = 0) -> None:
        self._session.rewind_state(length)
        self.length = length

    def greedy(self, prompt: Sequence[int], count: int) -> list[int]:
        """Returns the `count` likeliest tokens after the prompt, one after another."""
        tokens: list[int] = []
        while len(tokens) < count:
            tokens.append(int(self.step(tokens[-1:] or prompt)[-1].argmax()))
        return tokens
