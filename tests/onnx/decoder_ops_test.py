"""Rotary embedding and attention with a past, against NumPy and ONNX Runtime."""

import unittest

from model_case import (
    ModelCase,
    by_onnxruntime,
    floats,
    giving,
    ints,
    np,
    onnx,
    parse,
    write_data_set,
)

DOMAINS = ', "com.microsoft": 1, "npurt": 1'


def rotary(x, cos, sin, mode):
    if mode == 3:
        x = np.concatenate([x[..., ::2], x[..., 1::2]], -1)
    if mode == 1:
        r = np.stack([-x[..., 1::2], x[..., ::2]], -1).reshape(x.shape)
    else:
        parts = np.split(x, 4 if mode == 2 else 2, -1)
        r = np.concatenate(
            [p for a, b in zip(parts[::2], parts[1::2], strict=True) for p in (-b, a)], -1
        )
    return x * cos + r * sin


class Rotary(ModelCase):
    def model(self, mode, dtype="float", width="D"):
        ports = f"{dtype}[B,3,S,{width}] x, {dtype}[S,{width}] c, {dtype}[S,{width}] s"
        body = f"y = npurt.Rotary<mode = {mode}>(x, c, s)"
        return parse(f"g ({ports}) => ({dtype}[B,3,S,{width}] y) {{ {body} }}", domains=DOMAINS)

    def test_each_mode(self):
        types = {"float": np.float32, "float16": np.float16, "double": np.float64}
        for mode in range(4):
            for name, dtype in types.items():
                with self.subTest(mode=mode, dtype=name):
                    inputs = [a.astype(dtype) for a in (floats(2, 3, 5, 12), *floats(2, 5, 12))]
                    inputs[0][0, 0, 0, :2] = np.nan, np.inf
                    y = rotary(*(a.astype(np.float64) for a in inputs), mode).astype(dtype)
                    self.assert_agrees(self.model(mode, name), inputs, oracle=giving(y))

    def test_refusals(self):
        self.assert_refused(self.model(4), "rotary mode 4", "interleave-half")
        self.assert_refused(self.model(2, width=6), "multiple of 4")
        self.assert_run_fails(
            self.model(0), [floats(1, 3, 2, 5), *floats(2, 2, 5)], "multiple of 2"
        )

    def test_onnx_runtimes_op(self):
        each, first = ints([[3, 0, 9], [1, 2, 2]]), ints([4])
        for sizes, positions, pairs, attributes in [
            ((2, 3, 32), each, 4, "interleaved = 0"),
            ((2, 3, 32), first, 4, "interleaved = 1"),
            ((2, 3, 32), each, 3, "num_heads = 2, rotary_embedding_dim = 6"),
            ((2, 4, 3, 8), first, 4, "interleaved = 0"),
            ((2, 4, 3, 8), each, 2, "interleaved = 1, num_heads = 4, rotary_embedding_dim = 4"),
        ]:
            with self.subTest(attributes, sizes=sizes):
                x, p, table = (
                    ",".join(map(str, s)) for s in (sizes[1:], positions.shape, (10, pairs))
                )
                model = parse(
                    f"""g (float[B,{x}] x, int64[{p}] p, float[{table}] c, float[{table}] s)
                    => (float[B,{x}] y)
                    {{ y = com.microsoft.RotaryEmbedding<{attributes}>(x, p, c, s) }}""",
                    domains=DOMAINS,
                )
                self.assert_agrees(model, [floats(*sizes), positions, *floats(2, 10, pairs)])


def group_query(attributes="", more=(), packed=False):
    """Four heads of 32 on two. `more` declares the inputs from cos_cache on, or None."""
    ports = (
        ["float[B,S,256] q"]
        if packed
        else ["float[B,S,128] q", "float[B,S,64] k", "float[B,S,64] v"]
    )
    ports += [
        "float[B,2,P,32] past_k",
        "float[B,2,P,32] past_v",
        "int32[B] last",
        "int32 total",
        *more,
    ]
    names = [port.split()[1] if port else '""' for port in ports]
    names[1:1] = ['""', '""'] * packed
    return parse(
        f"""g ({", ".join(filter(None, ports))})
        => (float[B,S,128] y, float[B,2,T,32] present_k, float[B,2,T,32] present_v) {{
            y, present_k, present_v = com.microsoft.GroupQueryAttention
                <num_heads = 4, kv_num_heads = 2 {attributes}>({", ".join(names)}) }}""",
        domains=DOMAINS,
    )


def step(new, past, lengths, packed=False):
    batch = len(lengths)
    qkv = floats(batch, new, 256)
    cache = floats(2, batch, 2, past, 32)
    for item, length in enumerate(lengths):
        cache[:, item, :, max(length - new, 0) :] = 0
    operands = [qkv] if packed else np.split(qkv, [128, 192], -1)
    return [*operands, *cache, np.array(lengths, np.int32) - 1, np.array(max(lengths), np.int32)]


# New tokens, the past's length and each item's total. The last two are ragged and roomy.
STEPS = [(5, 0, [5, 5]), (1, 6, [7, 7]), (1, 70, [71]), (3, 4, [7]), (1, 6, [7, 3]), (1, 12, [5])]


class GroupQueryAttention(ModelCase):
    def check(self, attributes="", more=(), extra=lambda *_: [], packed=False):
        data_sets = [[*step(*sizes, packed), *extra(*sizes)] for sizes in STEPS]
        self.assert_agrees(group_query(attributes, more, packed), *data_sets)

    def test_options(self):
        self.check(packed=True)
        for option in (
            "scale = 0.4",
            "local_window_size = 3",
            "softcap = 1.5",
            "smooth_softmax = 1",
            "causal = 0",
        ):
            with self.subTest(option):
                self.check(f", {option}")

    def test_rotary(self):
        for pairs, interleaved in ((16, 0), (8, 1)):
            tables = [f"float[80,{pairs}] cos", f"float[80,{pairs}] sin"]
            attributes = f", do_rotary = 1, rotary_interleaved = {interleaved}"
            self.check(
                attributes,
                tables,
                lambda *_, pairs=pairs: floats(2, 80, pairs),
                packed=bool(interleaved),
            )

    def test_given_positions(self):
        def extra(new, past, lengths):
            return [*floats(2, 80, 16), np.tile(np.arange(new) + 2 * (past > 0), (len(lengths), 1))]

        self.check(
            ", do_rotary = 1", ["float[80,16] cos", "float[80,16] sin", "int64[B,S] at"], extra
        )

    def test_bias_and_sinks(self):
        def bias(new, past, lengths):
            return [floats(1, 4, new, max(lengths))]

        more = [None, None, None, "float[1,4,S,L] bias"]
        self.check("", more, bias)
        self.check(
            ", softcap = 2.0", [*more, "float[4] sinks"], lambda *sizes: [*bias(*sizes), floats(4)]
        )

    def test_norms_of_heads(self):
        inputs, weights = step(3, 4, [7]), floats(2, 32)
        normed = list(inputs)
        for index in (0, 1):
            heads = inputs[index].reshape(1, 3, -1, 32)
            scaled = heads / np.sqrt((heads**2).mean(-1, keepdims=True) + 0.5) * weights[index]
            normed[index] = scaled.reshape(1, 3, -1)
        plain = group_query()
        outputs = by_onnxruntime(
            plain, {port.name: a for port, a in zip(plain.graph.input, normed, strict=True)}
        )
        model = group_query(
            ", qk_norm_epsilon = 0.5", [None] * 7 + ["float[32] qw", "float[32] kw"]
        )
        self.assert_agrees(model, [*inputs, *weights], oracle=giving(*outputs))

    def test_without_a_past(self):
        model = group_query()
        model.graph.node[0].input[3:5] = ["", ""]
        del model.graph.input[3:5]
        inputs = step(4, 0, [4, 4])
        self.assert_agrees(model, inputs[:3] + inputs[5:])

    def test_half_precision(self):
        model = group_query()
        inputs = [a.astype(np.float16) if a.dtype == np.float32 else a for a in step(1, 6, [7])]
        names = [port.name for port in model.graph.input]
        wide = [a.astype(np.float32) if a.dtype == np.float16 else a for a in inputs]
        outputs = by_onnxruntime(model, dict(zip(names, wide, strict=True)))
        for port in (*model.graph.input[:5], *model.graph.output):
            port.type.tensor_type.elem_type = onnx.TensorProto.FLOAT16
        self.assert_agrees(model, inputs, oracle=giving(*map(np.float16, outputs)))

    def test_cache_as_state(self):
        """Full steps append in place, and ragged ones rewrite the cache."""
        model = group_query()
        names = [port.name for port in model.graph.input]
        for steps in (
            [(4, [4]), (1, [5]), (1, [6]), (2, [8]), (1, [9]), (1, [10])],
            [(4, [4, 4]), (1, [5, 5]), (1, [6, 3]), (1, [7, 4])],
        ):
            folder = self.save(model)
            cache = [np.zeros((len(steps[0][1]), 2, 0, 32), np.float32)] * 2
            for index, (new, lengths) in enumerate(steps):
                inputs = step(new, 0, lengths)
                inputs[:5] = [*(np.roll(a, index, -1) for a in inputs[:3]), *cache]
                y, *cache = by_onnxruntime(model, dict(zip(names, inputs, strict=True)))
                write_data_set(folder / f"test_data_set_{index}", inputs[:3] + inputs[5:], [y])
            self.assert_passes(folder, ["--state", "past_*=present_*"])

    def test_refusals(self):
        self.assert_refused(group_query(", sliding_window_cache = 1"), "sliding_window_cache")
        self.assert_refused(group_query(', k_quant_type = "PER_TENSOR"'), "k_quant_type")
        self.assert_refused(group_query(", local_window_size = 0"), "local_window_size")

    def test_lengths_that_do_not_fit(self):
        for last, total, cause in [
            (6, 7, "more earlier tokens than the past holds"),
            (2, 2, "total_sequence_length is too small"),
            (2, 0, "total_sequence_length is too small"),
            (-5, 3, "seqlens_k is negative"),
        ]:
            inputs = [*step(1, 2, [3])[:5], np.int32([last]), np.array(total, np.int32)]
            self.assert_run_fails(group_query(), inputs, cause)


class AttentionWithPast(ModelCase):
    def test_causal_self_attention(self):
        calls = {
            "com.microsoft.MultiHeadAttention<num_heads = 2, unidirectional = 1>": '"", "", "", ',
            "Attention<q_num_heads = 2, kv_num_heads = 2, is_causal = 1>": '"", ',
        }
        for call, gap in calls.items():
            with self.subTest(call):
                model = parse(
                    f"""g (float[B,S,32] x, float[B,2,P,16] pk, float[B,2,P,16] pv)
                    => (float[B,S,32] y, float[B,2,T,16] k, float[B,2,T,16] v)
                    {{ n = Neg(x)  y, k, v = {call}(x, n, x, {gap}pk, pv) }}""",
                    opset=23,
                    domains=DOMAINS,
                )
                self.assert_agrees(
                    model,
                    *(
                        [floats(2, new, 32), *floats(2, 2, 2, past, 16)]
                        for new, past in ((1, 9), (4, 3))
                    ),
                )


if __name__ == "__main__":
    unittest.main()
