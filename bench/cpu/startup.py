#!/usr/bin/env python3
"""Measures the time to the first result and the peak memory, and prints two Markdown tables.

Time, with every file in the page cache: npurt's is the whole life of `npu-run MODEL.fb -i ...`,
from process start to exit. Its budget is 1.5 steady runs + 15 ms for each 100 MB of the ONNX file +
10 ms. The peers' is from session creation to first result in a new process, WITHOUT Python's start
and imports. They load what they compiled before: ONNX Runtime's .ort format, mapped, and OpenVINO's
cache. The checksums' share of npurt's time is what --no-verify saves.

Memory: the peak resident size over loading and three runs, mapped files included, above that of the
same process with only the runtime's Python binding and the inputs loaded. Each runtime is measured
from the ONNX file and from its compiled form. npurt's .fb is held to the lowest of the peers' four
figures, and its ONNX file to the lower of their two.

Exit status: 0 if npurt ran every model, 1 if not, 2 on wrong usage.
"""

import json
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
from bench.lib import programs
from bench.lib.cases import Case, CommandLine, positive
from bench.lib.memory import MemoryMeter
from bench.lib.runtimes import RUNTIMES, Job
from bench.lib.table import FailedRows, megabytes, number, print_cells, print_header, verdict
from bench.lib.timing import in_new_process

PEERS = ("onnxruntime", "openvino")
STEADY_RUNS = 5
UNCHECKED = "npurt --no-verify"


@dataclass(frozen=True)
class Start:
    milliseconds: float
    peak_bytes: int


def start(name: str, job: Job, further_runs: int) -> Start:
    """Call it in a new process."""
    RUNTIMES[name].load_binding(job)
    meter = MemoryMeter()
    begin = time.perf_counter()
    runtime = RUNTIMES[name](job)
    runtime.run()
    milliseconds = 1000 * (time.perf_counter() - begin)
    for _ in range(further_runs):
        runtime.run()
    return Start(milliseconds, meter.growth().peak)


def peak_bytes(name: str, job: Job) -> int:
    return in_new_process(start, name, job, 2).peak_bytes


@dataclass
class Figures:
    """One runtime's start times, and its peak from the ONNX file and from its compiled form."""

    milliseconds: list[float]
    onnx_peak: int | None = None
    compiled_peak: int | None = None

    def median(self) -> float | None:
        return statistics.median(self.milliseconds) if self.milliseconds else None


def prepare_peer(case: Case, name: str, job: Job) -> Figures:
    """Measures the peer's memory and leaves its compiled form in the cache."""
    figures = Figures([])
    try:
        figures.onnx_peak = peak_bytes(name, replace(job, precompiled=False))
        in_new_process(start, name, job, 0)
        figures.compiled_peak = peak_bytes(name, job)
    except Exception as error:
        print(f"{case}: {name} cannot load: {str(error).strip()[:500]}", file=sys.stderr)
    return figures


def measure(case: Case, job: Job, rounds: int) -> tuple[dict[str, Figures], float]:
    """Returns each runtime's figures, and the milliseconds of npurt's steady run."""
    model = programs.converted(job.npurt_build, job.model, job.cache)
    program = job.npurt_build / "bin/npu-run"
    arguments = model, *case.input_flags(), "--threads", job.threads
    figures = {
        "npurt": Figures(
            [], peak_bytes("npurt", replace(job, imports=True)), peak_bytes("npurt", job)
        )
    }
    figures |= {name: prepare_peer(case, name, job) for name in PEERS}
    figures[UNCHECKED] = Figures([])
    steady = json.loads(programs.run(program, *arguments, "--bench", STEADY_RUNS, "--json"))
    starts = [("npurt", []), (UNCHECKED, ["--no-verify"])]
    for _ in range(rounds):
        starts.reverse()
        for name, flags in starts:
            begin = time.perf_counter()
            programs.run(program, *arguments, *flags)
            figures[name].milliseconds.append(1000 * (time.perf_counter() - begin))
        for name in PEERS:
            if figures[name].compiled_peak is not None:
                figures[name].milliseconds.append(in_new_process(start, name, job, 0).milliseconds)
    return figures, steady["median_ms"]


def time_cells(figures: dict[str, Figures], steady: float, weight_bytes: int) -> list[str]:
    own = statistics.median(figures["npurt"].milliseconds)
    budget = 1.5 * steady + 15 * weight_bytes / 100e6 + 10
    peers = (number(figures[name].median(), 3) for name in PEERS)
    checksums = own - statistics.median(figures[UNCHECKED].milliseconds)
    times = (number(milliseconds, 3) for milliseconds in (steady, budget, own, checksums))
    return [megabytes(weight_bytes), *times, verdict(own <= budget), *peers]


def is_lowest(own: int | None, peers: list[int | None]) -> str:
    known = [peak for peak in peers if peak is not None]
    return verdict(own < min(known)) if own is not None and known else "-"


def memory_cells(figures: dict[str, Figures]) -> list[str]:
    own, *peers = (figures[name] for name in ("npurt", *PEERS))
    peaks = [peak for each in (own, *peers) for peak in (each.onnx_peak, each.compiled_peak)]
    return [
        *map(megabytes, peaks),
        is_lowest(own.onnx_peak, [peer.onnx_peak for peer in peers]),
        is_lowest(own.compiled_peak, peaks[2:]),
    ]


def main() -> int:
    parser = CommandLine(__doc__, threads="2", models="core")
    parser.add_argument(
        "--rounds", type=positive, default=3, help="starts to take the median of; default: 3"
    )
    args = parser.parse()
    own = (
        "Weights, MB",
        "Steady run, ms",
        "Budget, ms",
        "npurt, ms",
        "Checksums, ms",
        "Within budget",
    )
    print_header("Model", "Threads", *own, "onnxruntime .ort, ms", "openvino cache, ms")
    failures = FailedRows()
    memory_rows = []
    for threads in args.threads:
        for case in args.cases:
            with failures.row(case, threads), tempfile.TemporaryDirectory() as cache:
                job = replace(Job.of(case, threads, args.build, Path(cache)), precompiled=True)
                figures, steady = measure(case, job, args.rounds)
                print_cells(case, threads, *time_cells(figures, steady, case.onnx_bytes()))
                memory_rows.append([case, threads, *memory_cells(figures)])
    print("\nnpurt: process start to exit. The peers: session creation to first result, without")
    print("Python's start and imports. A dash means that the peer cannot load the model.\n")
    forms = "npurt", "npurt .fb", "onnxruntime", "onnxruntime .ort", "openvino", "openvino cache"
    print_header("Model", "Threads", *(f"{name}, MB" for name in forms), "Lowest", ".fb lowest")
    for row in memory_rows:
        print_cells(*row)
    print("\nPeak resident memory above a process that holds only the binding and the inputs.")
    return failures.exit_status


if __name__ == "__main__":
    sys.exit(main())
