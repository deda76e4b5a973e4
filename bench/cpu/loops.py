#!/usr/bin/env python3
"""Times Loops at N, 2 N and 4 N trips beside ONNX Runtime, and prints a Markdown table.

Growth is the time at 4 N over that at N: about 4 where the cost is linear, and 16 where each trip
copies what the Loop carries. Both run on one thread, and their outputs are checked against each
other.

Exit status: 0 if every case ran and grew by less than 8, 1 if not, 2 on wrong usage.
"""

import argparse
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
from bench import ROOT
from bench.cpu.single_ops import milliseconds
from bench.lib.runtimes import Job
from bench.lib.table import FailedRows, number, print_cells, print_header, ratio, verdict
from bench.models.loops import CASES, LoopCase

# Halfway between linear and quadratic.
MAX_GROWTH = 8


def measure(case: LoopCase, trips: int, build: Path, seconds: float) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "model.onnx")
        job = Job(model, case.write(model, trips), 1, build, Path(folder), open_sizes={})
        return milliseconds(job, seconds)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("-k", default="", metavar="TEXT", help="only cases with this in their name")
    parser.add_argument("--trips", type=int, default=500, help="N; default: %(default)s")
    parser.add_argument("--seconds", type=float, default=0.5, help="for each size; default: 0.5")
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="default: build")
    args = parser.parse_args()
    cases = [case for case in CASES if args.k.lower() in case.name.lower()]
    if not cases:
        parser.error("-k matches no case")

    counts = [args.trips, 2 * args.trips, 4 * args.trips]
    titles = [f"{count:,} trips, ms" for count in counts]
    print_header("Loop", *titles, "Growth", f"ONNX Runtime, {titles[-1]}", "Growth", "Linear")
    failures = FailedRows()
    all_linear = True
    for case in cases:
        with failures.row(case.name):
            times = [measure(case, count, args.build.resolve(), args.seconds) for count in counts]
            ours, theirs = zip(*times, strict=True)
            is_linear = ours[-1] / ours[0] < MAX_GROWTH
            all_linear &= is_linear
            print_cells(
                case.name,
                *(number(each, 3) for each in ours),
                ratio(ours[-1] / ours[0]),
                number(theirs[-1], 3),
                ratio(theirs[-1] / theirs[0]),
                verdict(is_linear),
            )
    return failures.exit_status or int(not all_linear)


if __name__ == "__main__":
    sys.exit(main())
