#!/usr/bin/env python3
"""Times npurt, ONNX Runtime and OpenVINO on the same ONNX files, and prints a Markdown table.

Exit status: 0 if every runtime ran every model and the outputs agree, 1 if not, 2 on wrong usage.
"""

import argparse
import statistics
import sys
from collections.abc import Iterable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).resolve().parents[1] / "models"))
from data_sets import EXPORTED, MODEL_FILE, data_set_folder, read_inputs
from runtimes import RUNTIMES, Job
from timing import Worker, median_milliseconds

RELATIVE_TOLERANCE = 1e-3
ABSOLUTE_TOLERANCE = 1e-4
SUBJECT = "npurt"
ORACLE = "onnxruntime"


@dataclass(frozen=True)
class Case:
    folder: Path
    data_set: int

    def __str__(self) -> str:
        return self.folder.name + (f":{self.data_set}" if self.data_set else "")


@dataclass
class Row:
    case: Case
    threads: int
    versions: dict[str, str] = field(default_factory=dict)
    milliseconds: dict[str, float] = field(default_factory=dict)
    faults: dict[str, str] = field(default_factory=dict)

    def speedup(self) -> float | None:
        """The faster peer's time over npurt's. A wrong answer from npurt earns no ratio."""
        peers = [time for name, time in self.milliseconds.items() if name != SUBJECT]
        if not peers or SUBJECT not in self.milliseconds or SUBJECT in self.faults:
            return None
        return min(peers) / self.milliseconds[SUBJECT]


def find_cases(argument: str, default_set: int) -> list[Case]:
    """Resolves MODEL[:SET], where MODEL is a model's folder or a folder of them."""
    name, colon, suffix = argument.rpartition(":")
    name, index = (name, int(suffix)) if colon and suffix.isdecimal() else (argument, default_set)
    for root in (Path(name), EXPORTED / name):
        if files := sorted(root.glob(MODEL_FILE)) or sorted(root.glob(f"*/{MODEL_FILE}")):
            for file in files:
                if not data_set_folder(file.parent, index).is_dir():
                    raise ValueError(f"{file.parent} has no data set {index}")
            return [Case(file.parent.resolve(), index) for file in files]
    raise ValueError(f"no {MODEL_FILE} in {name} or {EXPORTED / name}; see models/export.py")


def assert_agreement(actual: list[np.ndarray], expected: list[np.ndarray]) -> None:
    np.testing.assert_equal(len(actual), len(expected), "the number of outputs")
    for index, (got, want) in enumerate(zip(actual, expected, strict=True)):
        label = f"output {index} against {ORACLE}'s"
        if want.dtype.kind != "f":
            np.testing.assert_array_equal(got, want, label, verbose=False, strict=True)
            continue
        atol = ABSOLUTE_TOLERANCE * np.abs(want[np.isfinite(want)]).max(initial=1)
        np.testing.assert_allclose(
            got, want, RELATIVE_TOLERANCE, atol, err_msg=label, verbose=False, strict=True
        )


def measure(case: Case, job: Job, runtimes: Iterable[str], budget_seconds: float) -> Row:
    row = Row(case, job.threads)

    def report(name: str, fault: str, error: Exception) -> None:
        row.faults[name] = fault
        print(f"{case}: {name} {fault}: {error}", file=sys.stderr)

    with ExitStack() as stack:
        workers: dict[str, Worker] = {}
        for name in runtimes:
            try:
                workers[name] = stack.enter_context(closing(Worker(name, job)))
            except Exception as error:
                report(name, "failed", error)
        for name, worker in workers.items():
            row.versions[name] = worker.version
            if name != ORACLE and ORACLE in workers:
                try:
                    assert_agreement(worker.outputs, workers[ORACLE].outputs)
                except AssertionError as error:
                    report(name, "differs", error)
        row.milliseconds = median_milliseconds(workers, budget_seconds)
    return row


def number(value: float | None, digits: int = 4) -> str:
    if value is None:
        return "-"
    return np.format_float_positional(value, digits, fractional=False, trim="-")


def print_cells(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_row(row: Row, runtimes: list[str]) -> None:
    times = (
        number(row.milliseconds.get(name))
        + (f" ({row.faults[name]})" if name in row.faults else "")
        for name in runtimes
    )
    print_cells(row.case, row.threads, *times, number(row.speedup(), 3))


def print_means(rows: list[Row], runtimes: list[str]) -> None:
    """Prints geometric means of the rows with no gap, so all columns cover the same models."""
    whole = [row for row in rows if len(row.milliseconds) == len(runtimes)]
    whole = [row for row in whole if SUBJECT not in row.faults]
    if not whole:
        return
    times = (
        statistics.geometric_mean(row.milliseconds[name] for row in whole) for name in runtimes
    )
    speedups = [speedup for row in whole if (speedup := row.speedup())]
    print_cells(
        f"**Geometric mean** ({len(whole)} of {len(rows)})",
        rows[0].threads,
        *map(number, times),
        number(statistics.geometric_mean(speedups) if speedups else None, 3),
    )


def parse_arguments() -> tuple[argparse.Namespace, list[Case]]:
    def thread_counts(text: str) -> list[int]:
        counts = [int(count) for count in text.split(",")]
        if min(counts) < 1:
            raise ValueError(text)
        return counts

    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "models",
        nargs="+",
        metavar="MODEL[:SET]",
        help="a folder in ONNX's test layout, a folder of them, or a name under models/exported",
    )
    add("--threads", type=thread_counts, default=[1, 2], metavar="N,N", help="default: 1,2")
    add("--data-set", type=int, default=0, metavar="SET", help="where MODEL has none; default: 0")
    add("--seconds", type=float, default=6, help="time budget of each row; default: 6")
    add("--build", type=Path, default=Path("build"), help="holds bin/ and lib/; default: build")
    add(
        "--skip",
        action="append",
        default=[],
        choices=[name for name in RUNTIMES if name != ORACLE],
        help="leave out a runtime",
    )
    add(
        "--open-shapes",
        action="store_true",
        help="do not tell the peers the input shapes before they compile",
    )
    args = parser.parse_args()
    if SUBJECT not in args.skip and not (args.build / "lib/libnpurt.so").exists():
        parser.error(f"no lib/libnpurt.so in {args.build}: build npurt, or give --build DIR")
    try:
        return args, [case for model in args.models for case in find_cases(model, args.data_set)]
    except ValueError as error:
        parser.error(str(error))


def main() -> int:
    args, cases = parse_arguments()
    runtimes = [name for name in RUNTIMES if name not in args.skip]
    print_cells("Model", "Threads", *(f"{name}, ms" for name in runtimes), "Faster peer / npurt")
    print_cells("---", *["--:"] * (len(runtimes) + 2))
    rows: list[Row] = []
    for threads in args.threads:
        for case in cases:
            inputs = read_inputs(case.folder, case.data_set)
            job = Job(case.folder / MODEL_FILE, inputs, threads, not args.open_shapes, args.build)
            rows.append(measure(case, job, runtimes, args.seconds))
            print_row(rows[-1], runtimes)
        if len(cases) > 1:
            print_means(rows[-len(cases) :], runtimes)
    versions = {name: version for row in rows for name, version in row.versions.items()}
    print("\nMedian times, fp32:", ", ".join(map(" ".join, versions.items())))
    return 1 if any(row.faults for row in rows) else 0


if __name__ == "__main__":
    sys.exit(main())
