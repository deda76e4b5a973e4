#!/usr/bin/env python3
"""Checks and profiles models with npu-run, and prints a Markdown table of their plans.

Agreement covers every data set in the model's folder; the other columns are for SET. Kernels are
those of one run. Conversions are kernels that only change a layout, as `npu-inspect --plan` counts
them; a + marks a lower bound, where part of the plan is made at run time. Reference steps are ops
with no tuned kernel, listed by their time.

Exit status: 0 if every model ran and agrees, 1 if not, 2 on wrong usage.
"""

import json
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
from bench.lib import programs
from bench.lib.cases import Case, CommandLine
from bench.lib.programs import Step
from bench.lib.table import FailedRows, number, percent, print_cells, print_header, verdict

LISTED_OPS = 4


def check(case: Case, build: Path, model: Path, threads: int) -> tuple[bool, str]:
    flags = "--check", case.folder, "--threads", threads, "--json"
    report = json.loads(programs.run(build / "bin/npu-run", model, *flags, may_fail=True))["check"]
    for mismatch in report["mismatches"]:
        print(f"{case}: {mismatch}", file=sys.stderr)
    return report["passed"], f"{verdict(report['passed'])}, {report['data_sets']} set(s)"


def conversions(case: Case, build: Path, model: Path, steps: list[Step]) -> str:
    shapes = [
        f"--shape={name}={','.join(map(str, array.shape))}"
        for name, array in case.inputs.items()
        if array.ndim > 0
    ]
    report = programs.run(build / "bin/npu-inspect", model, "--plan", "--json", *shapes)
    plan = json.loads(report)["plan"]
    count = sum(kernel["conversion"] and not kernel["at_bind"] for kernel in plan["kernels"])
    if not plan["deferred"]:
        return str(count)
    # A trace shows the convert kernel, but not which vector kernels are conversions.
    return f"{max(count, sum(step.kernel == 'convert' for step in steps))}+"


def time_cells(steps: list[Step]) -> list[object]:
    total = sum(step.microseconds for step in steps)
    references = [step for step in steps if step.is_reference]
    by_op: dict[str, float] = defaultdict(float)
    for step in references:
        by_op[step.ops[-1]] += step.microseconds  # The ops before it are views of its inputs.
    ops = sorted(by_op, key=by_op.__getitem__, reverse=True)
    listed = ", ".join(ops[:LISTED_OPS] + ["..."] * (len(ops) > LISTED_OPS))
    share = sum(by_op.values()) / total if total else None
    return [number(total / 1000, 3), len(references), percent(share, 1), listed or "-"]


def main() -> int:
    args = CommandLine(__doc__, threads="2", models="core further small").parse()
    plan = "Agrees", "Kernels", "Conversions", "Run, ms"
    print_header("Model", "Threads", *plan, "Reference steps", "Their time", "Their ops")
    failures = FailedRows()
    for threads in args.threads:
        for case in args.cases:
            with failures.row(case, threads), tempfile.TemporaryDirectory() as cache:
                model = programs.converted(args.build, case.model, Path(cache))
                passed, agreement = check(case, args.build, model, threads)
                failures.exit_status |= not passed
                flags = *case.input_flags(), "--threads", threads
                report, steps = programs.profile(args.build, model, *flags)
                counts = report["kernels"], conversions(case, args.build, model, steps)
                print_cells(case, threads, agreement, *counts, *time_cells(steps))
    return failures.exit_status


if __name__ == "__main__":
    sys.exit(main())
