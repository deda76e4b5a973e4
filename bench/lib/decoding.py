"""Steps through a language model whose KV cache is the session's state."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bench.lib.npurt_ctypes import Session, load_library
from bench.lib.runtimes import Job, Npurt

KV_CACHE = "past_key_values.*=present.*"
PROMPT_TOKENS = 128
DECODED_TOKENS = 64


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


class DecodingSteps:
    """A workload whose every run appends `step` tokens, after a context of that many.

    It goes back to the context once it has appended DECODED_TOKENS, so lengths change as they do in
    generation. The job's input "tokens" supplies the text, and is repeated as needed.
    """

    def __init__(self, job: Job, context: int, step: int) -> None:
        self.version = Npurt.load_binding(job).npurt_version().decode()
        library = job.npurt_build / "lib/libnpurt.so"
        self._decoder = Decoder(library, job.model, threads=str(job.threads))
        self._tokens = np.resize(job.inputs["tokens"], context + DECODED_TOKENS + step).tolist()
        self._context, self._step = context, step
        while (missing := context - self._decoder.length) > 0:
            self._append(min(missing, PROMPT_TOKENS))

    def _append(self, count: int) -> None:
        start = self._decoder.length
        self._logits = self._decoder.step(self._tokens[start : start + count])

    def run(self) -> float:
        if self._decoder.length >= self._context + DECODED_TOKENS:
            self._decoder.rewind(self._context)
        self._append(self._step)
        return self._decoder.seconds

    def outputs(self) -> list[np.ndarray]:
        return [self._logits[-1]]
