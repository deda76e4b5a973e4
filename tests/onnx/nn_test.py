"""The neural-network ops where ONNX's node tests leave off, mostly against ONNX Runtime."""

import itertools
import unittest

from model_case import (
    by_onnxruntime,
    by_reference,
    floats,
    giving,
    ints,
    np,
)
from op_case import OpCase, build, bytes_of, f32, i32


class Windows(OpCase):
    def check_images(self, body, constants=None, **options):
        more = [[floats(1, 4, height, 17 - height)] for height in (7, 8, 9)]
        self.check(body, {"x": floats(2, 4, 11, 12)}, constants, more=more, **options)

    def test_conv(self):
        weights = {"w": floats(6, 2, 3, 2), "b": floats(6)}
        for settings in [
            'auto_pad = "SAME_UPPER", strides = [2, 3]',
            'auto_pad = "SAME_LOWER", strides = [1, 2]',
            'auto_pad = "VALID", strides = [2, 1], dilations = [2, 3]',
            "pads = [0, 3, 2, 1], strides = [3, 2], dilations = [1, 2]",
        ]:
            self.check_images(f"y = Conv<group = 2, {settings}>(x, w, b)", weights)

    def test_early_image_ops(self):
        for body in [
            "y = Affine<alpha = 1.5, beta = -2.0>(x)",
            "y = ImageScaler<scale = 0.5, bias = [1.0, -2.0, 3.0, 0.25]>(x)",
            "y = Crop<border = [1, 2, 3, 0]>(x)",
            "y = Crop<border = [2, 1, 0, 0], scale = [3, 5]>(x)",
        ]:
            self.check_images(body, opset=8)

    def test_same_padding_is_never_negative(self):
        body = 'y = Conv<auto_pad = "SAME_LOWER", strides = [4, 5]>(x, w)'
        self.check_images(body, {"w": floats(3, 4, 1, 2)})

    def test_conv_in_one_and_three_dimensions(self):
        for op, kernel in itertools.product(["Conv", "ConvTranspose"], [[3], [2, 1, 3]]):
            inputs = {"x": floats(2, 3, *[5] * len(kernel)), "w": floats(3, 3, *kernel)}
            self.check(f"y = {op}<strides = {[2] * len(kernel)}>(x, w)", inputs)

    def test_conv_transpose(self):
        weights = {"w": floats(4, 3, 3, 4), "b": floats(6)}
        for settings in [
            'auto_pad = "SAME_UPPER", strides = [2, 3]',
            'auto_pad = "SAME_LOWER", strides = [2, 1]',
            'auto_pad = "VALID", strides = [4, 1], dilations = [1, 2]',
            "pads = [0, 3, 2, 1], strides = [3, 2], dilations = [2, 1], output_padding = [2, 1]",
        ]:
            self.check_images(f"y = ConvTranspose<group = 2, {settings}>(x, w, b)", weights)
        body = "y = ConvTranspose<group = 2, strides = [2, 2], output_shape = [8, 9]>(x, w, b)"
        self.check(body, {"x": floats(1, 4, 4, 4)}, weights)

    def test_pools(self):
        ops = [
            "y, y_at = MaxPool<storage_order = 0",
            "y, y_at = MaxPool<storage_order = 1",
            "y = AveragePool<count_include_pad = 0",
            "y = AveragePool<count_include_pad = 1",
            "y = LpPool<p = 3",
        ]
        windows = [
            'auto_pad = "SAME_UPPER", strides = [2, 1]',
            'auto_pad = "SAME_LOWER", strides = [3, 2]',
            'auto_pad = "VALID", strides = [3, 2], ceil_mode = 1',
            "pads = [1, 0, 2, 1], strides = [3, 2], ceil_mode = 1",
            "pads = [2, 1, 0, 1], strides = [2, 3], dilations = [2, 2], ceil_mode = 1",
        ]
        for op, window in itertools.product(ops, windows):
            self.check_images(f"{op}, kernel_shape = [3, 2], {window}>(x)")

    def test_global_pools(self):
        for op in ["GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool<p = 3>"]:
            self.check(f"y = {op}(x)", {"x": floats(2, 3, 2, 4, 5)})

    def test_unpooling_puts_maxima_back_where_they_were(self):
        window = "<kernel_shape = [2, 2], strides = [2, 2]>"
        self.check_images(f"m, i = MaxPool{window}(x) s = Shape(x) y = MaxUnpool{window}(m, i, s)")

    def test_deform_conv_with_groups(self):
        inputs = {"x": floats(2, 4, 6, 5), "o": floats(2, 24, 3, 5), "m": floats(2, 12, 3, 5)}
        body = """y = DeformConv<group = 2, offset_group = 2, strides = [2, 1], pads = [1, 1, 1, 1],
            dilations = [1, 2]>(x, w, o, b, m)"""
        self.check(body, inputs, {"w": floats(6, 2, 3, 2), "b": floats(6)}, opset=22)


class Resampling(OpCase):
    def test_resize(self):
        modes = ["nearest", "linear", "cubic"]
        transforms = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
        for mode, transform in itertools.product(modes, transforms):
            op = f'Resize<mode = "{mode}", coordinate_transformation_mode = "{transform}">'
            self.check(
                f'y = {op}(x, "", a) y2 = {op}(x, "", b) y3 = {op}(x, "", "", c)',
                {"x": floats(1, 2, 7, 10)},
                {"a": f32([1, 1, 1.5, 2]), "b": f32([1, 1, 0.5, 0.7]), "c": ints([1, 2, 1, 13])},
                more=[[floats(1, 2, 4, 9)]],
            )

    def test_resize_in_older_opsets(self):
        x = {"x": floats(1, 2, 5, 6)}
        for mode in ["nearest", "linear"]:
            body = f'y = Upsample<mode = "{mode}", scales = [1.0, 1.0, 2.0, 1.5]>(x)'
            self.check(body, x, opset=7)
            self.check(f'y = Upsample<mode = "{mode}">(x, s)', x, {"s": f32([1, 1, 3, 2])}, opset=9)
            self.check(f'y = Resize<mode = "{mode}">(x, s)', x, {"s": f32([1, 1, 0.6, 1.7])}, 10)
        body = 'y = Resize<coordinate_transformation_mode = "tf_half_pixel_for_nn">(x, e, e, s)'
        self.check(body, x, {"e": f32([]), "s": ints([1, 2, 8, 4])}, opset=11)

    def test_nearest_resize_keeps_every_bit(self):
        x = ints([2**62 + 1, -(2**60) - 3])
        self.check('y = Resize(x, "", s)', {"x": x}, {"s": f32([2])}, oracle=giving(x.repeat(2)))

    def test_grid_sample_far_outside(self):
        inputs = {"x": floats(2, 3, 4, 5), "g": 2 * floats(2, 6, 7, 2)}
        for mode, padding, corners in itertools.product(
            ["bilinear", "nearest", "bicubic"], ["zeros", "border", "reflection"], [0, 1]
        ):
            # Peers disagree on whether a cubic's centre is clamped as well as its taps.
            if (mode, padding) != ("bicubic", "border"):
                settings = f'mode = "{mode}", padding_mode = "{padding}", align_corners = {corners}'
                self.check(f"y = GridSample<{settings}>(x, g)", inputs, opset=16)

    def test_regions(self):
        x = floats(2, 3, 9, 8)
        boxes = f32([[0, 0, 14, 16], [3.2, 1.7, 9.1, 6.3], [5, 5, 5, 5], [-6, 8, 30, 25]])
        inputs = {"x": x, "r": boxes, "i": ints([1, 0, 0, 1])}
        body = "y = RoiAlign<output_height = 2, output_width = 3, spatial_scale = 0.5>(x, r, i)"
        for opset in [10, 16]:
            self.check(body, inputs, opset=opset)
        body = "y = MaxRoiPool<pooled_shape = [2, 3], spatial_scale = 0.5>(x, r)"
        self.check(body, {"x": x, "r": np.hstack([f32([[1], [0], [0], [1]]), boxes])})

    def test_a_region_outside_the_batch_is_an_error(self):
        inputs = {"x": floats(2, 1, 4, 4), "r": f32([[0, 0, 2, 2]]), "i": ints([2])}
        self.assert_run_fails(
            build("y = RoiAlign(x, r, i)", inputs), list(inputs.values()), "item 2"
        )

    def test_suppression_of_many_boxes_and_of_all(self):
        inputs = {"b": floats(2, 40, 4), "s": floats(2, 3, 40)}
        constants = {"n": ints([9]), "o": f32([0.2]), "t": f32([0.1])}
        nothing = [[inputs["b"], inputs["s"] - 9]]
        self.check("y = NonMaxSuppression(b, s, n, o, t)", inputs, constants, more=nothing)


class Products(OpCase):
    def test_einsum(self):
        for equation, *shapes in [
            ("bhqd,bhkd->bhqk", (2, 3, 4, 5), (2, 3, 6, 5)),
            ("bchw,bkc->bkhw", (2, 3, 4, 5), (2, 6, 3)),
            ("...ij,...jk", (2, 1, 3, 4), (5, 4, 2)),
            ("ij,jk,kl->li", (2, 3), (3, 4), (4, 5)),
            ("i,j->ij", (3,), (4,)),
            ("ij,ij->ij", (3, 4), (1, 4)),
            ("ij,ij->", (1, 4), (4, 1)),
            ("abc,cd->d", (2, 3, 4), (4, 5)),
            ("iji,j->ij", (3, 2, 3), (2,)),
            ("iii", (3, 3, 3)),
            ("a...B", (2, 3, 4, 5)),
            (",i->i", (), (3,)),
        ]:
            inputs = {
                f"x{i}": np.asarray(floats(*sizes, 1)[..., 0]) for i, sizes in enumerate(shapes)
            }
            body = f'y = Einsum<equation = "{equation}">({", ".join(inputs)})'
            self.check(body, inputs, oracle=giving(np.einsum(equation, *inputs.values())))

    def test_matmul_of_vectors_and_of_nothing(self):
        for left, right in [((4,), (4,)), ((4,), (2, 4, 3)), ((2, 3, 4), (4,)), ((2, 0), (0, 3))]:
            a, b = floats(*left), floats(*right)
            self.check("y = MatMul(a, b)", {"a": a, "b": b}, oracle=giving(a @ b))

    def test_integer_matmul_is_exact(self):
        a, b = ints([[2**40 + 1, 3]]), ints([[2**20 + 1], [5]])
        self.check("y = MatMul(a, b)", {"a": a, "b": b}, oracle=giving(a @ b))

    def test_gemm_ignores_the_bias_when_beta_is_zero(self):
        inputs = {"a": floats(2, 3), "b": floats(3, 4), "c": f32([np.nan])}
        self.check("y = Gemm<beta = 0.0>(a, b, c)", inputs, opset=7)

    def test_fused_matmul(self):
        body = "y = com.microsoft.FusedMatMul<alpha = 0.5, {}>(a, b)"
        for flags, left, right in [
            ("transA = 1", (2, 4, 3), (4, 5)),
            ("transB = 1", (2, 3, 4), (2, 5, 4)),
            ("transBatchA = 1, transBatchB = 1, transB = 1", (3, 2, 6, 4), (5, 2, 6, 4)),
        ]:
            self.check(body.format(flags), {"a": floats(*left), "b": floats(*right)})

    def test_determinant_with_pivoting_and_of_a_singular_matrix(self):
        x = np.stack([floats(5, 5), np.eye(5, dtype=np.float32)[::-1], np.ones((5, 5), np.float32)])
        x[1, [0, 1]] = x[1, [1, 0]]
        self.check("y = Det(x)", {"x": x}, oracle=giving(np.linalg.det(x)))


class Normalizations(OpCase):
    def test_older_opsets(self):
        x = {"x": floats(2, 4, 3)}
        for op, axis in itertools.product(["Softmax", "LogSoftmax", "Hardmax"], [0, 1, -1]):
            self.check(f"y = {op}<axis = {axis}>(x)", x, opset=11)
        for spatial, sizes in [(1, (4,)), (0, (4, 3))]:
            constants = dict(zip("sbmv", np.abs(floats(4, *sizes)), strict=True))
            self.check(
                f"y = BatchNormalization<spatial = {spatial}>(x, s, b, m, v)", x, constants, 7
            )
        constants = dict(zip("sb", floats(2, 2), strict=True))
        self.check(
            "y = GroupNormalization<num_groups = 2>(x, s, b)", x, constants, 18, by_reference
        )

    def test_non_spatial_batch_norm_with_vectors_is_per_channel(self):
        inputs, constants = (
            {"x": floats(2, 3, 3)},
            dict(zip("gbmv", abs(floats(4, 3)), strict=True)),
        )
        spatial = build("y = BatchNormalization(x, g, b, m, v)", inputs, constants)
        body = "y = BatchNormalization<spatial = 0>(x, g, b, m, v)"
        self.check(body, inputs, constants, 7, giving(*by_onnxruntime(spatial, inputs)))

    def test_lrn(self):
        self.check("y = LRN<size = 5, alpha = 2.0, beta = 0.5>(x)", {"x": floats(2, 7, 3, 2)})

    def test_ranks_that_only_the_run_reveals(self):
        inputs = {"x": floats(1, 2, 4, 3, 5), "axes": ints([0])}
        constants = dict(zip("sbmv", np.abs(floats(4, 4)), strict=True)) | {"w": floats(5)}
        for body in [
            "y = BatchNormalization(t, s, b, m, v)",
            "y = InstanceNormalization(t, s, b)",
            "y = GroupNormalization<num_groups = 2>(t, s, b)",
            "y, y_mean, y_scale = LayerNormalization(t, w)",
            "y = GlobalAveragePool(t)",
            "y = Hardmax<axis = 1>(t)",
            "y = QuantizeLinear(t, s)",
            "y = MaxPool<kernel_shape = [2, 2]>(t)",
        ]:
            self.check(f"t = Squeeze(x, axes) {body}", inputs, constants)

    def test_log_softmax_does_not_underflow(self):
        self.check("y = LogSoftmax(x)", {"x": f32([[0, -500, 300]])})


class Recurrences(OpCase):
    def operands(self, gates, directions):
        inputs = {"x": floats(5, 3, 4), "n": i32([5, 2, 0]), "h": floats(directions, 3, 6)}
        weights = {
            "w": floats(directions, gates * 6, 4),
            "r": floats(directions, gates * 6, 6) / 2,
            "b": floats(directions, gates * 12),
            "p": floats(directions, 18),
        }
        return inputs, weights

    def test_directions_and_lengths(self):
        cells = [
            (1, "y, y_h = RNN<{}>(x, w, r, b, n, h)"),
            (3, "y, y_h = GRU<{}>(x, w, r, b, n, h)"),
            (3, "y, y_h = GRU<{}, linear_before_reset = 1, clip = 0.7>(x, w, r, b, n, h)"),
            (4, "c = Neg(h) y, y_h, y_c = LSTM<{}>(x, w, r, b, n, h, c, p)"),
            (4, "y, y_h, y_c = LSTM<{}, input_forget = 1, clip = 0.7>(x, w, r, b, n, h)"),
        ]
        for (gates, body), direction in itertools.product(cells, ["reverse", "bidirectional"]):
            settings = f'hidden_size = 6, direction = "{direction}"'
            self.check(body.format(settings), *self.operands(gates, 1 + (direction != "reverse")))

    def test_activations_take_their_parameters_in_order(self):
        body = """y, y_h, y_c = LSTM<hidden_size = 6, direction = "bidirectional",
            activations = ["HardSigmoid", "Softsign", "LeakyRelu", "Sigmoid", "ScaledTanh", "Elu"],
            activation_alpha = [0.3, 0.1, 0.8, 0.6], activation_beta = [0.4, 1.5]
            >(x, w, r, b, n, h)"""
        self.check(body, *self.operands(4, 2))

    def test_batch_first_is_the_transposed_form(self):
        inputs, weights = self.operands(3, 2)
        body = """y, y_h = GRU<hidden_size = 6, direction = "bidirectional",
            layout = {}>(x, w, r, b, n, h)"""
        y, last = by_onnxruntime(build(body.format(0), inputs, weights), inputs)
        inputs |= {name: inputs[name].swapaxes(0, 1) for name in "xh"}
        expected = giving(y.transpose(2, 0, 1, 3), last.swapaxes(0, 1))
        self.check(body.format(1), inputs, weights, oracle=expected)

    def test_a_length_beyond_the_sequence_is_an_error(self):
        inputs, weights = self.operands(1, 1)
        model = build("y = RNN<hidden_size = 6>(x, w, r, b, n, h)", inputs, weights)
        self.assert_run_fails(model, [inputs["x"], i32([1, 6, 1]), inputs["h"]], "length 6")


class Signals(OpCase):
    def test_dft_of_any_length(self):
        x = floats(2, 7, 3, 2)
        for length, inverse in itertools.product([1, 5, 7, 12, 35], [0, 1]):
            y = (np.fft.ifft if inverse else np.fft.fft)(x[..., 0] + 1j * x[..., 1], length, axis=1)
            expected = giving(np.stack([y.real, y.imag], -1).astype(np.float32))
            body = f"y = DFT<inverse = {inverse}>(x, n)"
            self.check(body, {"x": x}, {"n": ints(length)}, opset=17, oracle=expected)

    def test_the_phase_of_a_constant_frame_is_a_number(self):
        body = """s = STFT(x, step, w)  re, im = Split<axis = -1, num_outputs = 2>(s)
            q = Div(im, re)  phase = Atan(q)  y = IsNaN(phase)"""
        x = np.repeat(floats(200, 1, 1), 20, axis=1)
        window = f32(0.5 - 0.5 * np.cos(np.arange(20) * np.pi / 10))
        expected = giving(np.zeros((200, 1, 11, 1), bool))
        self.check(body, {"x": x}, {"step": ints(5), "w": window}, oracle=expected)

    def test_hamming_window_has_its_opsets_coefficients(self):
        size, periodic = {"n": i32(10)}, np.cos(np.arange(10) * np.pi / 5)
        for opset, attributes, alpha, beta in [
            (17, "", 25 / 46, 21 / 46),
            (28, "", 25 / 46, 21 / 46),
            (29, "", 0.54, 0.46),
            (29, "<alpha = 0.6, beta = 0.3>", 0.6, 0.3),
        ]:
            expected = giving(f32(alpha - beta * periodic))
            self.check(f"y = HammingWindow{attributes}(n)", size, None, opset, expected)

    def test_stft_of_open_length(self):
        body = "w = HannWindow(n) y = STFT(x, step, w, n)"
        constants = {"step": ints(3), "n": ints(8)}
        self.check(body, {"x": floats(2, 21, 1)}, constants, more=[[floats(1, 8, 1)]])


class Quantization(OpCase):
    def test_last_block_may_be_short(self):
        constants = {"s": np.abs(floats(3, 2)) / 20, "z": bytes_of(np.int8, 3, 2) // 4}
        settings = "<axis = 0, block_size = 3>"
        body = f"y = QuantizeLinear{settings}(x, s, z) y2 = DequantizeLinear{settings}(y, s, z)"
        self.check(body, {"x": floats(7, 2)}, constants)

    def test_integer_matmul_on_either_side_of_float32s_range(self):
        for depth in [258, 259, 2001]:
            a = np.full((2, depth), 255, np.uint8)
            a[1] = bytes_of(np.uint8, depth)
            b = np.stack([np.full(depth, 127, np.int8), bytes_of(np.int8, depth)], 1)
            zeros = np.array([-128, 3], np.int8)
            expected = giving(a.astype(np.int32) @ (b.astype(np.int32) - zeros))
            body = 'y = MatMulInteger(a, b, "", z)'
            self.check(body, {"a": a}, {"b": b, "z": zeros}, oracle=expected)

    def test_products_with_a_scale_for_each_channel_saturate(self):
        constants = {
            "xs": f32(0.5),
            "xz": np.uint8(120),
            "ws": f32([1 / 32, 1 / 64, 1 / 256]),
            "wz": np.full(3, 130, np.uint8),
            "s": f32(1),
            "z": np.uint8(100),
        }
        body = "y = QLinearMatMul(x, xs, xz, w, ws, wz, s, z)"
        self.check(
            body, {"x": bytes_of(np.uint8, 2, 4, 9)}, constants | {"w": bytes_of(np.uint8, 9, 3)}
        )
        constants |= {"w": bytes_of(np.uint8, 3, 2, 3, 3), "b": i32([900, -700, 5])}
        body = "y = QLinearConv<pads = [1, 1, 1, 1]>(x, xs, xz, w, ws, wz, s, z, b)"
        self.check(body, {"x": bytes_of(np.uint8, 1, 2, 5, 4)}, constants)

    def test_dynamic_quantization_of_zeros(self):
        self.check("y, y_s, y_z = DynamicQuantizeLinear(x)", {"x": np.zeros(3, np.float32)})


class MicrosoftQuantization(OpCase):
    def setUp(self):
        super().setUp()
        self.constants = {"s": f32(0.031), "z": np.uint8(120), "t": f32(0.0173), "u": np.uint8(101)}

    def test_ops_between_two_scales(self):
        inputs = {"a": bytes_of(np.uint8, 2, 3, 4, 5), "b": bytes_of(np.uint8, 2, 3, 4, 5)[::-1]}
        for call in [
            "QLinearAdd(a, s, z, b, t, u, s, u)",
            "QLinearMul(a, s, z, b, t, u, s, z)",
            "QLinearSigmoid(a, s, z, t, u)",
            "QLinearLeakyRelu<alpha = 0.2>(a, s, z, t, u)",
            "QLinearAveragePool<kernel_shape = [3, 3], pads = [1, 0, 0, 1]>(a, s, z, t, u)",
            "QLinearGlobalAveragePool(a, s, z, t, u)",
            "QLinearConcat<axis = 1>(t, u, a, s, z, b, t, u)",
            "QLinearWhere(c, a, s, z, b, t, u, t, z)",
            "DequantizeLinear(a, s, z)",
        ]:
            self.check(f"y = com.microsoft.{call}", inputs | {"c": floats(5) > 0}, self.constants)
        body = "y = com.microsoft.QuantizeLinear(x, s, z)"
        self.check(body, {"x": floats(9)}, self.constants | {"z": np.int16(-7)})

    def test_softmax_has_its_opsets_meaning(self):
        inputs, constants = {"a": bytes_of(np.uint8, 2, 3, 4)}, self.constants | {"t": f32(1 / 256)}
        constants["u"] = np.uint8(0)
        for opset in [12, 13]:
            body = f"y = com.microsoft.QLinearSoftmax<axis = 1, opset = {opset}>(a, s, z, t, u)"
            plain = "d = DequantizeLinear(a, s, z) p = Softmax<axis = 1>(d)"
            plain = build(f"{plain} y = QuantizeLinear(p, t, u)", inputs, constants, opset)
            self.check(body, inputs, constants, oracle=giving(*by_onnxruntime(plain, inputs)))

    def test_softmax_is_along_the_last_axis_by_default_in_every_opset(self):
        inputs = {"a": bytes_of(np.uint8, 2, 3, 4)}
        constants = self.constants | {"t": f32(1 / 256), "u": np.uint8(0)}
        plain = "d = DequantizeLinear(a, s, z) p = Softmax(d) y = QuantizeLinear(p, t, u)"
        expected = giving(*by_onnxruntime(build(plain, inputs, constants), inputs))
        for opset in [11, 13]:
            body = f"y = com.microsoft.QLinearSoftmax<opset = {opset}>(a, s, z, t, u)"
            self.check(body, inputs, constants, oracle=expected)

    def test_gemm(self):
        constants = self.constants | {
            "w": bytes_of(np.uint8, 4, 5),
            "ws": f32([1, 2, 3, 4]) / 999,
            "wz": np.uint8([128, 100, 150, 130]),
            "c": i32([900, -70, 0, 4000]),
        }
        for end in ["", ", t, u"]:
            body = f"y = com.microsoft.QGemm<alpha = 0.7, transB = 1>(a, s, z, w, ws, wz, c{end})"
            self.check(body, {"a": bytes_of(np.uint8, 3, 5)}, constants)

    def test_attention_and_embeddings(self):
        constants = self.constants | {"w": bytes_of(np.uint8, 8, 24), "b": floats(24)}
        body = "y = com.microsoft.QAttention<num_heads = 2>(a, w, b, t, t, m, z, u)"
        self.check(body, {"a": bytes_of(np.uint8, 2, 3, 8), "m": i32([3, 2])}, constants)
        constants |= dict(zip("gh", bytes_of(np.uint8, 2, 24), strict=True))
        operands = "i, i, w, w, w, g, h, m, s, t, s, t, s, z, u, u, z, u"
        inputs = {"i": i32([[1, 7, 0]]), "m": i32([[1, 1, 0]])}
        self.check(
            f"y, y_n = com.microsoft.QEmbedLayerNormalization({operands})", inputs, constants
        )

    def test_lstm_is_that_of_the_dequantized_weights(self):
        inputs = {"x": floats(5, 2, 4)}
        stored = {"w": bytes_of(np.int8, 2, 4, 12), "r": bytes_of(np.int8, 2, 3, 12)}
        settings = 'hidden_size = 3, direction = "bidirectional"'
        for scale in [f32([0.01, 0.02]), abs(floats(2, 12)) / 100]:
            real = {k: (v * scale.reshape(2, 1, -1)).transpose(0, 2, 1) for k, v in stored.items()}
            plain = build(f"y, y_h = LSTM<{settings}>(x, w, r)", inputs, real)
            operands = 'x, w, r, "", "", "", "", "", s, z, s, z'
            self.check(
                f"y, y_h = com.microsoft.DynamicQuantizeLSTM<{settings}>({operands})",
                inputs,
                stored | {"s": scale, "z": np.zeros(scale.shape, np.int8)},
                oracle=giving(*by_onnxruntime(plain, inputs)),
            )


class Transformers(OpCase):
    def test_causal_attention_after_a_past_of_open_length(self):
        def operands(new, past):
            q, (k, v) = floats(2, 4, new, 8), floats(2, 2, 2, new, 8)
            return [q, k, v, *floats(2, 2, 2, past, 8)]

        inputs = dict(zip(["q", "k", "v", "pk", "pv"], operands(3, 5), strict=True))
        body = 'y, y_k, y_v = Attention<is_causal = 1>(q, k, v, "", pk, pv)'
        self.check(
            body, inputs, opset=23, more=[operands(1, 8), operands(4, 0)], oracle=by_reference
        )

    def test_a_soft_cap_reveals_no_hidden_key(self):
        inputs = dict(zip("qkv", floats(3, 1, 2, 4, 8), strict=True))
        self.check("y = Attention<is_causal = 1, softcap = 1.5>(q, k, v)", inputs, opset=23)

    def test_gelus(self):
        for call in ["Gelu(x)", "BiasGelu(x, b)", "FastGelu(x)", "FastGelu(x, b)", "QuickGelu(x)"]:
            self.check(f"y = com.microsoft.{call}", {"x": 3 * floats(2, 3, 5)}, {"b": floats(5)})

    def test_layer_norms(self):
        inputs = {"x": floats(2, 3, 8), "s": floats(1, 3, 8)}
        constants = dict(zip("gbc", floats(3, 8), strict=True))
        for body in [
            'y, "", "", y_sum = com.microsoft.SkipLayerNormalization(x, s, g, b, c)',
            "y = com.microsoft.SkipLayerNormalization<epsilon = 0.5>(x, s, g)",
            'y, "", "", y_sum = com.microsoft.SkipSimplifiedLayerNormalization(x, s, g, c)',
            "y, y_scale = SimplifiedLayerNormalization<epsilon = 0.5>(x, g)",
        ]:
            self.check(body, inputs, constants)

    def test_embeddings(self):
        inputs = {
            "t": i32([[1, 6, 3], [0, 2, 2]]),
            "s": i32([[0, 0, 1], [1, 1, 0]]),
            "m": i32([[1, 1, 1], [1, 0, 0]]),
            "p": i32([[4, 2, 0]]),
        }
        constants = {"tw": floats(7, 8), "pw": floats(5, 8), "sw": floats(2, 8)}
        constants |= dict(zip("gb", floats(2, 8) + 1, strict=True))
        op = "com.microsoft.EmbedLayerNormalization"
        self.check(f"y, y_n, y_sum = {op}(t, s, tw, pw, sw, g, b, m, p)", inputs, constants)
        self.check(f'y, y_n = {op}(t, "", tw, pw, "", g, b)', inputs, constants)

    def masks(self, keys):
        triangles = np.tril(np.ones((2, 3, keys), np.int32), 1)
        return [i32([keys, 2]), i32([keys, 2, 1, 0]), triangles[0, :2], triangles]

    def test_packed_attention(self):
        x = floats(2, 3, 8)
        weights = {"w": floats(8, 24) / 2, "b": floats(24)}
        op = "com.microsoft.Attention<num_heads = 2"
        for mask in self.masks(3):
            self.check(f"y = {op}>(x, w, b, m)", {"x": x, "m": mask}, weights)
        body = f'y = {op}, qkv_hidden_sizes = [6, 6, 12], scale = 0.2>(x, w, b, "", "", a)'
        self.check(body, {"x": x, "a": floats(1, 2, 3, 3)}, weights)
        inputs = {"x": x, "m": self.masks(7)[2], "p": floats(2, 2, 2, 4, 4)}
        self.check(f"y, y_kv = {op}, unidirectional = 1>(x, w, b, m, p)", inputs, weights)

    def test_multi_head_attention(self):
        inputs = {"q": floats(2, 3, 8), "k": floats(2, 5, 8), "v": floats(2, 5, 12)}
        op = "com.microsoft.MultiHeadAttention<num_heads = 2"
        for mask in [self.masks(5)[index] for index in (0, 2, 3)]:
            masked = inputs | {"m": mask, "a": floats(2, 1, 3, 5)}
            self.check(f"y = {op}>(q, k, v, b, m, a)", masked, {"b": floats(28)})
        split = inputs | dict(zip("kv", floats(2, 2, 2, 5, 4), strict=True))
        self.check(f"y = {op}>(q, k, v, b)", split, {"b": floats(24)})
        cached = dict(zip("qkv", floats(3, 2, 3, 8), strict=True)) | {
            "pk": split["k"],
            "pv": split["v"],
        }
        self.check(f'y, y_k, y_v = {op}, unidirectional = 1>(q, k, v, "", "", "", pk, pv)', cached)

    def test_multi_head_attention_with_packed_operands(self):
        op = "y = com.microsoft.MultiHeadAttention<num_heads = 2>"
        packed = floats(2, 3, 2, 3, 4)
        plain = {name: packed[:, :, :, i].reshape(2, 3, 8) for i, name in enumerate("qkv")}
        expected = giving(*by_onnxruntime(build(f"{op}(q, k, v)", plain), plain))
        self.check(f"{op}(qkv)", {"qkv": packed}, oracle=expected)
        self.check(f"{op}(q, kv)", {"q": plain["q"], "kv": packed[:, :, :, 1:]}, oracle=expected)


class Refusals(OpCase):
    def test_each_names_its_cause(self):
        inputs = {"x": floats(2, 3, 8)}
        for body, cause in [
            ('y = Einsum<equation = "ij->i">(x)', "rank 3"),
            ('y = Einsum<equation = "ijk->z">(x)', "'z'"),
            ('y = Resize<mode = "area">(x, "", w)', "area"),
            ("y = com.microsoft.Attention<num_heads = 2, do_rotary = 1>(x, w)", "do_rotary"),
            ('y = RNN<activations = ["Swish"]>(x, w, w)', "swish"),
            ("y = Gemm(x, x)", "matrix"),
        ]:
            with self.subTest(body=body):
                self.assert_refused(build(body, inputs, {"w": floats(1, 8, 8)}), cause)


if __name__ == "__main__":
    unittest.main()
