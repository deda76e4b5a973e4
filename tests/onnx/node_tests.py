"""Runs ONNX's own node tests, and holds the result to known_failures.txt."""

import argparse
import re
import sys
from pathlib import Path

import commands

commands.skip_without("onnx")

import onnx  # noqa: E402

VERSION = "1.21.0"
SELECTED = 1591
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


def is_selected(folder):
    """In the default domain, on numeric tensors, with no random numbers or image decoding."""
    graph = onnx.load(folder / "model.onnx").graph
    for value in [*graph.input, *graph.output]:
        tensor = value.type.tensor_type
        if not value.type.HasField("tensor_type") or tensor.elem_type == onnx.TensorProto.STRING:
            return False
    return not folder.name.startswith("test_training_dropout") and not any(
        node.domain not in ("", "ai.onnx") or node.op_type in RANDOM_OPS | {"ImageDecoder"}
        for node in nodes_of(graph)
    )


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

    data = Path(onnx.__file__).parent / "backend" / "test" / "data" / "node"
    named = [folder for folder in sorted(data.iterdir()) if re.search(flags.filter, folder.name)]
    folders = [folder for folder in named if is_selected(folder)]
    if not folders or (not flags.filter and len(folders) != SELECTED):
        sys.exit(f"{len(folders)} tests are selected")

    mode = flags.device or flags.mode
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
