#!/usr/bin/env python3
"""Times sentence embeddings beside ONNX Runtime and OpenVINO, and prints a Markdown table.

The sentences are those of a text file. The peers get them sorted by length, in batches of each size
that --batches names, and each batch is padded to its own longest. Only their model runs are timed,
where npurt's time includes tokenizing and pooling. All compute in float32, and must agree. The
ratio is the quickest peer's median time, at its best batch size, over npurt's.

It needs the Python package on PYTHONPATH, and a model that takes the mean of its tokens.

Exit status: 0 if every row was measured, 1 if not, 2 on wrong usage.
"""

import argparse
import functools
import re
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
from bench import ROOT
from bench.lib.cases import positive, thread_counts
from bench.lib.runtimes import Job, OnnxRuntime, OpenVino
from bench.lib.table import FailedRows, number, print_cells, print_header, ratio, verdict
from bench.lib.timing import Worker, in_new_process, median_milliseconds

TARGET = 1.5
PEERS: dict[str, type[OnnxRuntime | OpenVino]] = {"ONNX Runtime": OnnxRuntime, "OpenVINO": OpenVino}
Tokens = list[list[int]]


def read_sentences(path: Path) -> list[str]:
    parts = re.split(r"(?<=[.!?])\s+|\n\s*\n", path.read_text(encoding="utf-8-sig"))
    return [" ".join(part.split()) for part in parts if re.search(r"\w\s+\w", part)]


def tokenize(folder: Path, sentences: list[str]) -> Tokens:
    """Call it in a new process: npurt and OpenVINO cannot share one."""
    import npurt

    most = npurt.Embedder(folder).max_tokens
    tokenizer = npurt.Tokenizer(folder)
    encoded = (tokenizer.encode(sentence, truncate=False) for sentence in sentences)
    return [[*ids[:-1][: most - 1], ids[-1]] for ids in encoded]


def unit_rows(rows: np.ndarray) -> np.ndarray:
    return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True))


class Packed:
    def __init__(self, folder: Path, sentences: list[str], job: Job) -> None:
        import npurt

        self.version = npurt.__version__
        self._embed = functools.partial(
            npurt.Embedder(folder, threads=job.threads).embed, sentences
        )

    def run(self) -> float:
        start = time.perf_counter()
        self._rows = self._embed()
        return time.perf_counter() - start

    def outputs(self) -> list[np.ndarray]:
        return [unit_rows(self._rows)]


class SortedBatches:
    def __init__(self, peer: str, tokens: Tokens, size: int, job: Job) -> None:
        self._runtime = PEERS[peer](job)
        self.version = self._runtime.version
        self._order = np.argsort([-len(ids) for ids in tokens], kind="stable")
        self._batches = []
        for first in range(0, len(tokens), size):
            rows = [tokens[index] for index in self._order[first : first + size]]
            ids = np.array([row + [0] * (len(rows[0]) - len(row)) for row in rows])
            mask = np.arange(ids.shape[1]) < np.array([[len(row)] for row in rows])
            known = {
                "input_ids": ids,
                "attention_mask": mask.astype(np.int64),
                "token_type_ids": np.zeros_like(ids),
            }
            self._batches.append({name: known[name] for name in self._runtime.input_names})

    def run(self) -> float:
        seconds, self._sums = 0.0, []
        for batch in self._batches:
            start = time.perf_counter()
            states = self._runtime.outputs_for(batch)[0]
            seconds += time.perf_counter() - start
            self._sums.append((states * batch["attention_mask"][..., np.newaxis]).sum(axis=1))
        return seconds

    def outputs(self) -> list[np.ndarray]:
        return [unit_rows(np.concatenate(self._sums))[np.argsort(self._order)]]


def measure(
    args: argparse.Namespace, sentences: list[str], tokens: Tokens, job: Job
) -> dict[str, float]:
    with ExitStack() as stack:
        workers = {"npurt": Worker(functools.partial(Packed, args.folder, sentences), job)}
        for peer in PEERS:
            for size in args.batches:
                batches = functools.partial(SortedBatches, peer, tokens, size)
                workers[f"{peer}, {size}"] = Worker(batches, job)
        for worker in workers.values():
            stack.enter_context(closing(worker))
        own = workers["npurt"].wait()[1][0]
        for name, worker in workers.items():
            np.testing.assert_allclose(own, worker.wait()[1][0], atol=1e-5, err_msg=name)
        return median_milliseconds(workers, args.seconds)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="the model's Hugging Face folder")
    parser.add_argument("onnx", type=Path, help="the same model for the peers, without its pooling")
    parser.add_argument(
        "--text", type=Path, default="/usr/share/common-licenses/GPL-3", help="default: %(default)s"
    )
    parser.add_argument("--sentences", type=positive, default=128, help="at most; default: 128")
    parser.add_argument("--batches", type=thread_counts, default="8,32", help="default: 8,32")
    parser.add_argument("--threads", type=thread_counts, default="1,2", help="default: 1,2")
    parser.add_argument("--seconds", type=float, default=10, help="for each row; default: 10")
    args = parser.parse_args()

    sentences = read_sentences(args.text)[: args.sentences]
    tokens = in_new_process(tokenize, args.folder, sentences)
    lengths = sorted(map(len, tokens))
    print(
        f"{len(lengths)} sentences of {lengths[0]} to {lengths[-1]} tokens, {sum(lengths)} in all\n"
    )
    names = ["npurt", *(f"{peer}, {size}" for peer in PEERS for size in args.batches)]
    print_header("Threads", *(f"{name} (ms)" for name in names), "Ratio", f"{TARGET}x or more")
    failures = FailedRows()
    with tempfile.TemporaryDirectory() as cache:
        for threads in args.threads:
            job = Job(args.onnx, {}, threads, ROOT / "build", Path(cache), {}, fix_shapes=False)
            with failures.row(threads):
                times = measure(args, sentences, tokens, job)
                lead = min(times[name] for name in names[1:]) / times["npurt"]
                cells = (number(times[name]) for name in names)
                print_cells(threads, *cells, ratio(lead), verdict(lead >= TARGET))
    return failures.exit_status


if __name__ == "__main__":
    sys.exit(main())
