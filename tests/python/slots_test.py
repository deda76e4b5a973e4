"""Sequences of different lengths that share the runs of one decoder."""

import json

import numpy as np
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
        "only the device 'cpu'": lambda: decoder(device="test").session().set_slots(2, 4),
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


def run_in_slots_and_alone(**parts):
    model = loaded(ATTENDS.format(**(PLAIN | parts)), state="k=k2,v=v2")
    together, alone = model.session(), model.session()
    together.set_slots(2, 9)
    for before in range(0, 8, 2):
        x = np.random.default_rng(before).standard_normal((2, 1, 2, 16), np.float32)
        wanted = alone.run(x, np.ones((2, before + 2), np.int64))[0]
        np.testing.assert_array_equal(together.run(x, np.ones((2, 11), np.int64))[0], wanted)


@pytest.mark.parametrize(
    "mask",
    [
        "mask = Identity(seen)",
        "near = Less(distance, three) mask = And(seen, near)",
        "d = Cast<to = 1>(distance) mask = Mul(d, slope)",
        stored_mask(np.tri(12)),
    ],
)
def test_masks_that_follow_from_distances(mask):
    run_in_slots_and_alone(mask=mask)


@pytest.mark.parametrize(
    ("part", "text", "cause"),
    [
        ("query", "p = Cast<to = 1>(before) q = Add(x, p)", "how many tokens"),
        ("query", "a = ReduceMean(k) q = Add(x, a)", "mixes the items"),
        ("query", "a = ReduceMean(k, middle) q = Add(x, a)", "reads a cache"),
        ("query", "a = ReduceMax(x) q = Div(x, a)", "mixes the items"),
        ("query", "c = Greater(before, three) e = Neg(x) q = Where(c, x, e)", "past of 3 entries"),
        ("mask", stored_mask(np.tri(12) * np.arange(12)), "how many tokens"),
        ("mask", "sink = Less(key, two) mask = And(seen, sink)", "how many tokens"),
        ("mask", "a = Div(key, two) c = Div(query, two) mask = Equal(a, c)", "how many tokens"),
        (
            "mask",
            "c = CumSum(m, three) d = Cast<to = 1>(c) mask = Mul(d, slope)",
            "how many tokens",
        ),
    ],
)
def test_a_model_whose_results_could_change_is_refused(part, text, cause):
    with pytest.raises(npurt.Error, match=f"cannot run in slots.*{cause}"):
        run_in_slots_and_alone(**{part: text})


def test_a_cache_that_is_not_read_by_attention_is_refused():
    session = loaded(CACHE, state="rows=joined").session()
    session.set_slots(1, 8)
    with pytest.raises(npurt.Error, match="reads a cache"):
        session.run(np.ones((1, 1, 2), np.float32))
