"""Image models. Data set 0 has batch 1 and data set 1 has batch 8, unless noted."""

import timm
import torch
import torchvision
import transformers
from torch import nn

from exporters import Network
from stimuli import photographs


def _classifier(module: nn.Module, size: int = 224) -> Network:
    return Network(
        module,
        feeds=[{"input": photographs(batch, size, size)} for batch in (1, 8)],
        open_axes={"input": {0: "batch"}},
        outputs=["logits"],
        call=lambda net, feed: {"logits": net(feed["input"])},
    )


def _normalise_output(layer: nn.Module, _: object, output: torch.Tensor) -> torch.Tensor:
    deviation = output.std()
    layer.weight /= deviation
    return output / deviation


def _randomise(module: nn.Module, size: int) -> nn.Module:
    """Draws weights under which every layer matters to the output.

    The libraries' own initial values do not: activations fade away, and zero biases, unit scales
    and layer scales of 1e-6 would hide a runtime's mistakes.
    """
    torch.manual_seed(0)
    module.eval()
    hooks = []
    with torch.no_grad():
        for layer in module.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                layer.reset_parameters()
                hooks.append(layer.register_forward_hook(_normalise_output))
            if isinstance(layer, nn.BatchNorm2d | nn.LayerNorm):
                layer.weight.uniform_(0.5, 1.0)
                # A positive mean keeps a deep random net from amplifying rounding errors.
                layer.bias.normal_(0.4 if isinstance(layer, nn.BatchNorm2d) else 0.0, 0.2)
            if isinstance(layer, nn.BatchNorm2d):
                layer.momentum = 1.0
                layer.train()
            if hasattr(layer, "layer_scale"):
                layer.layer_scale.uniform_(0.1, 0.5)
        module(torch.from_numpy(photographs(4, size, size)))
    for hook in hooks:
        hook.remove()
    return module.eval()


def timm_pretrained(name: str) -> Network:
    return _classifier(timm.create_model(name, pretrained=True))


def timm_random(name: str) -> Network:
    return _classifier(_randomise(timm.create_model(name), 224))


def torchvision_random(name: str, size: int = 224, **options: object) -> Network:
    return _classifier(_randomise(torchvision.models.get_model(name, **options), size), size)


def segmenter_random(name: str) -> Network:
    """Height and width are open too: 1 x 224 x 224 and 2 x 161 x 193."""
    return Network(
        _randomise(torchvision.models.get_model(name, weights_backbone=None), 224),
        feeds=[{"input": photographs(1, 224, 224)}, {"input": photographs(2, 161, 193)}],
        open_axes={"input": {0: "batch", 2: "height", 3: "width"}},
        outputs=["out"],
        call=lambda net, feed: net(feed["input"]),
    )


def _transformer(module: nn.Module, outputs: list[str]) -> Network:
    feeds = [{"pixel_values": photographs(batch, 224, 224)} for batch in (1, 8)]
    return Network(module, feeds, {"pixel_values": {0: "batch"}}, outputs)


def transformer_classifier(repository: str) -> Network:
    module = transformers.AutoModelForImageClassification.from_pretrained(repository)
    return _transformer(module, ["logits"])


def transformer_backbone(repository: str) -> Network:
    module = transformers.AutoModel.from_pretrained(repository)
    return _transformer(module, ["last_hidden_state", "pooler_output"])


def detector(repository: str) -> Network:
    """Height and width are open too: 1 x 480 x 640 and 2 x 250 x 333."""
    return Network(
        transformers.AutoModelForObjectDetection.from_pretrained(repository),
        feeds=[{"pixel_values": photographs(*shape)} for shape in ((1, 480, 640), (2, 250, 333))],
        open_axes={"pixel_values": {0: "batch", 2: "height", 3: "width"}},
        outputs=["logits", "pred_boxes"],
    )
