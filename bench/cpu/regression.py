#!/usr/bin/env python3
"""Compares this build's speed with another's in one interleaved run, and prints a Markdown table.

Each build converts the ONNX files with its own npu-convert. Beside the suites below there are:

  int8      the models of int8.py: with --weights int8, with --full-range, and as ONNX Runtime
            quantises them
  decoding  the --decoder in int8 and int4: a prompt, and single tokens after a short and a long
            context

A ratio is the new build's time over the old one's: the median over rounds in which each has a turn.
"First result" is npu-run's load_ms + first_run_ms. A figure that is more than 5% slower is measured
for longer, in new processes, and is marked if all its rounds together still say so. "Difference" is
the norm of the difference between the builds' first outputs, over the norm of the old one's.

Exit status: 0 if every row ran and none is marked, 1 if not, 2 on wrong usage.
"""

import argparse
import json
import re
import statistics
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
from bench.lib import programs
from bench.lib.cases import CACHE, Case, CommandLine, find_cases, positive
from bench.lib.decoding import KV_CACHE, PROMPT_TOKENS, DecodingSteps
from bench.lib.runtimes import Job, Npurt, Workload
from bench.lib.table import FailedRows, number, print_cells, print_header
from bench.lib.timing import Bursts, Worker, in_new_process, take_turns
from bench.models import int8_files

MAX_RATIO = 1.05
SHORT_CONTEXT = 16
# Only the count of tokens bears on the time, and every vocabulary has these.
TOKENS = np.arange(1, 32)


@dataclass(frozen=True)
class Row:
    label: str
    convert: Callable[[Path], Path]  # Gives a build's .fb file.
    inputs: Callable[[], dict[str, np.ndarray]]
    # What gives npu-run its inputs; None where another row has the same first result.
    start_flags: Callable[[], Sequence[str]] | None
    workload: Callable[[Job], Workload] = Npurt
    tokens: int = 0  # In a run, for a row that is shown in tokens a second.


def case_row(case: Case, label: str, convert: Callable[[Path], Path]) -> Row:
    return Row(label, convert, lambda: case.inputs, case.input_flags)


def converter(model: Path, cache: Path, *flags: str) -> Callable[[Path], Path]:
    return lambda build: programs.converted(build, model, cache, *flags)


def from_onnxruntime(case: Case, cache: Path, build: Path) -> Path:
    return programs.converted(build, in_new_process(int8_files.by_onnxruntime, case, cache), cache)


def int8_rows(cache: Path) -> Iterator[Row]:
    for name in int8_files.MODELS:
        (case,) = find_cases(name)
        for form, full_range in ("int8", False), ("int8, full range", True):
            convert = partial(int8_files.by_npurt, case, full_range, cache=cache)
            yield case_row(case, f"{case}, {form}", convert)
        yield case_row(case, f"{case}, ORT's file", partial(from_onnxruntime, case, cache))


def decoding_rows(decoder: str, long_context: int, cache: Path) -> Iterator[Row]:
    case = find_cases(decoder)[0]
    steps = [
        (f"prompt of {PROMPT_TOKENS}", 0, PROMPT_TOKENS),
        *((f"token after {context}", context, 1) for context in (SHORT_CONTEXT, long_context)),
    ]
    for weights in ("int8", "int4"):
        for label, context, step in steps:
            yield Row(
                label=f"{case}, {weights}, {label}",
                convert=converter(case.model, cache, "--weights", weights),
                inputs=lambda: {"tokens": TOKENS},
                start_flags=(lambda: ["--state", KV_CACHE]) if context == SHORT_CONTEXT else None,
                workload=partial(DecodingSteps, context=context, step=step),
                tokens=step,
            )


@dataclass
class Rounds:
    """Each build's median seconds in each round."""

    old: list[float] = field(default_factory=list)
    new: list[float] = field(default_factory=list)

    def extend(self, workers: Mapping[str, Bursts], budget_seconds: float) -> None:
        bursts = take_turns(workers, budget_seconds)
        self.old += map(statistics.median, bursts["old"])
        self.new += map(statistics.median, bursts["new"])

    def ratio(self) -> float:
        return statistics.median(new / old for old, new in zip(self.old, self.new, strict=True))

    def is_slower(self) -> bool:
        return bool(self.old) and self.ratio() > MAX_RATIO

    def cells(self, tokens: int = 0) -> list[str]:
        if not self.old:
            return ["-"] * 3
        figures = [
            f"{number(tokens / seconds)} tokens/s" if tokens else number(1000 * seconds)
            for seconds in map(statistics.median, (self.old, self.new))
        ]
        ratio = f"{self.ratio():.3f}"
        return [*figures, f"**{ratio} slower**" if self.is_slower() else ratio]


@dataclass(frozen=True)
class Starts:
    job: Job
    flags: Sequence[str]

    def burst(self) -> list[float]:
        program = self.job.npurt_build / "bin/npu-run"
        flags = *self.flags, "--threads", self.job.threads, "--json"
        report = json.loads(programs.run(program, self.job.model, *flags))
        return [(report["load_ms"] + report["first_run_ms"]) / 1000]


def time_runs(row: Row, jobs: dict[str, Job], rounds: Rounds, seconds: float) -> float:
    """Adds to `rounds`, and returns the difference between the builds' outputs."""
    with ExitStack() as stack:
        workers = {
            side: stack.enter_context(closing(Worker(row.workload, job)))
            for side, job in jobs.items()
        }
        old, new = (workers[side].wait()[1][0].astype(np.float64) for side in ("old", "new"))
        rounds.extend(workers, seconds)
    return float(np.linalg.norm(new - old) / (np.linalg.norm(old) or 1))


def measure(row: Row, threads: int, args: argparse.Namespace) -> tuple[Rounds, Rounds, float]:
    """Returns the steady runs, the first results, and the difference between the outputs."""
    job = Job(row.convert(args.build), row.inputs(), threads, args.build, args.cache, {})
    old_job = replace(job, model=row.convert(args.baseline), npurt_build=args.baseline)
    jobs = {"old": old_job, "new": job}
    runs, starts = Rounds(), Rounds()
    for attempt in range(1 + args.retries):
        if attempt == 0 or runs.is_slower():
            difference = time_runs(row, jobs, runs, args.seconds)
        if row.start_flags and args.start_seconds and (attempt == 0 or starts.is_slower()):
            starters = {side: Starts(job, row.start_flags()) for side, job in jobs.items()}
            starts.extend(starters, args.start_seconds)
    return runs, starts, difference


def parse() -> tuple[argparse.Namespace, list[Row]]:
    parser = CommandLine(
        __doc__, "1,2", "core small int8 decoding", own_suites=("int8", "decoding")
    )
    add = parser.add_argument
    add("--baseline", type=Path, required=True, metavar="BUILD", help="the old build")
    add("-k", type=re.compile, default="", dest="pattern", help="only rows whose names match it")
    add("--seconds", type=float, default=2, help="of steady runs for each row; default: 2")
    add("--start-seconds", type=float, default=1, help="of first results, 0 for none; default: 1")
    add("--retries", type=int, choices=range(10), default=2, metavar="N", help="default: 2")
    add("--decoder", default="smollm2", metavar="MODEL", help="default: %(default)s")
    add("--context", type=positive, default=1024, help="the long one; default: %(default)s")
    add("--cache", type=Path, default=CACHE, help="keeps each build's converted models")
    add("--convert-only", action="store_true", help="fill the cache, and time nothing")
    args = parser.parse()
    parser.require_build(args.baseline, "--baseline")
    args.baseline, args.cache = args.baseline.resolve(), args.cache.resolve()

    rows = [case_row(case, str(case), converter(case.model, args.cache)) for case in args.cases]
    try:
        if "int8" in args.models:
            rows += int8_rows(args.cache)
        if "decoding" in args.models:
            rows += decoding_rows(args.decoder, args.context, args.cache)
    except ValueError as error:
        parser.error(str(error))
    rows = [row for row in rows if args.pattern.search(row.label)]
    if not rows:
        parser.error(f"no row's name matches {args.pattern.pattern}")
    return args, rows


def main() -> int:
    args, rows = parse()
    args.cache.mkdir(parents=True, exist_ok=True)
    failures = FailedRows()
    if args.convert_only:
        print_header("Model", "Old file", "New file")
        for row in rows:
            with failures.row(row.label):
                print_cells(row.label, *(row.convert(b).name for b in (args.baseline, args.build)))
        return failures.exit_status

    steady = "Old, ms", "New, ms", "New / old"
    first = "First result: old, ms", "New, ms", "New / old"
    print_header("Model", "Threads", *steady, *first, "Difference")
    measured: dict[str, list[Rounds]] = {"Steady runs": [], "First results": []}
    for row in rows:
        for threads in args.threads:
            with failures.row(row.label, threads):
                runs, starts, difference = measure(row, threads, args)
                cells = *runs.cells(row.tokens), *starts.cells(), f"{difference:.0e}"
                print_cells(row.label, threads, *cells)
                measured["Steady runs"].append(runs)
                measured["First results"] += [starts] if starts.old else []
    print()
    any_slower = False
    for title, figures in measured.items():
        if figures:
            mean = statistics.geometric_mean(rounds.ratio() for rounds in figures)
            slower = sum(rounds.is_slower() for rounds in figures)
            any_slower |= slower > 0
            print(f"{title}: {slower} of {len(figures)} slower, geometric mean {mean:.3f}.")
    return max(failures.exit_status, int(any_slower))


if __name__ == "__main__":
    sys.exit(main())
