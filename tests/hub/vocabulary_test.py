"""The tokenizer.json that a GGUF vocabulary becomes, as the tokenizers library reads it."""

import itertools
import json
import random

import pytest

pytest.importorskip("tokenizers")

from hub_files import LLAMA, gguf, gguf_parts, llama_tensors
from tokenizers import Regex, Tokenizer, models, pre_tokenizers, trainers

import npurt

WORDS = [
    "the",
    "there",
    "It's",
    "WE'LL",
    "12345",
    "7",
    "é",
    "naïve",
    "日本",
    "🙂",
    "a.b()",
    "\n",
    " ",
    '"\\',
]
TEXTS = [
    "".join(word + " " * chance.randrange(2) for word in chance.choices(WORDS, k=12))
    for chance in map(random.Random, range(100))
]


def files_for(vocabulary, **others):
    settings, tensors = gguf_parts(LLAMA, llama_tensors(LLAMA))
    settings |= {f"tokenizer.ggml.{key}": value for key, value in vocabulary.items()} | others
    metadata = npurt.load(gguf(settings, tensors)).metadata
    return {key.removeprefix("npurt.files."): text for key, text in metadata.items()}


def llama3_splitter(digits):
    pattern = (
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
        + digits
        + r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )
    return [
        pre_tokenizers.Split(Regex(pattern), "isolated"),
        pre_tokenizers.ByteLevel(False, use_regex=False),
    ]


@pytest.mark.parametrize(
    ("name", "splitters"),
    [
        ("gpt-2", [pre_tokenizers.ByteLevel(False)]),
        ("smollm", [pre_tokenizers.Digits(True), pre_tokenizers.ByteLevel(False)]),
        ("qwen2", llama3_splitter(r"\p{N}")),
        ("llama-bpe", llama3_splitter(r"\p{N}{1,3}")),
    ],
)
def test_byte_level(name, splitters):
    original = Tokenizer(models.BPE(ignore_merges=name == "llama-bpe"))
    # Merges that cross every boundary show where a pattern puts them.
    original.pre_tokenizer = pre_tokenizers.ByteLevel(False, use_regex=False)
    trainer = trainers.BpeTrainer(
        vocab_size=400,
        special_tokens=["<bos>", "<eos>", "<|im_end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    original.train_from_iterator(TEXTS, trainer)
    original.pre_tokenizer = pre_tokenizers.Sequence(splitters)
    original.add_tokens(["<think >"])
    tokens = [original.id_to_token(id_) for id_ in range(original.get_vocab_size())]
    files = files_for(
        {
            "model": "gpt2",
            "pre": name,
            "tokens": [*tokens, "[PAD]"],
            "token_type": [3] * 3 + [1] * (len(tokens) - 4) + [4, 5],
            "merges": [" ".join(pair) for pair in json.loads(original.to_str())["model"]["merges"]],
            "bos_token_id": 0,
            "eos_token_id": 1,
        },
        **{"tokenizer.chat_template": "{{ bos_token }}"},
    )
    made = Tokenizer.from_str(files["tokenizer.json"])
    for text in [*TEXTS, "a<eos> <think >[PAD]"]:
        ids = original.encode(text).ids
        assert made.encode(text).ids == [0] * (name == "llama-bpe") + ids
        assert made.decode(ids) == text.replace("<eos>", "")
    assert json.loads(files["generation_config.json"])["eos_token_id"] == [1, 2]
    assert json.loads(files["tokenizer_config.json"]) == {
        "bos_token": "<bos>",
        "eos_token": "<eos>",
    }
    assert files["chat_template.jinja"] == "{{ bos_token }}"


MARKED = {
    "model": "gpt2",
    "pre": "gpt-2",
    "tokens": ["a", "<b>", "<|im_start|>", "<|im_end|>", "<end_of_turn>", "</s>"],
    "eos_token_id": 5,
}


def test_markers_that_a_file_calls_normal():
    files = files_for(MARKED)
    made = Tokenizer.from_str(files["tokenizer.json"])
    assert made.encode("<|im_start|>a<|im_end|><end_of_turn></s>").ids == [2, 0, 3, 4, 5]
    assert list(made.get_added_tokens_decoder()) == [2, 3, 4, 5]
    assert json.loads(files["generation_config.json"])["eos_token_id"] == [3, 4, 5]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, {}),
        ({"top_k": 64}, {"top_k": 64, "do_sample": True}),
        ({"top_k": 64, "temp": 0.0}, {"top_k": 64, "temperature": 0, "do_sample": False}),
        ({"mirostat": 2}, {"mirostat": 2}),
    ],
)
def test_sampling_defaults(given, expected):
    files = files_for(MARKED, **{f"general.sampling.{key}": value for key, value in given.items()})
    assert json.loads(files["generation_config.json"]) == {"eos_token_id": [3, 4, 5]} | expected


def by_sentencepiece(text, scores):
    """Joins the neighbours that make the best piece, until none do."""
    pieces = list(text.replace(" ", "▁"))
    while joined := [
        (-scores[a + b], at)
        for at, (a, b) in enumerate(itertools.pairwise(pieces))
        if a + b in scores
    ]:
        at = min(joined)[1]
        pieces[at : at + 2] = [pieces[at] + pieces[at + 1]]
    spelled = ([p] if p in scores else [f"<0x{byte:02X}>" for byte in p.encode()] for p in pieces)
    return [token for tokens in spelled for token in tokens]


@pytest.mark.parametrize("has_prefix", [True, False])
def test_sentencepiece(has_prefix):
    words = [f"▁{word}" for word in WORDS if word not in ("🙂", "\n", " ")]
    pieces = sorted({word[i:j] for word in words for j in range(len(word) + 1) for i in range(j)})
    random.Random(0).shuffle(ranks := list(range(len(pieces))))
    scores = {piece: -float(rank) for piece, rank in zip(pieces, ranks, strict=True)}
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *pieces]
    files = files_for(
        {
            "model": "llama",
            "tokens": tokens,
            "scores": [scores.get(token, 0.0) for token in tokens],
            "token_type": [2, 3, 3] + [6] * 256 + [1] * len(pieces),
            "add_space_prefix": has_prefix,
            "add_eos_token": True,
        }
    )
    made = Tokenizer.from_str(files["tokenizer.json"])
    for text in TEXTS:
        wanted = [tokens.index(t) for t in by_sentencepiece(" " * has_prefix + text, scores)]
        assert made.encode(text).ids == [1, *wanted, 2]
        assert made.decode(wanted) == text
