"""Times runtimes in interleaved bursts, each in a process of its own.

Interleaving makes a machine's drift hit all runtimes alike. Separate processes keep OpenVINO's
bundled oneTBB apart from npurt's, which has the same soname, and turn a crash into a report.
"""

import multiprocessing
import statistics
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from itertools import chain
from typing import Protocol, TypeVar

import numpy as np

from bench.lib.runtimes import Job, Workload

BURST_SECONDS = 0.12
MIN_ROUNDS = 3
PAUSE_SECONDS = 0.02
MAX_PAUSES = 100

Result = TypeVar("Result")

# Set in worker processes only. The job owns the inputs, which the runtime reads in place.
_job: Job
_runtime: Workload


def _wait_until_idle() -> None:
    """Returns once this process's threads have stopped spinning, so the next gets every core."""
    for _ in range(MAX_PAUSES):
        before = time.process_time()
        time.sleep(PAUSE_SECONDS)
        if time.process_time() - before < 0.05 * PAUSE_SECONDS:
            return
    raise RuntimeError("its threads keep spinning between runs, which would slow the others")


def _start(runtime: Callable[[Job], Workload], job: Job) -> tuple[str, list[np.ndarray]]:
    global _job, _runtime
    _job, _runtime = job, runtime(job)
    # The second run is the one checked: like the timed ones, it reuses plans and buffers.
    _runtime.run()
    _runtime.run()
    _wait_until_idle()
    return _runtime.version, _runtime.outputs()


def _burst() -> list[float]:
    return burst_of(_runtime.run)


def burst_of(timed_run: Callable[[], float]) -> list[float]:
    deadline = time.perf_counter() + BURST_SECONDS
    seconds = [timed_run()]
    while time.perf_counter() < deadline:
        seconds.append(timed_run())
    _wait_until_idle()
    # The first run wakes the threads and refills the caches, which is nothing to one that outlasts
    # the burst.
    return seconds[1:] or seconds


def in_new_process(function: Callable[..., Result], *arguments: object) -> Result:
    with _new_process() as process:
        return process.submit(function, *arguments).result()


def _new_process() -> ProcessPoolExecutor:
    # Each is forked from a server that has imported onnx, which takes a second, but no runtime.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["onnx"])
    return ProcessPoolExecutor(1, context)


class Worker:
    """A process in which one runtime runs one model. Several may be loading at once."""

    def __init__(self, runtime: Callable[[Job], Workload], job: Job) -> None:
        self._process = _new_process()
        self._started = self._process.submit(_start, runtime, job)

    def wait(self) -> tuple[str, list[np.ndarray]]:
        """Returns the runtime's version and its outputs, or raises what stopped it."""
        return self._started.result()

    def burst(self) -> list[float]:
        return self._process.submit(_burst).result()

    def close(self) -> None:
        self._process.shutdown()


class Bursts(Protocol):
    def burst(self) -> list[float]: ...


def take_turns(
    workers: Mapping[str, Bursts], budget_seconds: float
) -> dict[str, list[list[float]]]:
    """Gives the workers bursts in a rotating order until the budget is spent, and returns them."""
    names = list(workers)
    bursts: dict[str, list[list[float]]] = {name: [] for name in names}
    deadline = time.perf_counter() + budget_seconds
    rounds = 0
    while names and (rounds < MIN_ROUNDS or time.perf_counter() < deadline):
        for name in names:
            bursts[name].append(workers[name].burst())
        names.append(names.pop(0))
        rounds += 1
    return bursts


def median_milliseconds(workers: Mapping[str, Bursts], budget_seconds: float) -> dict[str, float]:
    return {
        name: 1000 * statistics.median(chain.from_iterable(bursts))
        for name, bursts in take_turns(workers, budget_seconds).items()
    }
