"""Writes safetensors and GGUF files from their formats' descriptions, and drives a decoder."""

import json
import os
import re
import struct
import subprocess
from pathlib import Path
from typing import NamedTuple

import ml_dtypes
import numpy as np

LLAMA = {
    "model_type": "llama",
    "vocab_size": 64,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "rms_norm_eps": 1e-5,
    "tie_word_embeddings": True,
}


def command(name, *arguments, **options):
    program = Path(os.environ.get("NPURT_BUILD", "build"), "bin", name)
    return subprocess.run(
        [program, *map(str, arguments)], capture_output=True, text=True, check=False, **options
    )


def llama_tensors(config, dtype=np.float32):
    random = np.random.default_rng(0)
    width, mlp = config["hidden_size"], config["intermediate_size"]
    keys = width // config["num_attention_heads"] * config["num_key_value_heads"]
    shapes = {"model.embed_tokens": (config["vocab_size"], width), "model.norm": (width,)}
    if not config["tie_word_embeddings"]:
        shapes["lm_head"] = shapes["model.embed_tokens"]
    for layer in range(config["num_hidden_layers"]):
        for name, shape in {
            "input_layernorm": (width,),
            "self_attn.q_proj": (width, width),
            "self_attn.k_proj": (keys, width),
            "self_attn.v_proj": (keys, width),
            "self_attn.o_proj": (width, width),
            "post_attention_layernorm": (width,),
            "mlp.gate_proj": (mlp, width),
            "mlp.up_proj": (mlp, width),
            "mlp.down_proj": (width, mlp),
        }.items():
            shapes[f"model.layers.{layer}.{name}"] = shape
    return {
        f"{name}.weight": (
            random.standard_normal(shape, np.float32) / shape[-1] ** 0.5 + (len(shape) == 1)
        ).astype(dtype)
        for name, shape in shapes.items()
    }


def safetensors(tensors, change_header=None):
    names = {"float32": "F32", "float16": "F16", "bfloat16": "BF16", "int8": "I8"}
    header, start = {}, 0
    for name, array in tensors.items():
        offsets = [start, start := start + array.nbytes]
        header[name] = {
            "dtype": names[array.dtype.name],
            "shape": array.shape,
            "data_offsets": offsets,
        }
    if change_header:
        change_header(header)
    text = json.dumps(header, separators=(",", ":")).encode()
    return b"".join([struct.pack("<Q", len(text)), text, *(a.tobytes() for a in tensors.values())])


def write_folder(folder, config, tensors, shards=1):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    if shards == 1:
        (folder / "model.safetensors").write_bytes(safetensors(tensors))
        return folder
    files = {name: f"model-{index % shards}.safetensors" for index, name in enumerate(tensors)}
    for file in set(files.values()):
        own = {name: array for name, array in tensors.items() if files[name] == file}
        (folder / file).write_bytes(safetensors(own))
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    return folder


class Blocks(NamedTuple):
    gguf_type: int
    shape: tuple[int, ...]
    data: bytes


def quantized(matrix, name):
    """Gives Q8_0 or Q4_0 blocks, and the numbers that they stand for."""
    runs = matrix.reshape(-1, 32)
    limit = 127 if name == "Q8_0" else 7
    scales = (np.abs(runs).max(1, keepdims=True) / limit).astype(np.float16)
    levels = np.round(runs / scales).clip(-limit, limit).astype(np.int8)
    codes = levels.view(np.uint8)
    if name == "Q4_0":
        codes = (levels + 8).view(np.uint8)
        codes = codes[:, :16] | codes[:, 16:] << 4
    data = np.hstack([scales.view(np.uint8), codes]).tobytes()
    numbers = (levels * scales.astype(np.float32)).reshape(matrix.shape)
    return Blocks(8 if name == "Q8_0" else 2, matrix.shape, data), numbers


def gguf_value(value):
    if isinstance(value, list):
        items = [gguf_value(item) for item in value]
        return 9, struct.pack("<IQ", items[0][0], len(items)) + b"".join(b for _, b in items)
    if isinstance(value, str):
        return 8, struct.pack("<Q", len(value.encode())) + value.encode()
    number, form = {bool: (7, "?"), int: (4, "I"), float: (6, "f")}[type(value)]
    return number, struct.pack("<" + form, value)


def gguf(settings, tensors):
    head = [b"GGUF", struct.pack("<IQQ", 3, len(tensors), len(settings))]
    for key, value in settings.items():
        number, encoded = gguf_value(value)
        head += [gguf_value(key)[1], struct.pack("<I", number), encoded]
    alignment, body = settings.get("general.alignment", 32), b""
    types = {np.float32: 0, np.float16: 1, ml_dtypes.bfloat16: 30}
    for name, tensor in tensors.items():
        if not isinstance(tensor, Blocks):
            tensor = Blocks(types[tensor.dtype.type], tensor.shape, tensor.tobytes())
        rank = len(tensor.shape)
        place = struct.pack(f"<I{rank}QIQ", rank, *tensor.shape[::-1], tensor.gguf_type, len(body))
        head += [gguf_value(name)[1], place]
        body += tensor.data + bytes(-len(tensor.data) % alignment)
    joined = b"".join(head)
    return joined + bytes(-len(joined) % alignment) + body


def gguf_parts(config, tensors):
    """The key-values and tensors as llama.cpp's converter arranges them, but for rope scalings."""
    kind = {"gemma3_text": "gemma3", "mistral": "llama"}.get(
        config["model_type"], config["model_type"]
    )
    heads = {"q": config["num_attention_heads"], "k": config["num_key_value_heads"]}
    size = config.get("head_dim") or config["hidden_size"] // heads["q"]
    own = {
        "context_length": config["max_position_embeddings"],
        "embedding_length": config["hidden_size"],
        "block_count": config["num_hidden_layers"],
        "feed_forward_length": config["intermediate_size"],
        "attention.head_count": heads["q"],
        "attention.head_count_kv": heads["k"],
        "attention.key_length": size,
        "attention.value_length": size,
        "attention.layer_norm_rms_epsilon": config["rms_norm_eps"],
        "rope.freq_base": float(config.get("rope_theta", 10000)),
    }
    names = {
        r"model\.embed_tokens": "token_embd",
        r"model\.norm": "output_norm",
        "lm_head": "output",
        r"model\.layers": "blk",
        "input_layernorm": "attn_norm",
        r"self_attn\.o_proj": "attn_output",
        r"self_attn\.(\w+)_proj": r"attn_\1",
        r"self_attn\.": "attn_",
        "post_attention_layernorm": "post_attention_norm" if kind == "gemma3" else "ffn_norm",
        "pre_feedforward_layernorm": "ffn_norm",
        "post_feedforward_layernorm": "post_ffw_norm",
        r"mlp\.(?:gate_)?(\w+)_proj": r"ffn_\1",
    }
    renamed = {}
    for name, array in tensors.items():
        for pattern, replacement in names.items():
            name = re.sub(pattern, replacement, name)
        if kind == "llama" and (found := re.search(r"attn_([qk])\.", name)):
            array = (
                array.reshape(heads[found[1]], 2, size // 2, -1).swapaxes(1, 2).reshape(array.shape)
            )
        renamed[name] = array + 1 if kind == "gemma3" and "norm" in name else array
    settings = {f"{kind}.{key}": value for key, value in own.items()}
    return {"general.architecture": kind, **settings}, renamed


def feed(model, session, tokens, start=0, wanted=None, length=None):
    """The logits of one sequence's further tokens."""
    inputs = {
        "input_ids": np.array([tokens]),
        "position_ids": np.arange(start, start + len(tokens))[None],
        "logit_positions": np.array(range(len(tokens)) if wanted is None else wanted, np.int64),
    }
    if len(model.inputs) == 4:
        inputs["sequence_lengths"] = np.array([length or start + len(tokens)])
    return session.run(**inputs)[0][0]


def logits_of(model, tokens):
    return feed(model, model.session(), tokens)


def relative_error(got, wanted):
    return np.linalg.norm(got - wanted) / np.linalg.norm(wanted)
