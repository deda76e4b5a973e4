"""A CMake build of npurt, old or new, and the running of programs."""

import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path


class Failure(Exception):
    pass


def run(*command, cwd=None, **environment):
    """Gives what the program printed, or raises Failure."""
    done = subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=os.environ | {name: str(value) for name, value in environment.items()},
        capture_output=True,
        errors="replace",
        timeout=600,
    )
    if done.returncode != 0:
        message = done.stderr.strip()[-1500:]
        raise Failure(f"{Path(command[0]).name} exits {done.returncode}: {message}")
    return done.stdout


def in_parallel(function, items):
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return list(pool.map(function, items))


@dataclass(frozen=True)
class Build:
    folder: Path

    @property
    def source(self):
        settings = (self.folder / "CMakeCache.txt").read_text()
        return Path(re.search(r"^CMAKE_HOME_DIRECTORY:INTERNAL=(.*)", settings, re.M)[1])

    def program(self, name):
        return self.folder / "bin" / name

    def run(self, name, *arguments, cwd=None):
        return run(self.program(name), *arguments, cwd=cwd)
