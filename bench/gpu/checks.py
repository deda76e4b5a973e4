"""Checks the device "cuda" on a GPU, and then times it beside torch.compile.

It needs a build with the tests, PyTorch for CUDA, the rest of models/requirements.txt, the onnx and
ml_dtypes of tests/requirements.txt, and compute-sanitizer. It downloads nothing.
"""

import argparse
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

from bench import ROOT
from bench.gpu import decoding, survey, worker
from bench.lib.table import FailedRows, number, print_cells, print_header, ratio, verdict
from bench.models import gpu_models

PARTS = ("tests", "sanitizer", "models", "times", "survey", "decoding", "decoding_8b")
TIMED_MODELS = ("resnet50", "bert_base", "vit_base")
BATCHES = (1, 32)
SKIPPED = 77  # The status of a test whose data is missing.

# As ||result - expected|| / ||expected||, against PyTorch in float64.
MAX_ERRORS = {"f32": 1e-4, "tf32": 1e-2, "f16": 1e-2, "f16 interpreted": 1e-2, "bf16": 1e-1}

Check = tuple[Sequence[object], dict[str, str]]


def on_cuda(script: str) -> list[object]:
    return [sys.executable, ROOT / "tests/onnx" / script, "--device", "cuda"]


def list_checks(build: Path, parts: list[str]) -> dict[str, Check]:
    """Each is a command that exits with 0 where all is well, and its own environment."""
    device = [build / "bin/device_test"]
    graphs = [build / "bin/runtime_test", "-tc=random graphs*on a device"]
    specialised = {"NPURT_CUDA_SPECIALISE": "at_once"}
    interpreted = {"NPURT_CUDA_SPECIALISE": "never"}
    checks: dict[str, Check] = {}
    if "tests" in parts:
        checks = {
            "device tests": (device, {}),
            "device tests, specialised": (device, specialised),
            "kernel tests": ([build / "bin/backends_test"], interpreted),
            "1,000 random graphs": (graphs, {"NPURT_GRAPHS": "1000", **interpreted}),
            "30 random graphs, specialised": (graphs, {"NPURT_GRAPHS": "30", **specialised}),
            "ONNX node tests": (on_cuda("node_tests.py"), interpreted),
            "acceptance cases": (on_cuda("shared_cases.py"), {}),
        }
    if "sanitizer" in parts:
        # One test fails an allocation on purpose, and another is too long a loop for the tools.
        sanitizer = ["compute-sanitizer", "--report-api-errors=no"]
        strict = [*sanitizer, "--error-exitcode=1"]
        brief = [*device, "-tce=sessions on several threads*"]
        checks |= {
            "memcheck, device tests": ([*strict, *brief], {}),
            "memcheck, random graphs": ([*strict, *graphs], interpreted),
            "synccheck": (
                [*strict, "--tool=synccheck", "--num-cuda-barriers=256", *brief],
                interpreted,
            ),
            "racecheck, outside cuDNN": ([*sanitizer, "--tool=racecheck", *brief], interpreted),
        }
    return checks


def run_check(build: Path, label: str, check: Check) -> bool:
    command, settings = check
    environment = {**os.environ, "NPURT_TEST_DEVICE": "cuda", "NPURT_BUILD": str(build), **settings}
    start = time.perf_counter()
    done = subprocess.run(
        list(map(str, command)), cwd=ROOT, env=environment, capture_output=True, errors="replace"
    )
    if done.returncode == SKIPPED:
        print_cells(label, "skipped", "")
        return True
    # racecheck objects to some of cuDNN's own kernels, and its filter for names makes others fault.
    races = [line for line in done.stdout.splitlines() if " access at " in line]
    passed = done.returncode == 0 and all("cudnn" in line for line in races)
    if not passed:
        print(f"{label} exits with {done.returncode}:\n{done.stdout}{done.stderr}", file=sys.stderr)
    print_cells(label, verdict(passed), f"{time.perf_counter() - start:.0f}")
    return passed


def print_measurements(rows: dict[str, worker.Measurement]) -> None:
    speed_ups = {
        label: row.milliseconds["torch"] / row.milliseconds["f16"] for label, row in rows.items()
    }
    print()
    print_header(
        "Model, batch",
        "torch.compile, ms",
        "npurt, ms",
        "Ratio",
        "Compile, s",
        "First result, s",
        "Ratio",
    )
    for label, row in rows.items():
        times = (number(row.milliseconds[name], 3) for name in ("torch", "f16"))
        starts = (row.compile_seconds, row.first_result_seconds)
        print_cells(
            label,
            *times,
            ratio(speed_ups[label]),
            *(number(s, 3) for s in starts),
            f"{starts[0] / starts[1]:.1f}",
        )
    print_cells(
        "**Geometric mean**",
        "",
        "",
        f"**{ratio(statistics.geometric_mean(speed_ups.values()))}**",
        "",
        "",
        "",
    )

    columns = ["torch", *worker.SETTINGS]
    print()
    print_header("Model, batch: ms (error)", *columns)
    for label, row in rows.items():
        print_cells(
            label,
            *(f"{number(row.milliseconds[name], 3)} ({row.errors[name]:.0e})" for name in columns),
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS), dest="parts")
    parser.add_argument("--surveyed", nargs="+", default=survey.NAMES, metavar="NAME")
    flags = parser.parse_args()
    build = flags.build.resolve()
    names = list(gpu_models.NETWORKS) if "models" in flags.parts else []
    names = names or (list(TIMED_MODELS) if "times" in flags.parts else [])

    # A fork saves each worker the imports. This process never touches the GPU, so that is safe.
    fork = multiprocessing.get_context("fork")
    workers = {name: ProcessPoolExecutor(1, fork) for name in names}
    failures = FailedRows()
    with tempfile.TemporaryDirectory() as scratch:
        prepared: dict[str, Future[None]] = {
            name: process.submit(worker.prepare, name, build, Path(scratch))
            for name, process in workers.items()
        }
        print_header("Check", "Passed", "Seconds")
        checks = list_checks(build, flags.parts)
        with ThreadPoolExecutor(max(len(checks), 1)) as pool:
            passed = list(pool.map(lambda label: run_check(build, label, checks[label]), checks))
        for name, future in prepared.items():
            with failures.row(f"{name}, strict"):
                future.result()
                print_cells(f"{name}, strict", verdict(True), "")

        # From here on, one thing runs at a time.
        if "tests" in flags.parts:
            command = [build / "bin/device_test", "--no-skip", "-tc=a cache that outgrows*"]
            passed.append(run_check(build, "a cache that outgrows the memory", (command, {})))
        rows = {}
        for name in TIMED_MODELS if "times" in flags.parts else ():
            for batch in BATCHES:
                with failures.row(label := f"{name}, {batch}"):
                    row = rows[label] = workers[name].submit(worker.measure, build, batch).result()
                    if not all(row.errors[column] <= most for column, most in MAX_ERRORS.items()):
                        raise ValueError(f"the errors are {row.errors}")
            workers[name].shutdown()
        if rows:
            print_measurements(rows)
        if "survey" in flags.parts:
            survey.run(build, Path(scratch), flags.surveyed, failures)
        for part, name in (("decoding", "1.2B"), ("decoding_8b", "8B")):
            if part not in flags.parts:
                continue
            with failures.row(part), ProcessPoolExecutor(1, fork) as process:
                has_peer = part == "decoding"
                process.submit(
                    decoding.measure, build, Path(scratch), name, has_peer=has_peer
                ).result()
    return max(failures.exit_status, int(not all(passed)))
