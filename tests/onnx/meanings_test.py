"""What ONNX's node tests leave out: older opsets, open sizes, edge values, nested control flow."""

import itertools
import unittest

from model_case import ModelCase, by_reference, floats, giving, ints, np, onnx, parse
from op_case import OpCase, f32

INT64_MAX = 2**63 - 1


class OlderOpsets(ModelCase):
    def test_operands_that_were_attributes(self):
        for opset, body in [
            (7, "y = Slice<starts = [1, -3], ends = [9, -1], axes = [2, 0]>(x)"),
            (9, "y = Slice<starts = [1], ends = [2]>(x)"),
            (10, "y = Pad<pads = [0, 1, 2, 1, 0, -1], value = 1.5>(x)"),
            (10, 'y = Pad<pads = [1, 0, 2, 0, 0, 3], mode = "reflect">(x)'),
            (10, "y = Clip<min = -0.5, max = 0.25>(x)"),
            (10, "y = Clip<max = 0.25>(x)"),
            (9, "y, i = TopK<k = 2, axis = 0>(x)"),
            (11, "a, y = Split<axis = -1, split = [3, 1]>(x)"),
            (11, "a, y = Split<axis = 2>(x)"),
            (12, "y = Squeeze<axes = [-2]>(x)"),
            (12, "y = Squeeze(x)"),
            (12, "y = Unsqueeze<axes = [4, 0]>(x)"),
            (12, "y = ReduceSum<axes = [0, -1], keepdims = 0>(x)"),
            (17, "y = ReduceLogSumExp<axes = [2], keepdims = 0>(x)"),
            (17, "y = ReduceL2<axes = [0]>(x)"),
            (17, "y = ReduceMean(x)"),
            (10, "y = Dropout<ratio = 0.5>(x)"),
        ]:
            with self.subTest(opset=opset, body=body):
                model = parse(f"g (float[a, 1, b] x) => (float[] y) {{ {body} }}", opset)
                self.assert_agrees(model, [floats(3, 1, 4)])

    def test_one_hot_wraps_negative_indices_from_opset_11(self):
        text = """g (int64[2] x) => (float[2, 3] y) <int64 depth = {3}, float[2] values = {0, 1}>
            { y = OneHot(x, depth, values) }"""
        for opset, last in [(9, 0), (11, 1)]:
            expected = np.array([[0, 1, 0], [0, 0, last]], np.float32)
            self.assert_agrees(parse(text, opset), [ints([1, -1])], oracle=giving(expected))

    def test_dropout_mask_is_float_before_opset_10(self):
        model = parse("g (float[2] x) => (float[2] mask) { y, mask = Dropout(x) }", 7)
        self.assert_agrees(model, [floats(2)], oracle=giving(np.ones(2, np.float32)))


class OpenSizes(ModelCase):
    def test_slice_bounds_at_every_size(self):
        bounds = [-INT64_MAX - 1, -(2**31), -4, -1, 0, 2, 2**31, INT64_MAX]
        cases = list(itertools.product(bounds, bounds, [-INT64_MAX, -2, -1, 1, 3, INT64_MAX]))
        lines = [
            f"s{i} = Constant<value_ints = [{start}]>() e{i} = Constant<value_ints = [{end}]>() "
            f"t{i} = Constant<value_ints = [{step}]>() y{i} = Slice(x, s{i}, e{i}, axis, t{i})"
            for i, (start, end, step) in enumerate(cases)
        ]
        outputs = ", ".join(f"float[?] y{i}" for i in range(len(cases)))
        model = parse(
            f"g (float[n] x) => ({outputs}) <int64[1] axis = {{0}}> {{{' '.join(lines)}}}"
        )

        def by_specification(model, feeds):
            # Unlike NumPy, ONNX clamps a backward slice's start to the first element.
            x = feeds["x"]
            return [x[max(start, -len(x)) : end : step] for start, end, step in cases]

        self.assert_agrees(model, *([floats(n)] for n in [5, 1, 0, 2, 9]), oracle=by_specification)

    def test_shape_arithmetic(self):
        model = parse("""g (float[a, b] x) => (float[] y, int64[] r, int64[] m, bool empty)
            <int64 zero = {0}, int64 one = {1}, int64 three = {3}, int64[1] rest = {-1}> {
            s = Shape(x)  a = Gather(s, zero)  b = Gather(s, one)  d = Sub(a, b)
            q = Div(d, three)  r = Range(q, a, one)  m = Mod(d, three)
            n = Size(x)  empty = Equal(n, zero)
            last = Shape<start = 1>(x)  t = Concat<axis = 0>(last, rest)  y = Reshape(x, t) }""")
        self.assert_agrees(model, [floats(2, 9)], [floats(7, 1)], [floats(0, 2)], [floats(3, 3)])

    def test_a_test_for_emptiness_is_not_decided_at_conversion(self):
        model = parse("""g (float[n] x) => (float[1] y) <int64 zero = {0}> {
            positive = Relu(x)  found = NonZero(positive)  n = Size(found)  any = Greater(n, zero)
            y = If(any) <then_branch = t () => (float[1] a) { a = ReduceMax(x) },
                         else_branch = e () => (float[1] b) { b = ReduceMin(x) }> }""")
        self.assert_agrees(model, [floats(9)], [-abs(floats(9))])

    def test_the_first_of_what_a_search_finds_may_be_nothing(self):
        model = parse("""g (bool[3] x) => (int64 n) <int64[1] zero = {0}, int64[1] one = {1}> {
            found = NonZero(x)  first = Slice(found, zero, one, one)  n = Size(first) }""")
        self.assert_agrees(model, [np.ones(3, bool)], [np.zeros(3, bool)])

    def test_a_slice_or_range_of_an_empty_axis_decides_no_branch(self):
        for part in ["Slice(x, zero, one)", "Slice(x, last, end)", "Range(before, n, step)"]:
            model = parse(f"""g (float[n] x) => (int64 y) <int64[1] zero = {{0}},
                int64[1] one = {{1}}, int64[1] last = {{-1}}, int64[1] end = {{{INT64_MAX}}},
                int64 step = {{1}}> {{
                n = Size(x)  less = Sub(n, step)  before = Abs(less)  part = {part}
                count = Size(part)  any = Equal(count, step)
                y = If(any) <then_branch = t () => (int64 a) {{ a = Neg(count) }},
                             else_branch = e () => (int64 b) {{ b = Identity(count) }}> }}""")
            with self.subTest(part=part):
                self.assert_agrees(model, [floats(3)], [floats(0)], [floats(1)])

    def test_comparing_a_size_that_is_divided_by_another(self):
        model = parse("""g (float[n] x, float[m] z) => (bool[2] y)
            <int64[1] rest = {-1}, int64 zero = {0}> {
            rows = Shape(z)  target = Concat<axis = 0>(rows, rest)  r = Reshape(x, target)
            sizes = Shape(r)  y = Greater(sizes, zero) }""")
        self.assert_agrees(model, [floats(6), floats(2)], [floats(0), floats(2)])

    def test_composed_ops(self):
        for body in [
            "a, b, y = Split<axis = 3, num_outputs = 3>(x)",
            "y = SpaceToDepth<blocksize = 2>(x)",
            'y = DepthToSpace<blocksize = 2, mode = "CRD">(x)',
            "y = Trilu<upper = 0>(x)",
            "s = Constant<value_ints = [5, 3]>() y = CenterCropPad<axes = [-1, 2]>(x, s)",
            "r = Constant<value_ints = [2, 1, 0, 3]>() y = Tile(x, r)",
            'p = Constant<value_ints = [0, 0, -1, 2, 0, 1, 1, -1]>() y = Pad<mode = "edge">(x, p)',
        ]:
            with self.subTest(body=body):
                model = parse(f"g (float[n, c, h, w] x) => (float[] y) {{ {body} }}")
                self.assert_agrees(model, [floats(1, 4, 2, 8)], [floats(2, 8, 6, 14)])

    def test_an_input_of_open_rank(self):
        model = parse("g (float[] x) => (float[] y) { t = Transpose(x)  y = Flatten(t) }")
        self.assert_agrees(model, [floats(2, 3)], [floats(4)], [floats(2, 1, 5)])


class Ranks(OpCase):
    def test_operands_of_one_element_add_no_axis(self):
        x, low, high = f32(3), f32([0]), f32([2])
        self.check("y = Clip(x, low, high)", {"x": x, "low": low, "high": high})
        self.check("y = Clip(x, low, high)", {"x": x}, {"low": low, "high": high})
        self.check("y = Trilu(x, k)", {"x": floats(3, 3), "k": ints([1])})
        quantize = "y = QuantizeLinear(x, s, z) y_back = DequantizeLinear(y, s, z)"
        self.check(quantize, {"x": x}, {"s": high, "z": np.uint8([1])})

    def test_a_loops_counter_and_condition_have_the_ranks_that_its_body_declares(self):
        for sizes in ["", "[1]"]:
            body = f"""y_counts, y_flags = Loop<body = step (int64{sizes} i, bool{sizes} go)
                => (bool{sizes} on, int64{sizes} count, bool{sizes} flag)
                {{ on = Identity(go)  count = Identity(i)  flag = Not(go) }}>(n, start)"""
            shape = (3, 1) if sizes else (3,)
            expected = giving(np.arange(3).reshape(shape), np.zeros(shape, bool))
            self.check(body, {"n": ints(3), "start": np.array(True)}, oracle=expected)

    def test_a_computed_zero_in_a_reshape_copies_the_inputs_size(self):
        body = """n = Shape<start = 1, end = 2>(x)  target = Concat<axis = 0>(one, one, n, rest)
            r = Reshape(x, target)  y = Shape(r)"""
        model = parse(f"g (float[2, n, 4] x) => (int64[4] y) {{ {body} }}")
        for name, numbers in [("one", [1]), ("rest", [-1])]:
            model.graph.initializer.append(onnx.numpy_helper.from_array(ints(numbers), name))
        self.assert_agrees(model, [floats(2, 3, 4)], [floats(2, 0, 4)])


class EdgeValues(OpCase):
    def test_clip_without_a_bound_ends_at_the_largest_finite_number(self):
        for dtype in [np.float16, np.float32, np.float64]:
            x, largest = np.array([-np.inf, -1, 5, np.inf, np.nan], dtype), np.finfo(dtype).max
            for operands, low, high in [
                ("", -largest, largest),
                (", b", 2, largest),
                (', "", b', -largest, 2),
            ]:
                expected = giving(np.clip(x, dtype(low), dtype(high)))
                self.check(f"y = Clip(x{operands})", {"x": x}, {"b": dtype(2)}, oracle=expected)
        self.check("y = Clip<min = 0.0>(x)", {"x": f32([-np.inf, 1, np.inf])}, opset=10)

    def test_64_bit_integers_are_exact(self):
        for name, dtype, a in [
            ("int64", np.int64, [INT64_MAX, -INT64_MAX, 2**53 + 1]),
            ("uint64", np.uint64, [2**64 - 1, 2**63, 2**53 + 1]),
        ]:
            a, b = np.array(a, dtype), np.array([3, 7, 2**53], dtype)
            quotient = (a - np.fmod(a, b)) // b
            expected = [a + b, a * b, quotient, a % b, np.maximum(a, b), a.max(), a > b]
            outputs = ", ".join(f"{name}[] {output}" for output in "spqrmt")
            model = parse(f"""g ({name}[3] a, {name}[3] b) => ({outputs}, bool[3] g) {{
                s = Add(a, b)  p = Mul(a, b)  q = Div(a, b)  r = Mod(a, b)  m = Max(a, b)
                t = ReduceMax<keepdims = 0>(a)  g = Greater(a, b) }}""")
            self.assert_agrees(model, [a, b], oracle=giving(*expected))

    def test_activations_at_the_extremes(self):
        x = np.array([-np.inf, -200, -0.0, 200, np.inf, np.nan], np.float32)
        with np.errstate(all="ignore"):
            for op, expected in [
                ("Softplus", np.logaddexp(x, np.float32(0))),
                ("Elu", np.where(x < 0, np.expm1(x), x)),
                ("Sign", np.sign(x)),
                ("HardSigmoid", np.clip(x / 5 + 0.5, 0, 1)),
            ]:
                with self.subTest(op=op):
                    model = parse(f"g (float[6] x) => (float[6] y) {{ y = {op}(x) }}")
                    self.assert_agrees(model, [x], oracle=giving(expected))

    def test_softplus_keeps_its_tail(self):
        x = np.array([-5, -15, -17, -20, -80], np.float32)
        model = parse("g (float[5] x) => (float[5] y) { s = Softplus(x) y = Log(s) }")
        expected = np.log(np.log1p(np.exp(x.astype(np.float64)))).astype(np.float32)
        self.assert_agrees(model, [x], oracle=giving(expected))

    def test_exponential_units_do_not_cancel_near_zero(self):
        x = np.array([-1e-2, -1e-4, -1e-6, -1e-9, -1e-30], np.float32)
        wide = x.astype(np.float64)
        for op, expected in [
            ("Elu", np.expm1(wide)),
            ("Selu<alpha = 1.5, gamma = 2.0>", 3 * np.expm1(wide)),
            ("Celu<alpha = 3.0>", 3 * np.expm1(wide / 3)),
        ]:
            with self.subTest(op=op):
                model = parse(f"g (float[5] x) => (float[5] y) {{ u = {op}(x) y = Div(u, x) }}")
                self.assert_agrees(model, [x], oracle=giving((expected / wide).astype(np.float32)))

    def test_log_sum_exp_neither_overflows_nor_makes_nan(self):
        x = np.array([[1000, 1000], [-np.inf, -np.inf], [np.inf, 0]], np.float32)
        text = "g (float[3, 2] x) => (float[3] y) { y = ReduceLogSumExp<axes=[1], keepdims=0>(x) }"
        self.assert_agrees(parse(text, 13), [x], oracle=giving(np.logaddexp.reduce(x, axis=1)))

    def test_indices_out_of_range_are_refused(self):
        for body in [
            "y = Gather(x, i)",
            "y = GatherElements(x, i)",
            "y = GatherND(x, i)",
            "u = Cast<to = 1>(i)  y = ScatterElements(x, i, u)",
            "u = ReduceSum<keepdims = 0>(x)  y = ScatterND(x, i, u)",
        ]:
            model = parse(f"g (float[3] x, int64[1] i) => (float[] y) {{ {body} }}")
            for index in [3, -4]:
                with self.subTest(body=body, index=index):
                    self.assert_run_fails(model, [floats(3), ints([index])], "out of range")


class Sampling(ModelCase):
    def test_seeded_numbers_are_those_of_the_reference(self):
        for body in [
            "y = RandomUniform<shape = [2, 3], low = -1.0, high = 3.0, seed = 7.0>()",
            "y = RandomUniformLike<seed = 1.0>(x)",
            "y = RandomNormal<shape = [7], mean = 2.0, scale = 0.5, seed = 3.0>()",
            "y = RandomNormalLike<seed = 5.0>(x)",
            "y = Dropout<seed = 4>(x, ratio, train)",
        ]:
            with self.subTest(body=body):
                model = parse(f"""g (float[n, 5] x, bool train) => (float[] y)
                    <float ratio = {{0.3}}> {{ {body} }}""")
                data_sets = [floats(3, 5), True], [floats(1, 5), False]
                self.assert_agrees(model, *data_sets, oracle=by_reference)

    def test_samples_have_their_distributions(self):
        model = parse("""g (float[1, 3] logits, float[20000] p) => (bool[3] a, bool[1] b)
            <int64 depth = {3}, float[2] hot = {0, 1}, int64[2] axes = {0, 1},
             float[3] odds = {0.25, 0.0, 0.75}, float error = {0.02}> {
            drawn = Multinomial<sample_size = 20000, dtype = 7>(logits)
            marks = OneHot(drawn, depth, hot)  shares = ReduceMean<keepdims = 0>(marks, axes)
            d = Sub(shares, odds)  e = Abs(d)  a = Less(e, error)
            hits = Bernoulli(p)  f = Sub(hits, p)  g = ReduceMean(f)  h = Abs(g)  b = Less(h, error)
            }""")
        inputs = [np.float32([[0, -np.inf, np.log(3)]]), np.full(20000, 0.2, np.float32)]
        self.assert_agrees(model, inputs, oracle=giving(np.ones(3, bool), np.ones(1, bool)))

    def test_each_node_and_iteration_draws_other_numbers(self):
        model = parse("""g (int64 n) => (int64 distinct) {
            all = Loop(n, "") <body = b (int64 i, bool c) => (bool c, double[2] pair) {
                u = RandomUniform<shape = [1], dtype = 11>()
                v = RandomUniform<shape = [1], dtype = 11>()  pair = Concat<axis = 0>(u, v) }>
            values = Unique(all)  distinct = Size(values) }""")
        self.assert_agrees(model, [ints(10)], oracle=giving(ints(20)))


class ControlFlow(ModelCase):
    def test_a_carried_value_grows_and_a_nested_branch_reads_the_top_graph(self):
        model = parse("""g (float[2] x, int64 n) => (float[?] y, int64[?] steps)
            <bool go = {1}, int64 two = {2}, float[1] w = {3}> {
            y, steps = Loop(n, go, x) <body = b (int64 i, bool c, float[?] v)
                    => (bool more, float[?] longer, int64 step) {
                early = Less(i, two)
                part = If(early) <then_branch = t () => (float[?] p) { p = Mul(x, w) },
                                  else_branch = e () => (float[?] q) { q = ReduceSum(v) }>
                longer = Concat<axis = 0>(v, part)  step = Size(v)  more = Identity(c) }> }""")
        self.assert_agrees(model, *([floats(2), ints(n)] for n in [4, 0, 1]))

    def test_a_carried_value_changes_rank_until_the_condition_fails(self):
        model = parse("""g (float[2] x) => (float[] y) <bool go = {1}, int64[1] front = {0}> {
            y = Loop("", go, x) <body = b (int64 i, bool c, float[] v) => (bool more, float[] w) {
                w = Unsqueeze(v, front)  two = Constant<value_int = 2>()
                more = Less(i, two) }> }""")
        self.assert_agrees(model, [floats(2)], oracle=giving(floats(2).reshape(1, 1, 1, 2)))

    def test_scan_axes_and_directions(self):
        model = parse("""g (float[2] start, float[2, n] x, float[n, 2] z)
                => (float[] s, float[] y) {
            s, y = Scan(start, x, z) <num_scan_inputs = 2, scan_input_axes = [-1, 0],
                scan_input_directions = [1, 0], scan_output_axes = [1],
                scan_output_directions = [1],
                body = b (float[2] sum, float[2] p, float[2] q) => (float[2] next, float[2] out) {
                    m = Mul(p, q)  next = Add(sum, m)  out = Sub(next, start) }> }""")
        self.assert_agrees(model, *([floats(2), floats(2, n), floats(n, 2)] for n in [3, 1]))

    def test_a_branch_that_does_not_fit_the_sizes_need_not_run(self):
        model = parse("""g (float[6] x, bool odd) => (float[] y) <int64[2] s = {2, 2}> {
            y = If(odd) <then_branch = t () => (float[] a) { a = Reshape(x, s) },
                         else_branch = e () => (float[] b) { b = Neg(x) }> }""")
        self.assert_agrees(model, [floats(6), False], oracle=giving(-floats(6)))
        self.assert_run_fails(model, [floats(6), True], "Reshape")

    def test_sequences_and_optionals_inside_a_graph(self):
        model = parse("""g (float[3, n] x, bool c) => (float[] y, int64 count, bool has)
            <int64 last = {-1}, int64 one = {1}> {
            rows = SplitToSequence<keepdims = 0>(x)  row = SequenceAt(rows, last)
            more = SequenceInsert(rows, row, one)  fewer = SequenceErase(more)
            mapped = SequenceMap(fewer, row) <body = m (float[n] p, float[n] q) => (float[n] r)
                { r = Mul(p, q) }>
            picked = If(c) <then_branch = t () => (seq(float[n]) a) { a = Identity(mapped) },
                            else_branch = e () => (seq(float[n]) b) { b = Identity(rows) }>
            maybe = Optional(picked)  has = OptionalHasElement(maybe)
            got = OptionalGetElement(maybe)
            y = ConcatFromSequence<axis = 1, new_axis = 1>(got)  count = SequenceLength(more) }""")
        self.assert_agrees(model, [floats(3, 2), True], [floats(3, 5), False])

    def test_a_loop_that_reads_one_sequence_and_appends_to_another(self):
        text = """g (float[ROWS, n] x) => (float[] y, float[] sums)
            <bool go = {1}, int64 zero = {0}> {
            sizes = Shape(x)  trips = Gather(sizes, zero)  empty = SequenceEmpty()
            rows = SequenceConstruct(x, x, x)
            list, sums = Loop(trips, go, empty) <body = b (int64 i, bool c, seq(float[]) before)
                    => (bool more, seq(float[]) after, float[] sum) {
                whole = SequenceAt(rows, i)  row = Gather(whole, i)  sum = ReduceSum(row)
                after = SequenceInsert(before, row, zero)  more = Identity(c) }>
            y = ConcatFromSequence<axis = 0>(list) }"""
        self.assert_agrees(parse(text.replace("ROWS", "3")), [floats(3, 2)], [floats(3, 5)])
        self.assert_agrees(parse(text), [floats(3, 2)], [floats(2, 5)])

    def test_functions_with_attribute_references_defaults_and_absent_inputs(self):
        text = """g (float[n] x) => (float[n] y, float[n] z) <float top = {0.5}> {
                y = my.Outer<slope = 0.25>(x, top)  z = my.Outer(y) }
            <domain: "my", opset_import: ["": 21, "my": 1]>
            Outer <slope: float = 2.0> (a, high) => (c) { b = my.Inner<k: float = @slope>(a)
                c = Clip(b, "", high) }
            <domain: "my", opset_import: ["": 21]>
            Inner <k, unset> (a) => (c) { b = LeakyRelu<alpha: float = @k>(a)
                c = Elu<alpha: float = @unset>(b) }"""
        self.assert_agrees(parse(text, domains=', "my": 1'), [floats(9)])


class SequencesOfOpenLength(ModelCase):
    def test_split_and_joined_along_every_axis(self):
        splits = ["<axis = {}>(x)", "<axis = {}, keepdims = 0>(x)", "<axis = {}>(x, two)"]
        for split, axis in itertools.product(splits, [0, 1, -1]):
            joins = [(axis, 0)] if "two" in split else [(0, 0), (-1, 0), (1, 1), (-1, 1), (-3, 1)]
            lines = [
                f"y{i} = ConcatFromSequence<axis = {at}, new_axis = {new}>(parts)"
                for i, (at, new) in enumerate(joins)
            ]
            outputs = ", ".join(f"float[] y{i}" for i in range(len(joins)))
            model = parse(f"""g (float[a, b, c] x, int64 at) => ({outputs}, float[] one, int64 n)
                <int64 two = {{2}}> {{ parts = SplitToSequence{split.format(axis)}
                one = SequenceAt(parts, at)  n = SequenceLength(parts)  {" ".join(lines)} }}""")
            with self.subTest(split=split, axis=axis):
                data_sets = [floats(3, 4, 5), ints(1)], [floats(1, 3, 1), ints(-1)]
                self.assert_agrees(model, *data_sets)
        self.assert_run_fails(model, [floats(1, 1, 2), ints(1)], "out of range")

    def test_unbind_as_pytorch_exports_it(self):
        for rows in ["3", "n"]:
            model = parse(f"""g (float[{rows}, 2] x) => (float[] y) <int64 one = {{1}}> {{
                parts = SplitToSequence<keepdims = 0>(x, one)  y = SequenceAt(parts, one) }}""")
            self.assert_agrees(model, [floats(3, 2)])

    def test_a_loop_that_repeats_each_part_by_its_own_count(self):
        model = parse("""g (int32[2, n] x, int64[k] lengths) => (int32[] y, int64[] z)
            <bool go = {1}, int64[1] first = {0}> {
            parts = SplitToSequence<axis = 1>(x, lengths)  trips = SequenceLength(parts)
            empty = SequenceEmpty<dtype = 6>()
            list, z = Loop(trips, go, empty) <body = b (int64 i, bool c, seq(int32[]) before)
                    => (bool more, seq(int32[]) after, int64 count) {
                part = SequenceAt(parts, i)  times = Unsqueeze(i, first)
                one = Constant<value_ints = [1]>()  repeats = Concat<axis = 0>(one, times)
                tiled = Tile(part, repeats)  after = SequenceInsert(before, tiled)
                count = SequenceLength(after)  more = Identity(c) }>
            y = ConcatFromSequence<axis = 1>(list) }""")
        x = np.arange(12, dtype=np.int32).reshape(2, 6)
        self.assert_agrees(model, [x, ints([1, 2, 0, 3])], [x, ints([2, 4])], [x, ints([6])])

    def test_appending_while_and_where_the_data_says(self):
        text = """g (float[n] x) => (float[] y) <int64 most = {9}, float half = {0.5}> {
            start = SequenceConstruct(x)  top = ReduceMax<keepdims = 0>(x)  go = Greater(top, half)
            v, list = Loop(TRIPS, go, x, start) <body = b (int64 i, bool c, float[] old,
                    seq(float[]) before) => (bool more, float[] new, seq(float[]) after) {
                new = Mul(old, half)  peak = ReduceMax<keepdims = 0>(new)
                more = Greater(peak, half)
                after = If(more) <
                    then_branch = t () => (seq(float[]) p) { p = SequenceInsert(before, new) },
                    else_branch = e () => (seq(float[]) q) { q = Identity(before) }> }>
            y = ConcatFromSequence<axis = 0, new_axis = 1>(list) }"""
        for trips in ["most", '""']:
            data_sets = [np.float32([9, 1])], [np.float32([0.1])], [np.float32([1, 2, 3])]
            self.assert_agrees(parse(text.replace("TRIPS", trips)), *data_sets)


if __name__ == "__main__":
    unittest.main()
