"""Every two of the attention ops' attributes and optional inputs together.

ONNX's ops are held to its reference implementation, and those of com.microsoft to ONNX Runtime.
"""

import re
import unittest

import commands
from model_case import by_onnxruntime, by_reference, floats, giving, ints, np, onnx, parse
from op_case import MICROSOFT, OpCase, bytes_of, f32, i32
from pairs import covering

BATCH = 2
BOTH = [False, True]


class Call:
    """One node, whose operands are drawn from a seeded generator."""

    def __init__(self, op, slots, **attributes):
        self.op, self.slots, self.attributes = op, slots.split(), attributes
        self.inputs, self.outputs = {}, ["y"]
        self.random = np.random.default_rng(0)

    def add(self, name, *sizes):
        self.inputs[name] = self.random.normal(size=sizes).astype(np.float32)

    def text(self):
        given = [
            f"{name} = {value}" for name, value in self.attributes.items() if value is not None
        ]
        operands = [name if name in self.inputs else '""' for name in self.slots]
        while operands[-1] == '""':
            operands.pop()
        attributes = f"<{', '.join(given)}>" if given else ""
        return f"{', '.join(self.outputs)} = {self.op}{attributes}({', '.join(operands)})"


def onnx_attention(case):
    call = Call(
        "Attention",
        "q k v mask past_k past_v lengths",
        is_causal=case.causal,
        scale=case.scale,
        softcap=case.softcap,
        softmax_precision=case.precision,
        qk_matmul_output_mode=case.scores,
        left_window_size=case.left,
        right_window_size=case.right,
    )
    shapes = {
        "q": (4, case.queries, 16),
        "k": (case.kv_heads, case.keys, 16),
        "v": (case.kv_heads, case.keys, case.value_size),
    }
    for name, (heads, length, size) in shapes.items():
        call.add(name, BATCH, *((length, heads * size) if case.merged else (heads, length, size)))
    if case.merged:
        call.attributes |= {"q_num_heads": 4, "kv_num_heads": case.kv_heads}
    total = case.keys
    if case.cache == "past":
        call.add("past_k", BATCH, case.kv_heads, 4, 16)
        call.add("past_v", BATCH, case.kv_heads, 4, case.value_size)
        call.outputs += ["y_k", "y_v"]
        total += 4
    elif case.cache == "padded":
        call.inputs["lengths"] = ints([total - 1, 1])
    if case.mask:
        call.add("mask", *case.mask_axes, case.queries, total - case.short_mask)
        mask = call.inputs["mask"]
        mask[..., 1:2, :] = -np.inf
        call.inputs["mask"] = mask > -0.7 if case.mask == "bool" else 3 * mask
    if case.scores is not None:
        call.outputs += ["y_scores"] if case.cache == "past" else ['""', '""', "y_scores"]
    return call


ONNX_ATTENTION = {
    "merged": BOTH,
    "kv_heads": [4, 2, 1],
    "queries": [1, 3, 6],
    "keys": [3, 5],
    "value_size": [16, 6],
    "cache": [None, "past", "padded"],
    "mask": [None, "bool", "float"],
    "mask_axes": [(), (4,), (BATCH, 1), (BATCH, 4)],
    "short_mask": BOTH,
    "causal": [None, 1],
    "scale": [None, 0.7],
    "softcap": [None, 1.5],
    "precision": [None, 1, 11],
    "scores": [None, 0, 1, 2, 3],
    "left": [None, 0, 2],
    "right": [None, 0, 1],
}


def padding_mask(kind, queries, keys):
    columns = i32([[1] * keys, [0, *[1] * (keys - 2), 0]])
    return {
        "ends": i32([keys, 2]),
        "ends and starts": i32([keys, 2, 1, 0]),
        "ends and offsets": i32([keys, 2, 0, queries, 2 * queries, 0, keys, 2 * keys]),
        "placeholder": i32([[0], [1]]),
        "columns": columns,
        "matrix": np.triu(np.repeat(columns[:, None], queries, 1), -1),
    }[kind]


def add_masks(call, case, keys):
    call.attributes |= {
        "num_heads": 2,
        "unidirectional": case.causal,
        "scale": case.scale,
        "mask_filter_value": case.filter,
    }
    if case.mask:
        call.inputs["mask"] = padding_mask(case.mask, case.queries, keys)
    if case.addend:
        call.add("addend", *case.addend, case.queries, keys)


MICROSOFT_COMMON = {
    "causal": [None, 1],
    "scale": [None, 0.0, 0.7],
    "filter": [None, -2.0, -100.0],
    "addend": [None, (1, 1), (BATCH, 1), (1, 2), (BATCH, 2)],
    "past": [0, 4],
    "value_size": [16, 6],
}


def packed_attention(case):
    call = Call("com.microsoft.Attention", "x w b mask past addend")
    widths = [32, 32, 2 * case.value_size]
    if case.value_size != 16:
        call.attributes["qkv_hidden_sizes"] = widths
    call.add("x", BATCH, case.queries, 5)
    call.add("b", sum(widths))
    call.add("w", 5, sum(widths))
    call.inputs["w"] /= 3
    if case.past:
        call.add("past", 2, BATCH, 2, case.past, 16)
        call.outputs.append("y_present")
    add_masks(call, case, case.past + case.queries)
    return call


PACKED_ATTENTION = MICROSOFT_COMMON | {
    "queries": [1, 4],
    "mask": [
        None,
        "ends",
        "ends and starts",
        "ends and offsets",
        "placeholder",
        "columns",
        "matrix",
    ],
}


def is_valid_packed(case):
    return (case.value_size == 16 and not case.addend) if case.past else case.queries > 1


def multi_head_attention(case):
    call = Call("com.microsoft.MultiHeadAttention", "q k v b mask addend past_k past_v")
    call.add("q", BATCH, case.queries, 32)
    for name, size in [("k", 16), ("v", case.value_size)]:
        call.add(name, BATCH, *((2, case.keys, size) if case.split else (case.keys, 2 * size)))
        if case.past:
            call.add(f"past_{name}", BATCH, 2, case.past, size)
            call.outputs.append(f"y_{name}")
    if case.bias:
        call.add("b", 64 + 2 * case.value_size)
    add_masks(call, case, case.past + case.keys)
    return call


MULTI_HEAD_ATTENTION = MICROSOFT_COMMON | {
    "queries": [1, 3, 5],
    "keys": [3, 5],
    "split": BOTH,
    "bias": BOTH,
    "mask": [None, "ends", "ends and offsets", "columns", "matrix"],
}


def is_valid_multi_head(case):
    if case.value_size != 16:
        return not case.past and not case.split
    return not (case.past and case.split)


# The numbers of queries, new keys and entries in the past, and each item's new length.
STEPS = {
    "prompt": (5, 5, 0, [5, 5]),
    "padded prompt": (5, 5, 0, [5, 3]),
    "prompt into a buffer": (3, 3, 8, [3, 3]),
    "token": (1, 1, 6, [7, 7]),
    "ragged token": (1, 1, 6, [7, 3]),
    "token into a buffer": (1, 1, 9, [5, 5]),
    "chunk": (3, 3, 4, [7]),
    "token on a shared cache": (1, 0, 5, [5, 5]),
    "chunk on a shared cache": (3, 0, 5, [5]),
}


def group_query_attention(case):
    call = Call(
        "com.microsoft.GroupQueryAttention",
        "q k v past_k past_v last total cos sin positions addend sinks",
        num_heads=4,
        kv_num_heads=case.kv_heads,
        causal=case.causal,
        scale=case.scale,
        softcap=case.softcap,
        local_window_size=case.window,
        smooth_softmax=case.smooth,
    )
    queries, keys, past, lengths = STEPS[case.step]
    batch = len(lengths)
    call.add("q", batch, queries, 32 * (4 + 2 * case.kv_heads * case.packed))
    for name in "kv":
        if not case.packed:
            call.add(name, batch, keys, 32 * case.kv_heads)
        call.add(f"past_{name}", batch, case.kv_heads, past, 32)
        call.outputs.append(f"y_{name}")
    call.inputs |= {"last": i32(lengths) - 1, "total": i32(max(lengths))}
    if case.pairs:
        call.attributes |= {"do_rotary": 1, "rotary_interleaved": case.interleaved}
        call.add("cos", 20, case.pairs)
        call.add("sin", 20, case.pairs)
    if case.positions:
        call.inputs["positions"] = call.random.integers(0, 10, (batch, queries))
    if case.addend:
        call.add("addend", min(case.addend[0], batch), case.addend[1], queries, max(lengths))
    if case.sinks:
        call.add("sinks", 4)
    return call


GROUP_QUERY_ATTENTION = {
    "step": list(STEPS),
    "kv_heads": [4, 2, 1],
    "packed": BOTH,
    "causal": [None, 0],
    "scale": [None, 0.3],
    "softcap": [None, 1.5],
    "window": [None, 1, 3],
    "smooth": [None, 1],
    "sinks": BOTH,
    "pairs": [0, 8, 16],
    "interleaved": [0, 1],
    "positions": BOTH,
    "addend": [None, (1, 1), (BATCH, 1), (1, 4)],
}


def is_valid_group_query(case):
    # ONNX Runtime's own kernels disagree on what the padding of a prompt sees through a window.
    if case.window and (case.causal == 0 or case.step == "padded prompt"):
        return False
    return not (case.packed and "shared" in case.step)


def rotary_embedding(case):
    call = Call(
        "com.microsoft.RotaryEmbedding" if case.microsoft else "RotaryEmbedding",
        "x positions cos sin" if case.microsoft else "x cos sin positions",
        interleaved=case.interleaved,
        rotary_embedding_dim=case.rotated,
        num_heads=2 if case.names_heads else None,
    )
    call.add("x", BATCH, *((case.tokens, 16) if case.merged else (2, case.tokens, 8)))
    rows = (9,) if case.positions else (BATCH, case.tokens)
    call.add("cos", *rows, (case.rotated or 8) // 2)
    call.add("sin", *rows, (case.rotated or 8) // 2)
    if case.positions:
        shape = (BATCH, case.tokens) if case.positions == "each" else (1,)
        call.inputs["positions"] = call.random.integers(1, 7, shape)
    return call


ROTARY_EMBEDDING = {
    "microsoft": BOTH,
    "merged": BOTH,
    "names_heads": BOTH,
    "tokens": [1, 3],
    "interleaved": [None, 1],
    "rotated": [None, 4, 8],
    "positions": [None, "each", "first"],
}


def is_valid_rotary(case):
    if case.microsoft:
        return case.positions and (case.names_heads or not case.rotated)
    return case.positions != "first" and (case.names_heads or not case.merged)


class Pairs(OpCase):
    def check_call(self, call, oracle=by_onnxruntime, opset=25):
        """The lowerings need the width of a weight or a table at conversion."""
        constants = {name: call.inputs[name] for name in ("w", "cos", "sin") if name in call.inputs}
        inputs = {name: array for name, array in call.inputs.items() if name not in constants}
        with self.subTest(shapes={name: array.shape for name, array in inputs.items()}):
            self.check(call.text(), inputs, constants, opset, oracle)

    def test_onnx_attention(self):
        for case in covering(ONNX_ATTENTION, lambda case: not (case.softcap and case.scores == 0)):
            self.check_call(onnx_attention(case), by_reference)

    def test_raw_scores_are_not_capped(self):
        """The reference implementation caps them, against the text."""
        body = 'y, "", "", y_scores = Attention<softcap = 0.5>(q, q, q)'
        self.check(body, {"q": floats(1, 2, 3, 4)}, opset=23)

    def test_onnx_attention_as_one_core_op(self):
        plain = {"softcap": [None], "precision": [None], "scores": [None]}
        for case in covering(ONNX_ATTENTION | plain):
            self.check_call(onnx_attention(case), by_reference)

    def test_packed_attention(self):
        for case in covering(PACKED_ATTENTION, is_valid_packed):
            self.check_call(packed_attention(case))

    def test_multi_head_attention(self):
        for case in covering(MULTI_HEAD_ATTENTION, is_valid_multi_head):
            self.check_call(multi_head_attention(case))

    def test_group_query_attention(self):
        for case in covering(GROUP_QUERY_ATTENTION, is_valid_group_query):
            self.check_call(group_query_attention(case))

    def test_group_query_attention_as_one_core_op(self):
        plain = {"softcap": [None], "smooth": [None], "sinks": [False]}
        for case in covering(GROUP_QUERY_ATTENTION | plain, is_valid_group_query):
            self.check_call(group_query_attention(case))

    def test_group_query_attention_on_a_quantized_cache(self):
        steps = ["prompt", "token", "ragged token", "chunk"]
        forms = {"step": steps, "bits": [4, 8], "mode": ["PER_TENSOR", "PER_CHANNEL"], "ring": BOTH}
        plain = dict.fromkeys(GROUP_QUERY_ATTENTION, (None,)) | {"kv_heads": [2], "packed": [False]}
        for case in covering(plain | forms, lambda case: not case.ring or case.step == "chunk"):
            call = group_query_attention(case)
            call.slots += ["k_scale", "v_scale"]
            call.attributes["kv_cache_bit_width"] = case.bits
            if case.ring:
                call.attributes |= {"sliding_window_cache": 1, "local_window_size": 4}
            for name in "kv":
                call.attributes[f"{name}_quant_type"] = f'"{case.mode}"'
                count = 64 if case.mode == "PER_CHANNEL" else 1
                call.inputs[f"{name}_scale"] = f32(call.random.uniform(2, 4, count) / 2**case.bits)
                sizes = (*call.inputs[f"past_{name}"].shape[:3], 4 * case.bits)
                dtype = np.int8 if case.bits == 8 else np.uint8
                call.inputs[f"past_{name}"] = bytes_of(dtype, *sizes)
            self.check_call(call)

    def test_rotary_embedding(self):
        for case in covering(ROTARY_EMBEDDING, is_valid_rotary):
            self.check_call(
                rotary_embedding(case), by_onnxruntime if case.microsoft else by_reference
            )


class NotANumber(OpCase):
    def test_it_reaches_every_row_but_those_that_the_mask_empties(self):
        for attributes in ["", "<softcap = 2.0>"]:
            for queries in [1, 3]:
                q, (k, v) = floats(1, 3, queries, 16), floats(2, 1, 3, 5, 16)
                mask = np.ones((1, 3, queries, 5), bool)
                q[0, :2, 0, 3], mask[0, 1] = np.nan, False
                inputs = {"q": q, "k": k, "v": v, "m": mask}
                for operands in ["q, k, v", "q, k, v, m"]:
                    body = f"y = Attention{attributes}({operands})"
                    self.check(body, inputs, opset=23, oracle=by_reference)

    def test_the_padding_of_a_cache_may_hold_any_keys(self):
        for attributes in ["", "<is_causal = 1>", "<softcap = 2.0>"]:
            for queries in [1, 3]:
                q, (k, v) = floats(2, 2, queries, 16), floats(2, 2, 2, 37, 16)
                k[0, :, 4:], k[1, 0, 20:], k[1, 1, 20:] = np.nan, np.inf, 3e38
                inputs = {"q": np.abs(q), "k": k, "v": v, "n": ints([4, 20])}
                self.check(f'y = Attention{attributes}(q, k, v, "", "", "", n)', inputs, opset=24)

    def test_group_query_attention_keeps_it(self):
        q, kv = floats(1, 2, 16), floats(1, 2, 16)
        q[0, 1, 0] = np.nan
        inputs = {"q": q, "kv": kv, "last": i32([1]), "total": i32(2)}
        op = "com.microsoft.GroupQueryAttention<num_heads = 1, kv_num_heads = 1>"
        expected = giving(np.stack([kv[:, 0], np.full((1, 16), np.nan, np.float32)], 1))
        self.check(f'y = {op}(q, kv, kv, "", "", last, total)', inputs, oracle=expected)


class Plans(OpCase):
    def steps(self, text):
        model = parse(text, 23, MICROSOFT)
        for name, array in [("table", floats(100, 8)), ("w", floats(32, 96))]:
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
        plan = commands.run("npu-inspect", self.save(model) / "model.onnx", "--plan").stdout
        return re.findall(r"^ +\d+  (\w+):", plan, re.MULTILINE)

    def test_checks_of_sizes_and_positions_are_no_steps(self):
        steps = self.steps("""g (float[B,S,32] x, int64[C,L] at, float[B,1,1,T] mask) => (y) {
            r = com.microsoft.RotaryEmbedding(x, at, table, table)
            y = Attention<q_num_heads = 2, kv_num_heads = 2, is_causal = 1>(r, r, x, mask) }""")
        self.assertIn("attention", steps)
        self.assertNotIn("reference", steps)

    def test_layers_share_their_mask(self):
        ports, op = "(float[B,S,32] x, int32[B] m) => (y)", "com.microsoft.Attention<num_heads = 2>"
        one = self.steps(f'g {ports} {{ y = {op}(x, w, "", m) }}')
        two = self.steps(f'g {ports} {{ h = {op}(x, w, "", m)  y = {op}(h, w, "", m) }}')
        self.assertEqual(two, [*one, "matmul", "attention"])


if __name__ == "__main__":
    unittest.main()
