"""npu-convert on decoders with a sensitive layer or a long memory, against NumPy in float64."""

from harness import np
from weights_harness import (
    LSTM_CELL,
    ConversionTest,
    lstm_states,
    lstm_weights,
    normal,
    relative_error,
)

GROUPED = "int8 in groups of 32"
IDS = np.arange(0, 200, 4)[None]
WEIGHTS = {"table": normal(200, 64), "wk": normal(64, 64) / 64, "head": normal(64, 200)}
W = normal(64, 65)[:, :64] / 8
NEAR_W = W + normal(65, 64)[:64] / 400
# The converter merges the two products.
cancelling = "[twins] a = MatMul({0}, w) b = MatMul({0}, v) {1} = Sub(a, b)".format


def decoder(middle, inputs="", outputs="", cache="Concat<axis = 1>(past, k)"):
    """`middle` takes attention's result f to the head's input g."""
    return f"""(int64[1, n] ids, float[1, p, 64] past {inputs})
        => (float[1, n, 200] y, float[1, q, 64] present {outputs}) {{
        [embed] e = Gather(table, ids) k = MatMul(e, wk) present = {cache}
        kt = Transpose<perm = [0, 2, 1]>(present) scores = MatMul(e, kt) p = Softmax(scores)
        mean = MatMul(p, present) f = Add(e, mean)
        {middle} [head] y = MatMul(g, head) }}"""


def attention(ids, weights):
    e = np.float64(weights["table"])[ids]
    k = e @ weights["wk"]
    p = np.exp(e @ k.swapaxes(-1, -2))
    return e + p / p.sum(-1, keepdims=True) @ k


class Int8DecoderTest(ConversionTest):
    def logits(self, *others):
        inputs = [self.array("past.npy", np.zeros((1, 0, 64))), *others]
        return self.result(IDS, *(word for file in inputs for word in ("-i", file)))

    def int8(self, text, weights, *flags):
        return self.convert(text, WEIGHTS | weights, "--weights", "int8", *flags)

    def assert_near(self, report, g, *others):
        self.assertIsNone(report["warning"])
        self.assertLess(relative_error(self.logits(*others), g @ WEIGHTS["head"]), 0.04)

    def test_a_sturdy_decoder_keeps_its_groups(self):
        report = self.int8(decoder("g = MatMul(f, w)"), {"w": W})
        self.assertEqual(set(self.layers(report).values()), {GROUPED})
        self.assert_near(report, attention(IDS, WEIGHTS) @ W)

    def test_cancelling_products_take_float16(self):
        report = self.int8(decoder(cancelling("f", "g")), {"w": W, "v": NEAR_W})
        stored = self.layers(report)
        self.assertEqual((stored["twins"], stored["head"]), ("f16", GROUPED))
        self.assert_near(report, attention(IDS, WEIGHTS) @ (W - NEAR_W))

    def test_a_group_size_is_obeyed_and_its_report_is_true_and_warns(self):
        wanted = attention(IDS, WEIGHTS) @ (W - NEAR_W) @ WEIGHTS["head"]
        for size in (0, 32):
            report = self.int8(
                decoder(cancelling("f", "g")), {"w": W, "v": NEAR_W}, "--group-size", size
            )
            self.assertIn("int8", self.layers(report)["twins"])
            self.assertIn("use no --group-size", report["warning"])
            reported = report["output_error"]["outputs"][0]["relative"]
            self.assertAlmostEqual(reported / relative_error(self.logits(), wanted), 1, delta=0.3)

    def test_a_later_output_has_the_same_bound_unless_it_is_a_cache(self):
        side = cancelling("f", "side")
        text = decoder(f"{side} g = Neg(f)", outputs=", float[1, n, 64] side")
        weights = {"w": W, "v": W + 6 * (NEAR_W - W)}
        report = self.int8(text, weights, "--group-size=32")
        self.assertTrue(0.04 < report["output_error"]["outputs"][2]["relative"] < 0.14)
        self.assertIn("'side'", report["warning"])
        self.assert_near(self.int8(text, weights), -attention(IDS, WEIGHTS))
        wanted = attention(IDS, WEIGHTS) @ (W - weights["v"])
        self.assertLess(relative_error(self.output(2), wanted), 0.04)

        keys = cancelling("e", "k")
        report = self.int8(decoder("g = Neg(f)").replace("k = MatMul(e, wk)", keys), weights)
        self.assertTrue(0.04 < report["output_error"]["outputs"][1]["relative"] < 0.14)
        self.assertEqual(set(self.layers(report).values()), {GROUPED})
        self.assert_near(report, -attention(IDS, WEIGHTS | {"wk": W - weights["v"]}))

    def test_the_report_judges_the_logits_alone(self):
        text = decoder("g = Neg(f)").replace("k = MatMul(e, wk)", cancelling("e", "k"))
        report = self.int8(text, {"w": W, "v": NEAR_W}, "--group-size=32")
        logits, cache = (output["relative"] for output in report["output_error"]["outputs"])
        self.assertTrue(logits < 0.04 and cache > 0.14, (logits, cache))
        self.assertIsNone(report["warning"])
        printed = self.call("npu-convert", "model.onnx", "-o", "m.fb", "--weights=int8").stderr
        self.assertIn("'y'", printed)
        self.assertNotIn("'present'", printed)
        self.assertRegex(printed, r"attention's keys or values: up to \d")

    def test_massive_channels_are_multiplied_in_float(self):
        # Channels 5 and 40 make a massive activation in column 0, which the head leaves out.
        w, gains, kept = W.copy(), np.ones(64, np.float32), np.ones(64, np.float32)
        gains[[5, 40]], w[[5, 40]], w[[5, 40], 0], kept[0] = 300, 0, 10, 0
        text = decoder("strong = Mul(f, gains) [mix] all = MatMul(strong, w) g = Mul(all, kept)")
        report = self.int8(text, {"w": w, "gains": gains, "kept": kept})
        self.assertEqual(self.layers(report)["mix"], f"{GROUPED}, with 8 input channels in float")
        self.assert_near(report, attention(IDS, WEIGHTS) * gains @ w * kept)

    def test_a_table_whose_rows_share_a_large_offset_takes_float16(self):
        offset = 30 * normal(64)
        text = decoder("g = Neg(f)").replace(
            "e = Gather(table, ids)", "r = Gather(table, ids) e = Sub(r, offset)"
        )
        report = self.int8(text, {"table": WEIGHTS["table"] + offset, "offset": offset})
        self.assertEqual(self.layers(report)["embed"], "f16")
        self.assert_near(report, -attention(IDS, WEIGHTS))

    def test_a_tied_head_may_be_the_sensitive_layer(self):
        # Its input has a large part to which every row of the table is orthogonal.
        table = WEIGHTS["table"] - WEIGHTS["table"].mean(1, keepdims=True)
        weights = {"table": table, "head": table.T, "offset": np.float32(30)}
        report = self.int8(decoder("g = Add(f, offset)"), weights)
        self.assertEqual([self.layers(report)[x] for x in ("embed", "head")], ["f16"] * 2)
        wanted = attention(IDS, WEIGHTS | weights) @ table.T
        self.assertLess(relative_error(self.logits(), wanted), 0.04)

    def test_layers_that_a_flag_leaves_out_are_accurate_too(self):
        middle = f"{cancelling('f', 'd')} on = Cast<to = 9>(plain) g = Where(on, f, d)"
        report = self.int8(decoder(middle, ", int64 plain"), {"w": W, "v": NEAR_W})
        off = self.array("plain.npy", 0, np.int64)
        self.assert_near(report, attention(IDS, WEIGHTS) @ (W - NEAR_W), off)

    def test_layers_that_read_an_encoders_output_are_tried(self):
        middle = f"""normed = LayerNormalization(encoded, ones) {cancelling("normed", "d")}
            sum = ReduceSum(d, axes) large = Mul(sum, gain) g = Add(f, large)"""
        weights = {
            "w": W,
            "v": NEAR_W,
            "ones": np.ones(64, np.float32),
            "axes": np.int64([1]),
            "gain": np.float32(20),
        }
        x = normal(1, 30, 64)
        normed = (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)
        g = attention(IDS, WEIGHTS) + 20 * (normed @ (W - NEAR_W)).sum(1)
        text, encoded = decoder(middle, ", float[1, m, 64] encoded"), self.array("encoded.npy", x)
        self.assert_near(self.int8(text, weights), g, encoded)
        self.assertIn("'y' changes", self.int8(text, weights, "--group-size=32")["warning"])

    def test_a_decoder_that_takes_no_generated_inputs_gets_float16(self):
        text = decoder(f"{cancelling('f', 'd')} g = Reshape(d, sizes)")
        report = self.int8(text, {"w": W, "v": NEAR_W, "sizes": np.int64([1, 50, 64])})
        self.assertEqual(set(self.layers(report).values()), {"f16"})
        self.assertIn("was not measured", report["warning"])
        wanted = attention(IDS, WEIGHTS) @ (W - NEAR_W) @ WEIGHTS["head"]
        self.assertLess(relative_error(self.logits(), wanted), 0.04)

    def test_a_recurrent_layer_in_a_language_model_is_tried(self):
        middle = f"""row = Flatten(f) [in] a = MatMul(row, wx) {LSTM_CELL}
            g = Unsqueeze(h2, axes)"""
        states = ", float[1, 64] h, float[1, 64] c"
        text = decoder(middle, states, ", float[1, 64] h2, float[1, 64] c2").replace(
            "[1, n", "[1, 1"
        )
        ids = np.random.default_rng(0).integers(200, size=(500, 1, 1))
        for forget_bias in (0, 5):
            weights = lstm_weights(forget_bias) | {
                "wx": normal(64, 256) / 160,
                "axes": np.int64([1]),
            }
            gate_inputs = attention(ids, WEIGHTS)[:, 0] @ weights["wx"]
            for step, h in enumerate(lstm_states(gate_inputs, weights)):
                y = np.float32(h @ WEIGHTS["head"])[None]
                keys = WEIGHTS["table"][ids[step]] @ WEIGHTS["wk"]
                self.data_set(step, [ids[step], keys[:, :0]], [y, keys])
            for ties in ([], ["--state", "h=h2,c=c2"], ["--state", "past=present,h=h2,c=c2"]):
                with self.subTest(forget_bias=forget_bias, ties=ties):
                    stored = self.layers(self.int8(text, weights, *ties))
                    flags = ["--state", "h=h2,c=c2", "--tolerance", 0.04]
                    self.call("npu-run", "m.fb", "--check", ".", *flags)
                    self.assertEqual(stored["in"] is None, forget_bias == 5)
                    self.assertEqual(stored["head"], GROUPED)

    def test_a_cache_that_arithmetic_writes_is_no_memory(self):
        text = decoder("g = Neg(f)", cache="Add(past, k)")
        for axis in "npq":
            text = text.replace(f"[1, {axis}", "[1, 8")
        for ties in ([], ["--state", "past=present"]):
            self.assertEqual(set(self.layers(self.int8(text, {}, *ties)).values()), {GROUPED})
