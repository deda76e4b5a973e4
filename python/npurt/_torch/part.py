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

import torch
from torch import Tensor
from torch.fx import Node
from torch.utils.dlpack import to_dlpack

from npurt._error import Error
from npurt._model import Model
from npurt._options import OptionValue, option_texts
from npurt._torch import gpus
from npurt._torch.gpu_precision import GpuPrecision
from npurt._torch.lowering import Lowering, describe_refusals, traced
from npurt._torch.part_output import PartOutput
from npurt._torch.weight_watch import GpuWeightWatch, WeightWatch, addresses_of

# Weights that are new for this many calls in a row cost less as inputs.
_PATIENCE = 3


def _stored(tensor: Tensor) -> Tensor:
    # Autograd stands in for zeros with tensors that have no storage, and tracing hides that.
    return tensor.clone() if tensor._is_zerotensor() else tensor


@dataclass
class _Build:
    model: Model
    watch: WeightWatch | GpuWeightWatch
    storages: list[weakref.ref[torch.UntypedStorage]]  # The death of any drops the build.


class Part:
    def __init__(
        self,
        nodes: Sequence[Node],
        inputs: Sequence[Node],
        outputs: Sequence[Node],
        weights: Collection[Node],
        device: torch.device,
        options: Mapping[str, OptionValue],
    ) -> None:
        """On a GPU, the inputs may include numbers and small tensors on the CPU."""
        tensors = [node for node in inputs if isinstance(traced(node), Tensor)]
        sizes = {str(size) for node in tensors for size in traced(node).shape}
        numbers = [node for node in inputs if not isinstance(traced(node), Tensor)]
        # A size that an input has is read from that. As an input of its own it would cut the plan.
        self._sizes = [
            n for n in numbers if isinstance(traced(n), torch.SymInt) and str(traced(n)) in sizes
        ]
        self.weights = [
            node
            for node in tensors
            if node in weights and _has_fixed_sizes(node) and traced(node).device == device
        ]
        others = {*self.weights, *self._sizes}
        self.inputs = [node for node in inputs if node not in others]
        self.outputs = outputs
        self._nodes = nodes
        self.device = device
        self._is_on_gpu = gpus.is_gpu(device)
        self._options = (
            {**options, "device": gpus.device_name(device)} if self._is_on_gpu else options
        )
        follows_pytorch = self._is_on_gpu and "precision" not in options
        self._precision = GpuPrecision(nodes, inputs) if follows_pytorch else None
        self._converters = [PartOutput(traced(node)) for node in outputs]

        self._lock = threading.Lock()
        # By the precision, and the addresses of the frozen weights.
        self._builds: dict[tuple[str | None, tuple[int, ...]], _Build] = {}
        self._thawed: list[int] = []  # The weights that are inputs of the models.
        self._last_digests: list[tuple[int, ...]] = []
        self._has_lost_a_build = False
        self._rebuilds_in_a_row = 0

    def run(self, weights: list[Tensor], inputs: list[Tensor | float]) -> list[object]:
        stream = gpus.current_stream(self.device) if self._is_on_gpu else None
        with self._lock:
            model = self._model_for(weights)
            inputs += [weights[index] for index in self._thawed]
        if stream is not None:
            return self._run_on_gpu(model, stream, inputs)
        arrays = model.run(*[to_dlpack(_stored(x)) if isinstance(x, Tensor) else x for x in inputs])
        return [output.from_array(a) for output, a in zip(self._converters, arrays, strict=True)]

    def _run_on_gpu(self, model: Model, stream: int, inputs: list[Tensor | float]) -> list[object]:
        """The results are PyTorch's own memory, so its allocator orders their later use."""
        results: dict[int, Tensor] = {}

        def allocate(index: int, sizes: tuple[int, ...]) -> object:
            results[index], written = self._converters[index].allocate(sizes, self.device)
            return gpus.capsule(written)

        arrays = [
            gpus.capsule(_stored(x).contiguous()) if isinstance(x, Tensor) else x for x in inputs
        ]
        model._run_after(stream, tuple(arrays), allocate)
        return [output.finish(results[index]) for index, output in enumerate(self._converters)]

    def _frozen(self) -> list[int]:
        return sorted(set(range(len(self.weights))) - set(self._thawed))

    def _model_for(self, weights: list[Tensor]) -> Model:
        frozen = [weights[index] for index in self._frozen()] if self._thawed else weights
        precision = self._precision and self._precision.now()
        key = precision, addresses_of(frozen)
        build = self._builds.get(key)
        if build is not None and not build.watch.has_changed():
            self._rebuilds_in_a_row = 0
            return build.model

        # The first call with another instance of a module is no sign that its weights will change.
        self._rebuilds_in_a_row += build is not None or self._has_lost_a_build
        self._has_lost_a_build = False
        self._builds.pop(key, None)
        del build
        watch = self._watch(frozen)
        if self._rebuilds_in_a_row >= _PATIENCE and watch.digests != self._last_digests:
            self._thaw(watch.digests)
            return self._model_for(weights)
        self._last_digests = watch.digests

        def drop(_: object) -> None:
            self._has_lost_a_build |= self._builds.pop(key, None) is not None

        model = self._build(frozen, precision)
        storages = [weakref.ref(weight.untyped_storage(), drop) for weight in frozen]
        self._builds[key] = _Build(model, watch, storages)
        return model

    def _watch(self, frozen: Sequence[Tensor]) -> WeightWatch | GpuWeightWatch:
        if self._is_on_gpu:
            return GpuWeightWatch(frozen, self.device)
        return WeightWatch(frozen, int(option_texts(self._options)["threads"]))

    def _thaw(self, digests: Sequence[tuple[int, ...]]) -> None:
        pairs = zip(self._frozen(), digests, self._last_digests, strict=True)
        self._thawed += [index for index, now, before in pairs if now != before]
        self._builds.clear()
        self._rebuilds_in_a_row = 0
        warnings.warn(
            "npurt: some weights change with every call, so they are no longer packed ahead",
            stacklevel=1,
        )

    def _build(self, frozen: Sequence[Tensor], precision: str | None) -> Model:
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
        chosen = {"precision": precision} if precision else {}
        return lowering.finish(outputs, {**self._options, **chosen})


def _has_fixed_sizes(node: Node) -> bool:
    return all(isinstance(n, int) for n in (*traced(node).shape, *traced(node).stride()))
