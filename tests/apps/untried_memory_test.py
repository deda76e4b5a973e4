"""npu-convert on recurrences whose long run its trials cannot judge, against NumPy in float64."""

from harness import np
from weights_harness import (
    LSTM_CELL,
    ConversionTest,
    lstm_states,
    lstm_weights,
    normal,
    relative_error,
)

X = normal(500, 1, 48) / 20


class UntriedMemoryTest(ConversionTest):
    def assert_stream_is_near(self, before, port, value, numbers):
        """`before` takes the states h0 and c0, and the input `extra`, to the cell's."""
        text = f"""(float[1, 48] x, {port} extra, float[1, 64] h0, float[1, 64] c0)
            => (float[1, 32] y, float[1, 64] h2, float[1, 64] c2) {{
            t = Tanh(x) {before} [in] a = MatMul(t, wx) {LSTM_CELL} y = MatMul(h2, wy) }}"""
        weights = lstm_weights(5) | {"wy": normal(64, 32)} | numbers
        for step, h in enumerate(lstm_states(np.tanh(X) @ weights["wx"], weights)):
            self.data_set(step, [X[step], value], [np.float32(h @ weights["wy"])])
        ties = ["--state", "h0=h2,c0=c2"]
        for flags in (ties, []):
            report = self.convert(text, weights, "--weights", "int8", *flags)
            self.call("npu-run", "m.fb", "--check", ".", "--tolerance", 0.04, *ties)
            self.assertIsNone(self.layers(report)["in"])

    def test_generated_inputs_hold_a_reset_flag_on(self):
        before = "on = Cast<to = 9>(extra) h = Where(on, zero, h0) c = Where(on, zero, c0)"
        self.assert_stream_is_near(before, "int64", np.int64(0), {"zero": np.float32(0)})

    def test_a_model_cannot_be_stepped_on_generated_inputs(self):
        # With an empty state, the generated `extra` is an index out of range.
        before = """top = ReduceMax<keepdims = 0>(c0) is_full = Greater(top, limit)
            i = Where(is_full, first, extra) nothing = Gather(zeros, i)
            h = Identity(h0) c = Add(c0, nothing)"""
        numbers = {"zeros": np.zeros(1, np.float32), "limit": np.float32(0.9), "first": np.int64(0)}
        self.assert_stream_is_near(before, "int64", np.int64(0), numbers)

    def test_a_model_takes_no_generated_inputs(self):
        before = """rows = Reshape(extra, sizes) nothing = ReduceSum(rows)
            h = Identity(h0) c = Add(c0, nothing)"""
        zeros = np.zeros((24, 8), np.float32)
        self.assert_stream_is_near(before, "float[m, 8]", zeros, {"sizes": np.int64([3, 64])})

    def test_an_input_counts_the_trips_of_a_loop_that_collects_its_results(self):
        text = f"""(float[500, 1, 48] x, int64 trips) => (float[m, 64] y) {{ t = Tanh(x)
            last_h, last_c, y = Loop(trips, "", empty, empty, empty) <body = cell
                (int64 i, bool k, float[1, 64] h, float[1, 64] c, float[m, 64] all)
                => (more, h2, c2, longer) {{
                more = Identity(k) row = Gather(t, i) [in] a = MatMul(row, wx) {LSTM_CELL}
                longer = Concat<axis = 0>(all, h2) }}> }}"""
        for forget_bias in (0, 5):
            weights = lstm_weights(forget_bias) | {"empty": np.zeros((1, 64), np.float32)}
            report = self.convert(text, weights, "--weights", "int8")
            wanted = np.vstack(list(lstm_states(np.tanh(X) @ weights["wx"], weights)))
            got = self.result(X, "-i", self.array("n.npy", 500, np.int64))
            self.assertLess(relative_error(got[1:], wanted), 0.04)
            self.assertEqual(self.layers(report)["in"] is None, forget_bias == 5)

    def test_a_chaotic_recurrence_stays_in_float(self):
        text = """(float[1, 48] x, float[1, 64] h) => (float[1, 64] h2) {
            t = Tanh(x) [in] a = MatMul(t, wx) [back] b = MatMul(h, wh) s = Add(a, b)
            h2 = Tanh(s) }"""
        weights = {"wx": normal(48, 64) / 7, "wh": normal(64, 64) / 2}
        for flags in (["--state", "h=h2"], []):
            report = self.convert(text, weights, "--weights", "int8", *flags)
            self.assertEqual(self.layers(report), {"in": None, "back": None})
