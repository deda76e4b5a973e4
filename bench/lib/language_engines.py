"""npurt and llama.cpp behind one interface, each in a process of its own."""

import math
import multiprocessing
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from types import ModuleType
from typing import TypeVar

import numpy as np

from bench.lib.memory import MemoryMeter
from bench.lib.npurt_ctypes import Session, load_library

T = TypeVar("T")


class Engine(ABC):
    """Conversations of one length. Tokens are [conversations, count]."""

    # How many tokens of a prompt go into one run.
    chunk: int

    def __init__(self) -> None:
        self.length = 0
        self._memory = MemoryMeter()

    @abstractmethod
    def _run(self, tokens: np.ndarray, logits: range) -> float:
        """Computes the logits at those places among the tokens, and returns the seconds."""

    @abstractmethod
    def _logits(self, count: int) -> np.ndarray:
        """Those of the last run, as [count, vocabulary]."""

    @abstractmethod
    def _forget_from(self, length: int) -> None: ...

    def _append(self, tokens: np.ndarray, logits: range) -> float:
        seconds = self._run(tokens, logits)
        self.length += tokens.shape[1]
        return seconds

    def rewind(self, length: int) -> None:
        self._forget_from(length)
        self.length = length

    def prompt(self, tokens: np.ndarray, until: int) -> float:
        """Goes on with a prompt to that length, and returns the seconds. Its end gets logits."""
        seconds, total = 0.0, tokens.shape[1]
        while self.length < min(until, total):
            chunk = tokens[:, self.length :][:, : self.chunk // len(tokens)]
            count = chunk.shape[1]
            seconds += self._append(chunk, range(count - (self.length + count == total), count))
        return seconds

    def decode(self, tokens: np.ndarray) -> float:
        """Returns the seconds for the tokens one by one, and then forgets them."""
        length = self.length
        seconds = sum(self._append(column[:, None], range(1)) for column in tokens.T)
        self.rewind(length)
        return seconds

    def perplexity(self, windows: np.ndarray) -> float:
        """As llama-perplexity's: the second half of each window is scored."""
        losses = []
        for window in windows:
            self.rewind(0)
            scored = range(len(window) // 2, len(window) - 1)
            self._append(window[None], scored)
            logits = self._logits(len(scored))
            logits = logits - logits.max(1, keepdims=True)
            chosen = np.take_along_axis(logits, window[scored.start + 1 :, None], 1)[:, 0]
            losses.append(np.log(np.exp(logits).sum(1, np.float64)) - chosen)
        return math.exp(np.mean(losses))

    def peak_memory(self) -> int:
        """The most that was resident beyond Python and the library, mapped weights included."""
        return self._memory.growth().peak


class Npurt(Engine):
    chunk = 240

    def __init__(self, build: Path, model: Path, threads: int, slots: int, capacity: int) -> None:
        library = load_library(build / "lib/libnpurt.so")
        super().__init__()
        settings = {"threads": str(threads), "cache_capacity": str(capacity)}
        self._session = Session(library, model, settings)
        if slots > 1:
            self._session.set_slots(slots, capacity)

    def _run(self, tokens: np.ndarray, logits: range) -> float:
        positions = np.broadcast_to(self.length + np.arange(tokens.shape[1]), tokens.shape)
        wanted = np.array(logits, np.int64)
        self._session.set_inputs(
            {"input_ids": tokens, "position_ids": positions, "logit_positions": wanted}
        )
        return self._session.run()

    def _logits(self, count: int) -> np.ndarray:
        return self._session.outputs()[0].reshape(count, -1)

    def _forget_from(self, length: int) -> None:
        self._session.rewind_state(length)


def llama_library() -> ModuleType:
    """llama.cpp's C API, which logs only errors."""
    import llama_cpp

    llama_cpp._logger.set_verbose(False)
    llama_cpp.llama_backend_init()
    return llama_cpp


class LlamaCpp(Engine):
    """With its defaults: a float16 cache, repacked weights, and 512 tokens at a time."""

    chunk = 512

    def __init__(self, flash: bool, model: Path, threads: int, slots: int, capacity: int) -> None:
        api = self._api = llama_library()
        super().__init__()
        loaded = api.llama_model_load_from_file(bytes(model), api.llama_model_default_params())
        if not loaded:
            raise RuntimeError(f"llama.cpp cannot load {model}")
        settings = api.llama_context_default_params()
        settings.n_ctx, settings.n_seq_max = slots * capacity, slots
        settings.n_batch = settings.n_ubatch = self.chunk
        settings.n_threads = settings.n_threads_batch = threads
        settings.flash_attn_type = int(flash)
        self._context = api.llama_init_from_model(loaded, settings)
        self._vocabulary = api.llama_vocab_n_tokens(api.llama_model_get_vocab(loaded))
        self._batch = api.llama_batch_init(self.chunk, 0, 1)

    def _run(self, tokens: np.ndarray, logits: range) -> float:
        batch = self._batch
        batch.n_tokens = tokens.size
        for index, ((slot, place), token) in enumerate(np.ndenumerate(tokens)):
            batch.token[index], batch.pos[index] = int(token), self.length + place
            batch.n_seq_id[index], batch.seq_id[index][0] = 1, slot
            batch.logits[index] = place in logits
        start = time.perf_counter()
        if status := self._api.llama_decode(self._context, batch):
            raise RuntimeError(f"llama_decode gave {status}")
        self._api.llama_synchronize(self._context)
        return time.perf_counter() - start

    def _logits(self, count: int) -> np.ndarray:
        rows = self._api.llama_get_logits(self._context)
        return np.ctypeslib.as_array(rows, (count, self._vocabulary))

    def _forget_from(self, length: int) -> None:
        self._api.llama_memory_seq_rm(self._api.llama_get_memory(self._context), -1, length, -1)


_engines: list[Engine] = []


def _start(make: Callable[..., Engine], *arguments: object) -> None:
    _engines.append(make(*arguments))


def _call(method: Callable[..., T], *arguments: object) -> T:
    return method(_engines[0], *arguments)


class Worker(ProcessPoolExecutor):
    """Holds the engine that make(*arguments) gives."""

    def __init__(self, make: Callable[..., Engine], *arguments: object) -> None:
        super().__init__(1, multiprocessing.get_context("spawn"))
        self.submit(_start, make, *arguments).result()

    def __call__(self, method: Callable[..., T], *arguments: object) -> T:
        return self.submit(_call, method, *arguments).result()
