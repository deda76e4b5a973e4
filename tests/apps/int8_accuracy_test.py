"""npu-convert on layers whose channels differ widely in size, against NumPy in float64."""

from harness import np
from weights_harness import (
    BOUNDS,
    LSTM_CELL,
    ConversionTest,
    lstm_states,
    lstm_weights,
    normal,
    relative_error,
)

PRODUCT = "(float[n, {0}] x) => (float[n, 64] y) {{ [mix] y = MatMul(x, w) }}"
TWO_LAYERS = """(float[n, 16] x) => (float[n, 128] y) {
    [first] h = Gemm(x, w, b)
    [second] y = MatMul(h, v)
}"""

ROTATION = np.float32(0.999 * np.linalg.qr(normal(64, 64))[0])


class Int8AccuracyTest(ConversionTest):
    def assert_within(self, bound, x, wanted):
        self.assertLess(relative_error(self.result(x), wanted), bound)

    def samples(self, x):
        (self.folder / "samples").mkdir(exist_ok=True)
        self.array("samples/0.npy", x)
        return "samples"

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

    def test_a_reconstruction_error_stays_right_where_it_is_small(self):
        text = """(float[50, 64] x) => (float[50, 1] y) <int64[1] last = {1}> {
            [first] h = MatMul(x, into)
            [middle] g = MatMul(h, turn)
            [last] r = MatMul(g, back)
            d = Sub(r, x) s = Mul(d, d) y = ReduceSum(s, last)
        }"""
        basis, turn = np.linalg.qr(normal(64, 32))[0], np.linalg.qr(normal(32, 32))[0]
        weights = {"into": basis, "turn": turn, "back": turn.T @ basis.T}
        x = normal(50, 32) @ basis.T + normal(50, 64) / 200
        wanted = np.square(x @ basis @ basis.T - x).sum(1, keepdims=True)
        self.samples(x)
        for flags in (["int8"], ["int4"], ["int8", "--calibrate", "samples"]):
            self.convert(text, weights, "--weights", *flags)
            self.assertLess(relative_error(self.result(x), wanted), 0.04)

    def test_outputs_that_saturate_on_generated_inputs_count_as_no_measurement(self):
        text = """(float[50, 64] x) => (float[50, 64] y) <float mean = {5000}> {
            z = Sub(x, mean) n = Relu(z) h = Sub(n, z) g = MatMul(h, w) y = Sigmoid(g) }"""
        report = self.convert(text, {"w": abs(normal(64, 64))}, "--weights", "int4")
        self.assertIn("saturates", report["warning"])

    def test_a_layer_that_float16_would_spoil_too_stays_in_float(self):
        text = """(float[50, 64] x) => (float[50, 32] y) {
            t = Tanh(x) [sturdy] h = MatMul(t, w) [sensitive] g = MatMul(h, v)
            a, b = Split<axis = 1, num_outputs = 2>(g) y = Sub(a, b) }"""
        x, w, shared, apart = normal(50, 64), normal(64, 64), normal(64, 32), normal(32, 64).T / 999
        weights = {"w": w, "v": np.hstack([shared + apart, shared])}
        report = self.convert(text, weights, "--weights", "int8")
        self.assert_within(0.04, x, np.tanh(x) @ w @ apart)
        self.assertIn("int8", self.layers(report)["sturdy"])
        self.assertIn("even to float16", self.layers(report, "reason")["sensitive"])

    def test_layers_whose_errors_reinforce_each_other_are_judged_together(self):
        # The weights are equal but for a power of two, so each layer makes the same error.
        count, x, w = 30, normal(50, 64), normal(64, 64) / 80
        nodes = " ".join(
            f"t{i} = Mul(t, f{i}) p{i} = MatMul(t{i}, w{i}) s{i + 1} = Add(s{i}, p{i})"
            for i in range(count)
        )
        text = f"""(float[50, 64] x) => (float[50, 64] s{count}) {{
            t = LayerNormalization(x, ones) s0 = Mul(t, cancelling) {nodes} }}"""
        weights = {"ones": np.ones(64, np.float32), "cancelling": np.float32(-count / 8)}
        for i in range(count):
            gain = np.float32(2 ** (i - 15))
            weights |= {
                f"f{i}": 1 / gain,
                f"w{i}": (w / 8 + np.eye(64, dtype=np.float32) / 8) * gain,
            }
        report = self.convert(text, weights, "--weights", "int8")
        normed = (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)
        self.assert_within(0.04, x, count / 8 * normed @ w)
        self.assertIsNone(report["warning"])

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

    def test_a_massive_activation_that_only_a_separator_has_is_multiplied_in_float(self):
        # Token 3 stands out in channel 5, and only there does the gate open. Random texts lack it.
        text = """(int64[m, n] ids) => (float[m, n, 64] y) {
            e = Gather(table, ids) over = Sub(e, limit) open = Relu(over) massive = Mul(open, gain)
            h = Add(e, massive) [mix] g = MatMul(h, w) y = Mul(g, kept) }"""
        table, w, kept = normal(5000, 128), normal(128, 64), np.ones(64, np.float32)
        table[3, 5], w[5], w[5, 0], kept[0] = 10, 0, 100, 0
        numbers = {"limit": np.float32(8), "gain": np.float32(100)}
        weights = {"table": table, "w": w, "kept": kept} | numbers
        report = self.convert(text, weights, "--weights", "int8")
        ids = np.int64([[40, 4000, 77, 3]])
        self.assert_within(0.04, ids, table[ids] @ w * kept)
        self.assertIn("8 input channels in float", self.layers(report)["mix"])

    def test_a_row_depends_on_neither_its_batch_nor_the_threads(self):
        x = normal(150, 200)
        x[::3, 7] = 1e3
        self.convert(PRODUCT.format(200), {"w": normal(200, 64)}, "--weights", "int8")
        whole = self.result(x, "--threads", 1)
        np.testing.assert_array_equal(self.result(x, "--threads", 3), whole)
        np.testing.assert_array_equal(self.result(x[4:5]), whole[4:5])

    def test_a_model_may_replace_its_nans_before_a_calibrated_convolution(self):
        text = """(float[1, 32, 200] x) => (float[1, 16, 200] y) {
            gap = IsNaN(x) filled = Where(gap, zero, x) [mix] y = Conv(filled, w)
        }"""
        x, w = normal(1, 32, 200), normal(16, 32)
        weights = {"w": w[..., None], "zero": np.float32(0)}
        report = self.convert(text, weights, "--weights", "int8", "--calibrate", self.samples(x))
        self.assertIn("static", self.layers(report)["mix"])
        x[0, 3, 4] = np.nan
        self.assert_within(0.04, x, w @ np.nan_to_num(x))
        x[0, 3, 4] = np.inf
        self.assertTrue(np.isnan(self.result(x)[0, :, 4]).all())

    def test_layers_that_generated_inputs_leave_out_are_accurate_too(self):
        x, w = normal(50, 64), normal(64, 64)
        v = w + normal(64, 65)[:, :64] / 20
        close = "a = MatMul(t, w) b = MatMul(t, v) d = Sub(a, b)"
        branches = "then_branch = g () => (u) {{ {} }}, else_branch = e () => (d) {{ {} }}".format
        choice = branches("u = MatMul(t, w)", close)
        lookup = "i = Sub(n, three) j = Mul(i, three) z = Gather(zeros, j) d = Add(c, z)"
        unrunnable = branches("u = MatMul(t, w)", f"{close.replace('d =', 'c =')} {lookup}")
        # Each is for n = 3, where generated inputs have 1.
        for nodes in (
            f"y = If(p) <{choice}>",
            f"""y = If(q) <then_branch = h () => (k) {{ k = If(p) <{choice}> }},
                else_branch = f () => (l) {{ l = Neg(t) }}>""",
            f"y = If(p) <{unrunnable}>",
            f"""m = Sub(n, one) y = Loop(m, "", t) <body = c (int64 i, bool k, float[50, 64] s)
                => (bool more, float[50, 64] d) {{ more = Identity(k) {close} }}>""",
            f"{close} y = Where(p, t, d)",
        ):
            with self.subTest(nodes):
                text = f"""(float[50, 64] x, int64 n) => (float[50, 64] y) {{
                    t = Tanh(x) p = Equal(n, one) q = Not(p) {nodes} }}"""
                numbers = {
                    "one": np.int64(1),
                    "three": np.int64(3),
                    "zeros": np.zeros(2, np.float32),
                }
                report = self.convert(text, {"w": w, "v": v, **numbers}, "--weights", "int8")
                self.assertIn("f16", self.layers(report).values())
                got = self.result(x, "-i", self.array("n.npy", 3, np.int64))
                self.assertLess(relative_error(got, np.tanh(x) @ (w - v)), 0.04)

    def test_the_report_covers_both_sides_of_a_flag(self):
        x, w = normal(50, 64), normal(64, 64)
        v = w + normal(64, 65)[:, :64] / 20
        close = "a = MatMul(t, w) b = MatMul(t, v) d = Sub(a, b)"
        for nodes in (
            f"""y = If(p) <then_branch = g () => (u) {{ u = Neg(t) }},
                else_branch = e () => (d) {{ {close} }}>""",
            f"{close} y = Where(p, a, d)",
        ):
            text = f"(float[50, 64] x, bool p) => (float[50, 64] y) {{ t = Tanh(x) {nodes} }}"
            for flags, is_near in (([], True), (["--group-size=0"], False)):
                report = self.convert(text, {"w": w, "v": v}, "--weights", "int8", *flags)
                got = self.result(x, "-i", self.array("p.npy", False, bool))
                error = relative_error(got, np.tanh(x) @ (w - v))
                reported = report["output_error"]["outputs"][0]["relative"]
                self.assertEqual(error < 0.04, is_near)
                self.assertAlmostEqual(reported / error, 1, delta=0.3)

    def test_samples_steer_the_trials(self):
        # The product cancels only on inputs whose halves are alike.
        text = """(float[50, 128] x) => (float[50, 64] y) { t = Tanh(x) y = MatMul(t, w) }"""
        half, w = normal(2, 50, 64), normal(64, 64)
        x = np.concatenate([half, half + normal(50, 64) / 20], -1)
        w = np.vstack([w, -w])
        self.convert(text, {"w": w}, "--weights", "int8", "--calibrate", self.samples(x[0]))
        self.assert_within(0.04, x[1], np.tanh(x[1]) @ w)

    def test_error_does_not_build_up_in_a_state(self):
        text = """(float[n, 48] x, float[n, 64] h) => (float[n, 64] h2) {
            t = Tanh(x) [in] a = MatMul(t, wx) [back] b = MatMul(h, wh) h2 = Add(a, b)
        }"""
        weights = {"wx": normal(48, 64), "wh": ROTATION}
        # The tie may also come at load.
        for flags in (["--state", "h=h2"], []):
            report = self.convert(text, weights, "--weights", "int8", *flags)
            self.assertIn("int8", self.layers(report)["in"])
            self.assertIn("build up", self.layers(report, "reason")["back"])
            # What a step does to any state, taken to 100 steps.
            self.call("npu-convert", "m.fb", "-o", "untied.fb", "--state", "none")
            zeros, units = self.array("x.npy", np.zeros((64, 48))), self.array("h.npy", np.eye(64))
            self.call("npu-run", "untied.fb", "-i", zeros, "-i", units, "-o", "out")
            got, wanted = (np.linalg.matrix_power(m, 100) for m in (self.output(), ROTATION))
            self.assertLess(relative_error(got, wanted), 1e-3)
        report = self.convert(text, weights, "--weights", "int8", "--state", "none")
        self.assertIn("int8", self.layers(report)["back"])

    def test_a_state_is_found_beside_a_readout_and_with_integer_samples(self):
        weights = {"wx": normal(64, 64), "wh": ROTATION}
        for ports, nodes in (
            ("float[1, 64] x", "a = MatMul(x, wx) s = Identity(h)"),
            ("float[1, 64] x", "a = Neg(x) s = Identity(h)"),
            ("int16[1, 64] x", "a = Cast<to = 1>(x) s = Identity(h)"),
            ("int32[64, 1] x", "t = Transpose(x) a = Cast<to = 1>(t) s = Identity(h)"),
            # Generated inputs reset this state at every step.
            (
                "float[1, 64] x, int64 reset",
                "a = Neg(x) r = Cast<to = 9>(reset) s = Where(r, x, h)",
            ),
        ):
            with self.subTest(ports=ports, nodes=nodes):
                text = f"""({ports}, float[1, 64] h) => (float[1, 64] y, float[1, 64] h2) {{
                    y = Tanh(h) {nodes} [back] b = MatMul(s, wh) h2 = Add(a, b) }}"""
                report = self.convert(text, weights, "--weights", "int8")
                self.assertIn("build up", self.layers(report, "reason")["back"])

    def test_a_cell_that_forgets_only_on_strong_inputs_stays_in_float(self):
        text = """(float[n, 64] x, float[n, 64] h) => (float[n, 64] h2) {
            [back] b = MatMul(h, wh) s = Sum(b, x, x) h2 = Tanh(s) }"""
        report = self.convert(text, {"wh": ROTATION}, "--weights", "int8")
        self.assertIn("build up", self.layers(report, "reason")["back"])

    def test_a_guessed_state_spares_layers_only_where_their_error_builds_up(self):
        product = """(float[n, 64] x, float[n, 1] t) => (float[n, 64] y) {
            s = Add(x, t) [mix] y = MatMul(s, w) }"""
        convolution = """(float[1, 64, 40] x, float[1, 1, 40] mask) => (float[1, 64, 40] y) {
            s = Add(x, mask) [mix] y = Conv(s, w) }"""
        (self.folder / "samples/0").mkdir(parents=True)
        self.array("samples/0/x.npy", normal(1, 64, 40))
        self.array("samples/0/mask.npy", normal(1, 1, 40))
        for text, w, flags in (
            (product, ROTATION, ["int8"]),
            (product, ROTATION, ["f16"]),
            (convolution, ROTATION[..., None], ["int8", "--calibrate", "samples"]),
        ):
            for gain, tie, stays in (
                (0.5, [], False),
                (1, [], True),
                (0.5, ["--state", "x=y"], True),
            ):
                with self.subTest(flags=flags, gain=gain, tie=tie):
                    report = self.convert(
                        text, {"w": w * np.float32(gain)}, "--weights", *flags, *tie
                    )
                    self.assertEqual(self.layers(report)["mix"] is None, stays)

    def test_a_decision_is_judged_by_the_floats_that_it_reads(self):
        x, w, shared = normal(50, 64), normal(64, 64), normal(64, 32)
        weights = {"w": w, "v": np.hstack([shared + normal(32, 64).T / 20, shared])}
        weights |= {"zero": np.float32(0), "flat": np.array([-1])}
        kept = "f = Reshape(z, flat) k = Greater(f, zero)"
        for port, nodes in (
            ("int64[50, 1]", "y = ArgMax<axis = 1>(z)"),
            ("float[1600]", f"{kept} y = Cast<to = 1>(k)"),
            ("float[m]", f"{kept} y = Compress(f, k)"),
        ):
            with self.subTest(nodes):
                text = f"""(float[50, 64] x) => ({port} y) {{
                    [sturdy] h = MatMul(x, w) [sensitive] g = MatMul(h, v)
                    a, b = Split<axis = 1, num_outputs = 2>(g) z = Sub(a, b) {nodes} }}"""
                report = self.convert(text, weights, "--weights", "int8")
                self.assertIn("int8", self.layers(report)["sturdy"])
                self.assertIn("too sensitive", self.layers(report, "reason")["sensitive"])
                (error,) = report["output_error"]["outputs"]
                self.assertEqual(error["name"], "y before its decision")
                self.assertTrue(0.002 < error["relative"] < 0.04, error)
        self.assertAlmostEqual(self.result(x).size / 800, 1, delta=0.2)

    def test_a_loop_over_an_axis_makes_all_its_trips(self):
        x, w = normal(40, 64), normal(64, 64)
        weights = {
            "w": w,
            "v": w.T.copy(),
            "n": np.int64(40),
            "zero": np.int64(0),
            "last": np.int64(39),
        }
        for trips, more, flags in (
            ("n", "Identity(k)", []),
            ("rows", "Identity(k)", []),
            ('""', "Less(i, last)", []),
            # Only the samples give this count, so no forced route runs.
            ("counted", "Identity(k)", ["--calibrate", self.samples(x)]),
        ):
            with self.subTest(trips):
                text = f"""(float[{"m" if trips == "rows" else 40}, 64] x) => (float[m, 64] y) {{
                    t = Tanh(x) s = Shape(x) rows = Gather(s, zero)
                    same = Equal(x, x) ones = Cast<to = 7>(same) all = ReduceSum<keepdims = 0>(ones)
                    counted = Min(all, n) go = Equal(n, n)
                    r = Loop({trips}, go) <body = c (int64 i, bool k) => (bool more, float[64] p) {{
                        more = {more} row = Gather(t, i) [inner] p = MatMul(row, w) }}>
                    [outer] o = MatMul(t, v) y = Add(r, o) }}"""
                report = self.convert(text, weights, "--weights", "int8", *flags)
                self.assertEqual(set(self.layers(report).values()), {"int8 per channel, rotated"})
                self.assertIsNone(report["warning"])
                self.assert_within(0.04, x, np.tanh(x) @ (w + w.T))

    def test_branches_that_exclude_each_other_do_not_share_an_error_budget(self):
        def layers(j):
            return f"""a{j} = MatMul(t, w{j}) b{j} = Relu(a{j})
                c{j} = MatMul(b{j}, v{j}) y{j} = Abs(c{j})"""

        nodes = layers(0) + " z0 = Identity(y0)"
        for j in range(1, 12):
            nodes = f"""k{j} = Constant<value_int = {j}>() p{j} = Equal(n, k{j}) z{j} = If(p{j}) <
                then_branch = g{j} () => (y{j}) {{ {layers(j)} }},
                else_branch = e{j} () => (z{j - 1}) {{ {nodes} }}>"""
        text = f"(float[50, 128] x, int64 n) => (float[50, 128] z11) {{ t = Tanh(x) {nodes} }}"
        x, w = normal(50, 128), normal(12, 2, 128, 128)
        weights = {f"{name}{j}": w[j, i] for j in range(12) for i, name in enumerate("wv")}
        report = self.convert(text, weights, "--weights", "int8")
        # Three that read the inputs stay in float.
        stored = [x["stored"] for x in report["layers"] if x["stored"]]
        self.assertEqual(stored, ["int8 per channel, rotated"] * 21)
        for j in (0, 7):
            got = self.result(x, "-i", self.array("n.npy", j, np.int64))
            wanted = abs(np.maximum(np.tanh(x) @ w[j, 0], 0) @ w[j, 1])
            self.assertLess(relative_error(got, wanted), 0.04)

    def test_skip_connections_add_no_checks_for_nan(self):
        x, w = normal(1, 32, 200), normal(32, 32, 1) / 8
        for first, checks in (("Identity", 1), ("Relu", 2)):
            blocks = " ".join(
                f"a{i} = {first}(x{i}) c{i} = Conv(a{i}, w) x{i + 1} = Add(x{i}, c{i})"
                for i in range(4)
            )
            text = f"(float[1, 32, 200] x0) => (float[1, 32, 200] y) {{ {blocks} y = Conv(x4, w) }}"
            self.convert(text, {"w": w}, "--weights", "int8", "--calibrate", self.samples(x))
            listing = self.call("npu-inspect", "m.fb", "--plan").stdout
            self.assertEqual(listing.count("ReduceSum"), checks)
            for number in (np.nan, -np.inf):
                self.assertTrue(np.isnan(self.result(np.where(x == x.max(), number, x))).all())

    def test_error_does_not_build_up_in_a_loop(self):
        text = """(float[8, 64] x) => (float[8, 64] y) {
            y = Loop(trips, "", x) <body = c (int64 i, bool k, float[8, 64] s)
                => (bool more, float[8, 64] t) { more = Identity(k) t = MatMul(s, w) }>
        }"""
        x = normal(8, 64)
        for kind in BOUNDS:
            self.convert(text, {"w": ROTATION, "trips": np.int64(300)}, "--weights", kind)
            self.assert_within(1e-3, x, x @ np.linalg.matrix_power(np.float64(ROTATION), 300))

    def test_the_error_of_a_layer_that_feeds_a_long_memory_does_not_build_up(self):
        text = f"""(float[1, 48] x, float[1, 64] h, float[1, 64] c)
            => (float[1, 32] y, float[1, 64] h2, float[1, 64] c2) {{
            t = Tanh(x) [in] a = MatMul(t, wx) {LSTM_CELL} [out] y = MatMul(h2, wy) }}"""
        x, wy = normal(500, 1, 48) / 20, normal(64, 32)
        for forget_bias in (0, 5):
            weights = lstm_weights(forget_bias) | {"wy": wy}
            for step, h in enumerate(lstm_states(np.tanh(x) @ weights["wx"], weights)):
                self.data_set(step, [x[step]], [np.float32(h @ wy)])
            for kind, ties in (("int8", []), *((k, ["--state", "h=h2,c=c2"]) for k in BOUNDS)):
                with self.subTest(forget_bias=forget_bias, kind=kind, ties=ties):
                    stored = self.layers(self.convert(text, weights, "--weights", kind, *ties))
                    self.assertEqual(stored["in"] is None, forget_bias == 5)
                    self.assertIn(kind, stored["out"])
                    flags = ["--state", "h=h2,c=c2", "--tolerance", BOUNDS[kind]]
                    self.call("npu-run", "m.fb", "--check", ".", *flags)

    def test_a_table_or_a_convolution_may_feed_a_long_memory(self):
        for port, nodes, x, w in (
            ("int64[1]", "[in] a = Gather(w, x)", None, normal(500, 256) / 50),
            (
                "float[1, 48, 1]",
                "[in] v = Conv(x, w) f = Flatten(v) [next] a = MatMul(f, q)",
                normal(8, 1, 48, 1) / 20,
                normal(256, 48, 1) / 7,
            ),
        ):
            text = f"""({port} x, float[1, 64] h, float[1, 64] c)
                => (float[1, 64] h2, float[1, 64] c2) {{ {nodes} {LSTM_CELL} }}"""
            flags = ["--weights", "int8", "--state", "h=h2,c=c2"]
            for index, sample in enumerate([] if x is None else x):
                (self.folder / f"samples/{index}").mkdir(parents=True)
                for name, value in (("x", sample), ("h", [[0] * 64]), ("c", [[0] * 64])):
                    self.array(f"samples/{index}/{name}.npy", value)
            flags += [] if x is None else ["--calibrate", "samples"]
            for forget_bias in (0, 5):
                with self.subTest(nodes=nodes, forget_bias=forget_bias):
                    weights = lstm_weights(forget_bias) | {"w": w, "q": normal(256, 256) / 16}
                    stored = self.layers(self.convert(text, weights, *flags))
                    for name in stored.keys() - {"back"}:
                        self.assertEqual(stored[name] is None, forget_bias == 5, name)

    def test_a_layer_may_feed_a_long_memory_in_a_loop(self):
        x = normal(1000, 1, 48) / 20
        inside = "row = Gather(t, i) [in] a = MatMul(row, wx)"
        for ports, before, step, flags in (
            ("[n, 1, 48] x", "[in] all = MatMul(t, wx)", "a = Gather(all, i)", []),
            ("[n, 1, 48] x", "", inside, []),
            ("[1000, 1, 48] x, int64 trips", "", inside, ["-i", self.array("n.npy", 1000, int)]),
        ):
            count = "" if flags else "sizes = Shape(x) trips = Gather(sizes, zero)"
            text = f"""(float{ports}) => (float[1, 64] y) {{ t = Tanh(x) {count} {before}
                y, last = Loop(trips, "", empty, empty) <body = cell
                    (int64 i, bool k, float[1, 64] h, float[1, 64] c) => (more, h2, c2) {{
                    more = Identity(k) {step} {LSTM_CELL} }}> }}"""
            for forget_bias in (0, 5):
                with self.subTest(ports=ports, step=step, forget_bias=forget_bias):
                    weights = lstm_weights(forget_bias)
                    weights |= {"zero": np.int64(0), "empty": np.zeros((1, 64), np.float32)}
                    report = self.convert(text, weights, "--weights", "int8")
                    self.assertEqual(self.layers(report)["in"] is None, forget_bias == 5)
                    *_, wanted = lstm_states(np.tanh(x) @ weights["wx"], weights)
                    self.assertLess(relative_error(self.result(x, *flags), wanted), 0.04)

    def test_a_cycle_may_pass_through_two_states_or_a_convolution(self):
        text = """(float[1, 32, 32] x, float[1, 32, 32] g, float[1, 32, 32] h)
            => (float[1, 16, 32] y, float[1, 32, 32] g2, float[1, 32, 32] h2) {
            [conv] c = Conv(h, k) g2 = Add(c, x) [product] h2 = MatMul(g, w) [out] y = Conv(h2, l)
        }"""
        for name in "xgh":
            (self.folder / "samples/0").mkdir(parents=True, exist_ok=True)
            self.array(f"samples/0/{name}.npy", normal(1, 32, 32))
        weights = {"k": normal(32, 32, 1), "l": normal(16, 32, 1), "w": normal(32, 32)}
        for flags in (["--state", "g=g2,h=h2"], []):
            report = self.convert(
                text, weights, "--weights", "int8", "--calibrate", "samples", *flags
            )
            reasons = self.layers(report, "reason")
            self.assertIn("build up", reasons["conv"])
            self.assertIn("build up", reasons["product"])
            self.assertIn("static", self.layers(report)["out"])

    def test_a_merged_decoder_with_caches_stays_int8(self):
        def layers(past):
            text = "e0 = Gather(table, ids)"
            for i in range(2):
                new = f"Concat<axis = 1>(past{i}, n{i})" if past else f"Identity(n{i})"
                text += f""" n{i} = MatMul(e{i}, w{i}) k{i} = {new}
                    t{i} = Transpose<perm = [0, 2, 1]>(k{i}) s{i} = MatMul(e{i}, t{i})
                    p{i} = Softmax(s{i}) e{i + 1} = MatMul(p{i}, k{i})"""
            return f"() => (z, k0, k1) {{ {text} z = MatMul(e2, head) }}"

        text = f"""(int64[1, n] ids, float[1, p, 64] past0, float[1, p, 64] past1, bool use_cache)
            => (float[1, n, 200] y, float[1, q, 64] present0, float[1, q, 64] present1) {{
            y, present0, present1 = If(use_cache) <then_branch = a {layers(True)},
                else_branch = b {layers(False)}>
        }}"""
        w = normal(2, 64, 64) / 8
        weights = {"table": normal(200, 64) / 4, "w0": w[0], "w1": w[1], "head": normal(64, 200)}
        for flags in (["--state", "past*=present*"], []):
            report = self.convert(text, weights, "--weights", "int8", *flags)
            self.assertEqual([x["stored"] for x in report["layers"]], ["int8 in groups of 32"] * 8)

    def test_a_calibrated_convolution_takes_a_channel_in_natural_units(self):
        text = "(float[1, 32, 200] x) => (float[1, 16, 200] y) { [mix] y = Conv(x, w) }"
        x, w = normal(2, 32, 200), normal(16, 32)
        for unit in (1, 5e4):
            units = np.where(np.arange(32) == 0, unit, 1).astype(np.float32)
            self.samples(x[:1] * units[:, None])
            weights = {"w": (w / units)[..., None]}
            report = self.convert(text, weights, "--weights", "int8", "--calibrate", "samples")
            self.assertEqual(self.layers(report)["mix"] is None, unit != 1)
            self.assert_within(0.04, x[1:] * units[:, None], w @ x[1:])
