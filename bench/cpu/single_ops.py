#!/usr/bin/env python3
"""Times single ops beside ONNX Runtime, and prints a Markdown table.

The two take turns, and their outputs are checked against each other. Times are medians, and hold
the cost of a call. Each module in MODULES has a list, CASES.

Exit status: 0 if every case ran and met the target, 1 if not, 2 on wrong usage.
"""

import argparse
import importlib
import sys
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TypeVar

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
from bench import ROOT
from bench.lib.agreement import assert_agreement
from bench.lib.cases import thread_counts
from bench.lib.runtimes import RUNTIMES, Job
from bench.lib.table import FailedRows, number, print_cells, print_header, ratio, verdict
from bench.lib.timing import Worker, median_milliseconds

MODULES = ["bench.models.single_ops", "bench.models.sampling_ops", "bench.models.vector_ops"]
# For ONNX Runtime's time over npurt's.
TARGET = 0.9

T = TypeVar("T")


def milliseconds(job: Job, seconds: float) -> tuple[float, float]:
    """Returns npurt's time and ONNX Runtime's."""
    with ExitStack() as stack:
        workers = {
            name: stack.enter_context(closing(Worker(RUNTIMES[name], job)))
            for name in ("npurt", "onnxruntime")
        }
        assert_agreement(workers["npurt"].wait()[1], workers["onnxruntime"].wait()[1])
        times = median_milliseconds(workers, seconds)
    return times["npurt"], times["onnxruntime"]


def parse_arguments(description: str, all_cases: Iterable[T]) -> tuple[argparse.Namespace, list[T]]:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "-k", action="append", metavar="TEXT", help="only cases with this in their name; may repeat"
    )
    parser.add_argument("--list", action="store_true", help="name the cases, and time nothing")
    parser.add_argument(
        "--threads", type=thread_counts, default="1,2", metavar="N,N", help="default: 1,2"
    )
    parser.add_argument("--seconds", type=float, default=1, help="for each row; default: 1")
    parser.add_argument(
        "--build", type=Path, default=ROOT / "build", help="holds bin/ and lib/; default: build"
    )
    args = parser.parse_args()
    cases = [
        case
        for case in all_cases
        if any(text.lower() in str(case).lower() for text in args.k or [""])
    ]
    if not cases:
        parser.error("-k matches no case; --list names them")
    for file in () if args.list else ("lib/libnpurt.so", "bin/npu-convert"):
        if not (args.build / file).exists():
            parser.error(f"no {file} in {args.build}: build npurt, or give --build DIR")
    return args, cases


def main() -> int:
    all_cases = (case for module in MODULES for case in importlib.import_module(module).CASES)
    args, cases = parse_arguments(__doc__, all_cases)
    if args.list:
        print(*cases, sep="\n")
        return 0
    print_header("Case", "Threads", "npurt, ms", "ONNX Runtime, ms", "Ratio", f"{TARGET} or more")
    failures = FailedRows()
    all_met = True
    for case in cases:
        with tempfile.TemporaryDirectory() as folder:
            model = Path(folder, "model.onnx")
            inputs = case.write(model)
            for threads in args.threads:
                job = Job(model, inputs, threads, args.build.resolve(), Path(folder), open_sizes={})
                with failures.row(case, threads):
                    ours, theirs = milliseconds(job, args.seconds)
                    met = theirs / ours >= TARGET
                    all_met &= met
                    times = number(ours, 3), number(theirs, 3)
                    print_cells(case, threads, *times, ratio(theirs / ours), verdict(met))
    return failures.exit_status or int(not all_met)


if __name__ == "__main__":
    sys.exit(main())
