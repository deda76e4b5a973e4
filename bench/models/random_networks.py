"""Builds the catalogue's PyTorch models, with random weights. Libraries are imported on use."""

import importlib
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import nn

from data_sets import Tensors
from exporters import NamedTensors, Network

_PRODUCTS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose1d, nn.ConvTranspose2d)
# Layer scales, biases and last layers often start at or near zero.
_NEGLIGIBLE = 1e-3
# A detector's class scores start with a bias below this, under which it finds nothing.
_PRIOR = -2


def _timm(name: str, options: dict[str, Any]) -> nn.Module:
    import timm

    return timm.create_model(name, **options)


def _torchvision(name: str, options: dict[str, Any]) -> nn.Module:
    import torchvision

    return torchvision.models.get_model(name, **options)


def _transformers(name: str, options: dict[str, Any]) -> nn.Module:
    import transformers

    model = getattr(transformers, name)
    return model(model.config_class(**options))


def _smp(name: str, options: dict[str, Any]) -> nn.Module:
    import segmentation_models_pytorch

    model = getattr(segmentation_models_pytorch, name)
    return model("resnet18", encoder_weights=None, classes=8, **options)


def _spandrel(name: str, options: dict[str, Any]) -> nn.Module:
    return getattr(importlib.import_module(f"spandrel.architectures.{name}"), name)(**options)


def _ultralytics(name: str, options: dict[str, Any]) -> nn.Module:
    """Sets the model up as Ultralytics' own exporter does."""
    # Otherwise importing it probes the network, and using it may install packages.
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false")
    from ultralytics.nn import modules, tasks

    build = tasks.RTDETRDetectionModel if name.startswith("rtdetr") else tasks.DetectionModel
    model = build(f"{name}.yaml", verbose=False, **options).eval().fuse(verbose=False)
    model.model[-1].export, model.model[-1].format = True, "onnx"
    for layer in model.modules():
        if isinstance(layer, modules.C2f):
            layer.forward = layer.forward_split
    return model


LIBRARIES: dict[str, Callable[[str, dict[str, Any]], nn.Module]] = {
    "timm": _timm,
    "torchvision": _torchvision,
    "transformers": _transformers,
    "smp": _smp,
    "spandrel": _spandrel,
    "ultralytics": _ultralytics,
}


def _tensors(result: object) -> Iterator[torch.Tensor]:
    if isinstance(result, torch.Tensor):
        yield result
    elif isinstance(result, Mapping | list | tuple):
        for part in result.values() if isinstance(result, Mapping) else result:
            yield from _tensors(part)


def _rescale(module: nn.Module, run: Callable[[], object]) -> None:
    """Gives each product an output of unit deviation during `run`.

    With a library's initial values activations fade away, and any two runtimes would agree.
    """
    hooks: dict[nn.Module, torch.utils.hooks.RemovableHandle] = {}

    def normalize(layer: nn.Module, _: object, output: torch.Tensor) -> torch.Tensor:
        hooks.pop(layer).remove()
        deviation = output.std() if output.numel() > 1 else 0
        if not deviation > 0:
            return output
        for parameter in layer.parameters(recurse=False):
            parameter /= deviation
        return output / deviation

    for name, parameter in module.named_parameters():
        is_prior = name.endswith("bias") and parameter.mean() < _PRIOR
        if parameter.requires_grad and (is_prior or parameter.abs().max() < _NEGLIGIBLE):
            parameter.normal_(0, 0.1)
    for layer in module.modules():
        # A weight that is no parameter is computed from others, as in weight normalization.
        if isinstance(layer, _PRODUCTS) and isinstance(layer.weight, nn.Parameter):
            hooks[layer] = layer.register_forward_hook(normalize)
    run()
    for hook in hooks.values():
        hook.remove()


def network(library: str, name: str, options: dict[str, Any], feed: Tensors) -> Network:
    """Returns the model with its sizes fixed, and every tensor of its result as an output."""

    def call(module: nn.Module, inputs: NamedTensors) -> NamedTensors:
        result = module(**inputs) if library == "transformers" else module(*inputs.values())
        return {f"output_{index}": tensor for index, tensor in enumerate(_tensors(result))}

    torch.manual_seed(0)
    module = LIBRARIES[library](name, options).eval()
    inputs = {name: torch.from_numpy(array) for name, array in feed.items()}
    outputs: list[str] = []
    with torch.no_grad():
        _rescale(module, lambda: outputs.extend(call(module, inputs)))
    return Network(module, [feed, feed], {name: {} for name in feed}, outputs, call)
