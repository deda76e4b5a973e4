"""Runs ONNX's own node tests, and holds the result to known_failures.txt."""

import argparse
import re
import sys
import tempfile
import warnings
from pathlib import Path

import commands
from model_case import onnx, write_data_set

VERSION = "1.24.0"
SELECTED = 2134
RANDOM_OPS = {
    "Bernoulli",
    "Multinomial",
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
}


def nodes_of(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes_of(attribute.g)


def is_selected(case):
    """In the default domain or ai.onnx.ml, on numeric tensors, with no randomness or images."""
    graph = case.model.graph
    for value in [*graph.input, *graph.output]:
        tensor = value.type.tensor_type
        if not value.type.HasField("tensor_type") or tensor.elem_type == onnx.TensorProto.STRING:
            return False
    return not case.name.startswith("test_training_dropout") and not any(
        node.domain not in ("", "ai.onnx", "ai.onnx.ml")
        or node.op_type in RANDOM_OPS | {"ImageDecoder"}
        for node in nodes_of(graph)
    )


def selected_cases():
    """onnx computes the tests, with the same seeds each time."""
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        return sorted(filter(is_selected, collect_testcases()), key=lambda case: case.name)


def write_case(case, parent):
    """Gives a new folder that holds the case in ONNX's test layout."""
    folder = parent / case.name
    folder.mkdir()
    onnx.save(case.model, folder / "model.onnx")
    for number, (inputs, outputs) in enumerate(case.data_sets):
        write_data_set(folder / f"test_data_set_{number}", inputs, outputs)
    return folder


def known_failures():
    lines = Path(__file__).with_name("known_failures.txt").read_text().splitlines()
    return dict(line.split(": ", 1) for line in lines if line and not line.startswith("#"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", "--filter", default="", help="a pattern that the names must hold")
    parser.add_argument("--mode", choices=commands.MODES, default="fused")
    parser.add_argument("--device", help="one with memory of its own, in place of a mode")
    flags = parser.parse_args()
    if onnx.__version__ != VERSION:
        commands.skip(f"the tests are those of onnx {VERSION}, not {onnx.__version__}")

    cases = [case for case in selected_cases() if re.search(flags.filter, case.name)]
    if not cases or (not flags.filter and len(cases) != SELECTED):
        sys.exit(f"{len(cases)} tests are selected")

    mode = flags.device or flags.mode
    with tempfile.TemporaryDirectory() as scratch:
        folders = [write_case(case, Path(scratch)) for case in cases]
        failures = commands.failures_among(folders, mode)
    known = known_failures().keys() & {folder.name for folder in folders}
    for name in sorted(failures.keys() - known):
        print(f"FAILED {name}: {failures[name]}")
    for name in sorted(known - failures.keys()):
        print(f"PASSED {name}: take it off known_failures.txt")
    print(f"{len(folders) - len(failures)} of {len(folders)} pass ({mode})")
    sys.exit(failures.keys() != known)


if __name__ == "__main__":
    main()
