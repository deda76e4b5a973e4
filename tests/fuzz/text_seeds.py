"""The first inputs of the tokenizer and template fuzzers: a file, a zero byte, and a text."""

import itertools
import json
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "python"))

import jinja_cases
import tokenizer_parts as parts
from text_samples import PROSE


def compact(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def tokenizer_inputs():
    choices = {
        "model": parts.SMALL_MODELS,
        "normalizer": [*parts.NORMALIZERS[:-1], parts.precompiled({"é": "e"}), None, None],
        "pre_tokenizer": parts.PRE_TOKENIZERS,
        "post_processor": parts.POST_PROCESSORS,
        "decoder": parts.DECODERS,
        "added_tokens": [[token] for token in parts.ADDED_TOKENS],
        "truncation": [None, {"direction": "Left", "max_length": 30}],
    }
    for at, text in zip(range(100), itertools.cycle(PROSE)):
        file = {key: options[at % len(options)] for key, options in choices.items()}
        yield f"{compact(file)}\0aab <s> abc {text}".encode()


def template_inputs():
    variables = compact({"messages": jinja_cases.MESSAGES, **jinja_cases.VARIABLES})
    for template in [*jinja_cases.TEMPLATES, *jinja_cases.FAULTY]:
        yield f"{template}\0{variables}".encode()
