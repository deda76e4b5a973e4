"""Tiny random decoders, from folders and from GGUF files, against transformers."""

import copy
import json

import pytest

pytest.importorskip("transformers")

import numpy as np
import torch
import transformers
from hub_files import LLAMA, feed, gguf, gguf_parts, logits_of, quantized, relative_error

import npurt

torch.set_num_threads(1)
torch.set_grad_enabled(False)

PROMPT = np.random.default_rng(1).integers(3, 64, 21).tolist()
UNTIED = {**LLAMA, "tie_word_embeddings": False, "pad_token_id": 0}
FACTORS = {"short_factor": [1.0, 1.2, 1.5, 2.0], "long_factor": [1.5, 3.0, 6.0, 9.0]}
ORIGINAL = "original_max_position_embeddings"
LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, ORIGINAL: 96}
GEMMA = {
    "model_type": "gemma3_text",
    "num_hidden_layers": 3,
    "head_dim": 16,
    "query_pre_attn_scalar": 24,
    "sliding_window": 7,
    "sliding_window_pattern": 2,
    "rope_theta": 5000.0,
    "rope_local_base_freq": 300.0,
    "rope_scaling": {"rope_type": "linear", "factor": 4.0},
}
# In the spelling of transformers 4, which 5 also reads. It writes its own.
CASES = {
    "llama": {"rope_theta": 500.0, "attention_bias": True, "mlp_bias": True, "head_dim": 12},
    "tied": {"tie_word_embeddings": True, "hidden_act": "gelu"},
    "linear": {"rope_scaling": {"type": "linear", "factor": 3.0}},
    "dynamic": {"rope_scaling": {"type": "dynamic", "factor": 2.0}},
    "llama3": {"head_dim": 16, "rope_scaling": {"rope_type": "llama3", **LLAMA3}},
    "yarn": {"head_dim": 16, "rope_scaling": {"rope_type": "yarn", "factor": 4.0, ORIGINAL: 128}},
    # Null turns the rounding off, where leaving it out keeps it on.
    "yarn_null_truncate": {
        "head_dim": 16,
        "rope_scaling": {"rope_type": "yarn", "factor": 4.0, ORIGINAL: 128, "truncate": None},
    },
    "yarn_tuned": {
        "head_dim": 16,
        "rope_scaling": {
            "rope_type": "yarn",
            "factor": 4.0,
            ORIGINAL: 128,
            "beta_fast": 8.0,
            "beta_slow": 2.0,
            "mscale": 1.5,
            "mscale_all_dim": 0.5,
            "truncate": False,
        },
    },
    "longrope": {
        "rope_scaling": {"rope_type": "longrope", "factor": 32.0, ORIGINAL: 16, **FACTORS}
    },
    "mistral": {"model_type": "mistral", "sliding_window": 9},
    "qwen2": {
        "model_type": "qwen2",
        "use_sliding_window": True,
        "sliding_window": 6,
        "max_window_layers": 1,
    },
    "qwen3": {"model_type": "qwen3", "head_dim": 16, "sliding_window": 4, "max_window_layers": 0},
    "gemma3": {**GEMMA, "final_logit_softcapping": 3.0},
    "phi3": {"model_type": "phi3", "sliding_window": 11},
    # It changes to the long factors while it generates.
    "phi3_long": {
        "model_type": "phi3",
        "num_attention_heads": 2,
        "partial_rotary_factor": 0.5,
        ORIGINAL: 40,
        "rope_scaling": {"type": "longrope", **FACTORS},
    },
}


def randomized(model):
    """transformers would leave the biases 0 and the norms 1."""
    generator = torch.Generator().manual_seed(0)
    for name, weight in model.named_parameters():
        noise = torch.randn(weight.shape, generator=generator)
        is_scale = "norm" in name
        weight.copy_(
            weight + noise / 4 if is_scale else noise * 1.5 / weight.shape[-1] ** 0.5,
        )
    return model.eval()


def reference(settings):
    config = transformers.AutoConfig.for_model(**copy.deepcopy(settings))
    return randomized(transformers.AutoModelForCausalLM.from_config(config))


def wanted_logits(model, tokens):
    return model(input_ids=torch.tensor([tokens]), use_cache=False).logits[0].numpy()


def assert_close(got, wanted):
    np.testing.assert_allclose(got, wanted, rtol=0, atol=1e-4 * np.abs(wanted).max())


def assert_generates_alike(model, original, steps=64):
    """Each step is compared with transformers on the whole sequence, without its cache."""
    session, tokens = model.session(), list(PROMPT)
    assert_close(logits := feed(model, session, tokens), wanted_logits(original, tokens))
    switch = int(model.metadata.get("npurt.rotary_switch_length", 0))
    seen = []
    for _ in range(steps):
        tokens.append(int(logits[-1].argmax()))
        start = 0 if len(tokens) == switch + 1 else len(tokens) - 1
        session.rewind_state(start)
        seen.append(logits := feed(model, session, tokens[start:], start, [-1]))
    wanted = wanted_logits(original, tokens)
    if len(PROMPT) <= switch < len(tokens):
        wanted[:switch] = wanted_logits(original, tokens[:switch])
    assert_close(np.concatenate(seen), wanted[len(PROMPT) :])
    assert wanted[len(PROMPT) - 1 : -1].argmax(-1).tolist() == tokens[len(PROMPT) :]


@pytest.mark.parametrize("name", CASES)
def test_architecture(name, tmp_path):
    settings = {**UNTIED, **CASES[name]}
    (original := reference(settings)).save_pretrained(tmp_path)
    assert_generates_alike(model := npurt.load(tmp_path), original)
    assert model.metadata["npurt.task"] == "generate"
    (tmp_path / "config.json").write_text(json.dumps(settings))
    np.testing.assert_array_equal(logits_of(npurt.load(tmp_path), PROMPT), logits_of(model, PROMPT))


@pytest.mark.parametrize("name", ["tied", "mistral", "gemma3", "phi3_long", "dynamic"])
def test_sequences_in_slots_and_in_chunks(name, tmp_path):
    (original := reference({**UNTIED, **CASES[name]})).save_pretrained(tmp_path)
    model = npurt.load(tmp_path)
    sequences = [PROMPT * 3, PROMPT[:3], PROMPT[::-1]]
    (batch := model.session()).set_slots(len(sequences), 80)
    for slot, tokens in enumerate(sequences):
        alone = model.session()
        for start in range(0, len(tokens) - 1, 8):
            chunk = tokens[:-1][start : start + 8]
            assert feed(model, alone, chunk, start, [], len(tokens)).shape == (0, 64)
        batch.restore_slot(slot, alone.save_state())
    lengths = np.array([len(tokens) for tokens in sequences])
    inputs = [np.array([tokens[-1:] for tokens in sequences]), lengths[:, None] - 1, [0], lengths]
    [logits] = batch.run(*inputs[: len(model.inputs)])
    for got, tokens in zip(logits, sequences, strict=True):
        assert_close(got[0], wanted_logits(original, tokens)[-1])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_weights_compute_in_float32(dtype, tmp_path):
    original = reference({**UNTIED, **CASES["gemma3"], "tie_word_embeddings": True})
    original.to(dtype).save_pretrained(tmp_path, max_shard_size="20KB")
    assert (tmp_path / "model.safetensors.index.json").exists()
    widened = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32)
    assert_generates_alike(npurt.load(tmp_path), widened)


def test_text_part_of_gemma3(tmp_path):
    vision = {
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "image_size": 8,
        "patch_size": 4,
    }
    config = transformers.Gemma3Config(
        text_config=copy.deepcopy({**LLAMA, **GEMMA}), vision_config=vision, mm_tokens_per_image=4
    )
    original = randomized(transformers.Gemma3ForConditionalGeneration(config))
    original.save_pretrained(tmp_path)
    assert_generates_alike(npurt.load(tmp_path), original)


def as_gguf(settings, original):
    tensors = {name: weight.numpy() for name, weight in original.named_parameters()}
    return gguf_parts(settings, tensors)


GGUF_CASES = {
    "llama": {},
    "linear": {"rope.scaling.type": "linear", "rope.scaling.factor": 3.0},
    "yarn": {
        "rope.scaling.type": "yarn",
        "rope.scaling.factor": 4.0,
        "rope.scaling.original_context_length": 128,
    },
    "llama3": {},
    "qwen2": {},
    "qwen3": {},
    "gemma3": {
        "attention.sliding_window": 7,
        "rope.scaling.type": "linear",
        "rope.scaling.factor": 4.0,
        "final_logit_softcapping": 3.0,
    },
    "phi3": {"attention.sliding_window": 11},
    "phi3_long": {
        "attention.sliding_window": 0,
        "rope.dimension_count": 8,
        "rope.scaling.original_context_length": 40,
        "rope.scaling.attn_factor": float(np.sqrt(1 + np.log(512 / 40) / np.log(40))),
    },
}
# GGUF has no place for other values of these.
FIXED_IN_GGUF = {
    "qwen2": {"use_sliding_window": False},
    "gemma3": {
        "num_hidden_layers": 6,
        "sliding_window_pattern": 6,
        "query_pre_attn_scalar": 16,
        "rope_local_base_freq": 10000.0,
        "tie_word_embeddings": True,
    },
}


@pytest.mark.parametrize("name", GGUF_CASES)
def test_gguf_architecture(name, tmp_path):
    settings = {**UNTIED, **CASES[name], **FIXED_IN_GGUF.get(name, {})}
    key_values, tensors = as_gguf(settings, original := reference(settings))
    kind = key_values["general.architecture"]
    key_values |= {f"{kind}.{key}": value for key, value in GGUF_CASES[name].items()}
    if name == "llama3":
        plain = 10000 ** -np.arange(0, 1, 1 / 8, np.float32)
        tensors["rope_freqs.weight"] = plain / original.model.rotary_emb.inv_freq.numpy()
    if name == "phi3_long":
        for length in ("short", "long"):
            tensors[f"rope_factors_{length}.weight"] = np.float32(FACTORS[f"{length}_factor"])
    (path := tmp_path / "model.gguf").write_bytes(gguf(key_values, tensors))
    assert_generates_alike(npurt.load(path), original)


def test_gguf_blocks_of_mixed_types(tmp_path):
    settings = {**LLAMA, "model_type": "qwen2"}
    key_values, tensors = as_gguf(settings, original := reference(settings))
    for name, weight in zip(list(tensors), original.parameters(), strict=True):
        if weight.ndim == 2:
            tensors[name], numbers = quantized(tensors[name], "Q8_0" if "_v" in name else "Q4_0")
            weight.copy_(torch.from_numpy(numbers))
    (path := tmp_path / "model.gguf").write_bytes(gguf(key_values, tensors))
    model, wanted = npurt.load(path), wanted_logits(original, PROMPT)
    assert model.states[0].dtype == "float16"
    # Activations are rounded to int8. The float model's own weights would give 30%.
    assert relative_error(logits_of(model, PROMPT), wanted) < 0.04
    npurt.convert(path, tmp_path / "wide.fb", weights="f32")
    assert_close(logits_of(npurt.load(tmp_path / "wide.fb"), PROMPT), wanted)
