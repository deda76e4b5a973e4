#!/usr/bin/env python3
"""Compares npurt with llama.cpp on the same GGUF files, and prints Markdown tables.

The models are SmolLM2-135M-Instruct, and four random layers with the sizes of Llama 3.2 1B's.
llama.cpp comes from `pip install llama-cpp-python`, which compiles it for this processor.

Speed is in tokens a second: for a prompt of each length, and for decoding after it. The two take
turns every few tenths of a second, or for a long prompt every few seconds. llama.cpp gets the
better of its two forms of attention for each figure. "Of memory" is the speed at which decoding
reads the file and the cache, over that of a plain read of as many threads.

Perplexity is llama-perplexity's: windows of 512 tokens, of which the second half is scored.

Exit status: 0 if every row was measured, 1 if not, 2 on wrong usage.
"""

import argparse
import ctypes
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
from bench import ROOT
from bench.lib import programs
from bench.lib.cases import positive
from bench.lib.language_engines import Engine, LlamaCpp, Npurt, Worker, llama_library
from bench.lib.table import FailedRows, megabytes, number, percent, print_cells, print_header, ratio

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODELS = {
    "smollm2": {},
    "wide": {
        "hidden_size": 2048,
        "intermediate_size": 8192,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "num_hidden_layers": 4,
    },
}
# Keys and values in float16, for all layers.
CACHE_BYTES_PER_TOKEN = {"smollm2": 30 * 3 * 64 * 4, "wide": 4 * 8 * 64 * 4}
TYPES = ("Q8_0", "Q4_0", "Q4_K_M", "Q4_1", "Q5_0", "Q5_1", "Q5_K_M", "Q6_K", "F16", "BF16")
WEIGHTS = ("f32", "f16", "int8", "int4", "mxfp8", "mxfp4")
VOCABULARY = 49152
DECODED_TOKENS = 16
CONVERSATIONS = 8
# Of a long prompt. Each side goes on to the end of its own chunk.
TURN_TOKENS = 1024
WINDOW = 512


@dataclass(frozen=True)
class Files:
    build: Path
    cache: Path

    def gguf(self, model: str, kind: str) -> Path:
        path = self.cache / f"{model}-{kind}.gguf"
        if path.exists():
            return path
        unfinished = path.with_suffix(".part")
        if kind == "BF16":
            # Its packages are needed only once.
            from bench.models.gguf_file import write_gguf

            write_gguf(REPOSITORY, "smollm", unfinished, MODELS[model])
        else:
            api = llama_library()
            settings = api.llama_model_quantize_default_params()
            settings.ftype = getattr(api, f"LLAMA_FTYPE_MOSTLY_{kind}")
            source = bytes(self.gguf(model, "BF16"))
            if api.llama_model_quantize(source, bytes(unfinished), ctypes.byref(settings)):
                raise RuntimeError(f"llama.cpp cannot make {path.name}")
        return unfinished.rename(path)

    def converted(self, model: str, kind: str, *flags: str) -> Path:
        return programs.converted(self.build, self.gguf(model, kind), self.cache, *flags)

    @contextmanager
    def workers(
        self, model: str, kind: str, forms: Sequence[str], *settings: int
    ) -> Iterator[list[Worker]]:
        """npurt's comes first. `settings` are the threads, the conversations and their capacity."""
        sides: list[tuple[Callable[..., Engine], object, Path]] = [
            (Npurt, self.build, self.converted(model, kind)),
            *((LlamaCpp, form == "flash", self.gguf(model, kind)) for form in forms),
        ]
        with ExitStack() as stack:
            yield [stack.enter_context(Worker(*side, *settings)) for side in sides]


def memory_speed(threads: int) -> float:
    """Bytes a second: the best of five reads of 512 MB."""
    parts = np.ones((threads, 2**26 // threads), np.uint64)
    best = 0.0
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(5):
            start = time.perf_counter()
            list(pool.map(np.bitwise_or.reduce, parts))
            best = max(best, parts.nbytes / (time.perf_counter() - start))
    return best


def random_tokens(conversations: int, count: int) -> np.ndarray:
    return np.random.default_rng(count).integers(VOCABULARY, size=(conversations, count))


def prompt_seconds(workers: Sequence[Worker], tokens: np.ndarray) -> list[float]:
    seconds = [0.0] * len(workers)
    for worker in workers:
        worker(Engine.rewind, 0)
    for turn in range(0, tokens.shape[1], TURN_TOKENS):
        for side, worker in enumerate(workers):
            seconds[side] += worker(Engine.prompt, tokens, turn + TURN_TOKENS)
    return seconds


@dataclass(frozen=True)
class Rates:
    ours: float
    theirs: float

    @classmethod
    def of(cls, tokens: int, rounds: Sequence[Sequence[float]]) -> "Rates":
        """Each round has the seconds of each worker."""
        ours, *theirs = (tokens / statistics.median(side) for side in zip(*rounds, strict=True))
        return cls(ours, max(theirs))

    def cells(self) -> list[str]:
        return [number(self.ours, 3), number(self.theirs, 3), ratio(self.ours / self.theirs)]


def decoding_rates(workers: Sequence[Worker], conversations: int, rounds: int) -> Rates:
    tokens = random_tokens(conversations, DECODED_TOKENS)
    for worker in workers:
        worker(Engine.decode, tokens[:, :2])
    turns = [[worker(Engine.decode, tokens) for worker in workers] for _ in range(rounds)]
    return Rates.of(tokens.size, turns)


def print_speeds(args: argparse.Namespace, files: Files, failures: FailedRows) -> None:
    labels = "Model", "Type", "Threads", "Tokens"
    figures = [word for own in ("Prompt", "Decoding") for word in (own, "llama.cpp", "Ratio")]
    print_header(*labels, *figures, "Of memory", "MB", "llama.cpp")
    factors: list[list[float]] = []
    speeds = {threads: memory_speed(threads) for threads in args.threads}
    for row in product(args.models, args.types, args.threads, args.lengths):
        model, kind, threads, length = row
        capacity = length + DECODED_TOKENS
        with (
            failures.row(*row),
            files.workers(model, kind, args.attention, threads, 1, capacity) as workers,
        ):
            tokens = random_tokens(1, length)
            prompt_seconds(workers, tokens[:, : min(length, 128)])
            repeats = args.rounds if length <= TURN_TOKENS else 1
            prompt = Rates.of(length, [prompt_seconds(workers, tokens) for _ in range(repeats)])
            decoding = decoding_rates(workers, 1, args.rounds)
            read = files.gguf(model, kind).stat().st_size + length * CACHE_BYTES_PER_TOKEN[model]
            ours, *theirs = (worker(Engine.peak_memory) for worker in workers)
            share = percent(read * decoding.ours / speeds[threads])
            sizes = megabytes(ours), megabytes(min(theirs))
            print_cells(*row, *prompt.cells(), *decoding.cells(), share, *sizes)
            factors.append([rates.ours / rates.theirs for rates in (prompt, decoding)])
    if factors:
        means = [ratio(statistics.geometric_mean(column)) for column in zip(*factors, strict=True)]
        print(f"\nGeometric means: {means[0]} for prompts, and {means[1]} for decoding.")
    for threads, speed in speeds.items():
        print(f"Memory on {threads} threads: {speed / 1e9:.1f} GB/s.")


def print_conversations(args: argparse.Namespace, files: Files, failures: FailedRows) -> None:
    print_header("Type", "Threads", f"{CONVERSATIONS} conversations", "llama.cpp", "Ratio")
    length = min(args.lengths)
    for kind, threads in product(args.types, args.threads):
        settings = threads, CONVERSATIONS, length + DECODED_TOKENS
        with (
            failures.row(kind, threads),
            files.workers("smollm2", kind, args.attention, *settings) as workers,
        ):
            prompt_seconds(workers, random_tokens(CONVERSATIONS, length))
            print_cells(kind, threads, *decoding_rates(workers, CONVERSATIONS, args.rounds).cells())


def print_perplexities(args: argparse.Namespace, files: Files, failures: FailedRows) -> None:
    count = args.windows * WINDOW
    # Tokens are far shorter than 16 characters, so this much is enough.
    text = args.text.read_text()[: 16 * count].encode()
    words = llama_library().Llama(
        str(files.gguf("smollm2", "BF16")), vocab_only=True, verbose=False
    )
    windows = np.reshape(words.tokenize(text, add_bos=False)[:count], (args.windows, WINDOW))
    settings = max(args.threads, default=1), 1, WINDOW
    print_header("SmolLM2", "MB", "Perplexity", "llama.cpp", "Ratio")
    for kind in args.types:
        with failures.row(kind), files.workers("smollm2", kind, ["flash"], *settings) as workers:
            ours, theirs = (worker(Engine.perplexity, windows) for worker in workers)
            size = megabytes(files.converted("smollm2", kind).stat().st_size)
            print_cells(kind, size, number(ours), number(theirs), f"{ours / theirs:.4f}")
    for weights in args.weights:
        with failures.row(weights):
            path = files.converted("smollm2", "BF16", "--weights", weights)
            with Worker(Npurt, files.build, path, *settings) as worker:
                cells = megabytes(path.stat().st_size), number(worker(Engine.perplexity, windows))
            print_cells(f"`--weights {weights}`", *cells, "-", "-")


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--build", type=Path, default=ROOT / "build")
    add("--cache", type=Path, default=Path(tempfile.gettempdir(), "npurt-language-model"))
    add("--models", nargs="*", choices=MODELS, default=list(MODELS), help="none skips that table")
    add("--types", nargs="*", choices=TYPES, default=TYPES[:3], help="default: the first three")
    add("--threads", nargs="*", type=positive, default=[1, 2], help="none skips the speeds")
    add("--lengths", nargs="+", type=positive, default=[128, 4096], help="default: 128 4096")
    add("--attention", nargs="+", choices=("flash", "plain"), default=["flash", "plain"])
    add("--rounds", type=positive, default=3, help="default: 3")
    add("--no-conversations", action="store_true", help="skips that table")
    add("--text", type=Path, help="plain text, such as a book, on which to measure perplexity")
    add("--windows", type=positive, default=8, help="of that text; default: 8")
    add("--weights", nargs="+", choices=WEIGHTS, default=[], help="adds their perplexities")
    return parser.parse_args()


def main() -> int:
    args = parse()
    args.cache.mkdir(parents=True, exist_ok=True)
    files, failures = Files(args.build.resolve(), args.cache), FailedRows()
    tables = (
        (print_speeds, args.threads and args.models),
        (print_conversations, args.threads and not args.no_conversations),
        (print_perplexities, args.text),
    )
    for print_table, is_wanted in tables:
        if is_wanted:
            print_table(args, files, failures)
            print()
    return failures.exit_status


if __name__ == "__main__":
    sys.exit(main())
