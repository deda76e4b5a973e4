"""A cache's length as a run-time tensor: for one sequence, and for several that share each run."""

import json
import re

import numpy as np
import onnx.parser
import onnxruntime
import pytest
from onnx_text import CACHE, ROOT, loaded

import npurt

DECODERS = ROOT / "tests/apps/decoders"
NAMES = ["tiny_llama", "tiny_llama_dynamo", "tiny_gpt2", "tiny_gpt2_dynamo"]


def decoder(name="tiny_llama", **options):
    return npurt.load(
        DECODERS / name / "model.onnx", state="past_key_values.*=present.*", **options
    )


def logits(session, tokens, lengths, past):
    tokens = np.array(tokens)
    batch, new = tokens.shape
    positions = np.array(lengths)[:, None] + np.arange(new)
    return session.run(tokens, np.ones((batch, past + new), np.int64), positions)[0]


class Alone:
    """One sequence in a session without slots."""

    def __init__(self, model, prompt):
        self.session, self.length = model.session(), 0
        self.next = int(self.add(prompt)[-1].argmax()) if prompt else 0

    def add(self, tokens):
        result = logits(self.session, [tokens], [self.length], self.length)[0]
        self.length += len(tokens)
        return result


def step(session, tokens, capacity):
    return logits(session, tokens, [session.slot_length(s) for s in range(len(tokens))], capacity)


@pytest.mark.parametrize("name", NAMES)
def test_each_slot_generates_what_transformers_does(name):
    record = json.loads((DECODERS / name / "greedy.json").read_text())
    text, start = record["prompt"] + record["tokens"], len(record["prompt"])
    model, lengths = decoder(name), [start + 17, start, start + 5]
    session = model.session()
    session.set_slots(3, 100)
    for slot, length in enumerate(lengths):
        session.restore_slot(slot, Alone(model, text[:length]).session.save_state())
    for added in range(40):
        result = step(session, [[text[length + added]] for length in lengths], 100)
        assert list(result[:, 0].argmax(1)) == [text[length + added + 1] for length in lengths]


@pytest.mark.parametrize("fusion", [True, False])
@pytest.mark.parametrize("seed", range(4))
def test_sequences_join_rewind_and_leave_with_the_bits_that_they_have_alone(seed, fusion):
    rng, model, capacity = np.random.default_rng(seed), decoder(fusion=fusion), [30, 700][seed % 2]
    session = model.session()
    session.set_slots(3, capacity)
    sequences = [Alone(model, []) for _ in range(3)]
    for _ in range(60):
        new = int(rng.choice([1, 1, 1, 2, 25]))
        for slot, alone in enumerate(sequences):
            if rng.random() < 0.1:
                prompt = rng.integers(64, size=rng.integers(capacity)).tolist()
                alone = sequences[slot] = Alone(model, prompt)
                session.restore_slot(slot, alone.session.save_state())
            if alone.length + new > capacity or (alone.length and rng.random() < 0.1):
                alone.length = int(rng.integers(min(alone.length, capacity - new) + 1))
                alone.session.rewind_state(alone.length)
                session.rewind_slot(slot, alone.length)
        tokens = rng.integers(64, size=(3, new)).tolist()
        for together, alone, own in zip(
            step(session, tokens, capacity), sequences, tokens, strict=True
        ):
            np.testing.assert_array_equal(together, alone.add(own))
    for slot, alone in enumerate(sequences):
        assert session.save_slot(slot) == alone.session.save_state()


def test_a_sequence_that_left_has_no_effect_on_the_next():
    model = decoder()
    poisoned = Alone(model, [1, 2, 3]).session
    for port in model.states:
        poisoned.set_state(port.name, poisoned.get_state(port.name) * np.nan)
    session = model.session()
    session.set_slots(2, 8)
    session.restore_slot(0, poisoned.save_state())
    session.rewind_slot(0, 0)
    wanted = Alone(model, []).add([7])
    np.testing.assert_array_equal(step(session, [[7], [7]], 8), [wanted, wanted])


def test_a_full_slot_is_an_error_that_changes_nothing():
    session = decoder().session()
    session.set_slots(2, 4)
    step(session, [[1, 2, 3], [4, 5, 6]], 4)
    session.rewind_slot(0, 1)
    before = [session.save_slot(slot) for slot in range(2)]
    with pytest.raises(
        npurt.Error, match=r"slot 1 has 3 entries and the run adds 2.*capacity is 4"
    ):
        step(session, [[1, 2], [1, 2]], 4)
    assert [session.save_slot(slot) for slot in range(2)] == before


def test_the_calls_on_the_whole_state():
    model = decoder()
    session = model.session()
    session.set_slots(2, 8)
    step(session, [[1, 2, 3], [4, 5, 6]], 8)
    session.rewind_slot(0, 2)
    with pytest.raises(npurt.Error, match="slot 0 has 2 entries"):
        session.rewind_state(3)
    session.rewind_state(1)
    assert [session.slot_length(slot) for slot in range(2)] == [1, 1]
    session.reset_state()
    assert [session.slot_length(slot) for slot in range(2)] == [0, 0]
    with pytest.raises(npurt.Error, match="divided into slots"):
        session.save_state()
    session.set_slots(0, 0)
    np.testing.assert_array_equal(
        logits(session, [[1, 2]], [0], 0)[0], Alone(model, []).add([1, 2])
    )


def test_bad_calls_are_refused():
    model = decoder()
    session, pair = model.session(), model.session()
    logits(pair, [[1], [2]], [0, 0], 0)
    with pytest.raises(npurt.Error, match="has no slots"):
        session.slot_length(0)
    session.set_slots(2, 4)
    refused = {
        "no slot 2": lambda: session.save_slot(2),
        "cannot be negative": lambda: session.rewind_slot(-1, 0),
        "rewound to 1": lambda: session.rewind_slot(0, 1),
        "5 entries": lambda: session.restore_slot(0, Alone(model, [1] * 5).session.save_state()),
        "batch of 1": lambda: session.restore_slot(0, pair.save_state()),
        "capacity is from 2": lambda: session.set_slots(2, 0),
        "past of 4 entries": lambda: logits(session, [[1], [1]], [0, 0], 1),
        "'attention_mask' must hide nothing": lambda: session.run(
            [[1], [2]], np.tri(2, 5, dtype=np.int64), [[0], [0]]
        ),
        "'reference' has no slots": lambda: decoder(device="reference").session().set_slots(2, 4),
    }
    for message, call in refused.items():
        with pytest.raises(npurt.Error, match=message):
            call()
    assert step(session, [[1], [2]], 4).shape == (2, 1, 64)


ATTENDS = """(float[b,1,n,16] x, int64[b,w] ones, float[b,1,past,16] k, float[b,1,past,16] v)
    => (float[b,1,n,16] y, float[b,1,all,16] k2, float[b,1,all,16] v2)
    <int64 zero = {{0}}, int64 one = {{1}}, int64 two = {{2}}, int64 three = {{3}},
     int64[1] last = {{1}}, int64[2] middle = {{1, 2}}, float slope = {{0.25}}> {{
        sk = Shape(k) before = Gather(sk, two) sx = Shape(x) new = Gather(sx, two)
        total = Add(before, new) key = Range(zero, total, one)
        row = Range(before, total, one) query = Unsqueeze(row, last) distance = Sub(query, key)
        m = Unsqueeze(ones, middle) given = Cast<to = 9>(m) causal = LessOrEqual(key, query)
        seen = And(given, causal)
        {query} {mask} y, k2, v2 = Attention(q, x, x, mask, k, v) }}"""
PLAIN = {"query": "q = Neg(x)", "mask": "mask = Identity(seen)"}


def stored_mask(matrix):
    return f"""t = Constant<value = float[12,12] {{{", ".join(map(str, matrix.flat))}}}>()
        z = Constant<value_ints = [0]>() a = Unsqueeze(before, z) e = Unsqueeze(total, z)
        rows = Slice(t, a, e, z) mask = Slice(rows, z, e, last)"""


def assigned_mask(columns):
    """As PyTorch exports `mask[:, :, :, :] = seen`, with `columns` for the last coordinate."""
    text = """shape = Shape(seen) items = Gather(shape, zero) end = Constant<value_ints = [-1]>()
        i0 = Range(zero, items, one) i1 = Range(zero, one, one) i2 = Range(zero, new, one)
        blank = Not(seen)"""
    for axis, index in enumerate(["i0", "i1", "i2", columns]):
        text += f""" s{axis} = Constant<value_ints = {[-1] + [1] * (3 - axis)}>()
            r{axis} = Reshape({index}, s{axis}) e{axis} = Expand(r{axis}, shape)
            u{axis} = Unsqueeze(e{axis}, end)"""
    return text + " at = Concat<axis = -1>(u0, u1, u2, u3) mask = ScatterND(blank, at, seen)"


def run_in_slots_and_alone(**parts):
    model = loaded(ATTENDS.format(**(PLAIN | parts)), state="k=k2,v=v2")
    together, alone = model.session(), model.session()
    together.set_slots(2, 9)
    for before in range(0, 8, 2):
        x = np.random.default_rng(before).standard_normal((2, 1, 2, 16), np.float32)
        wanted = alone.run(x, np.ones((2, before + 2), np.int64))[0]
        np.testing.assert_array_equal(together.run(x, np.ones((2, 11), np.int64))[0], wanted)


RELATIVE_MASKS = [
    "mask = Identity(seen)",
    "near = Less(distance, three) mask = And(seen, near)",
    "d = Cast<to = 1>(distance) mask = Mul(d, slope)",
    stored_mask(np.tri(12)),
    assigned_mask("key"),
]
ADDS_A = "p = Cast<to = 1>(a) q = Add(x, p)"
BACKWARDS = """z = Constant<value_ints = [0]>() e = Constant<value_ints = [-1]>()
    far = Constant<value_ints = [-999]>()"""
CUT_TABLE = f"""t = Constant<value_ints = {[*range(300)]}>() upto = Unsqueeze(total, z)
    cut = Slice(t, z, upto)"""
ABSOLUTE_PARTS = [
    ("query", "p = Cast<to = 1>(before) q = Add(x, p)", "how many tokens"),
    ("query", "a = ReduceMean(k) q = Add(x, a)", "mixes the items"),
    ("query", "a = ReduceMean(k, middle) q = Add(x, a)", "reads a cache"),
    ("query", "a = ReduceMax(x) q = Div(x, a)", "mixes the items"),
    ("query", "q = CumSum(x, zero)", "mixes the items"),
    ("query", f"{BACKWARDS} q = Slice(x, e, far, z, e)", "mixes the items"),
    ("query", "c = Expand(before, sx) a = ReduceMax(c) " + ADDS_A, "mixes the items|how many"),
    ("query", "a = Gather(sx, zero) " + ADDS_A, "size of the batch"),
    ("query", "c = Div(total, three) d = Div(before, three) a = Sub(c, d) " + ADDS_A, "how many"),
    ("query", "c = Constant<value_int = 8>() a = Div(c, total) " + ADDS_A, "how many"),
    ("query", f"{BACKWARDS} {CUT_TABLE} a = Gather(cut, e) {ADDS_A}", "how many"),
    ("query", "c = Greater(before, three) e = Neg(x) q = Where(c, x, e)", "past of 3 entries"),
    ("mask", stored_mask(np.tri(12) * np.arange(12)), "how many tokens"),
    ("mask", "sink = Less(key, two) mask = And(seen, sink)", "how many tokens"),
    ("mask", "a = Div(key, two) c = Div(query, two) mask = Equal(a, c)", "how many tokens"),
    ("mask", "c = CumSum(m, three) d = Cast<to = 1>(c) mask = Mul(d, slope)", "how many tokens"),
    (
        "mask",
        "a = Add(key, one) turned = Mod(a, total) " + assigned_mask("turned"),
        "how many tokens",
    ),
]


@pytest.mark.parametrize("mask", RELATIVE_MASKS)
def test_masks_that_follow_from_distances(mask):
    run_in_slots_and_alone(mask=mask)


@pytest.mark.parametrize(("part", "text", "cause"), ABSOLUTE_PARTS)
def test_a_model_whose_results_could_change_is_refused(part, text, cause):
    with pytest.raises(npurt.Error, match=f"cannot run in slots.*({cause})"):
        run_in_slots_and_alone(**{part: text})


SHORT_TABLE = f"""t = Constant<value = float[12] {{{", ".join(map(str, range(12)))}}}>()
    mask = Gather(t, distance)"""


@pytest.mark.parametrize("hides_keys", [False, True])
@pytest.mark.parametrize(
    ("part", "text"),
    [("mask", mask) for mask in [*RELATIVE_MASKS, SHORT_TABLE]]
    + [row[:2] for row in ABSOLUTE_PARTS],
)
def test_tokens_without_slots_give_the_results_of_an_exact_past(part, text, hides_keys):
    graph = ATTENDS.format(**(PLAIN | {part: text}))
    session, exact = loaded(graph, state="k=k2,v=v2").session(), loaded(graph, device="reference")
    rng = np.random.default_rng(0)
    k = v = rng.standard_normal((2, 1, 1, 16), np.float32)
    session.set_state("k", k)
    session.set_state("v", v)
    for total in range(2, 13):
        x = rng.standard_normal((2, 1, 1, 16), np.float32)
        ones = np.ones((2, total), np.int64)
        ones[1, 0] = not (hides_keys and total % 3)
        wanted, k, v = exact.session().run(x, ones, k, v)
        np.testing.assert_allclose(session.run(x, ones)[0], wanted, atol=1e-5)
    np.testing.assert_array_equal(session.get_state("k"), k)


@pytest.mark.parametrize("name", NAMES)
def test_a_token_has_the_bits_that_it_has_with_the_past_as_inputs(name):
    session, plain = decoder(name).session(), npurt.load(DECODERS / name / "model.onnx").session()
    logits(session, [[1, 2, 3]], [0], 0)
    past = [session.get_state(port.name) for port in decoder(name).states]
    for length in range(3, 80 if "gpt2" in name else 300):
        given = [
            np.array([[length % 64]]),
            np.ones((1, length + 1), np.int64),
            np.array([[length]]),
        ]
        if length == 50:
            with pytest.raises(npurt.Error, match="64"):
                session.run(np.array([[64]]), *given[1:])
        wanted, *past = plain.run(*given, *past)
        np.testing.assert_array_equal(session.run(*given)[0], wanted)


def random_position_arithmetic(rng):
    """Nodes that make `mask` and `q` from positions, lengths and the given mask, in any way."""
    lines = [
        "z = Constant<value_ints = [0]>() e = Constant<value_ints = [-1]>()",
        f"table = Constant<value_ints = {rng.integers(9, size=14).tolist()}>()",
        "count = ReduceSum(m, e) upto = Unsqueeze(total, z)",
    ]
    rows, keyed = ["query", "before", "total", "count", "two"], ["key", "distance", "m"]
    forms = [
        *(f"{op}(A, B)" for op in ("Add", "Sub", "Sub", "Mul", "Min", "Max")),
        *(f"{op}(A, three)" for op in ("Div", "Mod", "Max", "Min")),
        *(f"{op}(A)" for op in ("Neg", "Abs")),
        *(f"Cast<to = 7>(T) ; T = {op}(A, B)" for op in ("Less", "Equal", "GreaterOrEqual")),
        "Where(T, A, B) ; T = Less(B, three)",
        "Gather(table, T) ; T = Mod(A, three)",
        "Gather(table, distance)",
        "Slice(table, z, upto)",
        "CumSum(T, three) ; T = Add(m, A)",
        "Concat<axis = -1>(T, U) ; T = Slice(key, last, upto) U = Slice(key, z, last)",
    ]
    for step in range(rng.integers(1, 5)):
        a, b = rng.choice(rows + keyed, 2)
        form = str(rng.choice(forms))
        result, _, before = form.partition(" ; ")
        text = f"{before} value{step} = {result}"
        for letter, name in zip("ABTU", [a, b, f"t{step}", f"u{step}"], strict=True):
            text = re.sub(rf"\b{letter}\b", name, text)
        lines.append(text)
        is_keyed = re.search(rf"\b({'|'.join(keyed)}|upto)\b", text)
        (keyed if is_keyed else rows).append(f"value{step}")
    return {
        "query": " ".join(lines) + f" p = Cast<to = 1>({rows[-1]}) s = Sin(p) q = Add(x, s)",
        "mask": f"""a = Add({keyed[-1]}, m) f = Cast<to = 1>(a) g = Sin(f)
            low = Constant<value_float = -99.0>() mask = Where(seen, g, low)""",
    }


@pytest.mark.parametrize("seed", range(150))
def test_padding_is_refused_or_changes_nothing_for_any_arithmetic_on_positions(seed):
    rng = np.random.default_rng(seed)
    graph = ATTENDS.format(**random_position_arithmetic(rng))
    model, exact = loaded(graph, state="k=k2,v=v2"), loaded(graph, device="reference").session()
    alone, together = [model.session(), model.session()], model.session()
    pasts = [np.zeros((2, 1, 1, 0, 16), np.float32)] * 2

    def advance(slot, x):
        ones = np.ones((1, pasts[slot][0].shape[2] + 1), np.int64)
        wanted, *pasts[slot] = exact.run(x, ones, *pasts[slot])
        np.testing.assert_allclose(alone[slot].run(x, ones)[0], wanted, atol=1e-4)
        return wanted[0]

    for slot in (0, 1, 1, 1, 1):
        advance(slot, rng.standard_normal((1, 1, 1, 16), np.float32))
    together.set_slots(2, 12)
    for slot in (0, 1):
        together.restore_slot(slot, alone[slot].save_state())
    for _ in range(6):
        x = rng.standard_normal((2, 1, 1, 16), np.float32)
        wanted = [advance(0, x[:1]), advance(1, x[1:])]
        try:
            [result] = together.run(x, np.ones((2, 13), np.int64))
        except npurt.Error as error:
            result, refusal = None, str(error)
        if result is None:
            assert "cannot run in slots" in refusal
        else:
            np.testing.assert_allclose(result, wanted, atol=1e-4)


GROUP_QUERY = """<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
    model (float[b,n,64] x, int64[b,w] ones, float[b,1,past,16] k, float[b,1,past,16] v,
           float[40,8] cos, float[40,8] sin)
    => (float[b,n,32] y, float[b,1,all,16] k2, float[b,1,all,16] v2)
    <int64[1] one = {{1}}, int64 w = {{1}}> {{
        count = ReduceSum(ones, one) less = Sub(count, one) last = Cast<to = 6>(less)
        shape = Shape(ones) width = Gather(shape, w) total = Cast<to = 6>(width)
        y, k2, v2 = com.microsoft.GroupQueryAttention
            <num_heads = 2, kv_num_heads = 1, do_rotary = 1 {}>
            (x, "", "", k, v, last, total, cos, sin) }}"""


@pytest.mark.parametrize("window", ["", ", local_window_size = 3"])
def test_group_query_attention_in_slots_and_alone_gives_what_onnx_runtime_does(window):
    file = onnx.parser.parse_model(GROUP_QUERY.format(window)).SerializeToString()
    model, peer = npurt.load(file, state="k=k2,v=v2"), onnxruntime.InferenceSession(file)
    rng = np.random.default_rng(0)
    tables = dict(zip(["cos", "sin"], rng.standard_normal((2, 40, 8), np.float32), strict=True))
    together, alone = model.session(), [model.session(), model.session()]
    together.set_slots(2, 30)
    pasts = [[np.zeros((1, 1, 0, 16), np.float32)] * 2] * 2

    def advance(slot, x):
        k, v = pasts[slot]
        given = {"x": x, "ones": np.ones((1, k.shape[2] + x.shape[1]), np.int64), **tables}
        wanted, *pasts[slot] = peer.run(None, given | {"k": k, "v": v})
        np.testing.assert_allclose(alone[slot].run(**given)[0], wanted, atol=2e-5)
        return wanted[0]

    advance(1, rng.standard_normal((1, 7, 64), np.float32))
    together.restore_slot(1, alone[1].save_state())
    for _ in range(20):
        x = rng.standard_normal((2, 1, 64), np.float32)
        [result] = together.run(x=x, ones=np.ones((2, 31), np.int64), **tables)
        np.testing.assert_allclose(result, [advance(0, x[:1]), advance(1, x[1:])], atol=2e-5)


def test_a_fixed_batch_is_refused():
    session = loaded(ATTENDS.format(**PLAIN).replace("[b,", "[2,"), state="k=k2,v=v2").session()
    session.set_slots(2, 8)
    with pytest.raises(npurt.Error, match="fixes the size of its batch"):
        session.run(np.ones((2, 1, 1, 16), np.float32), np.ones((2, 9), np.int64))


def test_a_cache_that_is_not_read_by_attention_is_refused():
    session = loaded(CACHE, state="rows=joined").session()
    session.set_slots(1, 8)
    with pytest.raises(npurt.Error, match="reads a cache"):
        session.run(np.ones((1, 1, 2), np.float32))
