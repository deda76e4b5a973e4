"""Each op of the registry against eager PyTorch.

The graphs are made by hand, so that it is the registered op that is lowered, and not what tracing
would make of it.
"""

import copy
import functools
import importlib
import math
import os

import pytest

pytest.importorskip("torch")

import numpy as np
import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv, StatelessSymbolicContext
from torch.utils import _pytree as pytree
from torch.utils.dlpack import to_dlpack
from torch_op_cases import ASSERTIONS, CASES, HINTS, NUMBER_CASES

import npurt
from npurt._torch import whole_ops  # noqa: F401 (it defines an op)
from npurt._torch.graph import DTYPE_NUMBERS
from npurt._torch.lowering import Lowering
from npurt._torch.registry import REGISTRY

THOROUGH = "NPURT_TEST_THOROUGH" in os.environ
TOLERANCES = {torch.float64: 1e-10, torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 2e-2}
SPECIAL = [0.0, -0.0, 1, -1, 0.5, -2.5, 30, -30, math.inf, -math.inf, math.nan]
# These have a second result that npurt refuses.
MAIN_RESULT_ONLY = ("aten.adaptive_max_pool", "aten._scaled_dot_product_flash")
# PyTorch 2.13 cannot run these on fake tensors, or not in every dtype.
NOT_TRACEABLE = ("aten._foreach_addcmul.Tensor", "aten._foreach_addcdiv.Tensor", "aten._grouped_mm")
# PyTorch rounds these at each step in a half type, and npurt once.
COMPARED_IN_FLOAT32 = ("aten.convolution", "aten.grid_sampler")


class Maker:
    """Makes seeded tensors of one dtype."""

    def __init__(self, dtype, n, strided):
        self.dtype, self.n, self._strided = dtype, n, strided
        self._generator = torch.Generator().manual_seed(0)

    @property
    def is_float(self):
        return self.dtype.is_floating_point

    def as_(self, dtype):
        other = copy.copy(self)
        other.dtype = dtype
        return other

    def _laid_out(self, tensor):
        if not self._strided or tensor.dim() == 0:
            return tensor
        reverse = list(range(tensor.dim()))[::-1]
        return torch.stack([tensor.permute(reverse)] * 2, -1)[..., 0].permute(reverse)

    def __call__(self, *shape):
        values = torch.rand(shape, generator=self._generator, dtype=torch.float64) * 8 - 4
        if self.dtype == torch.bool:
            values = values > 0
        return self._laid_out(
            (values if self.dtype.is_signed else values * values / 2).to(self.dtype)
        )

    def nonzero(self, *shape):
        values = self(*shape)
        return values.masked_fill_(values == 0, 1)

    def distinct(self, *shape):
        order = torch.randperm(math.prod(shape), generator=self._generator)
        return self._laid_out(order.view(shape).to(self.dtype))

    def special(self):
        if self.is_float or self.dtype == torch.bool:
            return self.of(SPECIAL)
        return self.of([0, 1, 2, -1, -3, 100])

    def of(self, numbers):
        return self._laid_out(torch.from_numpy(np.array(numbers)).to(self.dtype))

    def mask(self, *shape):
        return self.as_(torch.bool)(*shape)

    def index(self, size, *shape):
        return self._laid_out(torch.randint(size, shape, generator=self._generator))

    def fixed(self, tensor):
        """Keeps a tensor's sizes from becoming dynamic."""
        tensor.is_fixed = True
        return tensor


def resolve(name):
    space, *path = name.split(".")
    if space == "torchvision":
        pytest.importorskip("torchvision")
    if space == "transformers":
        pytest.importorskip("transformers.integrations.moe")
    if space in ("operator", "math", "builtins", "torch"):
        return getattr(importlib.import_module(space), path[0])
    return functools.reduce(getattr, [space, *path, "default"][:3], torch.ops)


def run_in_npurt(target, args, kwargs, trace, traced_result, kept=None):
    """`trace` gives what PyTorch would trace for an argument, or None for a constant."""
    graph, lowering, feeds = torch.fx.Graph(), Lowering(), []

    def as_node(leaf):
        if trace(leaf) is None:
            return leaf
        node = graph.placeholder(f"x{len(feeds)}")
        node.meta["val"] = trace(leaf)
        lowering.add_input(node, node.name)
        feeds.append(to_dlpack(leaf) if isinstance(leaf, torch.Tensor) else leaf)
        return node

    call = graph.call_function(target, *pytree.tree_map(as_node, (args, kwargs)))
    call.meta["val"] = traced_result
    results = [call]
    if isinstance(traced_result, list | tuple):
        results = [torch.fx.Proxy(call)[i].node for i in range(len(traced_result))][:kept]
        for node, each in zip(results, traced_result, strict=False):
            node.meta["val"] = each
    graph.output(results)
    lowering.lower(node for node in graph.nodes if node.op == "call_function")
    assert not lowering.refusals, lowering.refusals
    if traced_result is None:
        outputs = {"zero": lowering.graph.operand(0, torch.int64)}
    else:
        outputs = {node.name: lowering.value(node) for node in results}
    return lowering.finish(outputs, {"threads": 1}).run(*feeds)


def assert_same(array, expected, tolerance):
    if not isinstance(expected, torch.Tensor):
        assert type(array.item()) is type(expected)
        assert array.item() == pytest.approx(expected, rel=1e-12)
        return
    assert f"torch.{array.dtype}" == str(expected.dtype)
    assert array.shape == tuple(expected.shape)
    if expected.is_floating_point():
        tolerance = max(tolerance, TOLERANCES[expected.dtype])
        actual = array.astype(np.float64)
        np.testing.assert_allclose(actual, expected.double().numpy(), tolerance, tolerance)
    else:
        np.testing.assert_array_equal(array, expected.numpy())


def fake_tracer(dynamic):
    mode = FakeTensorMode(shape_env=ShapeEnv())

    def trace(leaf):
        if not isinstance(leaf, torch.Tensor):
            return None
        is_open = dynamic and not hasattr(leaf, "is_fixed")
        kinds = [DimDynamic.DUCK if is_open else DimDynamic.STATIC] * leaf.dim()
        return mode.from_tensor(leaf, symbolic_context=StatelessSymbolicContext(kinds))

    return mode, trace


def check_call(name, make_arguments, maker, tracing):
    """Returns whether PyTorch takes the call."""
    target = resolve(name)
    if maker.dtype not in REGISTRY[name].dtypes:
        return False
    args = make_arguments(maker)
    args, kwargs = (args[:-1], args[-1]) if isinstance(args[-1], dict) else (args, {})
    try:
        expected = target(*args, **kwargs)
    except (RuntimeError, IndexError, TypeError, ValueError):
        return False
    if name.startswith(COMPARED_IN_FLOAT32) and maker.dtype.itemsize == 2:
        expected = target(*pytree.tree_map_only(torch.Tensor, torch.Tensor.float, args)).to(
            maker.dtype
        )
    traced_result = expected

    def trace(leaf):
        return leaf if isinstance(leaf, torch.Tensor) else None

    if tracing and name not in NOT_TRACEABLE:
        mode, trace = fake_tracer(dynamic=tracing == "dynamic")
        fake_args, fake_kwargs = pytree.tree_map_only(torch.Tensor, trace, (args, kwargs))
        with mode, enable_python_dispatcher():
            traced_result = target(*fake_args, **fake_kwargs)
        if name == "aten.pow.Tensor_Scalar" and args[1] is True:
            expected = expected.to(traced_result.dtype)  # Eager keeps bool, and tracing does not.
    kept = 1 if name.startswith(MAIN_RESULT_ONLY) else None
    actual = run_in_npurt(target, args, kwargs, trace, traced_result, kept)
    for array, each in zip(actual, pytree.tree_leaves(expected)[:kept], strict=True):
        assert_same(array, each, TOLERANCES.get(maker.dtype, 0))
    return True


def variants(is_first_case, is_first_dtype):
    """The size n, whether tensors are strided, and what is traced.

    Fake tensors are slow, so in most calls the real ones stand for them.
    """
    yield 3, True, None
    if is_first_case or is_first_dtype or THOROUGH:
        yield 0, False, None
    if (is_first_case and is_first_dtype) or THOROUGH:
        yield 3, False, "static"
    if is_first_dtype and THOROUGH:
        yield 3, False, "dynamic"


def test_every_registered_op_has_cases():
    # These are in torch_gpu_test.py.
    on_cuda = [
        f"aten._scaled_dot_product_{kind}_attention" for kind in ("flash", "efficient", "cudnn")
    ]
    assert set(REGISTRY) == {*CASES, *NUMBER_CASES, *ASSERTIONS, *HINTS, *on_cuda}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", CASES)
def test_op_agrees_with_eager(name, monkeypatch):
    if name == "aten.gelu":
        # On some processors oneDNN makes a NaN of infinity, unlike PyTorch's own kernel.
        monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    total = 0
    for number, make_arguments in enumerate(CASES[name]):
        taken = 0
        for dtype in DTYPE_NUMBERS:
            for n, strided, tracing in variants(
                is_first_case=number == 0, is_first_dtype=not taken
            ):
                try:
                    taken += check_call(name, make_arguments, Maker(dtype, n, strided), tracing)
                except Exception as error:
                    error.add_note(f"case {number}, {dtype}, {n=}, {strided=}, {tracing=}")
                    raise
        total += taken
    assert total, "PyTorch refuses every case"


def symbolic(environment, leaf):
    kinds = {
        bool: environment.create_unbacked_symbool,
        int: environment.create_unbacked_symint,
        float: environment.create_unbacked_symfloat,
    }
    return kinds[type(leaf)]() if type(leaf) in kinds else None


@pytest.mark.parametrize("name", NUMBER_CASES)
def test_arithmetic_on_numbers_agrees_with_python(name):
    trace = functools.partial(symbolic, ShapeEnv())
    for args in NUMBER_CASES[name]:
        expected = resolve(name)(*args)
        [actual] = run_in_npurt(resolve(name), args, {}, trace, trace(expected))
        assert_same(actual, expected, 0)


def tensor_or_symbol(leaf):
    return leaf if isinstance(leaf, torch.Tensor) else symbolic(ShapeEnv(), leaf)


@pytest.mark.parametrize("name", ASSERTIONS)
def test_assertion_fails_the_run(name):
    run_in_npurt(resolve(name), ASSERTIONS[name](True), {}, tensor_or_symbol, None)
    with pytest.raises(npurt.Error, match="the message"):
        run_in_npurt(resolve(name), ASSERTIONS[name](False), {}, tensor_or_symbol, None)


@pytest.mark.parametrize("name", HINTS)
def test_hint_leaves_the_results_alone(name):
    assert run_in_npurt(resolve(name), HINTS[name], {}, tensor_or_symbol, None) == [0]
