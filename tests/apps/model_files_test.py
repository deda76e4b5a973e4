"""Model files that today's npu-convert did not write: older ones, and those made with flatc."""

import copy
import json
import re
import shutil

from harness import DIGITS, ROOT, CommandTest, np


class GoldenTest(CommandTest):
    def test_files_of_every_format_version_run(self):
        versions = []
        for folder in (ROOT / "tests/runtime/golden").glob("version_*"):
            model = folder / "model.fb"
            versions.append(self.json_of("npu-inspect", model, "--verify")["format_version"])
            for device in ("cpu", "reference"):
                self.call("npu-run", model, "--check", folder, "--device", device)
        self.call("npu-convert", DIGITS, "-o", "m.fb")
        newest = self.json_of("npu-inspect", "m.fb")["format_version"]
        self.assertEqual(set(versions), set(range(1, newest + 1)))


class HandWrittenTest(CommandTest):
    def setUp(self):
        super().setUp()
        manual = (ROOT / "docs/model_file.md").read_text("utf-8")
        self.example = json.loads(re.search("(?s)```json(.*?)```", manual)[1])

    def compile(self, model):
        (self.folder / "add.json").write_text(json.dumps(model))
        self.call(shutil.which("flatc"), "--binary", ROOT / "models/npurt.fbs", "add.json")
        return "add.fb"

    def test_the_manual_s_example_runs(self):
        model = self.compile(self.example)
        self.call("npu-run", model, "-i", self.array("x.npy", [[10, 20]]), "-o", "out")
        np.testing.assert_array_equal(self.output(), [[11, 22]])
        report = self.json_of("npu-inspect", model, "--verify")
        self.assertEqual(report["weights_without_checksum"], 1)

    def test_contradictions_are_refused(self):
        attribute = {"name": "speed", "value_type": "Int", "value": {"value": 1}}
        for part, change, message in (
            ("model", {"format_version": 2}, "format version 2.*use a newer npurt"),
            ("model", {"format_version": 0}, "no format version"),
            ("node", {"op": "Teleport"}, "op Teleport"),
            ("node", {"version": 2}, "version 2 of the op Add"),
            ("node", {"attributes": [attribute]}, "unknown attribute 'speed'"),
            ("node", {"inputs": [0]}, "lacks input 1"),
            ("value", {"weight": 1}, "there is no weight 1"),
            ("weight", {"base_sizes": [3]}, "has 8 bytes, but its descriptor needs 12"),
            ("weight", {"base_sizes": [2**62, 4]}, "overflow"),
            ("weight", {"storage_sizes": [1, 2]}, "storage sizes"),
            ("weight", {"dtype": 257}, "257 is not the number of a dtype"),
            ("weight", {"format": 7}, "7 is not the number of a named format"),
            ("weight", {"data": None, "length": 8}, "outside the file"),
            ("weight", {"scales": [{"role": "scale"}]}, "scale tensors"),
            ("weight", {"dtype": 6}, "Add.*int32"),
            ("output", {"dtype": 6}, "'y' is declared as int32, but is float32"),
        ):
            with self.subTest(change):
                model = copy.deepcopy(self.example)
                parts = {
                    "model": model,
                    "node": model["graph"]["nodes"][0],
                    "value": model["graph"]["values"][1],
                    "output": model["graph"]["outputs"][0],
                    "weight": model["weights"][0],
                }
                parts[part].update(change)
                self.assert_refused(message, "npu-run", self.compile(model))
