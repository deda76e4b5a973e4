"""MoE and QMoE against ONNX Runtime's CPU, and weights in blocks that are decoded at load."""

import unittest

import commands
from model_case import by_onnxruntime, by_reference, floats, giving, np
from op_case import OpCase, build, bytes_of, fix_sizes

EXPERTS = 5
SWIGLU = 'activation_type = "swiglu", swiglu_fusion = 1'
CLAMPED = f"{SWIGLU}, swiglu_limit = 0.7, activation_alpha = 1.7, activation_beta = 1.0"


def tokens(hidden, *sizes):
    return {"x": floats(*sizes, hidden), "r": floats(int(np.prod(sizes)), EXPERTS)}


def layer_sizes(settings, hidden, inner):
    return {"1": (inner * (2 if "swiglu" in settings else 1), hidden), "2": (hidden, inner)}


def quantized_experts(settings, hidden, inner, bits, block):
    weights = {}
    for layer, (rows, depth) in layer_sizes(settings, hidden, inner).items():
        groups = (rows, depth // block) if block else (rows,)
        weights[f"w{layer}"] = bytes_of(np.uint8, EXPERTS, rows, depth * bits // 8)
        weights[f"s{layer}"] = floats(EXPERTS, *groups) / 2 ** (bits + 1)
        weights[f"b{layer}"] = floats(EXPERTS, rows)
        packed = -(-groups[-1] * bits // 8)
        weights[f"z{layer}"] = bytes_of(np.uint8, EXPERTS, *groups[:-1], packed)
    return weights


class Mixtures(OpCase):
    def check_floats(self, settings, inputs, biases=("b1", "b2"), more=()):
        weights = {}
        for layer, sizes in layer_sizes(settings, 12, 20).items():
            weights[f"w{layer}"] = floats(EXPERTS, *sizes) / 4
            weights[f"b{layer}"] = floats(EXPERTS, sizes[0])
        body = f"y = com.microsoft.MoE<{settings}>(x, r, w1, {biases[0]}, w2, {biases[1]})"
        self.check(body, inputs, weights, more=more)

    def test_activations(self):
        named = [f'activation_type = "{name}"' for name in ["relu", "gelu", "silu", "identity"]]
        for settings in [*named, SWIGLU, CLAMPED]:
            self.check_floats(f"k = 2, {settings}", tokens(12, 7))

    def test_routing(self):
        for k, normalizes in [(1, 0), (3, 1), (EXPERTS, 0)]:
            settings = f"k = {k}, normalize_routing_weights = {normalizes}"
            more = [list(tokens(12, 1, 1).values())]
            self.check_floats(settings, tokens(12, 2, 3), ('""', '""'), more)

    def test_equal_scores(self):
        self.check_floats("k = 2", {"x": floats(6, 12), "r": np.round(floats(6, EXPERTS) / 2)})

    def test_quantized_weights(self):
        for settings, hidden, inner, bits, block, zero_points in [
            (SWIGLU, 32, 48, 4, 0, False),
            (CLAMPED, 64, 32, 4, 32, False),
            (f"{SWIGLU}, accuracy_level = 4", 64, 32, 4, 32, False),
            (CLAMPED, 48, 32, 4, 16, True),
            (SWIGLU, 32, 16, 8, 0, True),
            (SWIGLU, 32, 16, 4, 0, True),
            (SWIGLU, 32, 16, 2, 0, False),
            (SWIGLU, 12, 20, 4, 0, False),
            ('activation_type = "silu"', 32, 48, 8, 0, False),
        ]:
            given = f"k = 2, expert_weight_bits = {bits}, {settings}"
            given += f", block_size = {block}" if block else ""
            rest = ', "", "", "", z1, z2' if zero_points else ""
            self.check(
                f"y = com.microsoft.QMoE<{given}>(x, r, w1, s1, b1, w2, s2, b2{rest})",
                tokens(hidden, 37),
                quantized_experts(settings, hidden, inner, bits, block),
                more=[list(tokens(hidden, 1).values())],
            )

    def test_shares_of_their_own(self):
        inputs = tokens(32, 4) | {"shares": abs(floats(EXPERTS, 4).T.copy())}
        for normalizes in range(2):
            settings = f"k = 2, normalize_routing_weights = {normalizes}, {SWIGLU}"
            operands = "x, r, w1, s1, b1, w2, s2, b2" + ', ""' * 6 + ", shares"
            body = f"y = com.microsoft.QMoE<{settings}>({operands})"
            self.check(body, inputs, quantized_experts(SWIGLU, 32, 16, 4, 0))

    def test_quantized_experts_stay_small(self):
        weights = quantized_experts(SWIGLU, 256, 256, 4, 64)
        body = f"y = com.microsoft.QMoE<k = 2, block_size = 64, {SWIGLU}>(x, r, w1, s1, b1, w2, s2)"
        model = build(body, tokens(256, 3), weights)
        fix_sizes(model, tokens(256, 3))
        folder = self.save(model)
        commands.run("npu-convert", folder / "model.onnx", "-o", folder / "model.fb")
        sizes = [(folder / name).stat().st_size for name in ["model.fb", "model.onnx"]]
        self.assertLess(sizes[0], 1.1 * sizes[1])
        plan = commands.run("npu-inspect", folder / "model.fb", "--plan").stdout
        self.assertEqual(plan.count("scaled_grouped_matmul"), 2)

    def test_refusals(self):
        weights = quantized_experts(SWIGLU, 32, 16, 4, 0)
        for settings, operands, words in [
            (f"k = 6, {SWIGLU}", "", "5 experts"),
            ('activation_type = "relu"', "", "hidden size of 32"),
            ('activation_type = "swiglu", swiglu_fusion = 2', "", "interleaved"),
            (f"expert_weight_bits = 3, {SWIGLU}", "", "3 bits"),
            (f'quant_type = "fp4", {SWIGLU}', "", "integer weights"),
            (SWIGLU, ", w1", "fc3"),
        ]:
            body = f"y = com.microsoft.QMoE<{settings}>(x, r, w1, s1, b1, w2, s2, b2{operands})"
            self.assert_refused(build(body, tokens(32, 3), weights), words)
        weights["s1"] = weights["s1"].T
        body = f"y = com.microsoft.QMoE<{SWIGLU}>(x, r, w1, s1, b1, w2, s2)"
        self.assert_refused(build(body, tokens(32, 3), weights), "must begin with [5,32]")


# The elements and bytes of a block.
GGUF = {
    "q1_0": (128, 18),
    "q2_0": (64, 18),
    "q4_0": (32, 18),
    "q4_1": (32, 20),
    "q5_0": (32, 22),
    "q5_1": (32, 24),
    "q8_0": (32, 34),
    "q8_1": (32, 36),
    "q2_k": (256, 84),
    "q3_k": (256, 110),
    "q4_k": (256, 144),
    "q5_k": (256, 176),
    "q6_k": (256, 210),
    "q8_k": (256, 292),
    "iq4_nl": (32, 18),
    "iq4_xs": (256, 136),
    "tq1_0": (256, 54),
    "tq2_0": (256, 66),
    "mxfp4": (32, 17),
    "nvfp4": (64, 36),
}


class BlockFormats(OpCase):
    def test_gguf(self):
        """Each block is divided by its largest element, or large scales would hide the others."""
        for name, (elements, size) in GGUF.items():
            unpack = f'DequantizePacked<format = "gguf:{name}", shape = [{{}}, {elements}]>(x)'
            blocks = bytes_of(np.uint8, 24, size)
            inputs = {"x": blocks.ravel()}
            with np.errstate(all="ignore"):
                model = build(f"y = {unpack.format(24)}", inputs, opset=29)
                largest = abs(by_reference(model, inputs)[0]).max(1, keepdims=True)
            usable = (np.isfinite(largest) & (largest > 0)).ravel()
            body = f"w = {unpack.format(usable.sum())}  y = Div(w, largest)"
            inputs = {"x": blocks[usable].ravel()}
            self.check(body, inputs, {"largest": largest[usable]}, 29, by_reference)

    def test_gguf_refusals(self):
        for settings, words in [
            ('format = "gguf:iq2_s", shape = [256]', "codebook"),
            ('format = "gguf:q4_0", shape = [2, 16]', "multiple of 32"),
            ('format = "gguf:q4_0", shape = [2, 32]', "packed bytes"),
        ]:
            body = f"y = DequantizePacked<{settings}>(x)"
            self.assert_refused(build(body, {}, {"x": bytes_of(np.uint8, 18)}, 29), words)

    def test_bitsandbytes(self):
        for kind, rows, depth, block in [(0, 8, 32, 16), (1, 7, 21, 32), (0, 3, 5, 64)]:
            op = f"com.microsoft.MatMulBnb4<quant_type = {kind}, N = {rows}, K = {depth}"
            weights = {
                "w": bytes_of(np.uint8, -(-rows * depth // 2)),
                "s": floats(-(-rows * depth // block)),
            }
            forward = f"y = {op}, block_size = {block}>(x, w, s)"
            self.check(forward, {"x": floats(2, 3, depth)}, weights)
            # Without transB, ONNX Runtime departs from the op's text, so it gives only the matrix.
            units, x = {"x": np.eye(depth, dtype=np.float32)}, floats(2, rows)
            [matrix] = by_onnxruntime(build(forward, units, weights), units)
            backward = forward.replace(">", ", transB = 0>")
            self.check(backward, {"x": x}, weights, oracle=giving(x @ matrix.T))

    def test_packed_weights_stay_small_in_the_file(self):
        bnb = """y = com.microsoft.MatMulBnb4<quant_type = 1, N = 512, K = 512,
                                              block_size = 64>(x, w, s)"""
        gguf = 'm = DequantizePacked<format = "gguf:q4_k", shape = [512, 512]>(w)  y = MatMul(x, m)'
        for body, count in [(bnb, 512 * 256), (gguf, 1024 * 144)]:
            weights = {"w": bytes_of(np.uint8, count), "s": floats(4096)}
            folder = self.save(build(body, {"x": floats(1, 512)}, weights, 29))
            commands.run("npu-convert", folder / "model.onnx", "-o", folder / "model.fb")
            self.assertLess((folder / "model.fb").stat().st_size, 1.3 * count)


if __name__ == "__main__":
    unittest.main()
