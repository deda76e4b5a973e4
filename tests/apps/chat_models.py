"""Folders with an ONNX decoder and a tokenizer beside it, for the tests of generation."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx.parser

DECODERS = Path(__file__).parent / "decoders"
SPECIAL = ["<|start|>", "<|end|>"]
START, END = 0, 1
# With SPECIAL, they are the tiny decoders' 64 tokens.
LETTERS = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ \n<>|.?!:é"
TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}:{{ m.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant:{{ opening }}{% endif %}"
)


def letter_ids(text):
    return [len(SPECIAL) + LETTERS.index(letter) for letter in text]


def letter_text(ids):
    return "".join(LETTERS[id - len(SPECIAL)] for id in ids if id >= len(SPECIAL))


def chat_ids(*messages):
    """What TEMPLATE makes of messages, each as "role:content"."""
    ids = [id for text in messages for id in (START, *letter_ids(text), END)]
    return [*ids, START, *letter_ids("assistant:")]


def write_json(path, value):
    path.write_text(json.dumps(value))


def write_tokenizer(folder, words):
    """Its tokens are SPECIAL and then the words, of which those like <0xC3> are bytes."""
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    vocabulary = {word: id for id, word in enumerate([*SPECIAL, *words])}
    write_json(
        folder / "tokenizer.json",
        {
            "added_tokens": [
                {"id": id, "content": word, "special": True, **flags}
                for id, word in enumerate(SPECIAL)
            ],
            "decoder": {
                "type": "Sequence",
                "decoders": [{"type": "ByteFallback"}, {"type": "Fuse"}],
            },
            "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
        },
    )
    write_json(folder / "tokenizer_config.json", {"chat_template": TEMPLATE})


def tiny_decoder(folder, name="tiny_llama", context=1000, **generation):
    folder.mkdir(exist_ok=True)
    shutil.copy(DECODERS / name / "model.onnx", folder)
    write_tokenizer(folder, LETTERS)
    write_json(folder / "config.json", {"max_position_embeddings": context})
    write_json(folder / "generation_config.json", generation)
    return folder


def table_decoder(folder, table, words=LETTERS, dtype="float", **generation):
    """Its logits at a position are that row of the table, or the last. Nothing reads its cache."""
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 21]>
        table (int32[batch,new] input_ids, int64[batch,new] position_ids,
               float[batch,past] "past_key_values.0.key")
        => ({dtype}[batch,new,{len(table[0])}] logits, float[batch,all] "present.0.key")
        <int64 last = {{{len(table) - 1}}}> {{
            entries = Cast<to = 1>(input_ids)
            "present.0.key" = Concat<axis = 1>("past_key_values.0.key", entries)
            rows = Min(position_ids, last)
            logits = Gather(table, rows)
        }}""")
    element = onnx.helper.tensor_dtype_to_np_dtype(getattr(onnx.TensorProto, dtype.upper()))
    values = np.asarray(table, np.float32).astype(element)
    model.graph.initializer.append(onnx.numpy_helper.from_array(values, "table"))
    folder.mkdir(exist_ok=True)
    onnx.save(model, folder / "model.onnx")
    write_tokenizer(folder, words)
    write_json(folder / "generation_config.json", generation)
    return folder


def reciter(folder, pieces, **generation):
    """After a prompt of one token, such as "a", it gives these tokens, and the last for ever."""
    words = [word for word in dict.fromkeys([*LETTERS, *pieces]) if word not in SPECIAL]
    ids = [[*SPECIAL, *words].index(piece) for piece in pieces]
    return table_decoder(folder, np.eye(len(SPECIAL) + len(words))[ids], words, **generation)
