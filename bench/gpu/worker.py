"""One model in a process of its own: exported and checked, and later timed beside torch.compile."""

import copy
import os
import statistics
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from bench.lib import programs
from bench.lib.npurt_ctypes import Session, load_library
from bench.models import gpu_models

ROUNDS = 7
BURST_SECONDS = 0.05
# Long enough for the kernels that npurt specialises in the background.
WARM_UP_SECONDS = 7
STARTS = 3

# npurt's columns: the precision, and NPURT_CUDA_SPECIALISE.
SETTINGS = {
    "f16": ("f16", ""),
    "f16 interpreted": ("f16", "never"),
    "bf16": ("bf16", ""),
    "tf32": ("tf32", ""),
    "f32": ("f32", ""),
}


@dataclass(frozen=True)
class Measurement:
    milliseconds: dict[str, float]  # For "torch" and each of SETTINGS, as are the errors.
    errors: dict[str, float]
    compile_seconds: float
    first_result_seconds: float


_network: gpu_models.Network
_model: Path


def prepare(name: str, build: Path, scratch: Path) -> None:
    """Raises RuntimeError unless it runs in strict mode with ONNX Runtime's results."""
    global _network, _model
    warnings.simplefilter("ignore")
    folder = scratch / name
    _network = gpu_models.export(name, folder)
    _model = programs.converted(build, folder / gpu_models.MODEL_FILE, scratch)
    programs.run(build / "bin/npu-run", _model, "--device", "cuda", "--strict", "--check", folder)


def _first_result_seconds(build: Path, feed: gpu_models.Tensors) -> float:
    """From the start of npu-run, and so of the driver and the libraries, to its result's file."""
    flags = [_model, "--device", "cuda", "--precision", "f16", "--strict"]
    result = _model.with_suffix(".out") / "output_0.npy"
    flags += ["-o", result.parent]
    for name, array in feed.items():
        np.save(path := _model.with_name(f"{name}.npy"), array)
        flags += ["-i", f"{name}={path}"]
    seconds = []
    for _ in range(STARTS):
        start = time.time()
        programs.run(build / "bin/npu-run", *flags)
        seconds.append(result.stat().st_mtime - start)
    return statistics.median(seconds)


def _call(
    network: gpu_models.Network, module: torch.nn.Module, feed: dict[str, torch.Tensor]
) -> torch.Tensor:
    return network.call(module, feed)[network.outputs[0]]


def compiled(
    network: gpu_models.Network, feed: dict[str, torch.Tensor]
) -> tuple[Callable[[], float], np.ndarray, float]:
    """Returns a timed call, its result, and how long the first took with an empty cache."""

    def narrowed(tensor: torch.Tensor) -> torch.Tensor:
        if tensor.ndim == 4:
            tensor = tensor.contiguous(memory_format=torch.channels_last)
        return tensor.half() if tensor.is_floating_point() else tensor

    module = copy.deepcopy(network.module).cuda().half().to(memory_format=torch.channels_last)
    halves = {name: narrowed(tensor) for name, tensor in feed.items()}
    _call(network, module, halves)  # Its libraries' start is no part of compiling.
    torch.compiler.reset()
    fast = torch.compile(module, mode="reduce-overhead", dynamic=False)

    def run() -> float:
        start = time.perf_counter()
        _call(network, fast, halves)
        torch.cuda.synchronize()
        return time.perf_counter() - start

    torch.cuda.synchronize()
    with torch._inductor.utils.fresh_cache():
        seconds = run()
        for _ in range(3):
            run()
    return run, _call(network, fast, halves).float().cpu().numpy(), seconds


def open_session(build: Path, model: Path, precision: str, specialise: str) -> Session:
    os.environ["NPURT_CUDA_SPECIALISE"] = specialise
    settings = {"device": "cuda", "precision": precision, "strict": "true"}
    session = Session(load_library(build / "lib/libnpurt.so"), model, settings)
    del os.environ["NPURT_CUDA_SPECIALISE"]
    return session


def medians(runs: dict[str, Callable[[], float]], warm_up_seconds: float) -> dict[str, float]:
    """In milliseconds, from bursts that take turns."""
    deadline = time.perf_counter() + warm_up_seconds
    while time.perf_counter() < deadline:
        for run in runs.values():
            run()
    seconds: dict[str, list[float]] = {label: [] for label in runs}
    for _ in range(ROUNDS):
        for label, run in runs.items():
            run()
            deadline = time.perf_counter() + BURST_SECONDS
            while time.perf_counter() < deadline:
                seconds[label].append(run())
    return {label: 1e3 * statistics.median(times) for label, times in seconds.items()}


@torch.no_grad()
def measure(build: Path, batch: int) -> Measurement:
    """Times are for one call and the wait for its result, with inputs and outputs on the GPU."""
    feed = gpu_models.feed_of(_network, batch)
    on_gpu = {name: torch.from_numpy(array).cuda() for name, array in feed.items()}
    doubles = {name: x.double() if x.is_floating_point() else x for name, x in on_gpu.items()}
    expected = (
        _call(_network, copy.deepcopy(_network.module).cuda().double(), doubles).cpu().numpy()
    )
    first_result_seconds = _first_result_seconds(build, feed)

    run_torch, result, compile_seconds = compiled(_network, on_gpu)
    runs, results = {"torch": run_torch}, {"torch": result}
    for label, (precision, specialise) in SETTINGS.items():
        session = open_session(build, _model, precision, specialise)
        session.set_inputs(feed, {name: tensor.data_ptr() for name, tensor in on_gpu.items()})
        session.run()
        results[label] = session.outputs()[0]
        session.keep_on_device(0, results[label].dtype)
        runs[label] = session.run
    errors = {
        label: float(np.linalg.norm(result - expected) / np.linalg.norm(expected))
        for label, result in results.items()
    }
    return Measurement(
        medians(runs, WARM_UP_SECONDS), errors, compile_seconds, first_result_seconds
    )
