"""The PyTorch models on which the front end is measured and tested, with seeded random weights."""

from collections.abc import Callable

import torch

Inputs = dict[str, torch.Tensor]
Example = tuple[torch.nn.Module, Inputs]

TOKENS = 128


def _image(small: bool) -> torch.Tensor:
    side = 64 if small else 224
    return torch.randn(1, 3, side, side)


def _text(vocabulary: int, small: bool) -> Inputs:
    tokens = torch.randint(vocabulary, (1, 12 if small else TOKENS))
    return {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}


def _encoder_sizes(small: bool) -> dict[str, int]:
    narrow = {"hidden_size": 48, "intermediate_size": 96, "num_attention_heads": 4}
    return narrow | {"num_hidden_layers": 2} if small else {}


def _torchvision(name: str, small: bool) -> Example:
    import torchvision

    model = torchvision.models.get_model(name)
    # Fresh statistics would make each batch norm the identity, and the outputs vanish.
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        model(torch.randn(4, 3, 64, 64))
    return model, {"x": _image(small)}


def _vit(small: bool) -> Example:
    from transformers import ViTConfig, ViTModel

    image = _image(small)
    config = ViTConfig(image_size=image.size(-1), **_encoder_sizes(small))
    return ViTModel(config), {"pixel_values": image}


def _bert(small: bool) -> Example:
    from transformers import BertConfig, BertModel

    config = BertConfig(**_encoder_sizes(small))
    return BertModel(config), _text(config.vocab_size, small)


def _llama(small: bool) -> Example:
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 512, "intermediate_size": 1408, "num_attention_heads": 8}
    sizes |= {"num_hidden_layers": 8} | _encoder_sizes(small)
    config = LlamaConfig(
        vocab_size=256 if small else 32000, num_key_value_heads=2, use_cache=False, **sizes
    )
    return LlamaForCausalLM(config), _text(config.vocab_size, small)


def _mixtral(small: bool) -> Example:
    from transformers import MixtralConfig, MixtralForCausalLM

    sizes = {"hidden_size": 512, "intermediate_size": 704, "num_attention_heads": 8}
    sizes |= {"num_hidden_layers": 4} | _encoder_sizes(small)
    config = MixtralConfig(
        vocab_size=256 if small else 32000, num_key_value_heads=2, use_cache=False, **sizes
    )
    return MixtralForCausalLM(config), _text(config.vocab_size, small)


MODELS: dict[str, Callable[[bool], Example]] = {
    "resnet18": lambda small: _torchvision("resnet18", small),
    "mobilenet_v3": lambda small: _torchvision("mobilenet_v3_large", small),
    "vit_base": _vit,
    "bert_base": _bert,
    "llama_55m": _llama,
    "mixtral_70m": _mixtral,
}


def make(name: str, small: bool = False) -> Example:
    """`small` gives smaller inputs, and for a transformer two narrow layers."""
    torch.manual_seed(0)
    model, inputs = MODELS[name](small)
    return model.eval(), inputs
