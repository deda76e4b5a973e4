"""Llamas with random float16 weights, as Hugging Face folders whose tokens are single letters."""

import json
import string
from pathlib import Path

import torch
import transformers

VOCABULARY = 128_256
LETTERS = string.ascii_letters
SIZES = {
    "1.2B": {
        "hidden_size": 2048,
        "intermediate_size": 8192,
        "num_hidden_layers": 16,
        "tie_word_embeddings": True,
    },
    "8B": {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32},
}


def build(name: str) -> transformers.LlamaForCausalLM:
    """On the GPU."""
    config = transformers.LlamaConfig(
        vocab_size=VOCABULARY,
        num_attention_heads=32,
        num_key_value_heads=8,
        max_position_embeddings=8192,
        bos_token_id=None,
        eos_token_id=None,
        **SIZES[name],
    )
    torch.manual_seed(0)
    with torch.device("cuda"):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float16).eval()


def save(model: transformers.LlamaForCausalLM, folder: Path) -> None:
    model.save_pretrained(folder)
    words = [*LETTERS, *(f"<{number}>" for number in range(len(LETTERS), VOCABULARY))]
    vocabulary = {word: number for number, word in enumerate(words)}
    tokenizer = {"model": {"type": "BPE", "vocab": vocabulary, "merges": []}}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))


def cache_bytes(model: transformers.LlamaForCausalLM, tokens: float) -> float:
    config = model.config
    return 2 * 2 * config.num_hidden_layers * config.num_key_value_heads * config.head_dim * tokens
