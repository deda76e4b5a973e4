"""Runs npu-convert and npu-run, from the build that NPURT_BUILD names, as a user would."""

import importlib.util
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("NPURT_BUILD", ROOT / "build")).resolve() / "bin"
SKIPPED = 77  # CTest's SKIP_RETURN_CODE.

# The flags of npu-convert and of npu-run.
MODES = {
    "fused": ([], []),
    "unfused": ([], ["--no-fusion"]),
    "reference": (["--no-rewrite"], ["--device", "reference"]),
}


def skip(reason):
    print(f"SKIPPED: {reason}")
    sys.exit(SKIPPED)


def skip_without(*packages):
    for package in packages:
        if importlib.util.find_spec(package) is None:
            skip(f"{sys.executable} lacks {package}; install tests/requirements.txt")


def run(command, *arguments, cwd=None):
    return subprocess.run(
        [BIN / command, *arguments],
        cwd=cwd,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=600,
        check=False,
    )


def problem_of(done):
    return f"{done.args[0].name} exits {done.returncode}: {done.stderr.strip()}"


def check_folder(folder, mode, convert_flags=()):
    """Runs a folder in ONNX's test layout through a saved .fb. Gives what went wrong, or ""."""
    mode_flags, run_flags = MODES[mode]
    with tempfile.TemporaryDirectory() as scratch:
        saved = Path(scratch) / "model.fb"
        done = run("npu-convert", folder / "model.onnx", "-o", saved, *mode_flags, *convert_flags)
        if done.returncode == 0:
            done = run("npu-run", saved, "--check", folder, *run_flags)
    return problem_of(done) if done.returncode else ""


def failures_on_device(folders, device):
    """As failures_among(), with many folders to a process."""
    workers = min(len(os.sched_getaffinity(0)), 4)
    shares = [folders[worker::workers] for worker in range(workers)]
    with ThreadPoolExecutor(workers) as pool:
        results = list(pool.map(lambda share: run("check_folders", device, *share), shares))
    for done in results:
        if done.returncode != 0:
            sys.exit(f"check_folders exits {done.returncode}: {done.stderr.strip()}")
    lines = [line.split(": ", 1) for done in results for line in done.stdout.splitlines()]
    return {Path(folder).name: text for folder, text in lines}


def failures_among(folders, mode):
    """What went wrong in each folder that fails, by the folder's name.

    A mode that is not in MODES is the name of a device.
    """
    if mode not in MODES:
        return failures_on_device(folders, mode)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        problems = pool.map(lambda folder: check_folder(folder, mode), folders)
    return {folder.name: text for folder, text in zip(folders, problems, strict=True) if text}
