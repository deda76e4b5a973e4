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


ATTENDS = """(float[b,1,n,16] x, float[b,w] mask, float[b,1,past,16] k, float[b,1,past,16] v)
    => (float[b,1,n,16] y, float[b,1,all,16] k2, float[b,1,all,16] v2) {{
        {query} y, k2, v2 = Attention(q, x, x, , k, v) }}"""


def test_a_model_whose_results_would_depend_on_the_padding_is_refused():
    def run(query):
        session = loaded(ATTENDS.format(query=query), state="k=k2,v=v2").session()
        session.set_slots(2, 8)
        return session.run(np.ones((2, 1, 1, 16), np.float32), np.ones((2, 9), np.float32))[0]

    np.testing.assert_array_equal(run("q = Neg(x)"), np.ones((2, 1, 1, 16)))
    for query in (
        "s = Shape<start = 2, end = 3>(k) p = Cast<to = 1>(s) q = Add(x, p)",
        "m = ReduceMean(k) q = Add(x, m)",
    ):
        with pytest.raises(npurt.Error, match=r"cannot run in slots.*padding"):
            run(query)
    session = loaded(CACHE, state="rows=joined").session()
    session.set_slots(1, 8)
    with pytest.raises(npurt.Error, match=r"cannot run in slots.*padding"):
        session.run(np.ones((1, 1, 2), np.float32))
