#!/usr/bin/env python3
"""Measures what changing sequence lengths cost npurt, and prints a Markdown table.

The model's inputs must all be [batch, length]; the data set's tokens are cut or repeated to each
length. Binding is npurt_session_prepare at a length that the session has not seen. As some work may
wait for the first run, that run's excess over the second is shown too, for short lengths. Memory is
growth over a process that has only loaded the library. The last row runs one attention head, whose
peak must stay below the size of its score matrix.

Exit status: 0 if everything ran, 1 if not, 2 on wrong usage.
"""

import argparse
import random
import statistics
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
from bench.lib import programs
from bench.lib.cases import CommandLine, positive
from bench.lib.memory import Memory, MemoryMeter
from bench.lib.runtimes import Job, Npurt
from bench.lib.table import (
    FailedRows,
    megabytes,
    number,
    percent,
    print_cells,
    print_header,
    verdict,
)
from bench.lib.timing import in_new_process

SHORT = 16
MAX_BIND_SHARE = 0.05
MAX_MEMORY_SHARE = 1.1
ATTENTION_SHAPE = (1, 1, 4096, 64)
ATTENTION = """
    <ir_version: 8, opset_import: ["" : 18]>
    attention (float[1, 1, n, 64] q, float[1, 1, n, 64] k, float[1, 1, n, 64] v)
        => (float[1, 1, n, 64] y) <float scale = {0.125}> {
        keys = Transpose<perm = [0, 1, 3, 2]>(k)   products = MatMul(q, keys)
        scores = Mul(products, scale)   shares = Softmax<axis = -1>(scores)   y = MatMul(shares, v)
    }
"""


def set_length(runtime: Npurt, job: Job, length: int) -> None:
    inputs = {name: np.resize(array[0], (1, length)) for name, array in job.inputs.items()}
    runtime.session.set_inputs(inputs)


def time_binding(job: Job, longest: int) -> tuple[float, list[float], list[float]]:
    """Returns seconds: a short run's, each bind's, and short binds' with the first run's excess."""
    runtime = Npurt(job)
    set_length(runtime, job, SHORT)
    runtime.run()
    unseen = [length for length in range(1, longest + 1) if length != SHORT]
    random.Random(0).shuffle(unseen)
    short_runs, binds, with_excess = [], [], []
    for length in unseen:
        # Each bind follows a run, which leaves the caches as cold as they would be in use.
        set_length(runtime, job, SHORT)
        runtime.run()
        short_runs.append(runtime.run())
        set_length(runtime, job, length)
        binds.append(runtime.session.prepare())
        if length <= 2 * SHORT:
            first, second = runtime.run(), runtime.run()
            with_excess.append(binds[-1] + first - second)
    return statistics.median(short_runs), binds, with_excess


def memory_after(job: Job, lengths: list[int] | None) -> Memory:
    """Runs each length, or with None the job's own inputs. Call it in a new process."""
    Npurt.load_binding(job)
    meter = MemoryMeter()
    runtime = Npurt(job)
    if lengths is None:
        runtime.run()
    for length in lengths or ():
        set_length(runtime, job, length)
        runtime.run()
    return meter.growth()


def print_row(title: str, job: Job, value: str, base: str, share: float, limit: float) -> None:
    cells = percent(share, 1), percent(limit), verdict(share < limit)
    print_cells(title, job.threads, value, base, *cells)


def print_binding(job: Job, longest: int) -> None:
    run, binds, with_excess = in_new_process(time_binding, job, longest)
    base = f"{number(1e3 * run, 3)} ms, a {SHORT}-token run"
    for title, seconds in (
        (f"Bind, median of {len(binds)} unseen lengths", statistics.median(binds)),
        ("Bind, 90th percentile", float(np.quantile(binds, 0.9))),
        ("Bind and the first run's excess, median", statistics.median(with_excess)),
    ):
        print_row(title, job, f"{number(1e3 * seconds, 3)} ms", base, seconds / run, MAX_BIND_SHARE)


def print_memory(job: Job, longest: int, runs: int) -> None:
    rng = random.Random(0)
    lengths = [longest, *(rng.randint(1, longest) for _ in range(runs - 1))]
    rng.shuffle(lengths)
    mixed = in_new_process(memory_after, job, lengths)
    alone = in_new_process(memory_after, job, [longest] * 2)
    for title, size, base in (
        (f"Resident memory after {runs:,} random lengths", mixed.resident, alone.resident),
        ("The same without mapped files", mixed.anonymous, alone.anonymous),
    ):
        sizes = f"{megabytes(size)} MB", f"{megabytes(base)} MB, {longest} tokens only"
        print_row(title, job, *sizes, size / base, MAX_MEMORY_SHARE)


def print_attention(job: Job) -> None:
    rng = np.random.default_rng(0)
    inputs = {name: rng.standard_normal(ATTENTION_SHAPE, np.float32) for name in "qkv"}
    job = replace(job, model=job.cache / "attention.onnx", inputs=inputs)
    onnx.save(onnx.parser.parse_model(ATTENTION), job.model)
    peak = in_new_process(memory_after, job, None).peak
    tokens = ATTENTION_SHAPE[2]
    scores = 4 * tokens**2
    sizes = f"{megabytes(peak)} MB", f"{megabytes(scores)} MB, its scores"
    print_row(f"Peak memory of attention at {tokens:,} tokens", job, *sizes, peak / scores, 1)


def parse_arguments() -> argparse.Namespace:
    parser = CommandLine(__doc__, threads="2", models="minilm", several=False)
    parser.add_argument("--longest", type=positive, default=128, help="in tokens; default: 128")
    parser.add_argument("--runs", type=positive, default=1000, help="default: 1000")
    args = parser.parse()
    if len(args.cases) != 1 or any(array.ndim != 2 for array in args.cases[0].inputs.values()):
        parser.error("give one model whose inputs are all [batch, length]")
    return args


def main() -> int:
    args = parse_arguments()
    print_header("Measure", "Threads", "Value", "Against", "Share", "Limit", "Met")
    failures = FailedRows()
    with tempfile.TemporaryDirectory() as cache:
        for threads in args.threads:
            job = Job.of(args.cases[0], threads, args.build, Path(cache))
            with failures.row(args.cases[0], threads):
                programs.converted(job.npurt_build, job.model, job.cache)
                print_binding(job, args.longest)
                print_memory(job, args.longest, args.runs)
                print_attention(job)
    return failures.exit_status


if __name__ == "__main__":
    sys.exit(main())
