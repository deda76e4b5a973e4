"""How long a run would take on many cores, from the times that its tasks took on one."""

import heapq
import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

# To start a loop on two cores and wait for it. The caller offers it to each helper, and more of
# them lie further apart, so each doubling of the team is assumed to cost as much again.
FORK_MICROSECONDS = 1.4


def loop_microseconds(tasks: Sequence[float], threads: int) -> float:
    """As ThreadPool runs it: each worker takes its own share in order, and then the next ones'."""
    team = min(threads, len(tasks))
    if team <= 1:
        return sum(tasks)
    ends = [len(tasks) * worker // team for worker in range(team + 1)]
    shares = [deque(tasks[ends[worker] : ends[worker + 1]]) for worker in range(team)]
    free = [(0.0, worker) for worker in range(team)]
    for _ in tasks:
        time, worker = free[0]
        share = next(filter(None, (shares[(worker + i) % team] for i in range(team))))
        heapq.heapreplace(free, (time + share.popleft(), worker))
    return max(free)[0] + FORK_MICROSECONDS * math.log2(team)


@dataclass(frozen=True)
class TimedStep:
    pattern: str
    outputs: list[str]
    # Its time outside any loop.
    serial: float
    loops: list[list[float]]

    @staticmethod
    def least_of(runs: Sequence[dict[str, Any]]) -> "TimedStep":
        """Each part's least time in several of bin/task_times's runs."""
        serial = min(run["microseconds"] - sum(map(sum, run["loops"])) for run in runs)
        # A loop too short to time may be counted with the step before it in one of the runs.
        alike = [
            r["loops"] for r in runs if [*map(len, r["loops"])] == [*map(len, runs[0]["loops"])]
        ]
        loops = [[*map(min, zip(*loop, strict=True))] for loop in zip(*alike, strict=True)]
        return TimedStep(runs[0]["pattern"], runs[0]["outputs"], max(serial, 0), loops)

    def microseconds(self, threads: int) -> float:
        return self.serial + sum(loop_microseconds(tasks, threads) for tasks in self.loops)
