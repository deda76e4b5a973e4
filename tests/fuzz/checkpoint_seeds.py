"""The smallest decoders of each architecture, as the safetensors and GGUF fuzzers take them."""

import json

import numpy as np
from hub_files import LLAMA, Blocks, gguf, gguf_parts, llama_tensors, safetensors

SMALL = LLAMA | {
    "vocab_size": 8,
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 4,
}
LAYER = "model.layers.0."
HEAD_NORMS = {"self_attn.q_norm.weight": 4, "self_attn.k_norm.weight": 4}
SCALINGS = [
    {"type": "dynamic", "factor": 2},
    {"type": "linear", "factor": 2},
    {"type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4},
    {"type": "longrope", "short_factor": [1, 2], "long_factor": [2, 4]},
    {"type": "yarn", "factor": 4, "original_max_position_embeddings": 16, "beta_fast": 8},
]
# Each with its settings, and the shapes of the tensors that Llama lacks.
ARCHITECTURES = [
    *(({"rope_scaling": scaling}, {}) for scaling in SCALINGS),
    ({"model_type": "mistral", "sliding_window": 2, "tie_word_embeddings": False}, {}),
    (
        {"model_type": "qwen2", "use_sliding_window": True, "layer_types": ["sliding_attention"]},
        {"self_attn.q_proj.bias": 8, "self_attn.k_proj.bias": 4, "self_attn.v_proj.bias": 4},
    ),
    ({"model_type": "qwen3"}, HEAD_NORMS),
    (
        {"model_type": "gemma3_text", "sliding_window": 2, "final_logit_softcapping": 3},
        HEAD_NORMS | {f"{when}_feedforward_layernorm.weight": 8 for when in ("pre", "post")},
    ),
    (
        {"model_type": "phi3", "partial_rotary_factor": 0.5},
        {"self_attn.qkv_proj.weight": (16, 8), "mlp.gate_up_proj.weight": (16, 8)},
    ),
]
VOCABULARIES = [
    {"model": "llama", "scores": [0.0] * 4 + [-1.0, -2.0, -3.0, -4.0], "add_space_prefix": True},
    {"model": "gpt2", "pre": "qwen2", "merges": ["a b", "ab a"], "eos_token_id": 2},
]
# GGUF's numbers, and the bytes of 256 weights.
BLOCK_TYPES = {2: 144, 3: 160, 6: 176, 7: 192, 8: 272, 12: 144, 13: 176, 14: 210}


def seeds():
    """Gives each fuzzer's name with an input."""
    for index, (settings, shapes) in enumerate(ARCHITECTURES):
        config = SMALL | settings
        tensors = llama_tensors(config, np.float16 if index % 2 else np.float32)
        if config["model_type"] == "phi3":
            parts = ("q_proj", "k_proj", "v_proj", "gate_proj", "up_proj")
            tensors = {name: a for name, a in tensors.items() if name.split(".")[-2] not in parts}
        tensors |= {LAYER + name: np.ones(shape, np.float32) for name, shape in shapes.items()}
        yield "safetensors", json.dumps(config).encode() + b"\0" + safetensors(tensors)

        key_values, renamed = gguf_parts(config, tensors)
        vocabulary = VOCABULARIES[index % 2] | {
            "tokens": ["<unk>", "<s>", "</s>", "<0x0A>", "a", "b", "ab", "aba"],
            "token_type": [2, 3, 4, 6, 1, 1, 1, 1],
        }
        key_values |= {f"tokenizer.ggml.{key}": value for key, value in vocabulary.items()}
        if index == 0:
            renamed["rope_freqs.weight"] = np.float32([1, 2])
        if index == 1:
            key_values |= {"llama.rope.scaling.type": "yarn", "llama.rope.scaling.factor": 4.0}
        yield "gguf", gguf(key_values, renamed)

    config = SMALL | {"intermediate_size": 256}
    key_values, tensors = gguf_parts(config, llama_tensors(config, np.float16))
    for number, row_bytes in BLOCK_TYPES.items():
        blocks = Blocks(number, (8, 256), b"\x21" * 8 * row_bytes)
        yield "gguf", gguf(key_values, tensors | {"blk.0.ffn_down.weight": blocks})
