"""The ops and lenient forms that ONNX Runtime's own tools write."""

import unittest

from model_case import by_onnxruntime, floats, giving, ints, np, parse
from op_case import OpCase, build, bytes_of, f32, i32


class Optimised(OpCase):
    def check_as(self, body, plain, inputs, constants=None):
        """For ops that ONNX Runtime runs only on a GPU: it is given their plain form."""
        oracle = lambda _, feeds: by_onnxruntime(build(plain, inputs, constants), feeds)  # noqa: E731
        self.check(body, inputs, constants, oracle=oracle)

    def test_fused_conv(self):
        weights = {"w": floats(4, 4, 3, 3), "b": floats(4)}
        for activation, numbers in [
            *((name, "") for name in ["Relu", "Sigmoid", "Tanh"]),
            ("LeakyRelu", ", activation_params = [0.3]"),
            ("Clip", ", activation_params = [-0.5, 2.0]"),
            ("HardSigmoid", ", activation_params = [0.3, 0.4]"),
        ]:
            settings = f'pads = [1, 1, 1, 1], activation = "{activation}"{numbers}'
            for operands in ["x, w", "x, w, b, x"]:
                body = f"y = com.microsoft.FusedConv<{settings}>({operands})"
                self.check(body, {"x": floats(2, 4, 7, 6)}, weights)

    def test_fused_gemm(self):
        weights = {"w": floats(5, 4), "b": floats(5)}
        for activation, numbers in [
            *((name, "") for name in ["Relu", "Sigmoid", "Tanh", "Softplus", "Softsign"]),
            *(
                (name, ", activation_alpha = 0.3")
                for name in ["LeakyRelu", "Elu", "ThresholdedRelu"]
            ),
            ("HardSigmoid", ", activation_alpha = 0.3, activation_beta = 0.4"),
            ("Selu", ", activation_alpha = 0.3, activation_gamma = 1.4"),
        ]:
            settings = f'transB = 1, alpha = 0.5, beta = 2.0, activation = "{activation}"{numbers}'
            self.check(
                f"y = com.microsoft.FusedGemm<{settings}>(x, w, b)", {"x": floats(3, 4)}, weights
            )

    def test_nhwc_conv(self):
        plain = """i = Transpose<perm = [0, 3, 1, 2]>(x) f = Transpose<perm = [0, 3, 1, 2]>(w)
            o = Conv<strides = [2, 1]>(i, f, b) y = Transpose<perm = [0, 2, 3, 1]>(o)"""
        weights = {"w": floats(5, 3, 2, 4), "b": floats(5)}
        body = "y = com.microsoft.NhwcConv<strides = [2, 1]>(x, w, b)"
        self.check_as(body, plain, {"x": floats(2, 7, 6, 4)}, weights)

    def test_group_norms(self):
        inputs = {"x": floats(2, 3, 5, 6), "skip": floats(2, 1, 1, 6)}
        weights = {"g": floats(6), "b": floats(6) + 1, "c": floats(6) * 2}
        norm = """i = Transpose<perm = [0, 3, 1, 2]>({0})
            n = GroupNormalization<num_groups = 2>(i, g, b) o = Transpose<perm = [0, 2, 3, 1]>(n)"""
        body = "y = com.microsoft.GroupNorm<groups = 2, activation = 1>(x, g, b)"
        self.check_as(body, norm.format("x") + " s = Sigmoid(o) y = Mul(o, s)", inputs, weights)
        body = "y, y2 = com.microsoft.SkipGroupNorm<groups = 2, activation = 0>(x, g, b, skip, c)"
        plain = f"s = Sum(x, skip, c) {norm.format('s')} y = Identity(o) y2 = Identity(s)"
        self.check_as(body, plain, inputs, weights)

    def test_biases(self):
        inputs, bias = {"x": floats(2, 3, 8)}, {"b": floats(8)}
        self.check_as("y = com.microsoft.BiasAdd(x, b, x)", "y = Sum(x, b, x)", inputs, bias)
        plain = "s = Add(x, b) l, r = Split<axis = 2, num_outputs = 2>(s) g = Gelu(r) y = Mul(l, g)"
        self.check_as("y = com.microsoft.BiasSplitGelu(x, b)", plain, inputs, bias)

    def test_relative_position_bias(self):
        """The distances at which T5's buckets begin, for 32 of them and a reach of 128."""
        table, ahead = floats(32, 3), np.arange(150) - np.arange(140)[:, None]
        one_way = [*range(17), 19, 21, 24, 27, 31, 35, 40, 46, 52, 59, 67, 77, 87, 99, 113]
        both_ways = [*range(9), 12, 16, 23, 32, 46, 64, 91]
        for is_bidirectional, buckets in enumerate(
            [
                np.searchsorted(one_way, np.maximum(-ahead, 0), "right") - 1,
                np.searchsorted(both_ways, abs(ahead), "right") - 1 + 16 * (ahead > 0),
            ]
        ):
            settings = f"max_distance = 128, is_bidirectional = {is_bidirectional}"
            self.check(
                f"y = com.microsoft.RelativePositionBias<{settings}>(t, q, k)",
                {"q": ints(140), "k": ints(150)},
                {"t": table},
                oracle=giving(table.reshape(1, 3, 32)[:, :, buckets]),
            )

    def test_an_empty_auto_pad_is_none(self):
        self.check(
            'y = Conv<auto_pad = "">(x, w)', {"x": floats(1, 2, 4, 4)}, {"w": floats(2, 2, 3, 3)}
        )

    def test_a_table_may_be_a_reshaped_weight(self):
        body = """t = Reshape(w, sizes)
            y = com.microsoft.GatherBlockQuantized<bits = 4, block_size = 32>(t, i, s)
            y2 = com.microsoft.MatMulNBits<K = 64, N = 8, block_size = 32,
                                           weight_prepacked = 0>(y, w, s)"""
        weights = {"w": bytes_of(np.uint8, 8, 2, 16), "sizes": ints([8, 32]), "s": floats(8, 2) / 8}
        self.check(body, {"i": ints([[4, 0, 7]])}, weights)

    def test_partial_rotary_with_tables_for_a_whole_head(self):
        body = (
            "y = com.microsoft.RotaryEmbedding<num_heads = 2, rotary_embedding_dim = 4>(x, i, c, s)"
        )
        inputs = {"x": floats(1, 3, 16), "i": ints([[2, 0, 8]])}
        self.check(body, inputs, {"c": floats(9, 4), "s": floats(9, 4) + 1})

    def test_quantized_images_with_their_channels_last(self):
        grid = {"s": f32(0.05), "z": np.uint8(120), "t": f32(4), "ws": f32(0.25), "wz": np.int8(0)}
        grid["w"] = bytes_of(np.int8, 5, 3, 3, 2)
        for body in [
            "QLinearConv<channels_last = 1, pads = [1, 0, 1, 0]>(x, s, z, w, ws, wz, t, z)",
            "NhwcMaxPool<kernel_shape = [2, 3], strides = [2, 1]>(x)",
            "QLinearAveragePool<channels_last = 1, kernel_shape = [3, 3]>(x, s, z, s, z)",
            "QLinearGlobalAveragePool<channels_last = 1>(x, s, z, s, z)",
        ]:
            inputs = {"x": bytes_of(np.uint8, 2, 7, 5, 3) // 2}
            self.check(f"y = com.microsoft.{body}", inputs, grid)

    def test_blocked_channels_are_refused_with_the_remedy(self):
        model = parse("g (float[4] x) => (y) { y = com.microsoft.nchwc.ReorderInput(x) }")
        self.assert_refused(model, "ORT_ENABLE_EXTENDED")

    def test_forerunners(self):
        inputs = {"x": floats(4, 3), "image": floats(1, 2, 4, 5), "grid": floats(1, 3, 2, 2)}
        numbers = {"w": floats(5, 3), "axis": i32(-1), "k": ints(1), "at": ints([[2], [0]])}
        numbers |= {"starts": ints([1, 0]), "ends": ints([3, -1])}
        for body in [
            "DynamicSlice(x, starts, ends)",
            "ParametricSoftplus<alpha = 0.5, beta = 3.0>(x)",
            "Scale<scale = 2.5>(x)",
            "ScaledTanh<alpha = 0.5, beta = 3.0>(x)",
            'com.microsoft.CDist<metric = "euclidean">(x, w)',
            'com.microsoft.CDist<metric = "sqeuclidean">(x, w)',
            "com.microsoft.ExpandDims(x, axis)",
            "com.microsoft.GatherND(x, at)",
            'com.microsoft.GridSample<mode = "bilinear", padding_mode = "border">(image, grid)',
            "com.microsoft.TransposeMatMul<alpha = 2.0, transB = 1>(x, w)",
            "com.microsoft.Trilu<upper = 0>(x, k)",
        ]:
            self.check(f"y = {body}", inputs, numbers, opset=9)

    def test_gates_of_hybrid_decoders(self):
        inputs = {"x": floats(2, 3, 8), "z": floats(2, 3, 8) ** 2, "g": floats(2, 3, 1)}
        weights = {"b": floats(8), "c": -abs(floats(8)) - 1, "s": floats(4)}
        for body in [
            "y = com.microsoft.GatedAdd(x, z, g)",
            "y = com.microsoft.GatedRMSNorm(x, s, z)",
            'y = com.microsoft.GatedRMSNorm<activation = "sigmoid", epsilon = 0.1>(x, b, z)',
            "y, y2 = com.microsoft.LinearAttentionGate(x, b, c, z)",
        ]:
            self.check(body, inputs, weights)

    def test_states_of_hybrid_decoders(self):
        body = (
            'y, y2 = com.microsoft.CausalConvWithState<activation = "silu", ndim = 1>(x, w, b, p)'
        )
        weights = {"w": floats(4, 1, 3), "b": floats(4)}
        self.check(body, {"x": floats(2, 4, 5), "p": floats(2, 4, 2)}, weights)
        for queries, keys, values in [(4, 2, 2), (2, 2, 4)]:
            heads = f"q_num_heads = {queries}, kv_num_heads = {values}"
            inputs = {"q": floats(2, 3, 4 * queries), "k": floats(2, 3, 4 * keys) / 3}
            inputs |= {"v": floats(2, 3, 5 * values), "p": floats(2, values, 4, 5)}
            inputs |= {"d": -abs(floats(2, 3, values)), "r": abs(floats(2, 3, values)) / 2}
            self.check(f"y, y2 = com.microsoft.LinearAttention<{heads}>(q, k, v, p, d, r)", inputs)

    def test_multimodal_rotary(self):
        positions = np.random.default_rng(0).integers(0, 9, (3, 2, 5))
        for layout, x in [(0, floats(2, 5, 40)), (1, floats(2, 2, 5, 20))]:
            settings = f"mrope_section = [5, 2, 1], mrope_layout = {layout}, num_heads = 2"
            op = f"com.microsoft.MRotaryEmbedding<{settings}, rotary_embedding_dim = 16>"
            tables = {"c": floats(9, 8), "s": floats(9, 8) + 1}
            self.check(f"y = {op}(x, i, c, s)", {"x": x, "i": positions}, tables)


if __name__ == "__main__":
    unittest.main()
