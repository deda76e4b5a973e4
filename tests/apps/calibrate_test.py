"""npu-convert --calibrate."""

import re

from harness import DIGIT, DIGITS, CommandTest, np, onnx

# Each filter bank's sizes; a bias has the same name with a b.
FILTERS = {
    "stem": (32, 3, 3, 3),
    "inner": (24, 32, 3, 3),
    "outer": (32, 24, 1, 2),
    "left": (16, 32, 1, 1),
    "depthwise": (32, 1, 3, 3),
    "narrow": (32, 8, 3, 3),
    "last": (10, 80, 1, 1),
}
NET = """(float[N, 3, H, W] x) => (float[N, 10, H2, W2] y) {
    a = Conv<pads = [1, 1, 1, 1]>(x, stem, stemb) b = Relu(a)
    skip = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(b)
    c = Conv<pads = [1, 1, 1, 1]>(skip, inner, innerb) d = Tanh(c)
    e = Conv<pads = [0, 1, 0, 0]>(d, outer) f = Add(e, skip) block = Relu(f)
    g = Conv(block, left, leftb)
    h = Conv<group = 32, pads = [1, 1, 1, 1]>(block, depthwise)
    i = Conv<group = 4, pads = [1, 1, 1, 1]>(block, narrow)
    j = Concat<axis = 1>(g, h, i) y = Conv(j, last, lastb) }"""
CALIBRATE = ["model.onnx", "-o", "model.fb", "--weights", "int8", "--calibrate"]


def images(seed, *sizes):
    return np.random.default_rng(seed).normal(size=sizes or (1, 3, 12, 12)).astype(np.float32)


class Calibrate(CommandTest):
    def setUp(self):
        super().setUp()
        model = onnx.load(self.folder / self.model(NET))
        for seed, (name, sizes) in enumerate(FILTERS.items()):
            weights = images(seed, *sizes) / np.float32(np.prod(sizes[1:]) ** 0.5)
            for key, array in [(name, weights), (name + "b", images(seed, sizes[0]) / 4)]:
                model.graph.initializer.append(onnx.numpy_helper.from_array(array, key))
        for node in model.graph.node:
            node.name = node.input[1] if node.op_type == "Conv" else ""
        onnx.save(model, self.folder / "model.onnx")
        (self.folder / "samples").mkdir()
        for index in range(6):
            self.array(f"samples/{index}.npy", images(100 + index))

    def result_of(self, model, *flags):
        self.call(
            "npu-run",
            model,
            "-i",
            self.array("x.npy", images(7, 2, 3, 14, 10)),
            "-o",
            "out",
            *flags,
        )
        return self.output()

    def test_stays_near_the_float_model_on_other_inputs(self):
        wanted = self.result_of("model.onnx")
        for flags in [[], ["--full-range"], ["--no-rewrite"]]:
            report = self.json_of("npu-convert", *CALIBRATE, "samples", *flags)
            self.assertEqual(report["output_error"]["inputs"], "samples")
            for device in ["cpu", "reference"]:
                error = self.result_of("model.fb", "--device", device) - wanted
                self.assertLess(np.linalg.norm(error), 0.03 * np.linalg.norm(wanted))

    def test_reports_each_layer_once_with_its_reason(self):
        layers = self.json_of("npu-convert", *CALIBRATE, "samples")["layers"]
        self.assertEqual([layer["name"] for layer in layers], list(FILTERS))
        reasons = {"stem": "few channels", "narrow": "groups"}
        for layer in layers:
            self.assertEqual(layer["stored"] is None, layer["name"] in reasons)
            self.assertIn(reasons.get(layer["name"], ""), layer["reason"] or "")

    def test_activations_stay_in_bytes(self):
        self.call("npu-convert", *CALIBRATE, "samples")
        plan = self.call("npu-inspect", "model.fb", "--plan").stdout
        self.assertEqual(plan.count("int8_conv:"), 4)
        self.assertIn("int8_depthwise:", plan)
        self.assertIn("int8_pool:", plan)
        # The block's result has float readers. The third is the last layer's, in blocks.
        floats = set(re.findall(r"store.float32 .*?%\d+ (\S+)", plan))
        self.assertEqual(len(floats), 3)
        self.assertLess({"'block'", "'y'"}, floats)

    def test_a_depthwise_layer_stays_in_float_where_its_channels_differ_in_size(self):
        model = onnx.load(self.folder / "model.onnx")
        sizes = np.where(np.arange(32) < 4, 100, 1).astype(np.float32).reshape(32, 1, 1, 1)
        for tensor in model.graph.initializer:
            factors = {"outer": sizes, "depthwise": 1 / sizes}.get(tensor.name, np.float32(1))
            scaled = onnx.numpy_helper.to_array(tensor) * factors
            tensor.CopyFrom(onnx.numpy_helper.from_array(scaled, tensor.name))
        onnx.save(model, self.folder / "model.onnx")
        layers = self.json_of("npu-convert", *CALIBRATE, "samples")["layers"]
        self.assertIn("differ too much", layers[list(FILTERS).index("depthwise")]["reason"])

    def test_takes_onnx_test_folders_as_it_takes_files(self):
        self.call("npu-convert", *CALIBRATE, "samples")
        from_files = (self.folder / "model.fb").read_bytes()
        for index in range(6):
            self.data_set(index, [images(100 + index)], [])
        self.call("npu-convert", *CALIBRATE, ".")
        self.assertEqual((self.folder / "model.fb").read_bytes(), from_files)

    def test_a_sample_that_is_not_finite_keeps_layers_in_float(self):
        self.array("samples/bad.npy", np.full((1, 3, 4, 4), np.nan))
        layers = self.json_of("npu-convert", *CALIBRATE, "samples")["layers"]
        self.assertEqual({layer["stored"] for layer in layers}, {None})
        self.assertIn("not finite", layers[1]["reason"])

    def test_an_input_that_is_not_finite_gives_nan_for_its_item(self):
        self.call("npu-convert", *CALIBRATE, "samples")
        x = images(7, 4, 3, 14, 10)
        for device in ["cpu", "reference"]:
            results = []
            for numbers in ([0, 0, 0], [np.nan, np.inf, -np.inf]):
                x[1:, 2, 5, 5] = numbers
                flags = ["-i", self.array("x.npy", x), "-o", "out", "--device", device]
                self.call("npu-run", "model.fb", *flags)
                results.append(self.output())
            self.assertTrue(np.isfinite(results[0]).all())
            np.testing.assert_array_equal(results[1][0], results[0][0])
            self.assertTrue(np.isnan(results[1][1:]).all())

    def test_does_not_advise_calibration_where_it_was_asked_for(self):
        model = self.model("""(float[1, 3, H, W] x) => (float16[1, 1, H, W] y)
            <float16[1, 3, 1, 1] w = {15360, 15360, 15360}>
            { h = Cast<to = 10>(x) y = Conv(h, w) }""")
        (layer,) = self.json_of("npu-convert", model, *CALIBRATE[1:], "samples")["layers"]
        self.assertIn("only float32 convolutions", layer["reason"])

    def test_does_not_advise_a_flag_that_was_given(self):
        # The error is measured on the first samples, which the last one's scale swamps.
        self.array("samples/6.npy", images(1))
        self.array("samples/7.npy", images(2))
        self.array("samples/8.npy", images(3) * 1e4)
        for flags in [[], ["--full-range"]]:
            warning = self.json_of("npu-convert", *CALIBRATE, "samples", *flags)["warning"]
            self.assertEqual("--full-range" in warning, not flags)

    def test_the_sample_model_still_reads_its_digit(self):
        self.call("npu-convert", DIGITS, *CALIBRATE[1:], DIGIT.parent)
        self.call("npu-run", "model.fb", "-i", DIGIT, "-o", "out")
        self.assertGreater(self.output()[0, 7], 0.99)

    def test_refusals_write_nothing(self):
        (self.folder / "empty").mkdir()
        self.assert_refused("holds no samples", "npu-convert", *CALIBRATE, "empty")
        self.assert_refused("cannot read the folder", "npu-convert", *CALIBRATE, "absent")
        self.assert_refused(
            "--weights int8", "npu-convert", *CALIBRATE[:3], "--calibrate", "samples", status=2
        )
        self.array("samples/grey.npy", np.zeros((1, 1, 4, 4)))
        self.assert_refused("grey.npy", "npu-convert", *CALIBRATE, "samples")
        self.assertFalse((self.folder / "model.fb").exists())
