"""npu-convert on layers whose channels differ widely in size, against NumPy in float64."""

from harness import np
from weights_harness import BOUNDS, ConversionTest, normal, relative_error

PRODUCT = "(float[n, {0}] x) => (float[n, 64] y) {{ [mix] y = MatMul(x, w) }}"
TWO_LAYERS = """(float[n, 16] x) => (float[n, 128] y) {
    [first] h = Gemm(x, w, b)
    [second] y = MatMul(h, v)
}"""


class Int8AccuracyTest(ConversionTest):
    def assert_within(self, bound, x, wanted):
        self.assertLess(relative_error(self.result(x), wanted), bound)

    def test_every_type_takes_features_in_any_units(self):
        x, w = normal(60, 72), normal(72, 64) / 8
        units = np.ones(72, np.float32)
        units[[0, 5, 40, 71]] = 5e4, 1e-4, 1e9, 300
        for kind, bound in BOUNDS.items():
            for flags in [[], ["--group-size=0"], ["--group-size=24"]][: 3 if "int" in kind else 1]:
                with self.subTest(kind=kind, flags=flags):
                    weights = {"w": w / units[:, None]}
                    report = self.convert(PRODUCT.format(72), weights, "--weights", kind, *flags)
                    self.assertIn(kind, self.layers(report)["mix"])
                    self.assert_within(bound, x * units, x @ w)

    def test_inputs_and_outputs_may_all_be_in_units_of_their_own(self):
        for seed, depth in enumerate((7, 64, 131, 300)):
            rng = np.random.default_rng(seed)
            x, w = normal(40, depth) + 1, normal(depth, 64)
            units, out = (np.float32(10 ** rng.uniform(-4, 4, n)) for n in (depth, 64))
            weights = {"w": w / units[:, None] * out}
            report = self.convert(PRODUCT.format(depth), weights, "--weights", "int8")
            self.assertIn("int8", self.layers(report)["mix"])
            self.assertLess(relative_error(self.result(x * units) / out, x @ w), 0.04)

    def test_an_outlier_that_only_real_inputs_have_leaves_the_other_channels_their_precision(self):
        x, w = normal(60, 512), normal(512, 64)
        x[np.arange(60), np.arange(60) * 7] = 60
        self.convert(PRODUCT.format(512), {"w": w}, "--weights", "int8")
        # Unrotated, the step would be 60 / 127 and the error 5%.
        self.assert_within(0.025, x, x @ w)

    def test_a_feature_that_is_ignored_may_have_any_size(self):
        x, w = normal(60, 72), normal(72, 64)
        x[:, 3], w[3] = 1e9, 0
        for kind in ("int8", "int4"):
            self.convert(PRODUCT.format(72), {"w": w}, "--weights", kind)
            self.assert_within(BOUNDS[kind], x, x @ w)

    def test_outputs_that_read_few_features_keep_each_its_precision(self):
        x, w = normal(60, 64), np.kron(np.eye(16), normal(4, 4)).astype(np.float32)
        x[:, :4] *= 1e5
        report = self.convert(PRODUCT.format(64), {"w": w}, "--weights", "int8")
        self.assertIn("float activations", self.layers(report)["mix"])
        self.assertLess(relative_error(self.result(x)[:, 4:], (x @ w)[:, 4:]), 0.04)

    def test_a_small_first_layer_takes_a_feature_far_from_zero(self):
        x, w, v = normal(60, 16), normal(16, 128), normal(128, 128)
        wanted = x @ w @ v
        x[:, 0] += 2000
        self.convert(TWO_LAYERS, {"w": w, "b": -2000 * w[0], "v": v}, "--weights", "int8")
        self.assert_within(0.04, x, wanted)

    def test_any_first_layer_takes_a_feature_far_from_zero(self):
        x, w = normal(60, 20), normal(20, 64)
        wanted = x @ w
        x[:, 0] += 400
        b, ones = -400 * w[0], np.ones(64, np.float32)
        weights = {"w": w, "b": b, "mean": -b, "ones": ones, "zeros": 0 * ones}
        for nodes in (
            "y = Gemm(x, w, b)",
            "a = Neg(x) c = Neg(a) p = MatMul(c, w) y = Sub(p, mean)",
            "p = MatMul(x, w) y = BatchNormalization(p, ones, zeros, mean, ones)",
            """m = ReduceMax<keepdims = 0>(x) c = Cast<to = 9>(m) y = If(c) <
                then_branch = a () => (p) { p = Gemm(x, w, b) },
                else_branch = e () => (q) { q = MatMul(x, w) }>""",
        ):
            for kind in ("int8", "int4", "bf16"):
                with self.subTest(nodes=nodes, kind=kind):
                    text = f"(float[n, 20] x) => (float[n, 64] y) {{ {nodes} }}"
                    self.convert(text, weights, "--weights", kind)
                    self.assert_within(1e-3, x, wanted)

    def test_the_report_is_true_for_a_single_score_and_behind_a_mask(self):
        text = """(float[n, 64] x, bool[n, 1] dropped) => (float[n, 1] y) {
            t = Tanh(x) h = MatMul(t, w) r = Relu(h) s = MatMul(r, v) y = Where(dropped, zero, s)
        }"""
        x = np.random.default_rng(0).uniform(-1, 1, (500, 64)).astype(np.float32)
        w, v = normal(64, 64), normal(64, 1)
        report = self.convert(text, {"w": w, "v": v, "zero": np.float32(0)}, "--weights", "int8")
        kept = self.array("kept.npy", np.zeros((500, 1)), bool)
        got = self.result(x, "-i", kept)
        error = relative_error(got, np.maximum(np.tanh(x) @ w, 0) @ v)
        self.assertAlmostEqual(
            report["output_error"]["outputs"][0]["relative"] / error, 1, delta=0.3
        )

    def test_a_table_may_have_a_column_in_natural_units(self):
        table, ids = normal(100, 64), np.arange(100)
        units = np.where(np.arange(64) == 9, 5e3, 1).astype(np.float32)
        text = "(int64[n] ids) => (float[n, 64] y) { [embed] y = Gather(table, ids) }"
        for kind, bound in BOUNDS.items():
            report = self.convert(text, {"table": table * units}, "--weights", kind)
            self.assertIn(kind, self.layers(report)["embed"])
            self.assertLess(relative_error(self.result(ids) / units, table), bound)

    def test_a_sensitive_layer_gets_more_bits_and_the_report_is_true(self):
        # The output is a small difference between the two halves of the second layer's.
        text = """(float[50, 64] x) => (float[50, 32] y) {
            [sturdy] h = MatMul(x, w)
            [sensitive] g = MatMul(h, v)
            a, b = Split<axis = 1, num_outputs = 2>(g)
            y = Sub(a, b)
        }"""
        x, w, shared, apart = normal(50, 64), normal(64, 64), normal(64, 32), normal(32, 64).T / 20
        weights = {"w": w, "v": np.hstack([shared + apart, shared])}
        for flags, stored, is_near in (([], "f16", True), (["--group-size=0"], "int8", False)):
            report = self.convert(text, weights, "--weights", "int8", *flags)
            self.assertIn("int8", self.layers(report)["sturdy"])
            self.assertIn(stored, self.layers(report)["sensitive"])
            error = relative_error(self.result(x), x @ w @ apart)
            reported = report["output_error"]["outputs"][0]["relative"]
            self.assertEqual((error < 0.04, report["warning"] is None), (is_near, is_near))
            self.assertAlmostEqual(reported / error, 1, delta=0.3)

    def test_a_strong_channel_that_meets_large_weights_is_multiplied_in_float(self):
        # Channel 5 makes a massive activation in column 0, which the output leaves out.
        text = """(float[m, n, 128] x) => (float[m, n, 64] y) {
            h = Tanh(x)
            strong = Mul(h, gains)
            [mix] g = MatMul(strong, w)
            y = Mul(g, kept)
        }"""
        x, w = normal(3, 50, 128), normal(128, 64)
        gains, kept = np.ones(128, np.float32), np.ones(64, np.float32)
        gains[5], w[5], w[5, 0], kept[0] = 3000, 0, 100, 0
        report = self.convert(text, {"w": w, "gains": gains, "kept": kept}, "--weights", "int8")
        self.assertIn("8 input channels in float", self.layers(report)["mix"])
        whole = self.result(x, "--threads", 1)
        self.assertLess(relative_error(whole, np.tanh(x) * gains @ w * kept), 0.02)
        np.testing.assert_array_equal(self.result(x, "--threads", 3), whole)
        np.testing.assert_array_equal(self.result(x[1:2, 4:5]), whole[1:2, 4:5])

    def test_a_row_depends_on_neither_its_batch_nor_the_threads(self):
        x = normal(150, 200)
        x[::3, 7] = 1e3
        self.convert(PRODUCT.format(200), {"w": normal(200, 64)}, "--weights", "int8")
        whole = self.result(x, "--threads", 1)
        np.testing.assert_array_equal(self.result(x, "--threads", 3), whole)
        np.testing.assert_array_equal(self.result(x[4:5]), whole[4:5])

    def test_a_calibrated_convolution_takes_a_channel_in_natural_units(self):
        text = "(float[1, 32, 200] x) => (float[1, 16, 200] y) { [mix] y = Conv(x, w) }"
        x, w = normal(2, 32, 200), normal(16, 32)
        (self.folder / "samples").mkdir()
        for unit in (1, 5e4):
            units = np.where(np.arange(32) == 0, unit, 1).astype(np.float32)
            self.array("samples/0.npy", x[:1] * units[:, None])
            weights = {"w": (w / units)[..., None]}
            report = self.convert(text, weights, "--weights", "int8", "--calibrate", "samples")
            self.assertEqual(self.layers(report)["mix"] is None, unit != 1)
            self.assert_within(0.04, x[1:] * units[:, None], w @ x[1:])
