"""Writes a Hugging Face Llama with a byte-level BPE tokenizer as a float32 GGUF for llama.cpp."""

import json
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401 (teaches NumPy bfloat16)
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


def write_gguf(repository: str, splitter: str, path: Path) -> None:
    """`splitter` is llama.cpp's name for the way in which the tokenizer first cuts a text."""
    config = json.loads(Path(hf_hub_download(repository, "config.json")).read_text())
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
    for name, stored in load_file(hf_hub_download(repository, "model.safetensors")).items():
        weight = stored.astype(np.float32)
        if (layer := name.split(".")[-2]) in heads:
            weight = _interleave_halves(weight, heads[layer])
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), weight)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
