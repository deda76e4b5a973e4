#!/usr/bin/env python3
"""Times npurt and its peers on the same ONNX files, and prints a Markdown table.

The runtimes take turns in short bursts, in fp32, and their outputs are checked against ONNX
Runtime's. The faster peer is ONNX Runtime or OpenVINO. ncnn runs the convolutional models, which
pnnx converts into their folders the first time. GFLOP/s counts convolutions, matrix products and
attention, as npu-run --profile reports them; the peak comes from bin/fma_peak (-DNPURT_BENCH=ON).

Exit status: 0 if npurt and ONNX Runtime ran every model and all outputs agree, 1 if not, 2 on wrong
usage. Another peer that cannot load a model is only shown as such.
"""

import argparse
import functools
import importlib.util
import json
import statistics
import sys
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
from bench.lib import programs
from bench.lib.agreement import assert_agreement
from bench.lib.cases import Case, CommandLine
from bench.lib.ncnn_files import CONVOLUTIONAL
from bench.lib.runtimes import RUNTIMES, Job
from bench.lib.table import number, percent, print_cells, print_header, ratio
from bench.lib.timing import Worker, median_milliseconds

SUBJECT = "npurt"
ORACLE = "onnxruntime"
CANNOT_LOAD = "cannot load"
# Each ratio is the shortest time among these peers over npurt's.
RATIOS = {ORACLE: [ORACLE], "faster peer": [ORACLE, "openvino"], "ncnn": ["ncnn"]}
# Their operations are not multiply-adds, so they have no part in the share of the peak.
UNCOUNTED_KERNELS = ("vector", "pool")


@dataclass
class Row:
    model: str
    threads: int
    suite: str = ""
    versions: dict[str, str] = field(default_factory=dict)
    milliseconds: dict[str, float] = field(default_factory=dict)
    faults: dict[str, str] = field(default_factory=dict)
    ratios: dict[str, float] = field(default_factory=dict)
    gflops: float | None = None
    share_of_peak: float | None = None


def measure(case: Case, job: Job, runtimes: Iterable[str], budget_seconds: float) -> Row:
    row = Row(str(case), job.threads)

    def report(name: str, fault: str, error: Exception) -> None:
        row.faults[name] = fault
        print(f"{case}: {name} {fault}: {str(error).strip()[:500]}", file=sys.stderr)

    with ExitStack() as stack:
        workers = {
            name: stack.enter_context(closing(Worker(RUNTIMES[name], job))) for name in runtimes
        }
        outputs = {}
        for name, worker in workers.items():
            try:
                row.versions[name], outputs[name] = worker.wait()
            except Exception as error:
                report(name, "failed" if name in (SUBJECT, ORACLE) else CANNOT_LOAD, error)
        for name in outputs if ORACLE in outputs else ():
            try:
                assert_agreement(outputs[name], outputs[ORACLE])
            except AssertionError as error:
                report(name, "differs", error)
        loaded = {name: workers[name] for name in outputs}
        row.milliseconds = median_milliseconds(loaded, budget_seconds)
    return row


@functools.cache
def count_flops(case: Case, build: Path, cache: Path) -> int:
    model = programs.converted(build, case.model, cache)
    _, steps = programs.profile(build, model, *case.input_flags())
    return sum(step.flops for step in steps if step.kernel not in UNCOUNTED_KERNELS)


def rate(row: Row, flops: int, peak: float) -> None:
    own = row.milliseconds[SUBJECT]
    for title, peers in RATIOS.items():
        if times := [row.milliseconds[name] for name in peers if name in row.milliseconds]:
            row.ratios[title] = min(times) / own
    if flops:
        row.gflops = flops / own / 1e6
        row.share_of_peak = row.gflops / peak if peak else None


def suits_ncnn(case: Case) -> bool:
    return case.folder.name in CONVOLUTIONAL and all(len(x) == 1 for x in case.inputs.values())


class Comparison:
    def __init__(self, args: argparse.Namespace, cache: Path) -> None:
        self.args = args
        self.cache = cache
        self.runtimes = [name for name in RUNTIMES if name not in args.skip]
        self.ratios = [title for title, peers in RATIOS.items() if peers[-1] in self.runtimes]
        self.peaks = dict.fromkeys(args.threads, 0.0)

    def row(self, case: Case, threads: int) -> Row:
        # The best so far, so that one disturbed measurement does not flatter every row.
        peak = programs.peak_gflops(self.args.build, threads)
        self.peaks[threads] = max(self.peaks[threads], peak or 0)
        job = Job.of(case, threads, self.args.build, self.cache)
        job = replace(job, fix_shapes=not self.args.open_shapes)
        runtimes = [name for name in self.runtimes if name != "ncnn" or suits_ncnn(case)]
        row = measure(case, job, runtimes, self.args.seconds)
        # A wrong or unchecked answer from npurt earns no ratio.
        if SUBJECT in row.milliseconds and not row.faults.keys() & {SUBJECT, ORACLE}:
            rate(row, count_flops(case, self.args.build, self.cache), self.peaks[threads])
        return row

    def print_row(self, row: Row) -> None:
        def time(name: str) -> str:
            if name not in row.milliseconds:
                return row.faults.get(name, "-")
            fault = f" ({row.faults[name]})" if name in row.faults else ""
            return number(row.milliseconds[name]) + fault

        ratios = (ratio(row.ratios.get(title)) for title in self.ratios)
        rates = number(row.gflops, 3), percent(row.share_of_peak)
        print_cells(row.model, row.threads, *map(time, self.runtimes), *ratios, *rates)

    def print_means(self, rows: list[Row]) -> None:
        def mean(title: str) -> str:
            values = [row.ratios[title] for row in rows if title in row.ratios]
            if not values:
                return "-"
            gaps = f" ({len(values)} of {len(rows)})" if len(values) < len(rows) else ""
            return f"**{ratio(statistics.geometric_mean(values))}**{gaps}"

        label = ", ".join(filter(None, ["Geometric mean", rows[0].suite]))
        blanks = [""] * len(self.runtimes)
        print_cells(f"**{label}**", rows[0].threads, *blanks, *map(mean, self.ratios), "", "")

    def print_table(self) -> list[Row]:
        times = (f"{name}, ms" for name in self.runtimes)
        ratios = (f"{title} / npurt" for title in self.ratios)
        print_header("Model", "Threads", *times, *ratios, "npurt, GFLOP/s", "of peak")
        rows: list[Row] = []
        for threads in self.args.threads:
            for suite, cases in self.args.groups.items():
                for case in cases:
                    rows.append(replace(self.row(case, threads), suite=suite))
                    self.print_row(rows[-1])
                if len(cases) > 1:
                    self.print_means(rows[-len(cases) :])
        versions = {name: version for row in rows for name, version in row.versions.items()}
        print("\nMedian times, fp32:", ", ".join(map(" ".join, versions.items())) + ".")
        for threads, peak in self.peaks.items():
            text = f"{peak:.0f} GFLOP/s" if peak else "unknown, as bin/fma_peak is not built"
            print(f"FMA peak on {threads} thread(s): {text}.")
        return rows


def parse_arguments() -> argparse.Namespace:
    parser = CommandLine(__doc__, threads="1,2", models="core further")
    add = parser.add_argument
    add("--seconds", type=float, default=5, help="timing budget of each row; default: 5")
    add("--json", type=Path, metavar="FILE", help="also write the results, for chart.py")
    add(
        "--skip",
        action="append",
        default=[],
        choices=[name for name in RUNTIMES if name != ORACLE],
        help="leave out a runtime; may be repeated",
    )
    add(
        "--open-shapes",
        action="store_true",
        help="do not tell ONNX Runtime and OpenVINO the input shapes before they compile",
    )
    args = parser.parse()
    if not any(map(suits_ncnn, args.cases)):
        args.skip.append("ncnn")
    for name in ("openvino", "ncnn"):
        if name not in args.skip and importlib.util.find_spec(name) is None:
            parser.error(f"no {name}: install bench/requirements.txt, or give --skip {name}")
    if args.json and not args.json.parent.is_dir():
        parser.error(f"no folder {args.json.parent} for --json")
    return args


def main() -> int:
    args = parse_arguments()
    with tempfile.TemporaryDirectory() as cache:
        comparison = Comparison(args, Path(cache))
        rows = comparison.print_table()
    if args.json:
        results = {"peak_gflops": comparison.peaks, "rows": [asdict(row) for row in rows]}
        args.json.write_text(json.dumps(results, indent=1) + "\n")
    return int(any(fault != CANNOT_LOAD for row in rows for fault in row.faults.values()))


if __name__ == "__main__":
    sys.exit(main())
