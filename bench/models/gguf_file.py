"""Writes a Hugging Face Llama with a byte-level BPE tokenizer as a GGUF file in bfloat16."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file


def _interleave_halves(weight: np.ndarray, heads: int) -> np.ndarray:
    """llama.cpp rotates neighbours where transformers rotates a head's two halves."""
    return weight.reshape(heads, 2, -1, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)


def _add_tokenizer(writer: gguf.GGUFWriter, repository: str, splitter: str) -> None:
    tokenizer = json.loads(Path(hf_hub_download(repository, "tokenizer.json")).read_text())
    vocabulary = tokenizer["model"]["vocab"]
    special = {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(vocabulary, key=vocabulary.get)
    merges = tokenizer["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(splitter)
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens]
    )
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    writer.add_add_bos_token(False)
    settings = json.loads(Path(hf_hub_download(repository, "tokenizer_config.json")).read_text())
    writer.add_chat_template(settings["chat_template"])


def _random_weights(config: Mapping[str, Any]) -> Iterator[tuple[str, np.ndarray]]:
    hidden, inner = config["hidden_size"], config["intermediate_size"]
    shared = hidden * config["num_key_value_heads"] // config["num_attention_heads"]
    layer = {
        "input_layernorm": (hidden,),
        "self_attn.q_proj": (hidden, hidden),
        "self_attn.k_proj": (shared, hidden),
        "self_attn.v_proj": (shared, hidden),
        "self_attn.o_proj": (hidden, hidden),
        "post_attention_layernorm": (hidden,),
        "mlp.gate_proj": (inner, hidden),
        "mlp.up_proj": (inner, hidden),
        "mlp.down_proj": (hidden, inner),
    }
    shapes = {"embed_tokens": (config["vocab_size"], hidden), "norm": (hidden,)}
    for index in range(config["num_hidden_layers"]):
        shapes |= {f"layers.{index}.{name}": shape for name, shape in layer.items()}
    rng = np.random.default_rng(0)
    for name, shape in shapes.items():
        weight = 0.02 * rng.standard_normal(shape, np.float32)
        yield f"model.{name}.weight", weight + 1 if len(shape) == 1 else weight


def write_gguf(repository: str, splitter: str, path: Path, sizes: Mapping[str, int]) -> None:
    """`splitter` is llama.cpp's name for the way in which the tokenizer first cuts a text.

    Any `sizes` replace those of the config, and the weights are then random.
    """
    config = json.loads(Path(hf_hub_download(repository, "config.json")).read_text()) | sizes
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    _add_tokenizer(writer, repository, splitter)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    weights = (
        _random_weights(config)
        if sizes
        else load_file(hf_hub_download(repository, "model.safetensors")).items()
    )
    for name, weight in weights:
        if (layer := name.split(".")[-2]) in heads:
            weight = _interleave_halves(weight, heads[layer])
        own_name = names.get_name(name, try_suffixes=(".weight",))
        if weight.ndim == 1:
            writer.add_tensor(own_name, weight.astype(np.float32))
        else:
            halves = weight.astype(ml_dtypes.bfloat16).view(np.uint8)
            writer.add_tensor(own_name, halves, raw_dtype=gguf.GGMLQuantizationType.BF16)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
