"""A test case that writes small models in ONNX's text syntax and hands them to the commands."""

import tempfile
import unittest
from pathlib import Path

import commands

commands.skip_without("onnx", "onnxruntime")

import numpy as np  # noqa: E402
import onnx  # noqa: E402
import onnx.reference  # noqa: E402
import onnxruntime  # noqa: E402


def parse(text, opset=21, domains=""):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}{domains}]> {text}')


def floats(*sizes):
    return np.random.default_rng(sizes).normal(size=sizes).astype(np.float32)


def ints(numbers):
    return np.array(numbers, np.int64)


def by_onnxruntime(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def by_reference(model, feeds):
    return onnx.reference.ReferenceEvaluator(model).run(None, feeds)


def giving(*outputs):
    """An oracle for results that follow from the specification."""
    return lambda model, feeds: outputs


def as_tensor(array):
    if isinstance(array, onnx.TensorProto):
        return array
    return onnx.numpy_helper.from_array(np.asarray(array))


def write_data_set(folder, inputs, outputs):
    folder.mkdir()
    for stem, arrays in [("input", inputs), ("output", outputs)]:
        for index, array in enumerate(arrays):
            onnx.save_tensor(as_tensor(array), folder / f"{stem}_{index}.pb")


class ModelCase(unittest.TestCase):
    def setUp(self):
        self.scratch = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def save(self, model):
        """Gives a new folder that holds the model, which may be serialised already."""
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        data = model if isinstance(model, bytes) else model.SerializeToString()
        (folder / "model.onnx").write_bytes(data)
        return folder

    def assert_passes(self, folder, flags=()):
        for mode in commands.MODES:
            self.assertEqual(commands.check_folder(folder, mode, flags), "", mode)

    def assert_agrees(self, model, *data_sets, oracle=by_onnxruntime, flags=()):
        """Each data set lists the inputs in order. One session runs them all."""
        folder = self.save(model)
        for index, inputs in enumerate(data_sets):
            names = [value.name for value in model.graph.input]
            feeds = dict(zip(names, map(np.asarray, inputs), strict=False))
            write_data_set(folder / f"test_data_set_{index}", inputs, oracle(model, feeds))
        self.assert_passes(folder, flags)

    def assert_fails(self, done, *words):
        self.assertEqual(done.returncode, 1, done.stderr)
        for word in words:
            self.assertIn(word, done.stderr)
        return done.stderr

    def assert_refused(self, model, *words, flags=()):
        """`model` may be a folder that holds one. Gives the message."""
        folder = model if isinstance(model, Path) else self.save(model)
        saved = self.scratch / "refused.fb"
        done = commands.run("npu-convert", folder / "model.onnx", "-o", saved, *flags)
        self.assertFalse(saved.exists())
        return self.assert_fails(done, *words)

    def assert_run_fails(self, model, inputs, *words):
        folder = self.save(model)
        write_data_set(folder / "test_data_set_0", inputs, [])
        files = [folder / "test_data_set_0" / f"input_{index}.pb" for index in range(len(inputs))]
        flags = [flag for file in files for flag in ("-i", file)]
        self.assert_fails(commands.run("npu-run", folder / "model.onnx", *flags), *words)
