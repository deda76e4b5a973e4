"""npu-convert --weights: what it stores, what it reports, and that the result runs."""

from harness import np, onnx
from weights_harness import BOUNDS, ConversionTest, normal, relative_error

LANGUAGE_MODEL = """(int64[1, n] ids) => (float[1, n, 200] y) {
    [embed] e = Gather(table, ids)
    [mix] h = MatMul(e, w)
    [head] y = MatMul(h, head)
}"""
ATTENTION = """k = Max(e, past) t = Transpose<perm = [0, 2, 1]>(k) s = MatMul(e, t)
    p = Softmax(s) f = MatMul(p, k)"""
PRODUCT = "(float[n, 72] x) => (float[n, 40] y) { [mix] y = MatMul(x, w) }"


class WeightsTest(ConversionTest):
    def test_each_type_is_near_the_original_and_reports_how_near(self):
        x, w = normal(50, 72), normal(72, 40)
        for kind, bound in BOUNDS.items():
            with self.subTest(kind):
                report = self.convert(PRODUCT, {"w": w}, "--weights", kind)
                self.assertLess(report["weight_bytes"], 0.61 * w.nbytes)
                y = self.result(x)
                error = relative_error(y, x @ w)
                self.assertTrue(bound / 10 < error < bound, error)
                reported = report["output_error"]["outputs"][0]["relative"]
                self.assertTrue(error / 2 < reported < 2 * error, reported)
                self.assertEqual(report["warning"] is not None, reported > 0.14)
                np.testing.assert_allclose(y, self.result(x, "--device", "reference"), atol=1e-4)

    def test_int8_keeps_the_sums_of_pairs_to_a_byte_unless_asked(self):
        # A product's matrix can be read back through a table that is tied to it.
        text = """(int64[n] ids) => (float[n, 400] e, float[n, 40] y) {
            e = Gather(table, ids) y = MatMul(e, head)
        }"""
        table = normal(40, 400)
        for flags, fits in (((), True), (("--full-range",), False)):
            weights = {"table": table, "head": table.T}
            self.convert(text, weights, "--weights", "int8", "--group-size=0", *flags)
            stored = self.result(np.arange(40))
            steps = np.diff(np.sort(stored), axis=1)
            levels = stored / np.where(steps > 1e-4, steps, np.inf).min(1, keepdims=True)
            np.testing.assert_allclose(levels, np.rint(levels), atol=0.05)
            self.assertEqual(np.abs(levels[:, ::2] + levels[:, 1::2]).max() < 128.5, fits)
            self.assertGreater(np.abs(levels).max(), 100)

    def test_int4_beats_rounding_by_the_extreme_at_any_magnitude(self):
        w = normal(72, 40)
        w[:, 0] = 0
        groups = w.reshape(3, 24, 40)
        steps = np.take_along_axis(groups, np.abs(groups).argmax(1)[:, None], 1) / -8
        plain = np.clip(np.rint(groups / np.where(steps, steps, 1)), -8, 7) * steps
        for factor in (1, 1e-20, 1e20):
            self.convert(PRODUCT, {"w": w * factor}, "--weights", "int4", "--group-size", 24)
            stored = self.result(np.eye(72, dtype=np.float32)) / factor
            self.assertLess(relative_error(stored, w), 0.96 * relative_error(plain, groups))
            self.assertFalse(stored[:, 0].any())

    def test_int4_spends_its_levels_on_the_strong_inputs(self):
        gains = np.where(np.arange(64) % 16 == 0, 30, 1).astype(np.float32)
        weights = {"table": normal(30, 64), "gains": gains, "w": normal(64, 40)}
        errors = []
        # One row tells nothing about the inputs, so that model is rounded without regard to them.
        for rows in (1, 50):
            text = f"(int64[1, {rows}] ids) => (float[1, {rows}, 40] y)"
            text += "{ x = Gather(table, ids) h = Mul(x, gains) y = MatMul(h, w) }"
            report = self.convert(text, weights, "--weights", "int4")
            errors.append(report["output_error"]["outputs"][0]["relative"])
        self.assertLess(errors[1], 0.6 * errors[0])
        ids = np.arange(50)[None] % 30
        wanted = weights["table"][ids] * gains @ weights["w"]
        self.assertLess(relative_error(self.result(ids), wanted), 0.6 * errors[0])

    def test_a_tied_table_is_stored_once(self):
        table, w = normal(200, 64), normal(64, 64)
        ids = np.int64([[0, 199, -1, 17]])
        for kind, bound in BOUNDS.items():
            sizes = []
            for head in (normal(64, 200), table.T):
                self.convert(
                    LANGUAGE_MODEL, {"table": table, "w": w, "head": head}, "--weights", kind
                )
                self.assertLess(
                    relative_error(self.result(ids), table[ids] @ w @ head), 1.5 * bound
                )
                sizes.append(
                    [x["base_sizes"] for x in self.json_of("npu-inspect", "m.fb")["weights"]]
                )
            self.assertEqual([found.count([64, 200]) for found in sizes], [2, 1])
            self.assertNotIn([200, 64], sizes[0])
        self.assert_refused(
            "index 200", "npu-run", "m.fb", "-i", self.array("x.npy", [[200]], np.int64)
        )

    def test_a_table_that_refuses_negative_ids_does_so_in_every_type(self):
        model = onnx.parser.parse_model("""
            <ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
            model (int32[1, 2] ids) => (float[1, 2, 64] y) {
                y, m = com.microsoft.EmbedLayerNormalization(ids, "", words, places, "", gain, gain)
            }""")
        weights = {"words": normal(40, 64), "places": normal(2, 64), "gain": normal(64)}
        model.graph.initializer.extend(
            onnx.numpy_helper.from_array(a, n) for n, a in weights.items()
        )
        onnx.save(model, self.folder / "model.onnx")
        ids = self.array("ids.npy", [[3, -1]], np.int32)
        for kind in BOUNDS:
            report = self.json_of("npu-convert", "model.onnx", "-o", "m.fb", "--weights", kind)
            self.assertIn(kind, report["layers"][0]["stored"])
            self.result(np.int32([[3, 39]]))
            for device in ("cpu", "reference"):
                self.assert_refused("index -1", "npu-run", "m.fb", "-i", ids, "--device", device)

    def test_a_decoder_gets_groups_and_a_language_model_a_wider_vocabulary(self):
        weights = {"table": normal(200, 64), "w": normal(64, 64), "head": normal(64, 200)}
        decoder = LANGUAGE_MODEL.replace("ids) =>", "ids, float[1, 1, 64] past) =>")
        decoder = decoder.replace("[mix] h = MatMul(e,", "f = Max(e, past) [mix] h = MatMul(f,")
        # Neither of these is a decoder: one has no attention, and the other's wide layer is hidden.
        tabular = decoder
        decoder = decoder.replace("f = Max(e, past)", ATTENTION)
        hidden = decoder.replace(
            "y = MatMul(h, head)", "g = MatMul(h, head) [out] y = MatMul(g, v)"
        )
        hidden = hidden.replace("200] y", "40] y")
        weights["v"] = normal(200, 40)
        grouped, rotated, wide = (
            "int8 in groups of 32",
            "int8 per channel, rotated",
            "int8 in groups of 16",
        )
        for text, flags, stored in (
            (LANGUAGE_MODEL, ["int8"], [grouped, rotated, rotated]),
            (decoder, ["int8"], [grouped] * 3),
            (tabular, ["int8"], [grouped, rotated, rotated]),
            (hidden, ["int8"], [grouped, rotated, rotated, rotated]),
            (decoder, ["int8", "--group-size=0"], ["int8 per channel", rotated, rotated]),
            (decoder, ["int4", "--group-size=16"], [wide, "int4 in groups of 16", wide]),
        ):
            report = self.convert(text, weights, "--weights", *flags)
            self.assertEqual(list(self.layers(report).values()), stored)
        self.assertIn("vocabulary", self.layers(report, "reason")["head"])

    def test_inspect_shows_the_scales(self):
        self.convert(PRODUCT, {"w": normal(72, 40)}, "--weights", "int4")
        weight, scales = self.json_of("npu-inspect", "m.fb", "--verify")["weights"]
        self.assertEqual((weight["dtype"], weight["storage_sizes"]), ("int4", [3, 9, 16, 8]))
        self.assertEqual(
            weight["quantization"], {"scale": 1, "zero_point": None, "group_sizes": [32, 1]}
        )
        self.assertEqual((scales["base_sizes"], scales["quantization"]), ([3, 40], None))
        self.assertIn("a scale for each [32,1]", self.call("npu-inspect", "m.fb").stdout)

    def test_layers_that_stay_in_float_say_why(self):
        text = """(float[1, 32, 2, 32] x, int64[2] i)
            => (float[] a, float[] b, float[] c, float[] e, float[] d, float[] f) {
            [conv] a = Conv(x, kernel)
            [batch] b = MatMul(x, stack)
            [left] c = MatMul(row, x)
            [huge] d = MatMul(x, huge)
            [sines] g = Gather(sines, i)
            e = Mul(x, g)
            [few] f = Gather(few, i)
        }"""
        weights = {
            "kernel": normal(4, 32, 1, 1),
            "stack": normal(32, 32, 3),
            "row": normal(3, 2),
            "huge": normal(32, 4) * 1e6,
            "sines": normal(40, 32),
            "few": normal(2, 32),
        }
        report = self.convert(text, weights, "--weights", "f16")
        self.assertEqual(set(self.layers(report).values()), {None})
        self.assertEqual(report["warning"], "no layer was quantised")
        reasons = self.layers(report, "reason")
        told = self.call("npu-convert", "model.onnx", "-o", "m.fb", "--weights", "f16").stderr
        for name, words in {
            "conv": "--calibrate",
            "batch": "not one matrix",
            "left": "left operand",
            "huge": "too large",
            "sines": "multiply activations",
            "few": "too small",
        }.items():
            self.assertIn(words, reasons[name])
            self.assertRegex(told, f"stayed in float: .*{words}.*\n.*'{name}'")

    def test_half_models_branches_and_graphs_without_rewrites(self):
        x, w = normal(5, 72), normal(72, 40)
        branch = """(float[n, 72] x) => (float[n, 40] y) {
            zero = Constant<value_float = 0.0>()
            top = ReduceMax<keepdims = 0>(x)
            positive = Greater(top, zero)
            y = If(positive) <then_branch = a () => (float[n, 40] p) { [mix] p = MatMul(x, w) },
                              else_branch = b () => (float[n, 40] q) { [other] q = MatMul(x, w) }>
        }"""
        for text, inputs, weight, flags in (
            (PRODUCT.replace("float", "float16"), x.astype(np.float16), w.astype(np.float16), []),
            (PRODUCT.replace("MatMul", "Gemm<transB = 1>"), x, w.T, ["--no-rewrite"]),
            (branch, x, w, []),
        ):
            report = self.convert(text, {"w": weight}, "--weights", "int8", *flags)
            self.assertIn("int8", self.layers(report)["mix"])
            self.assertLess(report["weight_bytes"], 0.4 * w.nbytes)
            self.assertLess(relative_error(self.result(inputs), x @ w), BOUNDS["int8"])

    def test_an_error_that_cannot_be_measured_is_a_warning(self):
        text = """(float[n, m] x) => (float[n, 40] y) { y = MatMul(x, w) }"""
        report = self.convert(text, {"w": normal(72, 40)}, "--weights", "int8")
        self.assertEqual(list(self.layers(report).values()), ["f16"])
        self.assertIsNone(report["output_error"])
        self.assertIn("was not measured", report["warning"])

    def test_a_loop_ends_on_generated_inputs(self):
        # Generated, n is 1, for which the loop never ends.
        text = """(float[1, 72] x, int64 n) => (float[1, 40] y) {
            h = MatMul(x, w)
            go = Cast<to = 9>(n)
            y = If(go) <
                then_branch = a () => (float[1, 40] p) {
                    p = Loop("", go, h) <body = c (int64 i, bool k, float[1, 40] s)
                        => (bool more, float[1, 40] t) { more = Identity(k) t = Neg(s) }>
                },
                else_branch = b () => (float[1, 40] q) { q = Neg(h) }>
        }"""
        for kind in ("int8", "int4"):
            report = self.convert(text, {"w": normal(72, 40)}, "--weights", kind)
            error = report["output_error"]["outputs"][0]["relative"]
            self.assertTrue(BOUNDS[kind] / 10 < error < BOUNDS[kind], error)

    def test_weights_that_halves_would_lose_stay_in_float(self):
        x, w = normal(5, 72), normal(72, 40) * np.float32(1e-8)
        report = self.convert(PRODUCT, {"w": w}, "--weights", "f16")
        self.assertIn("too small", self.layers(report, "reason")["mix"])
        self.assertLess(relative_error(self.result(x), x @ w), 1e-5)

    def test_quiet_channels_are_neither_clipped_nor_lost_to_half_scales(self):
        w = normal(72, 40)
        w[:, 1:] *= np.geomspace(1e-6, 1e-4, 39, dtype=np.float32)
        self.convert(PRODUCT, {"w": w}, "--weights", "int8", "--group-size", 24)
        error = np.abs(self.result(np.eye(72, dtype=np.float32)) - w)
        half_step = (np.abs(w).max(0) / 127 + 2**-24) / 2
        np.testing.assert_array_less(error.max(0), 1.01 * half_step)

    def test_settings_that_do_not_go_together(self):
        command = (
            "npu-convert",
            self.model("(float[2] x) => (float[2] y) { y = Neg(x) }"),
            "-o",
            "m.fb",
        )
        for flags, message in (
            (["int4", "--group-size=20"], "20 is not a multiple of 8"),
            (["int8", "--group-size=65536"], "group size 65536"),
            (["mxfp4", "--group-size=64"], "32, not 64"),
            (["f16", "--group-size=32"], "f16 weights have no group size"),
            (["int4", "--full-range"], "for int8 weights, not int4"),
        ):
            self.assert_refused(message, *command, "--weights", *flags, status=2)
        self.assertFalse((self.folder / "m.fb").exists())

    def test_check_allows_a_half_type_its_rounding(self):
        for dtype, near, far in (("float16", 1.002, 1.05), ("bfloat16", 1.016, 1.3)):
            to = getattr(onnx.TensorProto, dtype.upper())
            model = self.model(f"(float[2] x) => ({dtype}[2] y) {{ y = Cast<to = {to}>(x) }}")
            for expected, status in ((near, 0), (far, 1)):
                self.data_set(0, [np.float32([1, 0])], [np.array([expected, 0], dtype)])
                self.call("npu-run", model, "--check", ".", status=status)
