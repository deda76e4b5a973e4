#!/usr/bin/env python3
"""Times npurt per item in a batch against batch 1, interleaved, and prints a Markdown table.

The batch repeats the data set's inputs along their first axis, and must repeat its outputs.

Exit status: 0 if every model ran and its outputs agree, 1 if not, 2 on wrong usage.
"""

import sys
import tempfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
from bench.lib import programs
from bench.lib.agreement import assert_agreement
from bench.lib.cases import CommandLine, positive
from bench.lib.runtimes import Job, Npurt
from bench.lib.table import FailedRows, number, print_cells, print_header, ratio, verdict
from bench.lib.timing import Worker, median_milliseconds

MAX_RATIO = 1.1


def milliseconds_per_item(job: Job, batch: int, budget_seconds: float) -> tuple[float, float]:
    """Returns the time alone and the time in the batch."""

    def repeat(array: np.ndarray) -> np.ndarray:
        return np.concatenate([array] * batch)

    # Converted here, or both workers would do it.
    programs.converted(job.npurt_build, job.model, job.cache)
    batched = replace(job, inputs={name: repeat(array) for name, array in job.inputs.items()})
    with closing(Worker(Npurt, job)) as one, closing(Worker(Npurt, batched)) as many:
        assert_agreement(many.wait()[1], [repeat(output) for output in one.wait()[1]])
        times = median_milliseconds({"one": one, "many": many}, budget_seconds)
    return times["one"], times["many"] / batch


def main() -> int:
    parser = CommandLine(__doc__, threads="1,2", models="further")
    parser.add_argument("--batch", type=positive, default=8, help="default: 8")
    parser.add_argument("--seconds", type=float, default=4, help="budget of each row; default: 4")
    args = parser.parse()
    times = "Batch 1, ms", f"Batch {args.batch}, ms an item"
    print_header("Model", "Threads", *times, "Ratio", f"At most {MAX_RATIO}")
    failures = FailedRows()
    with tempfile.TemporaryDirectory() as cache:
        for threads in args.threads:
            for case in args.cases:
                with failures.row(case, threads):
                    job = Job.of(case, threads, args.build, Path(cache))
                    one, many = milliseconds_per_item(job, args.batch, args.seconds)
                    cells = ratio(many / one), verdict(many / one <= MAX_RATIO)
                    print_cells(case, threads, number(one), number(many), *cells)
    return failures.exit_status


if __name__ == "__main__":
    sys.exit(main())
