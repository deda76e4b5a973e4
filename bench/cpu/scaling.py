#!/usr/bin/env python3
"""Measures how conversion and loading grow with a model, and prints two Markdown tables.

Nodes: the CPU time of `npu-convert`, and of `npu-run` up to its first result, for graphs of several
shapes with N and with 10 N nodes.

Bytes: a model of Gemm layers with external data is converted and run, and its result is compared
with NumPy's. Private memory is sampled, and leaves out the pages of mapped files, which the system
can take back.

Exit status: 0 if every model ran, 1 if not, 2 on wrong usage.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
from bench import ROOT
from bench.lib.table import FailedRows, megabytes, number, print_cells, print_header, ratio
from bench.models import large_graphs

LAYER_WIDTH = 4096
LAYER_BYTES = 4 * LAYER_WIDTH**2


@dataclass(frozen=True)
class Cost:
    cpu_seconds: float
    private_bytes: int


def private_bytes(process: int) -> int:
    lines = Path(f"/proc/{process}/status").read_text().splitlines()
    return sum(1024 * int(line.split()[1]) for line in lines if line.startswith("RssAnon"))


def cost(*command: object) -> Cost:
    with tempfile.TemporaryFile() as log:
        child = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=log)
        peak = 0
        while not (ended := os.wait4(child.pid, os.WNOHANG))[0]:
            peak = max(peak, private_bytes(child.pid))
            time.sleep(0.01)
        _, child.returncode, usage = ended
        if child.returncode != 0:
            log.seek(0)
            raise RuntimeError(log.read().decode(errors="replace")[-1000:] or "it was killed")
    return Cost(usage.ru_utime + usage.ru_stime, peak)


def convert_and_run(build: Path, model: Path, *run_flags: object) -> tuple[Cost, Cost]:
    saved = model.with_suffix(".fb")
    return (
        cost(build / "bin/npu-convert", model, "-o", saved),
        cost(build / "bin/npu-run", saved, "--threads", 1, *run_flags),
    )


def measure_nodes(build: Path, shape: str, node_count: int, folder: Path) -> list[str]:
    seconds = []
    for count in (node_count, 10 * node_count):
        onnx.save(large_graphs.make(shape, count), folder / "model.onnx")
        seconds.append([c.cpu_seconds for c in convert_and_run(build, folder / "model.onnx")])
    small, large = seconds
    return [*(number(each, 3) for each in small + large), ratio(sum(large) / sum(small))]


def write_heavy_model(folder: Path, layers: int, x: np.ndarray) -> np.ndarray:
    """Returns its result for `x`. The weights are transposed, as PyTorch exports them."""
    builder = large_graphs.Builder(layers)
    value = builder.input(*x.shape)
    base = np.random.default_rng(0).standard_normal((LAYER_WIDTH, LAYER_WIDTH), np.float32)
    base /= LAYER_WIDTH**0.5
    with (folder / "weights").open("wb") as file:
        for layer in range(layers):
            weight = np.roll(base, layer, 0)
            tensor = builder.model.graph.initializer.add(
                name=f"w{layer}",
                dims=weight.shape,
                data_type=onnx.TensorProto.FLOAT,
                data_location=onnx.TensorProto.EXTERNAL,
            )
            tensor.external_data.add(key="location", value="weights")
            tensor.external_data.add(key="offset", value=str(file.tell()))
            file.write(weight.data)
            value = builder.add("Tanh", builder.add("Gemm", value, tensor.name, transB=1))
            x = np.tanh(x @ weight.T)
    builder.output(value)
    (folder / "model.onnx").write_bytes(builder.model.SerializeToString())
    return x


def measure_bytes(build: Path, layers: int, folder: Path) -> list[str]:
    x = np.random.default_rng(1).standard_normal((1, LAYER_WIDTH), np.float32)
    np.save(folder / "x.npy", x)
    expected = write_heavy_model(folder, layers, x)
    costs = convert_and_run(build, folder / "model.onnx", "-i", folder / "x.npy", "-o", folder)
    np.testing.assert_allclose(np.load(folder / "output_0.npy"), expected, atol=1e-4)
    return [text for c in costs for text in (number(c.cpu_seconds, 3), megabytes(c.private_bytes))]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--shapes", nargs="*", choices=large_graphs.SHAPES, help="default: all")
    parser.add_argument("--nodes", type=int, default=10_000, help="N; default: %(default)s")
    parser.add_argument("--gigabytes", type=float, default=3.2, help="default: %(default)s")
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="default: build")
    args = parser.parse_args()

    failures = FailedRows()
    with tempfile.TemporaryDirectory() as scratch:
        titles = [
            f"{job} {n:,}, s" for n in (args.nodes, 10 * args.nodes) for job in ("Convert", "Load")
        ]
        print_header("Graph", *titles, "Growth")
        for shape in large_graphs.SHAPES if args.shapes is None else args.shapes:
            with failures.row(shape):
                print_cells(shape, *measure_nodes(args.build, shape, args.nodes, Path(scratch)))
        if layers := round(args.gigabytes * 1e9 / LAYER_BYTES):
            print()
            print_header("Weights, MB", "Convert, s", "Private MB", "Run, s", "Private MB")
            with failures.row(size := megabytes(layers * LAYER_BYTES)):
                print_cells(size, *measure_bytes(args.build, layers, Path(scratch)))
    return failures.exit_status


if __name__ == "__main__":
    sys.exit(main())
