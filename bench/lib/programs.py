"""Runs the programs of an npurt build and reads their results."""

import hashlib
import json
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any


def run(program: Path, *arguments: object, may_fail: bool = False) -> str:
    """Returns what the program printed. With `may_fail`, only printing nothing is an error."""
    command = [str(word) for word in (program, *arguments)]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if result.returncode != 0 and not (may_fail and result.stdout):
        message = result.stderr.strip()[-1000:]
        raise RuntimeError(f"{program.name} exited with {result.returncode}: {message}")
    return result.stdout


def _digest(*parts: object) -> str:
    return hashlib.sha256("\0".join(map(str, parts)).encode()).hexdigest()[:16]


def cached_path(cache: Path, model: Path, suffix: str) -> Path:
    return cache / (_digest(model, model.stat().st_mtime_ns) + suffix)


def converted(build: Path, model: Path, cache: Path, *flags: object) -> Path:
    """Returns the .fb file that this build writes, which is kept until it or the model changes."""
    if model.suffix == ".fb" and not flags:
        return model
    converter = build / "bin/npu-convert"
    name = _digest(build, model, *flags)
    sources = converter, build / "lib/libnpurt.so", model
    path = cache / f"{name}.{_digest(*(source.stat().st_mtime_ns for source in sources))}.fb"
    if not path.exists():
        for outdated in cache.glob(f"{name}.*.fb"):
            outdated.unlink()
        run(converter, model, "-o", path, *flags)
    return path


@dataclass(frozen=True)
class Step:
    kernel: str
    ops: list[str]
    microseconds: float
    flops: int
    is_reference: bool
    # The whole size of every buffer that it reads or writes.
    bytes: int
    nodes: list[str]
    outputs: list[str]


def _step(event: dict[str, Any]) -> Step:
    details = event["args"]
    same_names = {key: details[key] for key in ("ops", "flops", "bytes", "nodes", "outputs")}
    return Step(
        event["cat"], microseconds=event["dur"], is_reference=details["reference"], **same_names
    )


def profile(build: Path, model: Path, *flags: object) -> tuple[dict[str, Any], list[Step]]:
    """Returns npu-run's JSON report and the steps of its trace."""
    with tempfile.TemporaryDirectory() as scratch:
        trace = Path(scratch, "trace.json")
        report = run(
            build / "bin/npu-run", model, *flags, "--json", "--profile", trace, may_fail=True
        )
        events = json.loads(trace.read_text())["traceEvents"]
    return json.loads(report), [_step(event) for event in events]


def peak_gflops(build: Path, threads: int) -> float | None:
    """Measures the FMA peak of that many threads together; None where fma_peak is not built."""
    program = build / "bin/fma_peak"
    return float(run(program, "--threads", threads)) if program.exists() else None
