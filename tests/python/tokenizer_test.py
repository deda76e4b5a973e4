"""Every part of a tokenizer.json, against Hugging Face's `tokenizers`."""

import json
import random

import pytest

tokenizers = pytest.importorskip("tokenizers")

import tokenizer_parts as parts  # noqa: E402
from text_driver import INVALID_ARGUMENT, INVALID_MODEL, UNSUPPORTED, Driver, RefusalError  # noqa: E402
from text_samples import mixed_texts  # noqa: E402
from tokenizer_parts import added, numbered, step, tokenizer_file  # noqa: E402

TEXTS = mixed_texts(120, [token["content"] for token in parts.ADDED_TOKENS])


@pytest.fixture(scope="module")
def driver():
    with Driver() as running:
        yield running


def load(driver, file):
    driver.load_tokenizer(file)
    return tokenizers.Tokenizer.from_str(json.dumps(file))


def assert_encodes_alike(driver, file, texts=TEXTS):
    reference = load(driver, file)
    for text in texts:
        assert driver.encode(text) == reference.encode(text).ids, ascii(text)
    return reference


def trained(kind, **settings):
    """A model of about 700 tokens, which lacks the rarer characters."""
    tokenizer = tokenizers.Tokenizer(getattr(tokenizers.models, kind)())
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    trainer = getattr(tokenizers.trainers, kind.replace("BPE", "Bpe") + "Trainer")
    common = {"vocab_size": 700, "special_tokens": ["<unk>", "</s>"], "show_progress": False}
    tokenizer.train_from_iterator(TEXTS[:6] + TEXTS[18:60], trainer(**common, **settings))
    return json.loads(tokenizer.to_str())["model"]


@pytest.mark.parametrize("normalizer", parts.NORMALIZERS)
def test_normalizer(driver, normalizer):
    # "first" depends on which of the text's characters the result starts with.
    pre_tokenizer = parts.metaspace("first")
    assert_encodes_alike(driver, tokenizer_file(normalizer=normalizer, pre_tokenizer=pre_tokenizer))


@pytest.mark.parametrize("pre_tokenizer", parts.PRE_TOKENIZERS)
def test_pre_tokenizer(driver, pre_tokenizer):
    tokens = [added("<s>", "special")]
    assert_encodes_alike(driver, tokenizer_file(pre_tokenizer=pre_tokenizer, added_tokens=tokens))


@pytest.mark.parametrize(
    ("part", "before"),
    [
        ({"normalizer": parts.bert(), "pre_tokenizer": step("BertPreTokenizer")}, "a"),
        (
            {"normalizer": step("Sequence", normalizers=[step("NFKC"), step("StripAccents")])},
            "\u0345",
        ),
        ({"pre_tokenizer": parts.split(r"\p{L}+|\p{N}|\s\s?|[\p{P}\p{S}]a")}, "a"),
        ({"pre_tokenizer": parts.split(r"[\p{Lu}\p{Lt}]a|a\p{Ll}|a\p{M}a")}, "a"),
        ({"pre_tokenizer": step("Digits", individual_digits=True)}, "a"),
    ],
)
def test_every_character(driver, part, before):
    """The libraries on each side were built from five versions of Unicode."""
    blocks = [(0, 0x3400), (0xA000, 0xAC80), (0xF900, 0x13480), (0x16100, 0x17000)]
    blocks += [(0x18CD0, 0x18E00), (0x1AFF0, 0x1FC00), (0xE0000, 0xE0200)]
    codes = [code for block in blocks for code in range(*block)] + [*range(0x3400, 0x33500, 61)]
    chars = [chr(code) for code in codes if not 0xD800 <= code < 0xE000]
    texts = [before.join(["", *chars[at : at + 256], ""]) for at in range(0, len(chars), 256)]
    assert_encodes_alike(driver, tokenizer_file(**part), texts)


@pytest.mark.parametrize("normalizer", [None, parts.bert(), step("Prepend", prepend="▁")])
def test_added_tokens(driver, normalizer):
    file = tokenizer_file(normalizer=normalizer, added_tokens=parts.ADDED_TOKENS)
    reference = assert_encodes_alike(driver, file)
    assert driver.load_tokenizer(file) == reference.get_vocab_size()
    ids = range(250, 270)
    assert driver.decode(ids, False) == reference.decode(ids, False)


@pytest.mark.parametrize(
    ("training", "settings"),
    [
        ({}, {}),
        ({}, {"unk_token": "<unk>"}),
        ({}, {"unk_token": "<unk>", "fuse_unk": True, "byte_fallback": True}),
        ({}, {"unk_token": "<unk>", "ignore_merges": True}),
        ({"continuing_subword_prefix": "##"}, {"unk_token": "<unk>"}),
        ({"end_of_word_suffix": "</w>"}, {"unk_token": "<unk>", "fuse_unk": True}),
    ],
)
def test_bpe(driver, training, settings):
    model = trained("BPE", **training) | settings
    # Some characters lack one of their bytes, and some tokens their merge.
    model["vocab"] = numbered([*model["vocab"], *parts.BYTES[:0xE9]])
    del model["merges"][::7]
    assert_encodes_alike(driver, tokenizer_file(model, pre_tokenizer=parts.metaspace()))
    model["merges"] = [" ".join(pair) for pair in model["merges"]]
    del model["type"]
    assert_encodes_alike(driver, tokenizer_file(model, pre_tokenizer=parts.metaspace(split=False)))


@pytest.mark.parametrize("byte_fallback", [False, True])
def test_unigram(driver, byte_fallback):
    model = trained("Unigram", unk_token="<unk>") | {"byte_fallback": byte_fallback}
    # Whole scores make many ties.
    model["vocab"] = [[token, round(score)] for token, score in model["vocab"]]
    model["vocab"] += [[token, -30.0] for token in parts.BYTES[:0xE9]]
    assert_encodes_alike(driver, tokenizer_file(model, pre_tokenizer=parts.metaspace()))


@pytest.mark.parametrize("kind", ["WordPiece", "WordLevel"])
def test_word_models(driver, kind):
    model = trained(kind) | {"unk_token": "<unk>"}
    if kind == "WordPiece":
        model["max_input_chars_per_word"] = 9
    assert_encodes_alike(driver, tokenizer_file(model, pre_tokenizer=parts.metaspace()))


@pytest.mark.parametrize("post_processor", parts.POST_PROCESSORS)
@pytest.mark.parametrize("direction", ["Left", "Right"])
def test_frame_and_truncation(driver, post_processor, direction):
    truncation = {"direction": direction, "max_length": 9, "strategy": "LongestFirst", "stride": 0}
    file = tokenizer_file(post_processor=post_processor, truncation=truncation)
    texts = ["abcdefghijkl"[:size] for size in range(12)]
    reference = assert_encodes_alike(driver, file, texts)
    for text in texts:
        assert (
            driver.encode(text, frame=False) == reference.encode(text, add_special_tokens=False).ids
        )
    for side in ("left", "right"):
        reference.enable_truncation(6, direction=side)
        ids = driver.encode(texts[-1].upper(), max_length=6, keep_end=side == "left", lower=True)
        assert ids == reference.encode(texts[-1]).ids


@pytest.mark.parametrize("decoder", parts.DECODERS)
def test_decoder(driver, decoder):
    tokens = [
        "▁",
        "▁▁a",
        "a▁b",
        "##",
        "##s",
        "#a#",
        "a</w>",
        "</w>",
        ".",
        "n't",
        "' a",
        "do not",
        "a",
    ]
    tokens += ["Ġa", "Ã", "©", "â", "Ĥ", "¬", "ð", "Ł", "í", "ł", "é我", "<0x4G>", " "]
    tokens += [f"<0x{byte:02X}>" for byte in b" A\xc3\xa9\xe2\x82\xac\xf0"]
    model = step("WordLevel", vocab=numbered(tokens), unk_token="a")
    file = tokenizer_file(
        model, decoder=decoder, added_tokens=[added("<s>", "special"), added("x y")]
    )
    reference = load(driver, file)
    rng = random.Random(0)
    for _ in range(400):
        # With ids that name no token.
        ids = rng.choices(range(len(tokens) + 4), k=rng.randrange(8))
        ids.insert(rng.randrange(len(ids) + 1), rng.randrange(len(tokens)))
        assert driver.decode(ids, False) == reference.decode(ids, False), ids
        assert driver.decode(ids) == "".join(driver.stream(ids)) == reference.decode(ids), ids
    assert driver.decode([]) == driver.decode([-1, 2**31 - 1]) == ""


def test_stream_gives_each_character_when_it_is_whole(driver):
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    model = step("BPE", vocab=numbered(alphabet), merges=[])
    level = parts.byte_level()
    driver.load_tokenizer(tokenizer_file(model, pre_tokenizer=level, decoder=level))
    ids = driver.encode("aé😀")
    assert driver.stream(ids) == ["a", "", "é", "", "", "", "😀", ""]
    assert driver.stream(ids[:-1])[-1] == "\ufffd"


def test_stream_continues_a_prompt(driver):
    model = step("WordLevel", vocab=numbered(["▁a", "▁b", "<0x0A>"]), unk_token="▁a")
    driver.load_tokenizer(tokenizer_file(model, decoder=parts.LLAMA_DECODER))
    assert driver.stream([1, 0]) == ["b", " a", ""]
    assert driver.stream([1], prompt=[0]) == driver.stream([1], prompt=[0, 2]) == [" b", ""]


@pytest.mark.parametrize(
    "model",
    [
        step("BPE", vocab=numbered(["?", "<", "s", ">", "<s", "<s>"]), merges=["< s", "<s >"]),
        step(
            "BPE", vocab=numbered(["?", "<", "s", ">", "x", "<s>"]), merges=[], ignore_merges=True
        ),
        step(
            "Unigram", unk_id=0, vocab=[[token, -1] for token in ["?", "<", "s", ">", "x", "<s>"]]
        ),
        step("WordLevel", vocab=numbered(["?", "<", "s", ">", "x", "<s>"]), unk_token="?"),
        parts.SMALL_MODELS[3] | {"vocab": numbered(["?", "<", "##s", "##>", "x", "<s>"])},
    ],
)
@pytest.mark.parametrize("flags", [["special"], ["special", "normalized"]])
def test_plain_text_never_becomes_a_special_token(driver, model, flags):
    """Not through the normalizer either, nor through the model's own vocabulary."""
    tokens = [added("<s>", *flags), added("x")]
    driver.load_tokenizer(tokenizer_file(model, normalizer=step("NFKC"), added_tokens=tokens))
    for text in ("<s>x", "\uff1cs\uff1ex"):
        assert driver.encode(text) == [5, driver.encode("x")[0]]
        plain = driver.encode(text, plain=True)
        assert 5 not in plain
        assert plain[-1:] == driver.encode("x")


@pytest.mark.parametrize(
    ("part", "unit"),
    [
        ({"pre_tokenizer": parts.split(parts.PATTERNS[0])}, " "),
        ({"pre_tokenizer": parts.byte_level()}, "a "),
        ({"added_tokens": [added(" ", "rstrip")]}, " "),
        ({"added_tokens": [added("b", "lstrip")]}, " b"),
        ({"normalizer": step("NFC")}, "\u0301\u0323"),
        ({}, "ab"),
    ],
)
@pytest.mark.parametrize("model", parts.SMALL_MODELS[0:3:2])
def test_long_runs(driver, part, unit, model):
    """These would take hours in quadratic time."""
    reference = load(driver, tokenizer_file(model, **part))
    few, more = (reference.encode(unit * count).ids for count in (10, 20))
    ids = driver.encode(unit * 300_000)
    assert len(ids) == len(few) + (len(more) - len(few)) * 29_999
    assert set(ids) == set(more)


def test_file_as_an_editor_saves_it(driver):
    text = json.dumps(tokenizer_file(parts.SMALL_MODELS[0]), indent=2).replace("\n", "\r\n")
    driver.load_tokenizer(text.encode("utf-8-sig"))
    assert driver.encode("aabb") == [4, 2]


@pytest.mark.parametrize(
    "text", [b"\x80", b"\xc0\x80", b"\xe2\x82", b"\xed\xa0\x80", b"\xf4\x90\x80\x80", b"\xff"]
)
def test_invalid_utf8(driver, text):
    driver.load_tokenizer(tokenizer_file())
    with pytest.raises(
        RefusalError, match=f"not valid UTF-8.*0x{text[0]:02X} at offset 3"
    ) as error:
        driver.encode("aé".encode() + text)
    assert error.value.code == INVALID_ARGUMENT


def with_bpe(**settings):
    return tokenizer_file(parts.SMALL_MODELS[0] | settings)


@pytest.mark.parametrize(
    ("file", "code", "message"),
    [
        ("", INVALID_MODEL, "not valid JSON"),
        (json.dumps(with_bpe())[:-9], INVALID_MODEL, "not valid JSON.*line 1, column"),
        ("{}".encode("utf-16"), INVALID_MODEL, "not valid UTF-8"),
        ("[" * 1000, INVALID_MODEL, "nests more than"),
        ({"model_type": "llama"}, INVALID_MODEL, 'has no "model"'),
        (with_bpe(vocab={"a": "1"}), INVALID_MODEL, 'expected an integer in "a"'),
        (with_bpe(vocab={"a": -1}), INVALID_MODEL, "negative"),
        (with_bpe(merges=["b a"]), INVALID_MODEL, 'merge 0 needs the token "ba"'),
        (with_bpe(merges=["a b", "a b a"]), INVALID_MODEL, "merge 1 is not a pair"),
        (with_bpe(vocab={"a": 2**40}), UNSUPPORTED, "not below"),
        (with_bpe(dropout=0.1), UNSUPPORTED, "dropout"),
        (with_bpe(novelty=1), UNSUPPORTED, '"novelty" in "model"'),
        (with_bpe(type="Novel"), UNSUPPORTED, 'model "Novel"'),
        (with_bpe() | {"version": "2.0"}, UNSUPPORTED, 'version "2.0"'),
        (tokenizer_file(normalizer=step("Novel")), UNSUPPORTED, 'normalizer "Novel"'),
        (tokenizer_file(pre_tokenizer=step("UnicodeScripts")), UNSUPPORTED, "UnicodeScripts"),
        (tokenizer_file(post_processor=step("Novel")), UNSUPPORTED, 'post-processor "Novel"'),
        (tokenizer_file(decoder=step("CTC")), UNSUPPORTED, 'decoder "CTC"'),
        (tokenizer_file(pre_tokenizer=parts.split("a", "Novel")), UNSUPPORTED, 'behavior "Novel"'),
        (tokenizer_file(pre_tokenizer=parts.split("[a&&b]")), UNSUPPORTED, "intersection"),
        (tokenizer_file(pre_tokenizer=parts.split("(?m:.)")), UNSUPPORTED, "kind of group"),
        (tokenizer_file(pre_tokenizer=parts.split(r"a\K")), UNSUPPORTED, r"\\K"),
        (tokenizer_file(pre_tokenizer=parts.split("(a")), UNSUPPORTED, "cannot use the pattern"),
        (tokenizer_file(added_tokens=[added("a" * 2000)]), UNSUPPORTED, "longer than 1024"),
        (
            tokenizer_file(normalizer=step("Precompiled", precompiled_charsmap="/wAAAA==")),
            INVALID_MODEL,
            "damaged",
        ),
    ],
)
def test_refused_file(driver, file, code, message):
    with pytest.raises(RefusalError, match=message) as error:
        driver.load_tokenizer(file)
    assert error.value.code == code


@pytest.mark.parametrize(
    ("part", "message"),
    [
        ({"pre_tokenizer": parts.split(r"(a|aa)+\d")}, "match limit"),
        ({"normalizer": step("Sequence", normalizers=[parts.replace("a", "aa")] * 60)}, "lengthen"),
        ({"model": step("WordLevel", vocab={"b": 0}, unk_token="?")}, "no unknown token"),
    ],
)
def test_refused_text(driver, part, message):
    driver.load_tokenizer(tokenizer_file(**part))
    with pytest.raises(RefusalError, match=message):
        driver.encode("a" * 100)
