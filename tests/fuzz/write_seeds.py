#!/usr/bin/env python3
"""Writes the fuzzers' first inputs into a folder of FOLDER for each reader.

The models are ONNX's node tests and those that npurt's own tests build. The .fb files come from the
npu-convert of the build that NPURT_BUILD names.
"""

import argparse
import hashlib
import io
import itertools
import sys
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path[:0] = [*(str(ROOT / "tests" / name) for name in ("hub", "onnx", "tflite")), str(ROOT)]

import checkpoint_seeds  # noqa: E402
import commands  # noqa: E402
import node_tests  # noqa: E402
import pytest  # noqa: E402
import text_seeds  # noqa: E402
import tflite_case  # noqa: E402
from model_case import ModelCase, as_tensor, np  # noqa: E402

from bench.models import large_graphs  # noqa: E402

MAX_BYTES = 1 << 14
SEEDS_OF_A_KIND = 2


def with_parameters(case):
    """Makes a node test's axes and sizes constants, which a mutation can then reach."""
    inputs, _ = case.data_sets[0]
    for port, array in list(zip(case.model.graph.input, inputs, strict=True))[1:]:
        tensor = as_tensor(array)
        tensor.name = port.name
        if tensor.ByteSize() < 100:
            case.model.graph.initializer.append(tensor)
    return case.model


def models_of_the_tests():
    """Runs the tests with their checks replaced by a list of the models that they were given."""
    models = []
    ModelCase.assert_agrees = lambda self, model, *data, **options: models.append(model)
    ModelCase.save = lambda self, model: self.skipTest("only its model is wanted")
    for path in sorted(ROOT.glob("tests/onnx/*_test.py")):
        if path.stem != "limits_test":
            unittest.defaultTestLoader.loadTestsFromName(path.stem).run(unittest.TestResult())
    return models


def varied_models():
    counts = {}
    for model in itertools.chain(
        (large_graphs.make(shape, 8) for shape in large_graphs.SHAPES),
        map(with_parameters, node_tests.selected_cases()),
        models_of_the_tests(),
    ):
        kind = frozenset(
            (node.op_type, len(node.input), *(attribute.name for attribute in node.attribute))
            for node in model.graph.node
        )
        if model.ByteSize() <= MAX_BYTES:
            counts[kind] = counts.get(kind, 0) + 1
            if counts[kind] <= SEEDS_OF_A_KIND:
                yield model.SerializeToString()


def tflite_files():
    """Runs the tests with LiteRT's answers in place of npurt's, and lists their models."""
    files = set()

    def note(content, runs, *flags):
        files.add(content)
        return tflite_case.by_litert(content, runs)

    tflite_case.by_npurt = note
    folder = ROOT / "tests/tflite"
    quiet = ["-qq", "--tb=no", "-rN", "-p", "no:cacheprovider"]
    pytest.main([*quiet, f"--ignore={folder}/files_test.py", str(folder)])
    return [content for content in files if len(content) <= MAX_BYTES]


def npy_files():
    dtypes = ["<f4", ">f8", "<f2", "<i8", ">i2", "u1", "?", "<c8"]
    shapes = [(), (0,), (5,), (2, 3, 2)]
    for dtype, shape, order, version in itertools.product(dtypes, shapes, "CF", (1, 2, 3)):
        file = io.BytesIO()
        np.lib.format.write_array(file, np.ones(shape, dtype, order), (version, 0))
        yield file.getvalue()


def write(folder, data):
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / hashlib.sha1(data).hexdigest()
    path.write_bytes(data)
    return path


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    (folder / "fb").mkdir(parents=True, exist_ok=True)
    for data in varied_models():
        path = write(folder / "onnx", data)
        commands.run("npu-convert", path, "-o", folder / "fb" / path.name)
    for data in tflite_files():
        write(folder / "tflite", data)
    for reader, data in checkpoint_seeds.seeds():
        write(folder / reader, data)
    for data in text_seeds.template_inputs():
        write(folder / "template", data)
    for data in text_seeds.tokenizer_inputs():
        write(folder / "tokenizer", data)
    for data in npy_files():
        write(folder / "npy", data)
    for pattern, reader in [("*/model.fb", "fb"), ("*/saved.state", "state")]:
        for path in ROOT.glob(f"tests/runtime/golden/{pattern}"):
            write(folder / reader, path.read_bytes())


if __name__ == "__main__":
    main()
