"""The backend "npurt" of torch.compile.

AOTAutograd makes Dynamo's graph a functional one of aten ops, and afterwards applies its writes to
inputs. `partition` splits that between npurt and PyTorch, and `part` runs npurt's pieces.
"""

import functools
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence

import torch
from functorch.compile import make_boxed_func
from torch._dynamo.backends.common import aot_autograd
from torch._guards import TracingContext
from torch.fx import GraphModule, Node
from torch.utils._python_dispatch import _disable_current_modes

from npurt._error import Error
from npurt._options import OptionValue, native_options
from npurt._torch import decompositions
from npurt._torch.lowering import describe_refusals
from npurt._torch.partition import partition
from npurt._torch.registry import op_name
from npurt._torch.whole_ops import keep_ops_whole

Options = Mapping[str, OptionValue]

_GRADIENTS = (
    "gradients are enabled, so the model keeps what a backward pass in PyTorch would need; "
    "it runs faster under torch.no_grad() or torch.inference_mode()"
)
_SHARING = (
    "a call runs in PyTorch, as it writes to inputs that share memory in another way than when it "
    "was compiled"
)
_warned: set[str] = set()


def compile_graph(
    module: GraphModule,
    example_inputs: Sequence[object],
    *,
    mode: str | None = None,
    options: Options | None = None,
) -> Callable[..., object]:
    """The options are those of `npurt.load`. Every `mode` gives the same."""
    options = {"threads": torch.get_num_threads(), **(options or {})}
    native_options(options)  # A mistake is reported now, not at the first run.
    keep_ops_whole(module)
    written: set[int] = set()

    def compile_forward(
        keeps_gradients: bool, graph: GraphModule, _: object
    ) -> Callable[..., object]:
        infos = TracingContext.get().fw_metadata.input_info
        written.update(index for index, info in enumerate(infos) if info.mutates_data)
        # Where AOTAutograd has merged inputs that overlap, the indices are no longer Dynamo's.
        if written and len(infos) != len(example_inputs):
            written.update(range(len(example_inputs)))
        if keeps_gradients:
            _warn_once("gradients", _GRADIENTS)
        return _compile_aten_graph(graph, options)

    compiler = aot_autograd(
        inference_compiler=functools.partial(compile_forward, False),
        fw_compiler=functools.partial(compile_forward, True),
        bw_compiler=lambda backward, _: make_boxed_func(backward.forward),
        decompositions=decompositions.for_compile(),
    )
    compiled = compiler(module, example_inputs)
    if not written:
        return compiled
    traced_sharing = _sharing(example_inputs, written)

    # Dynamo would reuse the graph for inputs that overlap, where a write to one changes another.
    def run(*inputs: object) -> object:
        if _sharing(inputs, written) == traced_sharing:
            return compiled(*inputs)
        _warn_once("sharing", _SHARING)
        return module(*inputs)

    return run


def _sharing(inputs: Sequence[object], written: Collection[int]) -> set[tuple[object, ...]]:
    """Which tensors share storage with a written one, and where in it each of them lies."""
    groups: dict[int, dict[int, torch.Tensor]] = {}
    for index, each in enumerate(inputs):
        if isinstance(each, torch.Tensor) and each.layout == torch.strided:
            groups.setdefault(id(each.untyped_storage()), {})[index] = each
    return {
        tuple((index, x.storage_offset(), x.shape, x.stride()) for index, x in group.items())
        for group in groups.values()
        if len(group) > 1 and any(index in written for index in group)
    }


def _warn_once(subject: str, message: str) -> None:
    if subject not in _warned:
        warnings.warn(f"npurt: {message}", stacklevel=2)
        _warned.add(subject)


def _weights(module: GraphModule) -> set[Node]:
    """The constants, and the parameters and buffers that the graph does not write to."""
    metadata = TracingContext.get().fw_metadata
    inputs = module.graph.find_nodes(op="placeholder")
    weights = set(module.graph.find_nodes(op="get_attr"))
    # Where effects or tensor subclasses add inputs, the indices are no longer the graph's.
    if len(inputs) == len(metadata.input_info):
        static = metadata.static_input_indices
        weights.update(inputs[i] for i in static if not metadata.input_info[i].mutates_data)
    return weights


def _compile_aten_graph(module: GraphModule, options: Options) -> Callable[..., object]:
    with _disable_current_modes():
        host, refusals = partition(module, _weights(module), options)
    if refusals and options.get("strict") in (True, "true"):
        message = (
            f"with the option 'strict', no op may stay in PyTorch:\n{describe_refusals(refusals)}"
        )
        raise Error(message, "unsupported")
    for node, reason in refusals.items():
        name = op_name(node.target)
        kind = str(getattr(node.target, "overloadpacket", name))
        _warn_once(kind, f"{name} stays in PyTorch: {reason}")
    return make_boxed_func(host.forward)
