"""Has the old build write files and their results, and holds the new build to them.

A recorded case is a folder in ONNX's test layout, with model.fb, the old build's outputs, and
flags.json for npu-run. Its subfolder `expected` has the data sets with the right outputs, where
those are known.
"""

import hashlib
import json
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from builds import Failure, in_parallel, run
from model_case import as_tensor, onnx, write_data_set

HERE = Path(__file__).parent


@dataclass(frozen=True)
class Case:
    name: str
    model: onnx.ModelProto | dict  # Or the JSON of a .fb file, for ops that ONNX cannot name.
    data_sets: Sequence[Sequence]  # Each lists the inputs in order. One session runs them all.
    convert_flags: Sequence[str] = ()
    samples: Sequence[Sequence] = ()  # For --calibrate.
    run_flags: Sequence[str] = ()
    expected: Sequence[Sequence] = ()
    # The old build runs this many data sets and saves its state, from which the new one goes on.
    saved_after: int = 0
    is_stateful: bool = False
    may_be_refused: bool = False


def name_of(*parts):
    return ".".join(map(str, parts)).replace(" --", ".").replace(" ", "_")


def write_source(old, model, folder):
    if isinstance(model, dict):
        (folder / "source.json").write_text(json.dumps(model))
        run("flatc", "--binary", old.source / "models/npurt.fbs", "source.json", cwd=folder)
        return "source.fb"
    onnx.save(model, folder / "source.onnx")
    return "source.onnx"


def run_data_sets(old, case, folder):
    for index, inputs in enumerate(case.data_sets):
        number = index - case.saved_after
        data_set = f"test_data_set_{number}" if number >= 0 else f"before_{index}"
        flags = [*case.run_flags, "-o", data_set, "--output-format", "pb", "--threads", 1]
        for position in range(len(inputs)):
            flags += ["-i", f"{data_set}/input_{position}.pb"]
        if case.is_stateful:
            flags += ["--save-state", f"state_{index + 1}"]
            flags += ["--load-state", f"state_{index}"] if index else []
        (folder / data_set).mkdir()
        for position, array in enumerate(inputs):
            onnx.save_tensor(as_tensor(array), folder / data_set / f"input_{position}.pb")
        old.run("npu-run", "model.fb", *flags, cwd=folder)


def record(old, case, folder):
    folder.mkdir()
    try:
        source = write_source(old, case.model, folder)
        flags = list(case.convert_flags)
        if case.samples:
            flags += ["--calibrate", "samples"]
            (folder / "samples").mkdir()
            for index, inputs in enumerate(case.samples):
                write_data_set(folder / f"samples/{index}", inputs, [])
        old.run("npu-convert", source, "-o", "model.fb", *flags, cwd=folder)
        run_data_sets(old, case, folder)
    except Failure as failure:
        if not case.may_be_refused:
            raise Failure(f"the old build fails on {folder}: {failure}") from None
        shutil.rmtree(folder)
        return
    resume = ["--load-state", f"state_{case.saved_after}"] if case.saved_after else []
    (folder / "flags.json").write_text(json.dumps([*case.run_flags, *resume]))
    for index, outputs in enumerate(case.expected):
        (folder / "expected").mkdir(exist_ok=True)
        write_data_set(folder / f"expected/test_data_set_{index}", case.data_sets[index], outputs)


def recorded(old, group, cache):
    """Gives the folders of a module's cases, which are kept until what made them changes."""
    digest = hashlib.sha256(f"{onnx.__version__} {old.folder}".encode())
    for file in old.program("npu-convert"), group.__file__, __file__, HERE / "networks.py":
        digest.update(Path(file).read_bytes())
    stamp = cache / "stamp"
    if not stamp.exists() or stamp.read_text() != digest.hexdigest():
        shutil.rmtree(cache, ignore_errors=True)
        cache.mkdir(parents=True)
        in_parallel(lambda case: record(old, case, cache / case.name), list(group.cases(old)))
        stamp.write_text(digest.hexdigest())
    return sorted(file.parent for file in cache.glob("*/model.fb"))


def mended():
    lines = (HERE / "mended.txt").read_text().splitlines()
    return dict(line.split(": ", 1) for line in lines if line and not line.startswith("#"))


def check(new, folders):
    """What went wrong in each folder that fails, by the folder's name."""
    faults = mended()

    def mismatch(folder, data_sets):
        flags = json.loads((folder / "flags.json").read_text())
        try:
            new.run("npu-run", "model.fb", "--check", data_sets, *flags, cwd=folder)
        except Failure as failure:
            return str(failure)
        return ""

    def problem(folder):
        changed = mismatch(folder, ".")
        if folder.name not in faults:
            return changed
        return mismatch(folder, "expected") if changed else "take it off mended.txt"

    problems = zip(folders, in_parallel(problem, folders), strict=True)
    return {folder.name: text for folder, text in problems if text}
