"""The benchmark's architectures with random weights, so that nothing has to be downloaded."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
import transformers

import vision
from data_sets import MODEL_FILE, Tensors, write_data_sets
from exporters import Network, torchscript

TOKENS = 128
EXPORT_THREADS = 2


def _with_biases(module: torch.nn.Module) -> torch.nn.Module:
    """Zero biases and unit scales would hide a runtime's mistakes."""
    with torch.no_grad():
        for parameter in module.parameters():
            if parameter.ndim == 1:
                parameter += 0.1 * torch.randn_like(parameter)
    return module.eval()


def _tokens(batch: int) -> Tensors:
    """All rows but the first are padded."""
    rng = np.random.default_rng(batch)
    lengths = np.array([TOKENS, *rng.integers(TOKENS // 4, TOKENS, batch - 1)])
    return {
        "input_ids": rng.integers(0, 30_000, (batch, TOKENS)),
        "attention_mask": (np.arange(TOKENS) < lengths[:, None]).astype(np.int64),
        "token_type_ids": rng.integers(0, 2, (batch, TOKENS)),
    }


def _bert(**sizes: int) -> Network:
    module = transformers.BertModel(transformers.BertConfig(**sizes), add_pooling_layer=False)
    feeds = [_tokens(1), _tokens(4)]
    open_axes = {name: {0: "batch", 1: "sequence"} for name in feeds[0]}
    return Network(_with_biases(module), feeds, open_axes, ["last_hidden_state"])


def _whisper_encoder() -> Network:
    module = transformers.WhisperModel(transformers.WhisperConfig()).get_encoder()
    rng = np.random.default_rng(0)
    feeds = [{"input_features": rng.standard_normal((n, 80, 3000), np.float32)} for n in (1, 2)]
    open_axes = {"input_features": {0: "batch"}}
    return Network(_with_biases(module), feeds, open_axes, ["last_hidden_state"])


NETWORKS: dict[str, Callable[[], Network]] = {
    "resnet50": partial(vision.torchvision_random, "resnet50"),
    "bert_base": _bert,
    # Under torch.compile, the ViT of transformers does its attention in float32, at half the speed.
    "vit_base": partial(vision.timm_random, "vit_base_patch16_224"),
    "resnet18": partial(vision.torchvision_random, "resnet18"),
    "mobilenet_v2": partial(vision.torchvision_random, "mobilenet_v2"),
    "efficientnet_b0": partial(vision.torchvision_random, "efficientnet_b0"),
    "convnext_tiny": partial(vision.torchvision_random, "convnext_tiny"),
    "minilm": partial(_bert, hidden_size=384, num_hidden_layers=6, intermediate_size=1536),
    "vit_small": partial(vision.timm_random, "vit_small_patch16_224"),
    "whisper_tiny_encoder": _whisper_encoder,
}


def export(name: str, folder: Path) -> Network:
    """Writes the model with ONNX Runtime's results, in ONNX's test layout."""
    threads = torch.get_num_threads()
    torch.set_num_threads(EXPORT_THREADS)
    torch.manual_seed(0)
    network = NETWORKS[name]()
    folder.mkdir()
    write_data_sets(folder, torchscript(network, folder / MODEL_FILE), EXPORT_THREADS)
    torch.set_num_threads(threads)
    return network


def feed_of(network: Network, batch: int) -> Tensors:
    """The items of the traced feed, repeated."""
    return {
        name: np.resize(array, (batch, *array.shape[1:]))
        for name, array in network.feeds[1].items()
    }
