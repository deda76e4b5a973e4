#!/usr/bin/env python3
"""Measures what a call from Python costs beyond one from C, and prints a Markdown table.

C's time is npurt_session_run alone, on inputs that were set once and with outputs left in the
session. Python's is the whole of `model.run(...)`, which takes arrays and returns new ones. Both
are on one thread, and are the least means of bursts that take turns.

Exit status: 0 if NumPy arrays cost at most 5 µs more in every row, else 1.
"""

import argparse
import importlib
import sys
import tempfile
import timeit
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx.parser

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
from bench import ROOT
from bench.lib import programs
from bench.lib.table import print_cells, print_header, verdict

BUDGET_MICROSECONDS = 5
TURNS, ROUNDS, CALLS = 10, 20, 50
GRAPHS = {
    "Relu, 16 elements": "(float[16] x) => (float[16] y) { y = Relu(x) }",
    "Relu, 65,536 elements": "(float[65536] x) => (float[65536] y) { y = Relu(x) }",
    "3 inputs, 2 outputs": """(float[n,16] a, float[n,16] b, float[n,16] c)
        => (float[n,16] y, float[n,16] z) { y = Add(a, b)  z = Mul(y, c) }""",
}


def measure(build: Path, path: Path) -> dict[str, float]:
    model = importlib.import_module("npurt").load(path, threads=1)
    arrays = {
        port.name: np.zeros(
            [size if isinstance(size, int) else 1 for size in port.shape], port.dtype
        )
        for port in model.inputs
    }
    in_order = ", ".join(arrays)
    by_name = ", ".join(f"{name}={name}" for name in arrays)
    calls = {"In order": (in_order, arrays), "By name": (by_name, arrays)}
    if find_spec("torch"):
        from_numpy = importlib.import_module("torch").from_numpy
        calls["PyTorch"] = in_order, {name: from_numpy(array) for name, array in arrays.items()}

    times: dict[str, list[float]] = {name: [] for name in ("C", *calls)}
    for _ in range(TURNS):
        times["C"].append(float(programs.run(build / "bin/c_call", path, ROUNDS, CALLS)))
        for name, (arguments, values) in calls.items():
            scope = {"model": model, **values}
            seconds = timeit.repeat(
                f"model.run({arguments})", globals=scope, repeat=ROUNDS, number=CALLS
            )
            times[name].append(1e6 * min(seconds) / CALLS)
    return {name: min(found) for name, found in times.items()}


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="with NPURT_BENCH=ON")
    build = parser.parse_args().build.resolve()
    sys.path.insert(0, str(build / "python"))

    print_header("Model", "C, µs", "In order, µs more", "By name", "PyTorch tensors", "Within 5 µs")
    passed = []
    with tempfile.TemporaryDirectory() as folder:
        paths = {"The sample": ROOT / "models/sample/digits.onnx"}
        for name, text in GRAPHS.items():
            paths[name] = Path(folder, f"{len(paths)}.onnx")
            onnx.save(
                onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> g {text}'),
                paths[name],
            )
        for name, path in paths.items():
            times = measure(build, path)
            from_c = times.pop("C")
            passed.append(max(times["In order"], times["By name"]) - from_c <= BUDGET_MICROSECONDS)
            more = [
                f"{times[key] - from_c:.2f}" if key in times else "-"
                for key in ("In order", "By name", "PyTorch")
            ]
            print_cells(name, f"{from_c:.2f}", *more, verdict(passed[-1]))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
