"""Compares torch.compile's backends "npurt" and "inductor" on the CPU: run time and compile time.

    PYTHONPATH=build/python python bench/cpu/torch_compile.py [MODEL...]

Runs are interleaved in bursts, and each burst waits for the other's threads to stop spinning.

A backend's compile time "after tracing" begins when AOTAutograd has made the aten graph, and ends
when the backend returns. What its first run takes beyond a later one is added. The time "after
Dynamo" also holds AOTAutograd's tracing. Inductor starts with an empty cache. What either does only
once in a process is left out, by compiling a small function first; for Inductor that is its checks
of the C++ compiler and its precompiled header.
"""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from torch._functorch import aot_autograd
from torch._inductor import config
from torch.utils import _pytree as pytree

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
from bench.lib import table
from bench.lib.agreement import assert_agreement
from bench.lib.timing import burst_of, median_milliseconds
from bench.models import torch_models

Clock = Callable[[], float]


def cpu_seconds() -> float:
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


class Compiled:
    def __init__(
        self, backend: str, model: Callable[..., object], inputs: torch_models.Inputs, clock: Clock
    ) -> None:
        self._inputs, self._clock = inputs, clock
        self._backend = torch._dynamo.lookup_backend(backend)
        self.after_tracing = self.after_dynamo = self._first_run = 0.0
        self._call = torch.compile(model, backend=self._compile, fullgraph=True, dynamic=False)
        self.outputs = arrays(self._call(**inputs))
        warming = max(self._first_run - min(self._run(), self._run()), 0)
        self.after_tracing += warming
        self.after_dynamo += warming

    def _compile(
        self, graph: torch.fx.GraphModule, inputs: Sequence[object]
    ) -> Callable[..., object]:
        compile_traced, traced_at = aot_autograd.aot_stage2_compile, []

        def note_the_time(*args: object, **kwargs: object) -> object:
            traced_at.append(self._clock())
            return compile_traced(*args, **kwargs)

        start = self._clock()
        with mock.patch.object(aot_autograd, "aot_stage2_compile", note_the_time):
            compiled = self._backend(graph, inputs)
        end = self._clock()
        self.after_dynamo, self.after_tracing = end - start, end - traced_at[0]

        def run(*args: object) -> object:
            start = self._clock()
            results = compiled(*args)
            self._first_run = self._first_run or self._clock() - start
            return results

        return run

    def _run(self) -> float:
        start = self._clock()
        self._call(**self._inputs)
        return self._clock() - start

    def burst(self) -> list[float]:
        return burst_of(self._run)


def arrays(result: object) -> list[np.ndarray]:
    return [leaf.numpy() for leaf in pytree.tree_leaves(result)]


def measure(name: str, seconds: float, clock: Clock) -> None:
    model, inputs = torch_models.make(name)
    torch._dynamo.reset()
    ours, theirs = (Compiled(backend, model, inputs, clock) for backend in ("npurt", "inductor"))
    for compiled in ours, theirs:
        assert_agreement(compiled.outputs, arrays(model(**inputs)))
    runs = median_milliseconds({"ours": ours, "theirs": theirs}, seconds)
    cells = []
    for own, other in (
        (runs["ours"], runs["theirs"]),
        (ours.after_tracing, theirs.after_tracing),
        (ours.after_dynamo, theirs.after_dynamo),
    ):
        cells += [table.number(own, 3), table.number(other, 3), table.ratio(other / own)]
    table.print_cells(name, *cells)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", default=list(torch_models.MODELS), metavar="MODEL")
    parser.add_argument("--seconds", type=float, default=4, help="of runs, for each model")
    parser.add_argument("--freezing", action="store_true", help="let Inductor freeze the weights")
    parser.add_argument(
        "--cpu-time", action="store_true", help="count CPU time on one thread, for a busy machine"
    )
    options = parser.parse_args()
    clock = cpu_seconds if options.cpu_time else time.perf_counter
    config.freezing = options.freezing
    if options.cpu_time:
        torch.set_num_threads(1)
        config.compile_threads = 1

    print(f"PyTorch {torch.__version__}, {torch.get_num_threads()} threads\n")
    groups = ("Run, ms", "After tracing, s", "After Dynamo, s")
    table.print_header("Model", *(t for g in groups for t in (f"{g}: npurt", "Inductor", "Ratio")))
    rows = table.FailedRows()
    with tempfile.TemporaryDirectory() as cache, torch.no_grad():
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
        for backend in "npurt", "inductor":
            Compiled(backend, lambda x: (x @ x).relu(), {"x": torch.ones(32, 32)}, clock)
        for name in options.models:
            with rows.row(name):
                measure(name, options.seconds, clock)
    return rows.exit_status


if __name__ == "__main__":
    sys.exit(main())
