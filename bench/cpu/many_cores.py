#!/usr/bin/env python3
"""Simulates models on more cores than the machine has, and prints Markdown tables.

bin/task_times (-DNPURT_BENCH=ON) cuts each step into the tasks that so many threads would get, and
times them one after another. Those times are then scheduled as the thread pool would, with a cost
for starting each loop. Efficiency is a real one-thread run's time over the threads times the
simulated time, so it also counts the extra work of smaller tasks.

It leaves out what cores cost each other: the memory's bandwidth, data in another core's cache, and
a lower clock. The last table sums the time that is lost by pattern, as a share of each simulated
run. Models that are held out have no part in it.

Exit status: 0 if every model ran, 1 if not, 2 on wrong usage.
"""

import json
import statistics
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
from bench.lib import floors, programs
from bench.lib.cases import Case, positive
from bench.lib.scheduling import TimedStep
from bench.lib.surveyed import SurveyCommandLine, is_held_out
from bench.lib.table import FailedRows, number, percent, print_cells, print_header
from data_sets import data_set_folder

Timings = dict[int, list[TimedStep]]


def time_tasks(case: Case, build: Path, counts: list[int], runs: int) -> Timings:
    with tempfile.TemporaryDirectory() as cache:
        model = programs.converted(build, case.model, Path(cache))
        data_set = data_set_folder(case.folder, case.data_set)
        flags = "--runs", runs, "--threads", *counts
        lines = programs.run(build / "bin/task_times", model, data_set, *flags).splitlines()
    reports = [json.loads(line) for line in lines]
    timings = {}
    for threads in counts:
        alike = (report["steps"] for report in reports if report["threads"] == threads)
        timings[threads] = [TimedStep.least_of(same) for same in zip(*alike, strict=True)]
    return timings


def costs_of(timings: Timings, threads: int) -> list[floors.Cost]:
    """A step's floor is its time on one thread, divided evenly."""
    return [
        floors.Cost("", step.pattern, step.microseconds(threads), alone.microseconds(1) / threads)
        for alone, step in zip(timings[1], timings[threads], strict=True)
    ]


def print_worst_steps(timings: Timings, threads: int, count: int) -> None:
    pairs = zip(costs_of(timings, threads), timings[threads], strict=True)
    for cost, step in sorted(pairs, key=lambda pair: -pair[0].excess)[:count]:
        tasks = [len(loop) for loop in step.loops]
        print(
            f"{threads} threads: {cost.microseconds:.0f} us for {cost.floor:.0f}; work "
            f"{step.microseconds(1) / threads:.0f}, serial {step.serial:.0f}, tasks {tasks[:6]}; "
            f"{step.pattern} -> {step.outputs[0].rpartition(': ')[2]}",
            file=sys.stderr,
        )


def main() -> int:
    parser = SurveyCommandLine(__doc__, threads="8,32", models="core")
    add = parser.add_argument
    add("--runs", type=positive, default=3, help="a task's time is its least in these; default: 3")
    add("--top", type=positive, default=15, help="patterns to list; default: 15")
    add("--steps", type=int, default=0, metavar="N", help="also name each model's N worst steps")
    args = parser.parse()
    if not (args.build / "bin/task_times").exists():
        parser.error("it needs bin/task_times: build with -DNPURT_BENCH=ON")

    print_header("Model", "One thread, ms", *(f"On {n}, simulated" for n in args.threads))
    failures = FailedRows()
    efficiencies: dict[int, list[float]] = {threads: [] for threads in args.threads}
    profiled: dict[int, dict[str, list[floors.Cost]]] = {threads: {} for threads in args.threads}
    for case in args.cases:
        with failures.row(case):
            timings = time_tasks(case, args.build, sorted({1, *args.threads}), args.runs)
            alone = sum(step.microseconds(1) for step in timings[1])
            for threads in args.threads:
                costs = costs_of(timings, threads)
                efficiencies[threads].append(alone / threads / sum(c.microseconds for c in costs))
                if not is_held_out(case):
                    profiled[threads][str(case)] = costs
                    print_worst_steps(timings, threads, args.steps)
            latest = (percent(efficiencies[threads][-1]) for threads in args.threads)
            print_cells(case, number(alone / 1000, 3), *latest)
    if all(efficiencies.values()):
        means = map(statistics.geometric_mean, efficiencies.values())
        print_cells("**Geometric mean**", "", *map(percent, means))
    for threads, models in profiled.items():
        print(f"\n## Lost on {threads} threads, simulated\n")
        floors.print_excess(models, "pattern", args.top)
    return failures.exit_status


if __name__ == "__main__":
    sys.exit(main())
