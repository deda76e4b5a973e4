"""Runs a piece of a torch.compile graph as an npurt model.

PyTorch passes the weights with every call, and may pass another module's. A model holds them packed
as constants, so there is one model for each set of weights, built at the first call that brings
it, and again when the set has changed.
"""

import threading
import warnings
import weakref
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.fx import Node
from torch.utils.dlpack import to_dlpack

from npurt._arrays import Array
from npurt._error import Error
from npurt._model import Model
from npurt._options import OptionValue, option_texts
from npurt._torch.graph import example_size, fixed_size
from npurt._torch.lowering import Lowering, describe_refusals, traced
from npurt._torch.weight_watch import WeightWatch, addresses_of

# Weights that are new for this many calls in a row cost less as inputs.
_PATIENCE = 3


def _memory_order(tensor: Tensor) -> list[int]:
    """Its axes from the outermost to the innermost."""
    strides = [example_size(stride) for stride in tensor.stride()]
    order = list(range(tensor.dim()))
    if None in strides:
        return order
    places = [axis for axis in order if fixed_size(tensor.size(axis)) != 1]
    for place, axis in zip(places, sorted(places, key=lambda a: -(strides[a] or 0)), strict=True):
        order[place] = axis
    return order


def _capsule(tensor: Tensor) -> Any:  # noqa: ANN401
    # Autograd stands in for zeros with tensors that have no storage, and tracing hides that.
    return to_dlpack(tensor.clone() if tensor._is_zerotensor() else tensor)


class _Output:
    """Gives a result the strides that PyTorch traced, which later views of it rely on."""

    def __init__(self, expected: object) -> None:
        self._is_number = not isinstance(expected, Tensor)
        tensor = expected if isinstance(expected, Tensor) else torch.empty(())
        self.order = _memory_order(tensor)
        self._inverse = None if self.order == sorted(self.order) else np.argsort(self.order)
        self._is_bfloat16 = tensor.dtype == torch.bfloat16
        is_fixed = all(isinstance(n, int) for n in (*tensor.shape, *tensor.stride()))
        self._strides = tensor.stride() if is_fixed else None

    def convert(self, array: Array) -> object:
        if self._is_number:
            return array.item()
        if self._inverse is not None:
            array = array.transpose(self._inverse)
        if self._is_bfloat16:
            tensor = torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
        else:
            tensor = torch.from_numpy(array)
        if self._strides is None or tensor.stride() == self._strides:
            return tensor
        return tensor.new_empty_strided(tensor.shape, self._strides).copy_(tensor)


@dataclass
class _Build:
    model: Model
    watch: WeightWatch
    storages: list[weakref.ref[torch.UntypedStorage]]  # The death of any drops the build.


class Part:
    def __init__(
        self,
        nodes: Sequence[Node],
        inputs: Sequence[Node],
        outputs: Sequence[Node],
        weights: Collection[Node],
        options: Mapping[str, OptionValue],
    ) -> None:
        tensors = [node for node in inputs if isinstance(traced(node), Tensor)]
        sizes = {str(size) for node in tensors for size in traced(node).shape}
        numbers = [node for node in inputs if not isinstance(traced(node), Tensor)]
        # A size that an input has is read from that. As an input of its own it would cut the plan.
        self._sizes = [
            n for n in numbers if isinstance(traced(n), torch.SymInt) and str(traced(n)) in sizes
        ]
        self.weights = [node for node in tensors if node in weights and _has_fixed_sizes(node)]
        others = {*self.weights, *self._sizes}
        self.inputs = [node for node in inputs if node not in others]
        self.outputs = outputs
        self._nodes = nodes
        self._options = options
        self._converters = [_Output(traced(node)) for node in outputs]

        self._lock = threading.Lock()
        self._builds: dict[tuple[int, ...], _Build] = {}  # By the addresses of the frozen weights.
        self._thawed: list[int] = []  # The weights that are inputs of the models.
        self._last_digests: list[tuple[int, ...]] = []
        self._has_lost_a_build = False
        self._rebuilds_in_a_row = 0

    def run(self, weights: list[Tensor], inputs: list[Tensor | float]) -> list[object]:
        with self._lock:
            model = self._model_for(weights)
            inputs += [weights[index] for index in self._thawed]
        arrays = model.run(*[_capsule(x) if isinstance(x, Tensor) else x for x in inputs])
        return [output.convert(a) for output, a in zip(self._converters, arrays, strict=True)]

    def _frozen(self) -> list[int]:
        return sorted(set(range(len(self.weights))) - set(self._thawed))

    def _model_for(self, weights: list[Tensor]) -> Model:
        frozen = [weights[index] for index in self._frozen()] if self._thawed else weights
        key = addresses_of(frozen)
        build = self._builds.get(key)
        if build is not None and not build.watch.has_changed():
            self._rebuilds_in_a_row = 0
            return build.model

        # The first call with another instance of a module is no sign that its weights will change.
        self._rebuilds_in_a_row += build is not None or self._has_lost_a_build
        self._has_lost_a_build = False
        self._builds.pop(key, None)
        del build
        watch = WeightWatch(frozen, int(option_texts(self._options)["threads"]))
        if self._rebuilds_in_a_row >= _PATIENCE and watch.digests != self._last_digests:
            self._thaw(watch.digests)
            return self._model_for(weights)
        self._last_digests = watch.digests

        def drop(_: object) -> None:
            self._has_lost_a_build |= self._builds.pop(key, None) is not None

        model = self._build(frozen)
        storages = [weakref.ref(weight.untyped_storage(), drop) for weight in frozen]
        self._builds[key] = _Build(model, watch, storages)
        return model

    def _thaw(self, digests: Sequence[tuple[int, ...]]) -> None:
        pairs = zip(self._frozen(), digests, self._last_digests, strict=True)
        self._thawed += [index for index, now, before in pairs if now != before]
        self._builds.clear()
        self._rebuilds_in_a_row = 0
        warnings.warn(
            "npurt: some weights change with every call, so they are no longer packed ahead",
            stacklevel=1,
        )

    def _build(self, frozen: Sequence[Tensor]) -> Model:
        lowering = Lowering(is_guarded=True)
        for node in (*self.inputs, *(self.weights[index] for index in self._thawed)):
            lowering.add_input(node, node.name)
        for index, weight in zip(self._frozen(), frozen, strict=True):
            lowering.add_constant(self.weights[index], self.weights[index].name, weight)
        for node in self._sizes:
            lowering.add_size(node)
        lowering.lower(self._nodes)
        if lowering.refusals:
            message = f"npurt cannot run these ops:\n{describe_refusals(lowering.refusals)}"
            raise Error(message, "unsupported")
        pairs = zip(self.outputs, self._converters, strict=True)
        outputs = {node.name: lowering.value(node).permute(each.order) for node, each in pairs}
        return lowering.finish(outputs, self._options)


def _has_fixed_sizes(node: Node) -> bool:
    return all(isinstance(n, int) for n in (*traced(node).shape, *traced(node).stride()))
