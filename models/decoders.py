"""Text generators with a KV cache, whose inputs and outputs are named as Optimum names them."""

from functools import partial

import numpy as np
import torch
import transformers

from data_sets import Tensors
from exporters import NamedTensors, Network

# Batch, cached tokens and new tokens of each data set.
STEPS = ((1, 32, 1), (2, 5, 3), (1, 0, 7))
KINDS = ("key", "value")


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
    sizes = (batch, heads, past, config.hidden_size // config.num_attention_heads)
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
        vocab_size=256,
        hidden_size=64,
        num_hidden_layers=2,
        num_attention_heads=4,
        initializer_range=0.2,
        **({"num_key_value_heads": 2, "intermediate_size": 96} if family == "llama" else {}),
    )
    return _network(transformers.AutoModelForCausalLM.from_config(config))
