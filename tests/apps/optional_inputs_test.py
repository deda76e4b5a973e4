"""ONNX inputs that have default values, through the commands."""

import unittest

from harness import ROOT, CommandTest, np, onnx

# The optional inputs are listed before the required one.
AFFINE = """(float[1] gain = {2}, float[k] shift, float[2] x) => (float[2] y)
    <float[2] shift = {10, 20}> {
    scaled = Mul(x, gain)
    y = Add(scaled, shift)
}"""
LAYERS = """(float[1,16] x, float[16,16] w, float[16] b, int64[2] shape = {4, 4})
    => (float[4,4] y) {
    product = MatMul(x, w)
    sum = Add(product, b)
    y = Reshape(sum, shape)
}"""


def names(ports):
    return [port["name"] for port in ports]


class OptionalInputsTest(CommandTest):
    def result(self, model, *files):
        self.call("npu-run", model, *(word for file in files for word in ("-i", file)), "-o", "out")
        return self.output()

    def test_they_follow_the_required_inputs(self):
        source = self.model(AFFINE)
        self.call("npu-convert", source, "-o", "m.fb")
        self.call("npu-convert", "m.fb", "-o", "again.fb", "--weights", "f16")
        x, three = self.array("x.npy", [1, 2]), self.array("three.npy", [3])
        for model in (source, "m.fb", "again.fb"):
            report = self.json_of("npu-inspect", model)
            self.assertEqual(names(report["inputs"]), ["x"])
            self.assertEqual(names(report["optional_inputs"]), ["gain", "shift"])
            self.assertEqual(self.result(model, x).tolist(), [12, 24])
            self.assertEqual(self.result(model, x, three).tolist(), [13, 26])
            self.assertEqual(self.result(model, f"shift={three}", x).tolist(), [5, 7])
            self.call("npu-run", model, "--compare")
            self.assert_refused("input 'x' .* is missing", "npu-run", model, "-i", f"gain={three}")

    def test_a_data_set_may_leave_them_out(self):
        self.data_set(0, [np.float32([1, 2])], [np.float32([12, 24])])
        self.data_set(1, [np.float32([1, 2]), np.float32([3])], [np.float32([13, 26])])
        self.call("npu-run", self.model(AFFINE), "--check", ".")

    def test_before_ir_version_4_they_are_constants(self):
        model = onnx.load(path := self.folder / self.model(AFFINE))
        model.ir_version = 3
        onnx.save(model, path)
        self.assertEqual(self.json_of("npu-inspect", path)["optional_inputs"], [])
        self.assert_refused("no input 'gain'", "npu-run", path, "-i", "gain=x.npy")

    def test_the_golden_file_keeps_them_and_its_metadata(self):
        report = self.json_of(
            "npu-inspect", ROOT / "tests/runtime/golden/version_1_optional/model.fb"
        )
        self.assertEqual(names(report["optional_inputs"]), ["gain", "shift"])
        self.assertEqual(report["metadata"]["author"], "Zoë")

    def test_weights_that_are_listed_as_inputs_stay_constants_until_they_are_fed(self):
        rng = np.random.default_rng(0)
        x, w, b, other = (
            rng.integers(-4, 4, s).astype("f") for s in [(1, 16), (16, 16), 16, (16, 16)]
        )
        model = onnx.load(listed := self.folder / self.model(LAYERS))
        model.graph.initializer.extend(map(onnx.numpy_helper.from_array, (w, b), "wb"))
        onnx.save(model, listed)
        del model.graph.input[1:]
        onnx.save(model, self.folder / "unlisted.onnx")
        self.call("npu-convert", listed, "-o", "listed.fb")
        self.call("npu-convert", "unlisted.onnx", "-o", "unlisted.fb")
        self.assertEqual(*((self.folder / f"{s}.fb").read_bytes() for s in ("listed", "unlisted")))

        files = self.array("x.npy", x), self.array("w.npy", other)
        np.testing.assert_array_equal(self.result(listed, files[0]).ravel(), x[0] @ w + b)
        np.testing.assert_array_equal(self.result(listed, *files).ravel(), x[0] @ other + b)
        zeros = self.array("b.npy", np.zeros(16))
        np.testing.assert_array_equal(self.result(listed, f"b={zeros}", files[0]).ravel(), x[0] @ w)
        self.call("npu-run", listed, "-i", files[0], "-i", files[1], "--compare")
        self.call("npu-convert", listed, "-o", "fed.fb", "--feed", "w")
        np.testing.assert_array_equal(self.result("fed.fb", *files).ravel(), x[0] @ other + b)
        self.assert_refused("--feed", "npu-convert", "listed.fb", "-o", "m.fb", "--feed", "w")
        self.data_set(0, [x, other], [(x @ other + b).reshape(4, 4)])
        self.call("npu-run", listed, "--check", ".")

    def test_trials_take_their_default_values(self):
        graph = """(float[8,64] x, int64[2] shape = {16, 32}, float t = {0.5}) => (float[?,?] y) {
            product = MatMul(x, w)
            rows = Reshape(product, shape)
            y = Div(rows, t)
        }"""
        model = onnx.load(self.folder / self.model(graph))
        weight = np.random.default_rng(0).standard_normal((64, 64), np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
        onnx.save(model, self.folder / "model.onnx")
        report = self.json_of(
            "npu-convert", "model.onnx", "-o", "m.fb", "--weights", "int8", "--feed", "shape"
        )
        self.assertLess(report["output_error"]["outputs"][0]["relative"], 0.02)
        files = self.array("x.npy", np.ones((8, 64))), self.array("shape.npy", [2, 256], np.int64)
        self.assertEqual(self.result("m.fb", *files).shape, (2, 256))

    def test_calibration_samples_leave_them_out(self):
        graph = "(float[1,8,6,6] x, float[1] gain = {2}) => (float[1,8,4,4] y)"
        model = onnx.load(self.folder / self.model(graph + "{ s = Mul(x, gain) y = Conv(s, w) }"))
        rng = np.random.default_rng(0)
        weight = rng.standard_normal((8, 8, 3, 3), np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
        onnx.save(model, self.folder / "model.onnx")
        (self.folder / "samples").mkdir()
        x = self.array("samples/0.npy", rng.standard_normal((1, 8, 6, 6)))
        flags = "--weights", "int8", "--calibrate", "samples"
        self.call("npu-convert", "model.onnx", "-o", "m.fb", *flags)
        for files in ([x], [x, self.array("gain.npy", [-1])]):
            expected = self.result("model.onnx", *files)
            error = np.linalg.norm(self.result("m.fb", *files) - expected)
            self.assertLess(error, 0.05 * np.linalg.norm(expected))


if __name__ == "__main__":
    unittest.main()
