"""Empty operands, open ranks and lengths, and windowed caches, as ONNX Runtime takes them."""

import unittest

from model_case import by_onnxruntime, floats, giving, ints, np, parse
from op_case import MICROSOFT, OpCase, build, bytes_of, i32


class EmptyOperands(OpCase):
    def test_concat_ignores_the_other_sizes_of_a_part_that_adds_nothing(self):
        body = "j = Concat<axis = 1>(a, b, c)  y = Relu(j)  y2 = Shape(j)"
        inputs = {"a": floats(0, 0), "b": floats(3, 2), "c": floats(5, 0)}
        more = [
            [floats(2, 1), floats(2, 3), floats(2, 2)],
            [floats(2, 0), floats(2, 3), floats(2, 2)],
            [floats(4, 2), floats(1, 0), floats(4, 3)],
            [floats(2, 0), floats(2, 0), floats(2, 0)],
        ]
        model = build(body, inputs)
        self.assert_agrees(model, list(inputs.values()), *more)
        self.assert_run_fails(model, [floats(2, 1), floats(3, 2), floats(0, 0)], "differ on axis 0")

    def test_a_size_that_the_model_fixes_holds_even_for_an_empty_part(self):
        model = parse("""g (float[a, b] found, float[n, 4] x) => (float[] y, int64[] width) {
            y = Concat<axis = 0>(found, x)  width = Shape<start = 1>(y) }""")
        self.assert_agrees(model, [floats(0, 7), floats(2, 4)], [floats(3, 4), floats(0, 4)])
        self.assert_run_fails(model, [floats(2, 5), floats(0, 4)], "axis 1")

    def test_no_folded_size_differs_from_the_result(self):
        join = "Concat<axis = 0>(found, x)"
        branches = f"""If(yes) <then_branch = t () => (float[] p) {{ p = {join} }},
                                else_branch = e () => (float[] q) {{ q = Neg(x) }}>"""
        by_a_rewrite = "r = Sqrt(squares)  k = Cast<to = 7>(r)  wide = Tile(x, k)"
        for found, width, body in [
            ("float[2, b]", 4, f"y = {join}"),
            ("float[]", 4, f"y = {join}"),
            ("float[a, b]", 4, f"y = {branches}"),
            ("float[a, b]", 1, f"{by_a_rewrite}  y = Concat<axis = 0>(found, wide)"),
        ]:
            model = parse(f"""g ({found} found, float[n, {width}] x, bool yes)
                    => (float[] y, int64[] width) <float[2] squares = {{1, 16}}> {{
                {body}  width = Shape<start = 1>(y) }}""")
            runs = [[floats(2, 4), floats(rows, width), True] for rows in [0, 3, 0]]
            self.assert_agrees(model, *runs)
            self.assert_run_fails(model, [floats(2, 5), *runs[0][1:]], "axis 1 at 4")

    def test_open_sizes_of_a_part_that_may_be_empty_prove_nothing(self):
        for ports, constants in [(", float[] other", ""), ("", "<float[0, 7] other = {}>")]:
            model = parse(f"""g (float[n, m] x{ports}) => (bool[] y) {constants} {{
                j = Concat<axis = 0>(other, x)
                a = Shape<start = 1>(j)  b = Shape<start = 1>(x)  y = Equal(a, b) }}""")
            given = [floats(2, 7)] if ports else []
            self.assert_agrees(model, [floats(0, 5), *given], [floats(3, 7), *given])

    def test_concat_ignores_an_empty_list(self):
        for operands in ["none, x", "x, none"]:
            self.check(
                f"y = Concat<axis = 1>({operands})",
                {"x": floats(2, 3)},
                {"none": floats(0)},
                oracle=lambda _, feeds: [feeds["x"]],
                more=[[floats(2, 0)]],
            )

    def test_a_loop_may_grow_a_value_from_any_empty_one(self):
        model = parse("""g (float[a, b] none, float[n, m] x, int64 trips) => (float[] y) {
            y = Loop(trips, "", none) <body = b (int64 i, bool c, float[] old)
                    => (bool go, float[] new) {
                go = Identity(c)  new = Concat<axis = 1>(old, x) }> }""")
        x = floats(2, 3)
        self.assert_agrees(model, [floats(0, 0), x, ints(3)], oracle=giving(np.tile(x, 3)))

    def test_sizes_that_agree_only_while_an_axis_is_empty(self):
        for use in ["Concat<axis = 1>(all, x)", "MatMul(turned, all)"]:
            body = f"all = Concat<axis = 0>(past, x)  turned = Transpose(x)  y = {use}"
            model = parse(f"g (float[s, 4] x, float[p, 4] past) => (float[] y) {{ {body} }}")
            self.assert_agrees(model, [floats(3, 4), floats(0, 4)])
            self.assert_run_fails(model, [floats(3, 4), floats(1, 4)], "[4,4]")

    def test_a_pool_of_too_short_an_input_is_empty(self):
        for op in ["MaxPool", "AveragePool", "LpPool"]:
            body = f"p = {op}<kernel_shape = [2, 5]>(x)  y = Neg(p)  y2 = Shape(p)"
            self.check(body, {"x": floats(1, 2, 3, 4)}, more=[[floats(1, 2, 3, 6)]])
            self.assert_run_fails(
                build(body, {"x": floats(1, 1, 1, 1)}), [floats(1, 2, 3, 3)], "window"
            )

    def test_a_pool_overhangs_too_short_an_input_by_less_than_a_stride(self):
        for op in ["MaxPool<", "AveragePool<", "AveragePool<count_include_pad = 1, ", "LpPool<"]:
            for channels in [2, 16]:
                body = f"y = {op}kernel_shape = [3, 2], strides = [2, 2]>(x)"
                more = [[floats(2, channels, *sizes)] for sizes in [(5, 1), (2, 7), (1, 4), (6, 5)]]
                self.check(body, {"x": floats(1, channels, 2, 1)}, more=more)

    def test_a_pool_makes_nothing_up_for_an_empty_axis(self):
        body = "y = AveragePool<kernel_shape = [3], strides = [2], pads = [1, 1]>(x)"
        self.assert_run_fails(build(body, {"x": floats(1, 2, 1)}), [floats(1, 2, 0)], "window")

    def test_the_size_of_a_pool_that_may_overhang_is_not_folded(self):
        body = """p = MaxPool<kernel_shape = [2], strides = [2]>(x)
            length = Shape<start = 2>(x)  half = Div(length, two)  y = Slice(p, zero, half, two)
            pooled = Shape<start = 2>(p)  y2 = Sub(pooled, half)"""
        constants = {"zero": ints([0]), "two": ints([2])}
        self.check(body, {"x": floats(1, 2, 1)}, constants, more=[[floats(1, 2, 5)]])


class OpenRanks(OpCase):
    def test_einsum(self):
        for equation, runs in [
            ("...i,ij->...j", [[(2, 4), (4, 3)], [(4,), (4, 3)], [(2, 0, 4), (4, 3)]]),
            ("b...i,...ij->j...b", [[(2, 3, 1, 4), (5, 4, 3)], [(2, 4), (6, 4, 3)]]),
            ("i...i,...", [[(3, 2, 3), (2,)], [(3, 3), ()]]),
        ]:
            model = parse(f"""g (float[] a, float[] b) => (float[] y) {{
                y = Einsum<equation = "{equation}">(a, b) }}""")
            self.assert_agrees(
                model,
                *([floats(*sizes) if sizes else np.float32(2) for sizes in run] for run in runs),
                oracle=lambda _, feeds, equation=equation: [np.einsum(equation, *feeds.values())],
            )


class SequencesOfOpenLength(OpCase):
    def edit(self, step):
        return parse(f"""g (float[n, 2] x, int64[k] lengths, float[m, 2] new, int64 at)
                => (float[] y, float[] second) <int64 one = {{1}}> {{
            parts = SplitToSequence(x, lengths)  edited = {step}
            y = ConcatFromSequence<axis = 0>(edited)  second = SequenceAt(edited, one) }}""")

    def operands(self, at):
        return [floats(6, 2), ints([1, 3, 2]), floats(4, 2), ints(at)]

    def test_insert_and_erase_anywhere(self):
        for step, end in [("SequenceInsert(parts, new, at)", 4), ("SequenceErase(parts, at)", 3)]:
            self.assert_agrees(self.edit(step), *map(self.operands, range(-3, end)))
            for at in [-4, end]:
                self.assert_run_fails(self.edit(step), self.operands(at), "outside the sequence")
        self.assert_agrees(self.edit("SequenceErase(parts)"), self.operands(0))

    def test_joined_tensors_agree_unless_they_are_empty(self):
        for axis in [0, 1]:
            model = parse(f"""g (float[a, b] p, float[c, d] q, float[e, f] r, int64 at)
                    => (float[] y) {{
                two = SequenceConstruct(p, q)  all = SequenceInsert(two, r, at)
                y = ConcatFromSequence<axis = {axis}>(all) }}""")

            def given(*parts, axis=axis):
                return [*(floats(*sizes).swapaxes(0, axis) for sizes in parts), ints(2)]

            self.assert_agrees(
                model,
                given((0, 0), (2, 3), (1, 3)),
                given((2, 3), (0, 7), (1, 3)),
                given((0, 2), (0, 2), (0, 2)),
            )
            self.assert_run_fails(model, given((2, 3), (1, 2), (1, 4)), "agree on the other axes")

    def test_map(self):
        step = """SequenceMap(parts, parts, at) <body = b (float[] p, float[] q, int64 i)
                => (float[] r) {
            f = Cast<to = 1>(i)  product = Mul(p, f)  r = Concat<axis = 0>(product, q, new) }>"""
        self.assert_agrees(self.edit(step), self.operands(3))

    def test_a_loop_replaces_items(self):
        model = parse("""g (float[n, 3] x) => (float[] y) <int64 one = {1}> {
            rows = SplitToSequence(x)  count = SequenceLength(rows)  trips = Sub(count, one)
            done = Loop(trips, "", rows) <body = b (int64 i, bool c, seq(float[]) old)
                    => (bool go, seq(float[]) new) {
                go = Identity(c)  next = Add(i, one)
                p = SequenceAt(old, i)  q = SequenceAt(old, next)  both = Concat<axis = 0>(q, p)
                fewer = SequenceErase(old, next)  new = SequenceInsert(fewer, both, next) }>
            y = ConcatFromSequence<axis = 0>(done) }""")
        self.assert_agrees(model, [floats(5, 3)], [floats(1, 3)], [floats(2, 3)])


class FoldedWeights(OpCase):
    def test_a_branch_may_take_a_weight_that_is_folded_outside_it(self):
        product = "com.microsoft.MatMulNBits<K = 32, N = 4, block_size = 16>(x, blocks, s)"
        body = f"""blocks = Reshape(w, sizes)  y = If(c) <
            then_branch = t () => (float[] p) {{ p = {product} }},
            else_branch = e () => (float[] q) {{ q = Neg(x) }}>"""
        weights = {"w": bytes_of(np.uint8, 64), "sizes": ints([4, 2, 8]), "s": floats(8)}
        self.check(body, {"x": floats(3, 32), "c": np.array(True)}, weights)

    def test_act_order(self):
        blocks = np.random.default_rng(0).permutation(i32(np.arange(48) // 16))
        weights = {"w": bytes_of(np.uint8, 5, 3, 8), "s": floats(15), "g": blocks}
        body = 'y = com.microsoft.MatMulNBits<K = 48, N = 5, block_size = 16>(x, w, s, "", g)'
        self.check(body, {"x": floats(3, 48)}, weights)

        # With packed zero points ONNX Runtime departs from the op's text.
        def levels(packed):
            return np.stack([packed % 16, packed // 16], -1).reshape(5, -1).astype(np.float32)

        weights["z"], x = bytes_of(np.uint8, 5, 2), floats(3, 48)
        steps = levels(weights["w"]) - levels(weights["z"])[:, blocks]
        y = x @ (steps * weights["s"].reshape(5, 3)[:, blocks]).T
        self.check(body.replace('""', "z"), {"x": x}, weights, oracle=giving(y))


WINDOW = 4


class WindowedCache(OpCase):
    def model(self, settings="", extra=""):
        return parse(
            f"""g (float[B, S, 64] q, float[B, S, 32] k, float[B, S, 32] v, int32[B] last,
                   int32 total, float[B, 2, C, D] past_k, float[B, 2, C, D] past_v,
                   float[1, 4, S, T] bias)
                    => (float[] y, float[] present_k, float[] present_v) {{
                y, present_k, present_v = com.microsoft.GroupQueryAttention<num_heads = 4,
                    kv_num_heads = 2, local_window_size = {WINDOW},
                    sliding_window_cache = 1{settings}>(q, k, v, past_k, past_v, last, total{extra})
            }}""",
            domains=MICROSOFT,
        )

    def step(self, tokens, lengths, capacity):
        batch, total = len(lengths), max(lengths)
        new = [floats(batch, tokens, 64), *floats(2, batch, tokens, 32)]
        past = floats(2, batch, 2, capacity, 16)
        for item, length in enumerate(lengths):
            past[:, item, :, self.held(length - tokens, capacity) :] = np.nan
        return [*new, i32(lengths) - 1, i32(total), *past, floats(1, 4, tokens, total)]

    def held(self, length, capacity):
        step = capacity - WINDOW + 1
        return length if length <= capacity else length + (capacity - length) // step * step

    def oracle(self, model, feeds):
        """The rows behind an item's entries are unspecified, and npurt clears them."""
        y, *presents = by_onnxruntime(
            model, {name: np.where(a == a, a, 0) for name, a in feeds.items()}
        )
        for present in presents:
            for item, last in enumerate(feeds["last"]):
                present[item, :, self.held(last + 1, present.shape[2]) :] = 0
        return [y, *presents]

    def test_prompts_chunks_and_ragged_tokens(self):
        steps = [
            (3, [3, 3]),
            (11, [11]),
            (1, [2, 9]),
            (1, [7, 8]),
            (1, [4, 5]),
            (3, [9]),
            (9, [30]),
        ]
        for settings, extra in [("", ""), (", softcap = 2.0", ', "", "", "", bias')]:
            runs = [self.step(*step, capacity) for capacity in [WINDOW, 7] for step in steps]
            self.assert_agrees(self.model(settings, extra), *runs, oracle=self.oracle)

    def test_as_a_state_it_starts_from_nothing(self):
        past = list(np.zeros((2, 1, 2, WINDOW, 16), np.float32))
        runs, results, model = [], [], self.model()
        for tokens, length in [(3, 3), (1, 4), (1, 5), (2, 7), (1, 8)]:
            inputs = self.step(tokens, [length], WINDOW)
            inputs[1:3] = [array + length for array in inputs[1:3]]
            inputs[5:7] = past
            names = [port.name for port in model.graph.input]
            y, *past = self.oracle(model, dict(zip(names, inputs, strict=True)))
            runs.append([*inputs[:5], inputs[7]])
            results.append([y])
        flags = ["--state", "past_*=present_*"]
        self.assert_agrees(model, *runs, oracle=lambda *_: results.pop(0), flags=flags)

    def test_it_must_hold_the_window(self):
        inputs = self.step(1, [2], WINDOW)
        inputs[5:7] = floats(2, 1, 2, WINDOW - 1, 16)
        self.assert_run_fails(self.model(), inputs, "at least local_window_size")


if __name__ == "__main__":
    unittest.main()
