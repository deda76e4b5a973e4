"""Uses that ONNX Runtime refuses, and that broadcasting or wrapping would turn into numbers."""

import unittest

import commands
from model_case import by_onnxruntime, floats, ints, write_data_set
from op_case import OpCase, build, fix_sizes, i32

HEADS, HIDDEN = (2, 2, 3, 4), (2, 3, 8)


class InvalidUses(OpCase):
    def refuse(self, body, cause, opset=24, constants=None, **inputs):
        """With open sizes and with fixed ones, in every mode. A tuple is the shape of floats."""
        inputs = {name: floats(*a) if isinstance(a, tuple) else a for name, a in inputs.items()}
        model = build(body, inputs, constants, opset)
        with self.subTest(body=body, cause=cause):
            with self.assertRaisesRegex(Exception, "ONNXRuntimeError"):
                by_onnxruntime(model, inputs)
            for _ in range(2):
                folder = self.save(model)
                outputs = [floats(1)] * len(model.graph.output)
                write_data_set(folder / "test_data_set_0", inputs.values(), outputs)
                for mode in commands.MODES:
                    self.assertIn(cause, commands.check_folder(folder, mode), mode)
                fix_sizes(model, inputs)

    def test_onnx_attention(self):
        plain = "y = Attention(q, k, v)"
        self.refuse(plain, "the keys", q=HEADS, k=(1, 2, 3, 4), v=(1, 2, 3, 4))
        self.refuse(plain, "the values", q=HEADS, k=HEADS, v=(2, 1, 3, 4))
        self.refuse(plain, "heads", q=(2, 1, 3, 4), k=HEADS, v=HEADS)
        self.refuse("y = Attention(q, q, q, m)", "attn_mask", q=(1, 2, 3, 4), m=(2, 1, 3, 3))
        self.refuse("y = Attention<q_num_heads = 2>(q, q, q)", "rank 3", 25, q=HEADS)
        padded = 'y = Attention(q, q, q, "", "", "", n)'
        self.refuse(padded, "nonpad_kv_seqlen", q=HEADS, n=ints([2]))
        for length in [-1, 4]:
            self.refuse(padded, "out of range", q=HEADS, n=ints([2, length]))
        both = 'y, y_k, y_v = Attention(q, q, q, "", q, q, n)'
        self.refuse(both, "cannot be combined", q=HEADS, n=ints([2, 2]))

    def test_multi_head_attention(self):
        op = "y = com.microsoft.MultiHeadAttention<num_heads = 2>"
        self.refuse(f"{op}(x, k, k)", "the keys", x=HIDDEN, k=(1, 3, 8))
        self.refuse(f"{op}(x, k, k)", "key heads", x=HIDDEN, k=(2, 1, 3, 4))
        self.refuse(f"{op}(x, x, x, b)", "the bias", x=HIDDEN, b=(25,))
        self.refuse(f'{op}(x, x, x, "", "", a)', "attention_bias", x=HIDDEN, a=(2, 2, 1, 3))
        for mask in [[3], [3, 3, 0, 0], [[1, 1, 0]], [[1], [1]]]:
            self.refuse(f'{op}(x, x, x, "", m)', "the mask", x=HIDDEN, m=i32(mask))

    def test_packed_attention(self):
        body, w = "y = com.microsoft.Attention<num_heads = 2>(x, w, b, m)", {"w": floats(8, 24)}
        self.refuse(body, "the bias", constants=w, x=HIDDEN, b=(1,), m=i32([3, 3]))
        self.refuse(body, "the mask", constants=w, x=HIDDEN, b=(24,), m=i32([3, 3, 0]))
        self.refuse(body, "out of range", constants=w, x=HIDDEN, b=(24,), m=i32([3, -1]))

    def test_group_query_attention(self):
        op = "y, y_k, y_v = com.microsoft.GroupQueryAttention<num_heads = 1, kv_num_heads = 1>"
        body = f"{op}(q, k, k, p, p, last, total)"
        valid = {"q": (2, 1, 8), "k": (2, 1, 8), "p": (2, 1, 3, 8)}
        valid |= {"last": i32([3, 3]), "total": i32(4)}
        self.refuse(body, "seqlens_k", **valid | {"last": i32([3])})
        self.refuse(body, "new keys", **valid | {"k": (2, 2, 8), "p": (2, 1, 2, 8)})

    def test_rotary_embedding(self):
        table = {"c": floats(9, 2)}
        for body in [
            "y = com.microsoft.RotaryEmbedding(x, p, c, c)",
            "y = RotaryEmbedding(x, c, c, p)",
        ]:
            self.refuse(body, "index -1", constants=table, x=HEADS, p=ints([[0, -1, 1]] * 2))
            self.refuse(
                body, "position_ids", constants=table, x=(1, 2, 3, 4), p=ints([[0, 1, 2]] * 2)
            )
            self.refuse(body, "position_ids", constants=table, x=HEADS, p=ints([[0], [1]]))
        body = "y = RotaryEmbedding(x, c, s)"
        self.refuse(body, "sin_cache", x=HEADS, c=(2, 3, 2), s=(1, 3, 2))
        self.refuse(body, "cos_cache", x=HEADS, c=(2, 1, 2), s=(2, 1, 2))

    def test_normalizations(self):
        self.refuse("y = LayerNormalization(x, g)", "the scale", x=(1, 4), g=(3, 4))
        self.refuse("y = InstanceNormalization(x, g, g)", "the scale", x=HIDDEN, g=(1,))
        self.refuse("y = BatchNormalization(x, g, g, g, g)", "must be", x=HIDDEN, g=(1,))
        skip = "y = com.microsoft.SkipLayerNormalization(x, s, g)"
        self.refuse(skip, "skip", x=HIDDEN, s=(2, 1, 8), g=(8,))
        self.refuse(skip, "input 2", x=HIDDEN, s=HIDDEN, g=(1,))
        embed = 'y, y_n = com.microsoft.EmbedLayerNormalization(t, "", w, w, "", g, g)'
        self.refuse(embed, "index -1", t=i32([[0, -1]]), w=(5, 4), g=(4,))

    def test_operands_that_would_broadcast(self):
        self.refuse("y = Clip(x, low)", "min", x=(3,), low=(3,))
        self.refuse("y = Trilu(x, k)", "shape of k", x=(3, 3), k=ints([0, 1, 2]))
        self.refuse("y = Gemm(a, b, c)", "the bias C", a=(1, 3), b=(3, 2), c=(4, 2))
        self.refuse("y = com.microsoft.BiasGelu(x, b)", "the bias", x=HIDDEN, b=(1,))
        self.refuse("y = QuantizeLinear(x, s)", "input 1", x=(2, 1), s=(3,))
        self.refuse("y = QuantizeLinear(x, s)", "scalar or a vector", x=HIDDEN, s=(1, 3, 1))
        self.refuse("y = RNN<hidden_size = 2>(x, w, w)", "shape of W", x=(1, 1, 3), w=(1, 3, 3))
        self.refuse("y = EyeLike(x)", "the input", x=HIDDEN)
        self.refuse("y = OneHot(i, d, v)", "values", i=ints([1]), d=ints(2), v=(3,))
        self.refuse("y = STFT(x, n, w, n)", "the window", x=(1, 16, 1), n=ints(4), w=(1,))

    def test_lengths_and_places(self):
        self.refuse("y, y2 = Split(x, n)", "lengths", x=(5,), n=ints([1, 3]))
        self.refuse("y, y2 = Split(x, n)", "length", x=(4,), n=ints([-1, 5]))
        self.refuse("y, y2 = Split(x)", "parts", 13, x=(5,))
        self.refuse("y = ReverseSequence(x, n)", "negative", x=(3, 2), n=ints([-1, 2]))
        self.refuse("y = ReverseSequence(x, n)", "sequence_lens", x=(3, 2), n=ints([2]))
        scatter = "y = TensorScatter(x, u, at)"
        self.refuse(scatter, "negative", x=(1, 4, 2), u=(1, 1, 2), at=ints([-1]))
        self.refuse(scatter, "the update", x=(1, 4, 2), u=(1, 1, 1), at=ints([0]))
        scan = """y = Scan<num_scan_inputs = 2, body = step (float p, float q) => (float r)
            { r = Add(p, q) }>(a, b)"""
        self.refuse(scan, "scanned input", a=(2,), b=(3,))

    def test_forms_that_onnx_runtime_lets_pass(self):
        packed = "y = com.microsoft.Attention<num_heads = 2>(x, w, b, m)"
        weights = {"w": floats(8, 24) / 3, "b": floats(24)}
        self.check(packed, {"x": floats(*HIDDEN), "m": i32([[0]])}, weights)
        self.check("y = PRelu(x, s)", {"x": floats(3), "s": floats(2, 3)})
        inputs = {"x": floats(2, 3, 4), "g": floats(3, 1, 1)}
        self.check("y = GroupNormalization<num_groups = 1>(x, g, g)", inputs)
        inputs = {"x": floats(2, 3, 4), "s": floats(3, 4), "g": floats(4)}
        self.check("y = com.microsoft.SkipLayerNormalization(x, s, g)", inputs)


if __name__ == "__main__":
    unittest.main()
