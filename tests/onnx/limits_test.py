"""Small files that ask for absurd ranks, sizes or memory are refused, and large sane ones run."""

import unittest

import commands
from model_case import ModelCase, floats, giving, ints, np, onnx, parse, write_data_set


def repeated(count, line):
    """`line` makes {next} from {last}. The first is t0."""
    return " ".join(line.format(last=f"t{i}", next=f"t{i + 1}") for i in range(count))


def with_constant(model, name, array):
    model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


class Ranks(ModelCase):
    def test_the_highest_rank_runs(self):
        sizes = (2, *[1] * 61, 3, 2)
        model = parse(f"""g (float{list(sizes)} x) => (float[] y) {{
            t = Transpose(x)  s = Softmax(t)  a = Add(s, x)  y = ReduceMax<keepdims = 0>(a) }}""")
        x = floats(*sizes)
        softmax = np.exp(x.T) / np.exp(x.T).sum(-1, keepdims=True)
        self.assert_agrees(model, [x], oracle=giving((softmax + x).max()))

    def test_higher_ranks_are_refused_wherever_they_arise(self):
        declared = parse(f"g (float{[1] * 65} x) => (float[] y) {{ y = Relu(x) }}")
        self.assert_refused(declared, "65 axes", "limit is 64")
        reshape = "g (float[1] x) => (float[] y) { y = Reshape(x, s) }"
        self.assert_refused(with_constant(parse(reshape), "s", ints([1] * 65)), "65 axes")
        self.assert_refused(with_constant(parse(reshape), "s", ints([1] * 99999)), "64")
        doubling = repeated(40, "{next} = Gather(two, {last})")
        text = f"g (int64[1, 1] t0, int64{[1] * 9} two) => (int64[] t40) {{ {doubling} }}"
        self.assert_refused(parse(text), "66 axes")

    def test_sampling_along_many_axes(self):
        text = f"g (float{[1] * 30} x, float{[1] * 29 + [28]} at) => (float[] y)"
        self.assert_refused(parse(text + " { y = GridSample(x, at) }"), "8 spatial axes")


class Sizes(ModelCase):
    def test_huge_declared_and_computed_sizes(self):
        for sizes in ([2**24, 2**24 + 1], [0, 2**62], [2**40, 2**40]):
            text = f"g (float{sizes} x) => (float[] y) {{ y = Relu(x) }}"
            self.assert_refused(parse(text), "2^48 elements")
            fill = parse("g () => (float[] y) { y = ConstantOfShape(s) }")
            self.assert_refused(with_constant(fill, "s", ints(sizes)), "overflows")

    def test_a_size_that_no_machine_holds_converts_and_fails_to_run(self):
        fill = parse("g () => (float[] y) { y = ConstantOfShape(s) }")
        self.assert_run_fails(with_constant(fill, "s", ints([2**23, 2**23])), [], "memory")

    def test_a_stride_whose_step_over_padded_rows_overflows(self):
        window = f"kernel_shape = [1, 2], dilations = [1, {2**30 - 8}]"
        window += f", pads = [0, {2**29}, 0, {2**29 - 8}]"
        model = parse(f"""g (float[1, 16, 8, 8] x) => (float[] y) {{
            y = MaxPool<{window}, strides = [{2**30}, 1]>(x) }}""")
        self.assert_run_fails(model, [floats(1, 16, 8, 8)], "overflows")

    def test_a_pool_with_a_vast_window_in_its_padding_lists_no_taps(self):
        window = f"kernel_shape = [1, {2**30 - 7}], pads = [0, {2**29}, 0, {2**29 - 8}]"
        model = parse(f"g (float[1, 16, 8, 8] x) => (float[] y) {{ y = MaxPool<{window}>(x) }}")
        plan = commands.run("npu-inspect", self.save(model) / "model.onnx", "--plan").stdout
        self.assertRegex(plan, "reference.*MaxPool|MaxPool.*reference")

    def test_a_sparse_tensor_that_nothing_backs(self):
        model = parse("g (float[1] x) => (float[] y) { y = Add(x, w) }")
        parts = (onnx.numpy_helper.from_array(part, "w") for part in (floats(1), ints([0])))
        model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [2**31]))
        self.assert_refused(model, "4 GiB")

    def test_a_formula_that_doubles_with_each_node(self):
        step = "p{next} = Slice({last}, a, z, a, s)  {next} = Concat<axis = 0>({last}, p{next})"
        model = parse(f"""g (float[n] t0) => (float[] t60)
            <int64[1] a = {{0}}, int64[1] z = {{{2**63 - 1}}}, int64[1] s = {{9}}>
            {{ {repeated(60, step)} }}""")
        self.assert_refused(model, "formula", "--shape")

    def test_shape_arithmetic_too_deep_to_follow_is_left_to_the_run(self):
        step = "q{next} = Div({last}, m)  {next} = Add(q{next}, n)"
        model = parse(f"""g (float[n] x, float[k] z) => (int64[] t200) {{
            n = Shape(x)  m = Shape(z)  t0 = Add(n, m)  {repeated(200, step)} }}""")
        self.assert_agrees(model, [floats(9), floats(2)])


class Folding(ModelCase):
    def test_constants_that_double_are_left_to_the_run(self):
        doubling = repeated(36, "{next} = Concat<axis = 0>({last}, {last})")
        model = parse(f"g () => (float[] t36) <float[1] t0 = {{1}}> {{ {doubling} }}")
        saved = self.scratch / "model.fb"
        done = commands.run("npu-convert", self.save(model) / "model.onnx", "-o", saved)
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertLess(saved.stat().st_size, 2**28)


class LongGraphs(ModelCase):
    def test_too_many_nodes(self):
        def field(number, payload):
            length = [len(payload) >> shift & 127 | 128 for shift in (0, 7, 14, 21)]
            return bytes([number << 3 | 2, *length, 0]) + payload

        self.assert_refused(field(7, b"\x0a\x00" * 2_000_001), "over 2000000 nodes")

    def test_many_sizes_that_depend_on_data(self):
        steps = repeated(6000, "{next} = Reshape(one, {last})")
        model = parse(f"g (int64[1] t0, int64[1] one) => (int64[] t6000) {{ {steps} }}")
        folder = self.save(model)
        write_data_set(folder / "test_data_set_0", [ints([1]), ints([1])], [ints([1])])
        self.assertEqual(commands.check_folder(folder, "fused"), "")

    def test_a_chain_of_views(self):
        views = repeated(20001, "{next} = Transpose({last})")
        model = parse(f"g (float[2, 3] x) => (float[] y) {{ t0 = Neg(x) {views} y = Neg(t20001) }}")
        folder = self.save(model)
        write_data_set(folder / "test_data_set_0", [floats(2, 3)], [floats(2, 3).T])
        self.assertEqual(commands.check_folder(folder, "fused", ["--no-rewrite"]), "")

    def test_more_open_sizes_than_are_searched(self):
        names = [f"x{i}" for i in range(400)]
        inputs = ", ".join(f"float[n{i % 300}] {name}" for i, name in enumerate(names))
        pairs = " ".join(f"s{i} = Mul(x{i}, x{i % 300})" for i in range(400))
        parts = ", ".join(f"s{i}" for i in range(200, 400))
        model = parse(f"g ({inputs}) => (float[] y) {{ {pairs} y = Concat<axis = 0>({parts}) }}")
        self.assert_agrees(model, *([floats(k + i % 300 % 7) for i in range(400)] for k in (2, 3)))


if __name__ == "__main__":
    unittest.main()
