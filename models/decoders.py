"""Text generators with a KV cache, whose inputs and outputs are named as Optimum names them."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import torch
import transformers

from data_sets import Tensors
from exporters import NamedTensors, Network

# Batch, cached tokens and new tokens of each data set.
STEPS = ((1, 32, 1), (2, 5, 3), (1, 0, 7))
KINDS = ("key", "value")
PROMPT = "Tell me a story about a lighthouse keeper."
GREEDY_TOKENS = 64
TINY_SIZES = {
    "llama": {
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 16,
        "intermediate_size": 24,
    },
    "gpt2": {"n_head": 2, "n_inner": 24, "n_positions": 80},
}


def _with_cache(layers: int, module: torch.nn.Module, feed: NamedTensors) -> NamedTensors:
    cache = transformers.DynamicCache()
    for layer in range(layers):
        key, value = (feed.pop(f"past_key_values.{layer}.{kind}") for kind in KINDS)
        cache.update(key, value, layer)
        # update() joins them to an empty tensor, which would stay in the graph.
        cache.layers[layer].keys, cache.layers[layer].values = key, value
    results = {"logits": module(**feed, past_key_values=cache, use_cache=True).logits}
    for layer, entry in enumerate(cache.layers):
        results |= {f"present.{layer}.key": entry.keys, f"present.{layer}.value": entry.values}
    return results


def _feed(config: transformers.PretrainedConfig, batch: int, past: int, new: int) -> Tensors:
    random = np.random.default_rng(past)
    mask = np.ones((batch, past + new), np.int64)
    mask[1:, :2] = 0
    feed: Tensors = {
        "input_ids": random.integers(config.vocab_size, size=(batch, new)),
        "attention_mask": mask,
        "position_ids": (mask.cumsum(1) - 1)[:, past:].copy(),
    }
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    width = getattr(config, "head_dim", config.hidden_size // config.num_attention_heads)
    sizes = (batch, heads, past, width)
    for layer in range(config.num_hidden_layers):
        for kind in KINDS:
            feed[f"past_key_values.{layer}.{kind}"] = random.standard_normal(sizes, np.float32)
    return feed


def _network(module: transformers.PreTrainedModel) -> Network:
    layers = module.config.num_hidden_layers
    feeds = [_feed(module.config, *step) for step in STEPS]
    open_axes = {name: {0: "batch", 2: "past"} for name in feeds[0]}
    open_axes["input_ids"] = open_axes["position_ids"] = {0: "batch", 1: "sequence"}
    open_axes["attention_mask"] = {0: "batch", 1: "total"}
    present = [f"present.{layer}.{kind}" for layer in range(layers) for kind in KINDS]
    return Network(module, feeds, open_axes, ["logits", *present], partial(_with_cache, layers))


def pretrained(repository: str) -> Network:
    return _network(
        transformers.AutoModelForCausalLM.from_pretrained(repository, dtype=torch.float32)
    )


def tiny(family: str) -> Network:
    """Two layers with random weights, which are large enough for the context to matter."""
    config = transformers.AutoConfig.for_model(
        family,
        vocab_size=64,
        hidden_size=32,
        num_hidden_layers=2,
        initializer_range=0.3,
        tie_word_embeddings=False,
        bos_token_id=None,
        eos_token_id=None,
        **TINY_SIZES[family],
    )
    return _network(transformers.AutoModelForCausalLM.from_config(config))


def _drop_annotations(path: Path) -> None:
    """Leaves one small file, without the exporter's stack traces."""
    model = onnx.load(path)
    for item in (
        model.graph,
        *model.graph.node,
        *model.graph.input,
        *model.graph.output,
        *model.graph.initializer,
    ):
        item.ClearField("metadata_props")
    model.graph.ClearField("value_info")
    onnx.save(model, path)
    path.with_name(f"{path.name}.data").unlink(missing_ok=True)


def export(
    exporter: Callable[[Network, Path], Sequence[Tensors]], network: Network, path: Path
) -> Sequence[Tensors]:
    """Also writes any tokenizer, and greedy.json: a prompt and transformers' next tokens."""
    feeds = exporter(network, path)
    if repository := network.module.config.name_or_path:
        tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
        tokenizer.save_pretrained(path.parent)
        chat = [{"role": "user", "content": PROMPT}]
        prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
    else:
        _drop_annotations(path)
        prompt = feeds[-1]["input_ids"][0].tolist()
    ids = torch.tensor([prompt])
    tokens = network.module.eval().generate(
        ids,
        attention_mask=torch.ones_like(ids),
        do_sample=False,
        max_new_tokens=GREEDY_TOKENS,
        eos_token_id=None,
    )
    record = {"prompt": prompt, "tokens": tokens[0, len(prompt) :].tolist()}
    path.with_name("greedy.json").write_text(json.dumps(record) + "\n")
    return feeds
