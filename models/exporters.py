"""The ways in which a model becomes an ONNX file."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download

from data_sets import Tensors

NamedTensors = dict[str, torch.Tensor]


@dataclass(frozen=True)
class Network:
    """A PyTorch model with the inputs to test it on."""

    module: torch.nn.Module
    # The second feed is the one traced. It has no open axis of size 1, which an exporter would
    # fix, and padding in its mask, without which transformers leaves the masking out.
    feeds: Sequence[Tensors]
    open_axes: dict[str, dict[int, str]]
    outputs: Sequence[str]
    # Calls the module, where its arguments are not simply the named inputs.
    call: Callable[[torch.nn.Module, NamedTensors], NamedTensors] = lambda net, feed: net(**feed)


@dataclass(frozen=True)
class HubFile:
    """A ready-made ONNX file on Hugging Face with the inputs to test it on."""

    repository: str
    filename: str
    feeds: Sequence[Tensors]


class _Positional(torch.nn.Module):
    """Gives a network the tuple in and tuple out that both exporters accept."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.model = network.module
        self.network = network

    def forward(self, inputs: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
        feed = dict(zip(self.network.feeds[0], inputs, strict=True))
        results = self.network.call(self.model, feed)
        return tuple(results[name] for name in self.network.outputs)


def _export(network: Network, path: Path, **options: object) -> Sequence[Tensors]:
    traced = network.feeds[1]
    torch.onnx.export(
        _Positional(network).eval(),
        (tuple(map(torch.from_numpy, traced.values())),),
        path,
        input_names=list(traced),
        output_names=list(network.outputs),
        verbose=False,
        **options,
    )
    return network.feeds


def torchscript(network: Network, path: Path) -> Sequence[Tensors]:
    """Exports with PyTorch's older, tracing exporter, and returns the feeds."""
    return _export(network, path, dynamo=False, dynamic_axes=network.open_axes)


def dynamo(network: Network, path: Path) -> Sequence[Tensors]:
    """Exports through torch.export, which puts the weights in a second file; returns the feeds."""
    shapes = tuple(network.open_axes[name] for name in network.feeds[0])
    return _export(network, path, dynamo=True, dynamic_shapes=(shapes,))


def download(file: HubFile, path: Path) -> Sequence[Tensors]:
    """Copies the file as it is, and returns the feeds."""
    shutil.copyfile(hf_hub_download(file.repository, file.filename), path)
    return file.feeds
