"""Compares published tokenizers and chat templates with `tokenizers` and transformers.

Each FILE is a tokenizer.json under any name, or a template that ends in .jinja.
"""

import argparse
import json
import random
import sys
import time
from pathlib import Path

import tokenizers
import transformers
from text_driver import Driver, RefusalError
from text_samples import mixed_texts

SPECIAL_TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}
PARAMETERS = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "description": 'A city, such as "Zürich" <CH>'},
        "days": {"type": "array", "items": {"type": "integer"}, "description": "Days"},
        "unit": {"type": "string", "enum": ["C", "F"], "description": "Unit", "default": "C"},
    },
    "required": ["city"],
}
TOOL = {"name": "weather", "description": "Gives the weather", "parameters": PARAMETERS}
CALL = {"name": "weather", "arguments": {"city": "Zürich", "days": [1, 2.5], "exact": True}}


def compare_tokenizer(driver, path, count):
    reference = tokenizers.Tokenizer.from_file(str(path))
    reference.no_padding()
    start = time.perf_counter()
    size = driver.load_tokenizer(path.read_bytes())
    loading = time.perf_counter() - start
    rng = random.Random(0)
    added = [token.content for token in reference.get_added_tokens_decoder().values()]
    texts = mixed_texts(count, added)
    faults = []
    for text in texts:
        ids = reference.encode(text).ids
        if driver.encode(text) != ids:
            faults.append(f"encoding {text!a}")
        for some in (ids, rng.choices(range(size), k=8)):
            ours = driver.decode(some, False), "".join(driver.stream(some))
            if ours != (reference.decode(some, False), reference.decode(some)):
                faults.append(f"decoding {some}")
    return f"{size} tokens, loaded in {loading:.2f} s, {len(texts)} texts", faults


def conversations(count):
    texts = mixed_texts(4 * count)[-4 * count :]
    for at in range(count):
        a, b, c, d = texts[4 * at : 4 * at + 4]
        system = [{"role": "system", "content": a}] * (at % 2)
        question = {"role": "user", "content": b}
        answer = {"role": "assistant", "content": f"<think>\n{c}\n</think>\n\n{d}"}
        calls = [{"id": "abcdefghi", "type": "function", "function": CALL}]
        call = {"role": "assistant", "content": c, "tool_calls": calls, "reasoning_content": d}
        result = {"role": "tool", "name": "weather", "tool_call_id": "abcdefghi", "content": d}
        tools = {"tools": [{"type": "function", "function": TOOL}]}
        yield [*system, question], True, {}
        yield [*system, question, answer], False, {}
        yield [*system, question, answer, question], True, {"enable_thinking": at % 4 < 2}
        yield [*system, question], True, tools
        yield [*system, question, call, result], True, tools
        yield [*system, {"role": "user", "content": [{"type": "text", "text": b}]}], True, {}


def compare_template(driver, path, count):
    template = path.read_text()
    backend = tokenizers.Tokenizer(tokenizers.models.BPE())
    reference = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **SPECIAL_TOKENS)
    driver.load_template(template, SPECIAL_TOKENS)
    faults, refused = [], 0
    for messages, prompt, variables in (cases := list(conversations(count))):
        try:
            expected = reference.apply_chat_template(
                messages,
                chat_template=template,
                tokenize=False,
                add_generation_prompt=prompt,
                **variables,
            )
        except Exception:
            expected = None
            refused += 1
        try:
            ours = outcome = driver.render(messages, prompt, **variables)
        except RefusalError as error:
            ours, outcome = None, str(error)
        if ours != expected:
            faults.append(f"{json.dumps(messages)}\n  gives {outcome!a}\n  for {expected!a}")
    return f"{len(cases)} conversations, of which transformers refuses {refused}", faults


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE")
    parser.add_argument("--texts", type=int, default=1000)
    arguments = parser.parse_args()
    failed = 0
    with Driver() as driver:
        for path in arguments.files:
            try:
                if path.suffix == ".jinja":
                    summary, faults = compare_template(driver, path, max(arguments.texts // 250, 1))
                else:
                    summary, faults = compare_tokenizer(driver, path, arguments.texts)
            except RefusalError as error:
                summary, faults = "refused", [str(error)]
            print(f"{path}: {summary}; {len(faults)} differ", *faults[:1], sep="\n  ")
            failed += bool(faults)
    print(f"{len(arguments.files) - failed} of {len(arguments.files)} files agree")
    return failed > 0


if __name__ == "__main__":
    sys.exit(main())
