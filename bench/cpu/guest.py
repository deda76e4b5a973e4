#!/usr/bin/env python3
"""Measures what npurt costs the program around it, and prints a Markdown table.

Idle: the process's CPU time in the 100 ms after a run, the most of several tries.
Late: how long a run goes on past its deadline, the most over deadlines spread through the run.
With --soak N, eight threads with a session each on one model make N runs in all. Each must give one
thread's bits, and the table shows how much the process's anonymous memory grew meanwhile.

Exit status: 0 if every model ran and gave the same results throughout, 1 if not, 2 on wrong usage.
"""

import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
from bench.lib import programs
from bench.lib.cases import CommandLine, positive
from bench.lib.memory import MemoryMeter
from bench.lib.npurt_ctypes import Session, load_library
from bench.lib.table import FailedRows, megabytes, number, print_cells, print_header, verdict

MAX_IDLE_MS = 2
TRIES = 8
SOAK_THREADS = 8


def idle_milliseconds(session: Session) -> float:
    session.run()
    start = time.process_time()
    time.sleep(0.1)
    return 1000 * (time.process_time() - start)


def late_milliseconds(session: Session, deadline: float) -> float:
    start = time.perf_counter()
    session.set_deadline(deadline)
    with suppress(RuntimeError):
        session.run()
    late = time.perf_counter() - start - deadline
    session.resume()
    return 1000 * max(late, 0)


def result_bytes(session: Session) -> list[bytes]:
    session.run()
    return [output.tobytes() for output in session.outputs()]


def soak(sessions: list[Session], expected: list[bytes], runs: int) -> int:
    """Returns the growth in bytes."""

    def repeat(session: Session, count: int) -> bool:
        return all(result_bytes(session) == expected for _ in range(count))

    with ThreadPoolExecutor(len(sessions)) as pool:
        assert all(pool.map(repeat, sessions, [3] * len(sessions))), "the results differ"
        meter = MemoryMeter()
        counts = [runs // len(sessions)] * len(sessions)
        assert all(pool.map(repeat, sessions, counts)), "the results differ"
        return meter.growth().anonymous


def main() -> int:
    parser = CommandLine(__doc__, threads="1,2", models="mobilenet_v2 resnet18 minilm")
    parser.add_argument("--soak", type=positive, metavar="N", help="such as 10000")
    args = parser.parse()
    library = load_library(args.build / "lib/libnpurt.so")
    titles = "Run, ms", "Idle, ms", f"Under {MAX_IDLE_MS}", "Late, ms", "Growth, MB"
    print_header("Model", "Threads", *titles)
    failures = FailedRows()
    with tempfile.TemporaryDirectory() as cache:
        for case in args.cases:
            for threads in args.threads:
                with failures.row(case, threads):
                    model = programs.converted(args.build, case.model, Path(cache))
                    alone = Session(library, model, {"threads": "1"})
                    sessions = [
                        alone.sibling({"threads": str(threads)}) for _ in range(SOAK_THREADS)
                    ]
                    for each in (alone, *sessions):
                        each.set_inputs(case.inputs)
                    session, expected = sessions[0], result_bytes(alone)
                    seconds = min(session.run() for _ in range(TRIES))
                    idle = max(idle_milliseconds(session) for _ in range(TRIES))
                    late = max(
                        late_milliseconds(session, seconds * i / TRIES) for i in range(TRIES)
                    )
                    assert result_bytes(session) == expected, "the results differ after a deadline"
                    growth = soak(sessions, expected, args.soak) if args.soak else None
                    cells = number(idle, 2), verdict(idle < MAX_IDLE_MS), number(late, 2)
                    print_cells(case, threads, number(1000 * seconds, 3), *cells, megabytes(growth))
    return failures.exit_status


if __name__ == "__main__":
    sys.exit(main())
