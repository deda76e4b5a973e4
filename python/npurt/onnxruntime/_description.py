"""A model's ports and metadata, as ONNX Runtime describes them."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

from npurt._model import Port
from npurt.onnxruntime._dtypes import tensor_type
from npurt.onnxruntime._forms import Form

# What ONNX Runtime gives for a model that states none.
_NO_VERSION = 2**63 - 1


@dataclass(frozen=True)
class NodeArg:
    """An input or output. In `shape`, an open size is its name or None."""

    name: str
    type: str
    _sizes: tuple[int | str | None, ...]

    @property
    def shape(self) -> list[int | str | None]:
        return list(self._sizes)

    def __repr__(self) -> str:
        return f"NodeArg(name={self.name!r}, type={self.type!r}, shape={self.shape})"


@dataclass
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def model_metadata(metadata: Mapping[str, str]) -> ModelMetadata:
    def field(name: str) -> str:
        return metadata.get(f"npurt.onnx.{name}", "")

    return ModelMetadata(
        producer_name=field("producer_name"),
        graph_name=field("graph_name"),
        domain=field("domain"),
        description=field("description"),
        graph_description=field("graph_description"),
        version=int(field("version") or _NO_VERSION),
        custom_metadata_map={k: v for k, v in metadata.items() if not k.startswith("npurt.")},
    )


def input_arg(port: Port, fixed: Mapping[str, int]) -> NodeArg:
    """`fixed` gives sizes by their names."""
    sizes = (fixed.get(size, size) if isinstance(size, str) else size for size in port.shape or ())
    return NodeArg(port.name, tensor_type(port.dtype), tuple(sizes))


def output_arg(
    port: Port, fixed: Mapping[str, int], metadata: Mapping[str, str], form: Form | None
) -> NodeArg:
    """Where a size is open, the model's own word for it comes before npurt's."""
    sizes = input_arg(port, fixed).shape
    declared = json.loads(metadata.get(f"npurt.onnx.shape.{port.name}", "null"))
    if declared is not None and (port.shape is None or len(declared) == len(sizes)):
        for axis, own in enumerate(declared):
            if axis == len(sizes):
                sizes.append(None)
            if own is not None and not isinstance(sizes[axis], int):
                sizes[axis] = fixed.get(own, own)
    if form is None:
        return NodeArg(port.name, tensor_type(port.dtype), tuple(sizes))
    return NodeArg(port.name, form.type, () if form.is_zipmap else tuple(sizes))
