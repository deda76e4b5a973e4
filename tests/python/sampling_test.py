"""How a reply's tokens are chosen and where it ends, on decoders whose logits are a table."""

import json
import sys

import numpy as np
import pytest
from onnx_text import ROOT

import npurt

sys.path.append(str(ROOT / "tests/apps"))
from chat_models import END, letter_ids, reciter, table_decoder, write_json


def probabilities(logits, temperature=1, top_k=50, top_p=1, min_p=0):
    """By the definitions, with a sort."""
    scores = np.float64(logits) / temperature
    if 0 < top_k < len(scores):
        scores[scores < np.sort(scores)[-top_k]] = -np.inf
    weights = np.exp(scores - scores.max())
    order = np.argsort(-weights)
    if top_p < 1:
        weights[order[1:][np.cumsum(weights[order])[:-1] >= top_p * weights.sum()]] = 0
    weights[weights < min_p] = 0
    return weights / weights.sum()


@pytest.mark.parametrize("size", [7, 333, 4099])
@pytest.mark.parametrize(
    "settings",
    [
        {"temperature": 1.5},
        {"temperature": 0.6, "top_k": 0},
        {"top_k": 3},
        {"top_k": 100, "temperature": 9},
        {"top_k": 0, "top_p": 0.7},
        {"top_k": 20, "top_p": 0.9, "temperature": 2},
        {"top_k": 0, "min_p": 0.05},
        {"top_k": 0, "top_p": 0.8, "min_p": 0.02, "temperature": 1.3},
        {"top_p": 0},
        {"min_p": 1},
    ],
    ids=str,
)
def test_tokens_are_drawn_with_their_probabilities(tmp_path, size, settings):
    logits = np.float32(np.random.default_rng(size).normal(0, 3, size))
    logits[2] = -np.inf
    draws, wanted = 3000, probabilities(logits, **settings)
    generator = npurt.Generator(table_decoder(tmp_path, [logits]), threads=1)
    reply = generator.complete([0], max_tokens=draws, seed=1, **settings)
    reply.read()
    counts = np.bincount(reply.tokens, minlength=size)
    assert not counts[wanted == 0].any()
    assert counts[wanted * draws > 12].all()
    # The limit of Kolmogorov's test at a level of 1e-5.
    for order in np.arange(size), np.argsort(wanted):
        assert np.abs(np.cumsum((counts / draws - wanted)[order])).max() < 2.5 / np.sqrt(draws)


def tokens_of(generator, prompt="a", max_tokens=20, **settings):
    reply = generator.complete(prompt, max_tokens=max_tokens, **settings)
    reply.read()
    return reply.tokens


def test_the_seed_decides_and_the_defaults_are_the_models(tmp_path):
    logits = [np.linspace(0, 1, 64)]
    greedy = npurt.Generator(table_decoder(tmp_path / "a", logits, temperature=2, top_k=3))
    drawing = npurt.Generator(table_decoder(tmp_path / "b", logits, do_sample=True, top_k=3))
    assert tokens_of(greedy) == tokens_of(greedy, seed=1) == [63] * 20
    assert tokens_of(drawing, temperature=0) == [63] * 20
    assert tokens_of(drawing, temperature=1e-300, top_k=0) == [63] * 20
    assert set(tokens_of(drawing, max_tokens=200)) == {61, 62, 63}
    assert set(tokens_of(greedy, max_tokens=200, top_p=0.999)) == {61, 62, 63}
    assert tokens_of(drawing, seed=2**64 - 1) == tokens_of(drawing, seed=2**64 - 1)
    assert tokens_of(drawing, seed=0) != tokens_of(drawing, seed=1)
    assert tokens_of(drawing, max_tokens=50) != tokens_of(drawing, max_tokens=50)


def test_the_penalty_counts_each_earlier_token_once_by_its_sign(tmp_path):
    positive = npurt.Generator(table_decoder(tmp_path / "a", [[10, 9, 6, 4.9]]))
    assert tokens_of(positive, [1], 5, repetition_penalty=2) == [0, 2, 0, 0, 0]
    negative = table_decoder(tmp_path / "b", [[-2, -3, -4.1]], repetition_penalty=2)
    assert tokens_of(npurt.Generator(negative), [2], 4) == [0, 1, 0, 0]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_logits(tmp_path, dtype):
    table = [[-1, -np.inf, -0.5], [0, 1e-6, -1e-6], [60000, 3, -60000]]
    generator = npurt.Generator(table_decoder(tmp_path, table, dtype=dtype))
    assert tokens_of(generator, [0], 3) == [2, 1, 0]


@pytest.mark.parametrize("dtype", ["float", "float16"])
@pytest.mark.parametrize("row", [[0, np.nan, 1], [np.inf, 0, 0], [-np.inf] * 3])
def test_broken_logits_end_the_reply_after_its_text(tmp_path, row, dtype):
    generator = npurt.Generator(table_decoder(tmp_path, [[0, 0, 1], row], dtype=dtype))
    reply = generator.complete([0])
    assert next(reply) == "a"
    with pytest.raises(npurt.Error, match=r"NaN or infinity|rule out every token"):
        next(reply)
    assert (reply.finish, reply.text) == ("error", "a")


@pytest.mark.parametrize(
    ("stop", "pieces", "finish"),
    [
        ([], ["one ", "tw", "o th", "ree", "."], "max_tokens"),
        ("two", ["one "], "stop_string"),
        ("two x", ["one ", "two th", "ree", "."], "max_tokens"),
        (["th", "wo t"], ["one ", "t"], "stop_string"),
        ("one", [], "stop_string"),
        ("e. And", ["one ", "tw", "o th", "re", "e."], "max_tokens"),
        ("e.", ["one ", "tw", "o th", "re"], "stop_string"),
    ],
)
def test_no_part_of_a_stop_string_is_streamed(tmp_path, stop, pieces, finish):
    generator = npurt.Generator(reciter(tmp_path, ["one ", "tw", "o th", "ree", "."]))
    reply = generator.complete("a", max_tokens=5, stop=stop)
    assert (list(reply), reply.finish, reply.text) == (pieces, finish, "".join(pieces))


def test_characters_are_streamed_whole(tmp_path):
    euro = [f"<0x{byte:02X}>" for byte in "€".encode()]
    generator = npurt.Generator(reciter(tmp_path, ["a", *euro, "b", *euro[:2]]))
    assert generator.complete("a", max_tokens=5).read() == "a€b"
    assert generator.complete("a", max_tokens=7).read() == "a€b\ufffd\ufffd"
    assert generator.complete("a", max_tokens=4, stop="€").read() == "a"


def test_stop_tokens_and_limits(tmp_path):
    def ending(settings, **generation):
        folder = reciter(tmp_path, ["x", "y", "<|end|>", "z"], **generation)
        reply = npurt.Generator(folder).complete("a", **settings)
        return reply.read(), reply.finish, reply.tokens[-1:]

    x, y, z = letter_ids("xyz")
    assert ending({}, eos_token_id=END) == ("xy", "stop_token", [END])
    assert ending({}, eos_token_id=[z, y]) == ("x", "stop_token", [y])
    assert ending({"stop_tokens": [x]}) == ("", "stop_token", [x])
    assert ending({"stop": "<|end|>"}) == ("xy", "stop_token", [END])
    assert ending({}, stop_strings=["zz"]) == ("xy", "stop_string", [z])
    assert ending({"ignore_end": True}, eos_token_id=END, max_new_tokens=4)[0] == "xyz"
    assert ending({}, max_length=3) == ("xy", "max_tokens", [y])
    assert ending({"max_tokens": 5}, max_length=3)[0] == "xyzz"
    assert ending({"max_tokens": 0}) == ("", "max_tokens", [])
    write_json(tmp_path / "config.json", {"eos_token_id": y})
    assert ending({}) == ("x", "stop_token", [y])


def test_onnxruntime_genais_config(tmp_path):
    (reciter(tmp_path, ["x", "y", "z"]) / "generation_config.json").unlink()
    model = {"context_length": 9, "eos_token_id": letter_ids("z")}
    search = {"do_sample": False, "max_length": 9, "num_beams": 1, "length_penalty": 1.0}
    write_json(tmp_path / "genai_config.json", {"model": model, "search": search})
    generator = npurt.Generator(tmp_path / "model.onnx")
    assert (generator.complete("a").read(), generator.context_length) == ("xy", 9)


@pytest.mark.parametrize(
    "setting", [{"num_beams": 4}, {"typical_p": 0.5}, {"bad_words_ids": [[3]]}, {"top_k": "many"}]
)
def test_a_setting_that_is_not_implemented_is_refused_by_name(tmp_path, setting):
    with pytest.raises(npurt.Error, match=f"generation_config.json.*{next(iter(setting))}"):
        npurt.Generator(reciter(tmp_path, ["x"], **setting))


@pytest.mark.parametrize(
    "setting",
    [{"temperature": -1}, {"top_p": 1.5}, {"repetition_penalty": 0}, {"max_new_tokens": -2}],
)
def test_a_value_out_of_range_names_its_file_unless_the_caller_replaces_it(tmp_path, setting):
    [(name, value)] = setting.items()
    generator = npurt.Generator(reciter(tmp_path, ["x"], **setting))
    with pytest.raises(npurt.Error, match=f"generation_config.json, {name} is {value},") as error:
        generator.complete("a")
    assert error.value.code == "invalid_model"
    own = {"temperature": 0, "top_p": 1, "repetition_penalty": 1, "max_tokens": 2}
    assert generator.complete("a", **own).read() == "xx"
    with pytest.raises(npurt.Error, match=r"^min_p is 7,") as error:
        generator.complete("a", min_p=7)
    assert error.value.code == "invalid_argument"


def test_bad_settings_are_refused(tmp_path):
    generator = npurt.Generator(reciter(tmp_path, ["x"], typical_p=1.0, bad_words_ids=None))
    for settings in json.loads("""[
        {"temperature": -1}, {"temperature": NaN}, {"top_p": 1.5}, {"min_p": Infinity},
        {"top_k": -1}, {"repetition_penalty": 0}, {"seed": -1}, {"max_tokens": -1}, {"stop": [""]},
        {"stop": "a\\u0000"}, {"stop": "\\ud800"}, {"stop_tokens": [-1]}]"""):
        with pytest.raises(npurt.Error, match=next(iter(settings))):
            generator.complete("a", **settings)
    with pytest.raises(TypeError, match="temprature"):
        generator.complete("a", temprature=1)
