"""Quantised ONNX gives ONNX Runtime's results, and runs on the integer kernels."""

import itertools
import json
import unittest

import commands
from nn_test import OpCase, build, bytes_of, f32, floats, i32, np

BYTES = [np.uint8, np.int8]


def middle(dtype, offsets):
    return (np.array(offsets) + (128 if dtype == np.uint8 else 0)).astype(dtype)


class Integer(OpCase):
    """ONNX Runtime's uint8 by int8 kernels saturate, so such weights keep to 7 bits here."""

    def weights(self, dtype, *sizes):
        return bytes_of(dtype, *sizes) // (2 if dtype == np.int8 else 1)

    def check_on(self, kernel, body, inputs, constants, **settings):
        model = build(body, inputs, constants)
        for port, array in zip(model.graph.input, inputs.values(), strict=True):
            for dim, size in zip(port.type.tensor_type.shape.dim[1:], array.shape[1:], strict=True):
                dim.dim_value = size
        with self.subTest(body=body, dtypes=[a.dtype for a in (inputs | constants).values()]):
            self.assert_agrees(model, list(inputs.values()), **settings)
            trace = self.scratch / "trace.json"
            commands.run("npu-run", self.save(model) / "model.onnx", "--profile", trace)
            steps = json.loads(trace.read_text())["traceEvents"]
            self.assertIn(kernel, [step["cat"] for step in steps])
            self.assertFalse([step for step in steps if step["args"]["reference"]])

    def test_qdq(self):
        """The scales are powers of two, so no order of the sums moves a tie."""
        rounded = "q = QuantizeLinear(p, t, u) y = DequantizeLinear(q, t, u)"
        for kinds, count in itertools.product(itertools.product(BYTES, BYTES), [(), (5,)]):
            constants = {
                "s": f32(1 / 32),
                "z": middle(kinds[0], -9),
                "ws": f32([1, 2, 4, 2, 1] if count else 1) / 256,
                "wz": middle(kinds[1], [3, 0, -4, 1, 0] if count else 2),
                "b": i32([900, -70, 0, 4000, 5]),
                "t": f32(1 / 8),
                "u": middle(kinds[0], 11),
            }
            constants["bs"] = constants["s"] * constants["ws"]
            for kernel, product, x, w, axis in [
                ("conv", "Conv<pads = [1, 0, 1, 2]>(a, v, c)", (2, 6, 5, 4), (5, 6, 3, 2), 0),
                ("matmul", "Gemm<transB = 1>(a, v, c)", (3, 22), (5, 22), 0),
                ("matmul", "MatMul(a, v)", (2, 3, 22), (22, 5), 1),
            ]:
                body = f"""k = QuantizeLinear(x, s, z) a = DequantizeLinear(k, s, z)
                    v = DequantizeLinear<axis = {axis}>(w, ws, wz)
                    c = DequantizeLinear<axis = 0>(b, bs) p = {product} {rounded}"""
                weights = {"w": bytes_of(kinds[1], *w)}
                self.check_on(f"int8_{kernel}", body, {"x": floats(*x)}, constants | weights)

    def test_qlinear_conv(self):
        for dtype, (kernel, group, w) in itertools.product(
            BYTES, [("int8_conv", 2, (32, 4, 3, 3)), ("int8_depthwise", 8, (8, 1, 3, 3))]
        ):
            constants = {
                "s": f32(0.031),
                "z": middle(dtype, -20),
                "w": self.weights(dtype, *w),
                "ws": np.abs(floats(w[0])) / 99,
                "wz": middle(dtype, 0),
                "t": f32(0.37),
                "b": i32(floats(w[0]) * 999),
            }
            settings = f"<group = {group}, pads = [1, 1, 1, 1]>"
            body = f"""q = QLinearConv{settings}(x, s, z, w, ws, wz, t, z, b)
                y = MaxPool<kernel_shape = [2, 2]>(q)"""
            self.check_on(kernel, body, {"x": bytes_of(dtype, 2, 8, 6, 5)}, constants)

    def test_conv_integer(self):
        constants = {"w": bytes_of(np.uint8, 7, 5, 3, 3), "z": np.uint8(7), "wz": np.uint8(140)}
        body = "y = ConvInteger<pads = [1, 1, 0, 0], strides = [2, 1]>(x, w, z, wz)"
        self.check_on("int8_conv", body, {"x": bytes_of(np.uint8, 2, 5, 6, 6)}, constants)

    def test_dynamic_products(self):
        dynamic = "q, s, z = DynamicQuantizeLinear(x)"
        for dtype, body in itertools.product(
            BYTES,
            [
                f"""{dynamic} i = MatMulInteger(q, w, z, wz) f = Cast<to = 1>(i)
                    m = Mul(s, ws) p = Mul(f, m) y = Add(p, b)""",
                f"{dynamic} y = com.microsoft.MatMulIntegerToFloat(q, w, s, ws, z, wz, b)",
                "y = com.microsoft.DynamicQuantizeMatMul(x, w, ws, wz, b)",
            ],
        ):
            constants = {
                "w": self.weights(dtype, 300, 250),
                "ws": np.abs(floats(250)) / 99,
                "wz": middle(dtype, np.arange(250) % 7),
                "b": floats(250),
            }
            self.check_on("int8_matmul", body, {"x": floats(2, 3, 300)}, constants)

    def test_product_of_two_activations(self):
        inputs = {"a": bytes_of(np.uint8, 2, 5, 300), "b": bytes_of(np.uint8, 2, 300, 7)}
        constants = {"s": f32(0.02), "z": np.uint8(130), "t": f32(0.7)}
        self.check_on("int8_matmul", "y = QLinearMatMul(a, s, z, b, s, z, t, z)", inputs, constants)


if __name__ == "__main__":
    unittest.main()
