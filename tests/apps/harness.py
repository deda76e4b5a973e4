"""What the command tests share. CTest tells where the build is through the environment."""

import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

try:
    import numpy as np
    import onnx
    import onnx.parser
except ImportError as error:
    print(f"skipped: {error}; scripts/test.sh installs the requirements")
    sys.exit(77)

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("NPURT_BUILD", ROOT / "build"))
DIGITS = ROOT / "models/sample/digits.onnx"
DIGIT = ROOT / "models/sample/digit.npy"


class CommandTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def call(self, command, *arguments, status=0):
        """Runs one of ours, or a program given by its absolute path, in the test's folder."""
        result = subprocess.run(
            [BUILD / "bin" / command, *map(str, arguments)],
            cwd=self.folder,
            capture_output=True,
            encoding="utf-8",
        )
        self.assertEqual(result.returncode, status, result.stdout + result.stderr)
        return result

    def json_of(self, command, *arguments, status=0):
        return json.loads(self.call(command, *arguments, "--json", status=status).stdout)

    def assert_refused(self, message, command, *arguments, status=1):
        result = self.call(command, *arguments, status=status)
        self.assertRegex(result.stderr, message)
        self.assertEqual(result.stdout, "")

    def model(self, graph_text):
        """Saves a graph given in ONNX's text syntax."""
        header = '<ir_version: 10, opset_import: ["": 21, "custom": 1]> model '
        onnx.save(onnx.parser.parse_model(header + graph_text), self.folder / "model.onnx")
        return "model.onnx"

    def array(self, name, values, dtype=np.float32):
        np.save(self.folder / name, np.asarray(values, dtype))
        return name

    def output(self, index=0):
        return np.load(self.folder / f"out/output_{index}.npy")

    def data_set(self, number, inputs, outputs):
        folder = self.folder / f"test_data_set_{number}"
        folder.mkdir(exist_ok=True)
        for stem, arrays in (("input", inputs), ("output", outputs)):
            for index, array in enumerate(arrays):
                tensor = onnx.numpy_helper.from_array(array)
                onnx.save_tensor(tensor, folder / f"{stem}_{index}.pb")
