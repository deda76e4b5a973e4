"""npu-inspect's listings."""

import json
import re

from harness import DIGITS, CommandTest, onnx


class InspectTest(CommandTest):
    def setUp(self):
        super().setUp()
        numbers = ", ".join(["0.5"] * 40 * 50)
        model = self.model(
            f"(float[rows,40] x) => (float[rows,50] z) <float[40,50] w = {{{numbers}}}>"
            "{ y = MatMul(x, w) z = Tanh(y) }"
        )
        self.call("npu-convert", model, "-o", "m.fb")

    def test_ports_and_weights(self):
        report = self.json_of("npu-inspect", "m.fb")
        port = {"name": "x", "dtype": "float32", "sizes": [-1, 40], "size_names": ["rows", ""]}
        self.assertEqual(report["inputs"], [port])
        (weight,) = report["weights"]
        self.assertEqual(weight["storage_sizes"], [4, 3, 16, 16])
        self.assertEqual(weight["padding_bytes"], (64 * 48 - 40 * 50) * 4)
        row = r"\[40,50\] +\[4,3,16,16\] +FRACTAL_NZ +12288 +53.6% +w"
        self.assertRegex(self.call("npu-inspect", "m.fb").stdout, row)

    def test_plan(self):
        for flags, ops in (([], [["MatMul", "Tanh"]]), (["--no-fusion"], [["MatMul"], ["Tanh"]])):
            plan = self.json_of("npu-inspect", "m.fb", "--plan", *flags)["plan"]
            self.assertEqual([kernel["ops"] for kernel in plan["kernels"]], ops)
        text = self.call("npu-inspect", "m.fb", "--plan", "--shape", "x=7,40").stdout
        self.assertRegex(text, r"gives .*\[7,50\]")
        self.assert_refused("cannot be", "npu-inspect", "m.fb", "--shape", "x=7,41")

    def drawing(self, model, *flags):
        """Each edge as the first lines of its two ends' labels, and its own label."""
        self.call("npu-inspect", model, "--graph", "g.dot", *flags)
        text = (self.folder / "g.dot").read_text()
        titles = dict(re.findall(r'^  (v\d+) \[.*label="(.*?)\\n', text, re.MULTILINE))
        edges = re.findall(r'(v\d+) -> (v\d+) \[label="(.*?)(?:\\n)?"', text)
        return {(titles[start], titles[end]): label for start, end, label in edges}, text

    def test_graph_draws_kernels_and_layouts(self):
        edges, text = self.drawing("m.fb", "--shape", "x=7,40")
        kernel = "matmul: MatMul Tanh"
        expected = {("x", kernel): "float32 [7,40] ND", (kernel, "z"): "float32 [7,50] ND"}
        self.assertEqual(edges, expected)
        self.assertIn("float32 [40,50] FRACTAL_NZ", text)
        edges, _ = self.drawing(DIGITS)
        blocked = [ends for ends, label in edges.items() if label.endswith("NC1HWC0")]
        self.assertTrue(blocked[0][0].startswith("conv: Conv"), edges)

    def test_graph_draws_what_is_planned_later_as_nodes(self):
        model = self.model("(float[n] x) => (int64[] y) { a = Neg(x) b = NonZero(a) y = Abs(b) }")
        edges, text = self.drawing(model)
        self.assertIn(("x", "vector: Neg"), edges)
        self.assertIn(("Abs", "y"), edges)
        self.assertEqual(len(edges), text.count(" [style=") + 1)
        edges, _ = self.drawing(self.model("(float[] x) => (float[] y) { y = Neg(x) }"))
        self.assertEqual(list(edges), [("x", "Neg"), ("Neg", "y")])

    def test_verify(self):
        self.assertIn("every weight matches", self.call("npu-inspect", "m.fb", "--verify").stdout)
        damaged = bytearray((self.folder / "m.fb").read_bytes())
        damaged[-100] ^= 1
        (self.folder / "m.fb").write_bytes(damaged)
        self.assert_refused("checksum", "npu-inspect", "m.fb", "--verify")
        self.assert_refused("no checksums", "npu-inspect", DIGITS, "--verify")

    def test_names_stay_text(self):
        name = b'a"\\\x1b[2J\xff\n&lt;\xc3\xa9\xe2\x82'
        placeholder = "N" * len(name)
        model = onnx.load(self.folder / "model.onnx")
        model.graph.node[1].name = placeholder
        model.graph.node[1].output[0] = model.graph.output[0].name = placeholder
        renamed = model.SerializeToString().replace(placeholder.encode(), name)
        (self.folder / "model.onnx").write_bytes(renamed)

        for arguments in (["npu-inspect", "--plan", "--graph=g.dot"], ["npu-run", "--profile=t"]):
            result = self.call(*arguments, "model.onnx")
            self.assertIn(r'a"\\\x1b[2J\xff\n&lt;é\xe2\x82', result.stdout)
            self.assertNotIn("\x1b", result.stdout + result.stderr)
            report = self.json_of(*arguments, "model.onnx")
            self.assertEqual(report["outputs"][0]["name"], name.decode(errors="replace"))
        json.loads((self.folder / "t").read_text())
        for line in (self.folder / "g.dot").read_text("utf-8").splitlines()[3:-1]:
            self.assertRegex(line, r'^[^"]*label="([^"\\]|\\["\\n])*"\];$')
