"""The parts that a tokenizer.json can have, for the tests and for the fuzzer's seeds."""

import base64
import struct

BYTES = [f"<0x{byte:02X}>" for byte in range(256)]


def step(kind, **settings):
    return {"type": kind, **settings}


def numbered(tokens):
    return {token: at for at, token in enumerate(dict.fromkeys(tokens))}


def tokenizer_file(model=None, **parts):
    """The default model's ids spell every word's bytes, and a bar at its end."""
    spelling = step(
        "BPE", vocab=numbered(BYTES), merges=[], byte_fallback=True, end_of_word_suffix="|"
    )
    return {"version": "1.0", **parts, "model": model or spelling}


def added(content, *flags):
    names = ["single_word", "lstrip", "rstrip", "normalized", "special"]
    return {"id": 0, "content": content, **{name: name in flags for name in names}}


def precompiled(rules):
    """A double array with a block of 256 units for each node."""
    units, strings, blocks = [256 << 10] + [0] * 511, b"", {b"": 256}
    for key, replacement in rules.items():
        key = key.encode()
        for end in range(1, len(key) + 1):
            at = blocks[key[: end - 1]] ^ key[end - 1]
            if key[:end] not in blocks:
                blocks[key[:end]] = len(units)
                units[at] = (at ^ len(units)) << 10 | key[end - 1]
                units += [0] * 256
        units[at] |= 0x100
        units[blocks[key]] = 1 << 31 | len(strings)
        strings += replacement.encode() + b"\0"
    blob = struct.pack(f"<{len(units) + 1}I", 4 * len(units), *units) + strings
    return step("Precompiled", precompiled_charsmap=base64.b64encode(blob).decode())


def replace(pattern, content, kind="String"):
    return step("Replace", pattern={kind: pattern}, content=content)


def split(pattern, behavior="Isolated", invert=False, kind="Regex"):
    return step("Split", pattern={kind: pattern}, behavior=behavior, invert=invert)


def byte_level(prefix=False, regex=True):
    return step("ByteLevel", add_prefix_space=prefix, trim_offsets=True, use_regex=regex)


def metaspace(scheme="always", split=True):
    return step("Metaspace", replacement="▁", prepend_scheme=scheme, split=split)


def bert(clean=True, chinese=True, accents=None, lower=True):
    return step(
        "BertNormalizer",
        clean_text=clean,
        handle_chinese_chars=chinese,
        strip_accents=accents,
        lowercase=lower,
    )


def template(*names):
    pieces = [{"Sequence" if n == "A" else "SpecialToken": {"id": n, "type_id": 0}} for n in names]
    tokens = {"<": {"id": "<", "ids": [1], "tokens": ["a"]}}
    tokens[">"] = {"id": ">", "ids": [2, 3], "tokens": ["b", "c"]}
    return step("TemplateProcessing", single=pieces, pair=[], special_tokens=tokens)


NORMALIZERS = [
    *map(step, ["NFC", "NFD", "NFKC", "NFKD", "Lowercase", "StripAccents", "Nmt", "ByteLevel"]),
    bert(),
    bert(lower=False),
    bert(clean=False, chinese=False, accents=False),
    bert(accents=True, lower=False),
    replace(" ", "▁"),
    replace("e", ""),
    replace(" {2,}", " ", "Regex"),
    replace(r"\s+", "<>", "Regex"),
    step("Prepend", prepend="▁"),
    step("Strip", strip_left=True, strip_right=False),
    step("Strip", strip_left=True, strip_right=True),
    step("Sequence", normalizers=[step("NFKD"), step("StripAccents"), step("Lowercase")]),
    precompiled({"\t": " ", "\x01": "", "e\u0301": "é", "\r": "R", "½": "1/2", "a": "A"}),
]

BEHAVIORS = ["Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"]
PATTERNS = [
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+",
    r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+| ?[\p{P}\p{S}]+",
    r" ?[^(\s|[.,!?…。])]+",
    r"[一-龥\u3040-\u30ff]+|\p{Han}|\p{Greek}+|\P{Latin}",
    r"\p{N}{1,3}+|e{,2}s|l{2}?a",
    r"\w+|\W",
    r"\d|\h+|[\v\x01\x{20ac}]|[^\S\n]",
    r"\s+$|^.|\b",
    r"(?i)[]a-c-]+?|(?<=o)\.|(?>x+)",
    r"a*",
]
PRE_TOKENIZERS = [
    *map(step, ["BertPreTokenizer", "Whitespace", "WhitespaceSplit", "Punctuation"]),
    *(byte_level(prefix, regex) for prefix in (False, True) for regex in (False, True)),
    *(metaspace(scheme, cut) for scheme in ("always", "first", "never") for cut in (False, True)),
    *(split("[ e]", behavior, invert) for behavior in BEHAVIORS for invert in (False, True)),
    *map(split, PATTERNS),
    split(".", "Removed", kind="String"),
    step("Punctuation", behavior="Contiguous"),
    step("Digits", individual_digits=True),
    step("Digits", individual_digits=False),
    step("CharDelimiterSplit", delimiter="é"),
    step("Sequence", pretokenizers=[step("WhitespaceSplit"), metaspace("first")]),
    step("Sequence", pretokenizers=[step("Digits", individual_digits=True), byte_level(True)]),
]

POST_PROCESSORS = [
    None,
    template("<", "A"),
    template("<", "<", "A", ">"),
    step("BertProcessing", cls=["a", 1], sep=["b", 2]),
    step(
        "RobertaProcessing", cls=["a", 1], sep=["b", 2], trim_offsets=True, add_prefix_space=False
    ),
    step("Sequence", processors=[byte_level(), template("A", ">")]),
]

LLAMA_DECODER = step(
    "Sequence",
    decoders=[
        replace("▁", " "),
        step("ByteFallback"),
        step("Fuse"),
        step("Strip", content=" ", start=1, stop=0),
    ],
)
DECODERS = [
    None,
    byte_level(),
    LLAMA_DECODER,
    step("ByteFallback"),
    metaspace(),
    metaspace("never"),
    step("WordPiece", prefix="##", cleanup=True),
    step("WordPiece", prefix="##", cleanup=False),
    step("BPEDecoder", suffix="</w>"),
    step("Strip", content="#", start=1, stop=0),
    step("Sequence", decoders=[metaspace(), byte_level(), replace("a+", "_", "Regex")]),
    step("Sequence", decoders=[step("ByteFallback"), metaspace(), step("Fuse"), metaspace()]),
]

ADDED_TOKENS = [
    added("<s>", "special"),
    added("</s>", "special", "rstrip"),
    added("<mask>", "special", "lstrip"),
    added("[CLS]", "special", "normalized"),
    added("<s>x", "lstrip", "rstrip"),
    added("fox", "single_word"),
    added("Größe", "normalized"),
    added("我", "single_word", "normalized"),
    added("<0x41>"),
]

SMALL_MODELS = [
    step(
        "BPE", vocab=numbered(["?", "a", "b", "ab", "aab"]), merges=["a b", "a ab"], unk_token="?"
    ),
    step(
        "BPE",
        vocab=numbered(["a", "#b", "ab"]),
        merges=[["a", "#b"]],
        continuing_subword_prefix="#",
    ),
    step(
        "Unigram",
        unk_id=0,
        vocab=[["?", 0], ["a", -1], ["ab", -1.5], ["b", -1], ["<0x63>", -9]],
        byte_fallback=True,
    ),
    step(
        "WordPiece",
        vocab=numbered(["?", "a", "##b"]),
        unk_token="?",
        continuing_subword_prefix="##",
        max_input_chars_per_word=9,
    ),
    step("WordLevel", vocab=numbered(["?", "a", "ab"]), unk_token="?"),
]
