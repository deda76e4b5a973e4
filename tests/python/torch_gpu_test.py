"""torch.compile's parts on a GPU, without one. torch_cuda_test.py has a real GPU.

The emulator runs them on tensors of the CPU that pass for its own, and fake CUDA tensors show how
graphs are split.
"""

import operator

import pytest

pytest.importorskip("torch")

import torch
from emulated_gpu import EMULATED, adopt, library, relabelled
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.fx import Graph, GraphModule
from torch.nn import functional
from torch_agreement import assert_agrees

from npurt._torch import gpus, part, partition
from npurt._torch.lowering import Lowering, traced

aten = torch.ops.aten
GPU_0, GPU_1 = torch.device("cuda:0"), torch.device("cuda:1")

pytestmark = pytest.mark.filterwarnings("error:npurt")


@pytest.fixture
def builds(monkeypatch):
    """Makes the CPU pass for a GPU, and gains the precision of each model that is built."""

    def capsule(tensor):
        storage = tensor.untyped_storage()
        adopt(storage, storage.data_ptr(), storage.nbytes(), 1)
        return relabelled(torch.to_dlpack(tensor), (EMULATED, 1))

    def counted(self, weights, precision):
        built.append(precision)
        return build(self, weights, precision)

    built, build = [], part.Part._build
    monkeypatch.setenv("NPURT_CUDA_SPECIALISE", "never")
    monkeypatch.setattr(gpus, "is_gpu", lambda _: True)
    monkeypatch.setattr(gpus, "device_name", lambda _: "emulated:1")
    monkeypatch.setattr(gpus, "current_stream", lambda _: 0)
    monkeypatch.setattr(gpus, "capsule", capsule)
    monkeypatch.setattr(part.Part, "_build", counted)
    torch._dynamo.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield built


def test_results_have_eagers_strides_for_any_sizes(builds):
    def function(x, y):
        return x * 2, (x + y).permute(2, 0, 1) + 1, x.sum(1, keepdim=True).mT.exp(), x > 0, x.sum()

    fast = torch.compile(function, backend="npurt")
    for rows in (2, 3, 5):
        x, y = torch.randn(4, 3, rows).permute(2, 1, 0), torch.randn(4)
        waits = library.npurt_emulated_stream_waits()
        results = fast(x, y)
        assert library.npurt_emulated_stream_waits() == waits + 1
        torch.testing.assert_close(results, function(x, y), check_stride=rows == 2)
        assert results[1].stride() == function(x, y)[1].stride()
    assert builds == ["f32", "f32"]


def test_sizes_and_numbers_may_depend_on_data(builds):
    def function(x):
        return x.nonzero() + 1, x.sum().item()

    with torch._dynamo.config.patch(
        capture_dynamic_output_shape_ops=True, capture_scalar_outputs=True
    ):
        fast = torch.compile(function, backend="npurt", fullgraph=True)
        for x in (torch.tensor([0.0, 1, 2]), torch.zeros(3)):
            assert_agrees(fast(x), function(x))
    assert len(builds) == 1


def test_a_write_to_one_weight_is_noticed(builds):
    module, x = nn.Linear(8, 4), torch.randn(2, 8)
    fast = torch.compile(module, backend="npurt")
    for _ in range(2):
        assert_agrees(fast(x), module(x))
    module.weight.data[3, 7] += 1
    assert_agrees(fast(x), module(x))
    assert len(builds) == 2


def test_each_product_follows_its_own_tf32_setting(builds, monkeypatch):
    module = nn.Sequential(
        nn.Conv2d(2, 4, 1), nn.Conv2d(4, 4, 3, groups=4), nn.Flatten(), nn.Linear(4, 3)
    )
    fast, x = torch.compile(module, backend="npurt"), torch.randn(1, 2, 3, 3)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    assert_agrees(fast(x), module(x))
    assert builds == ["tf32", "f32"]
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    assert_agrees(fast(x), module(x))
    assert set(builds[2:]) == {"f32"}


@pytest.mark.parametrize(
    ("function", "options", "precision"),
    [
        (lambda x: (x @ x).relu(), {}, "bf16"),
        (lambda x: (x @ x).float() * 1.001, {}, "f32"),
        (lambda x: (x @ x).relu(), {"precision": "f32"}, None),
    ],
)
def test_only_a_part_that_is_all_in_half_precision_runs_in_it(builds, function, options, precision):
    x = torch.randint(-3, 4, (8, 8)).bfloat16()
    torch.testing.assert_close(
        torch.compile(function, backend="npurt", options=options)(x), function(x)
    )
    assert builds == [precision]


class FakeGraph:
    """An aten graph on fake tensors. PyTorch's own tracing needs CUDA for them."""

    def __init__(self):
        self.graph, self.mode = Graph(), FakeTensorMode()

    def input(self, device, *sizes, dtype=torch.float32):
        node = self.graph.placeholder(f"x{len(self.graph.nodes)}")
        with self.mode:
            node.meta["val"] = torch.empty(sizes, device=device, dtype=dtype)
        return node

    def call(self, target, *args, **kwargs):
        node = self.graph.call_function(target, args, kwargs)
        with self.mode:
            node.meta["val"] = target(*torch.fx.map_arg(args, traced), **kwargs)
        return node


def test_each_device_has_its_own_parts_and_pytorch_copies_between_them():
    g = FakeGraph()
    x, scale = g.input("cpu", 4), g.input("cpu")
    there = g.call(aten._to_copy.default, g.call(aten.exp.default, x), device=GPU_1)
    scaled = g.call(aten.mul.Tensor, g.call(aten.sin.default, there), scale)
    other = g.call(aten.cos.default, g.input(GPU_0, 4))
    back = g.call(aten.neg.default, g.call(aten._to_copy.default, scaled, device=gpus.CPU))
    g.graph.output([back, other])

    host, refusals = partition.partition(GraphModule({}, g.graph), (), {})
    assert not refusals
    calls = [node.target for node in host.graph.nodes if node.op == "call_function"]
    steps = [getattr(call, "__self__", call) for call in calls if call.__name__ != "getitem"]
    assert [
        (step._options.get("device"), [node.name for node in step._nodes])
        if isinstance(step, part.Part)
        else step
        for step in steps
    ] == [
        (None, ["exp_default"]),
        aten._to_copy.default,
        ("cuda:1", ["sin_default", "mul_tensor"]),
        ("cuda:0", ["cos_default"]),
        aten._to_copy.default,
        (None, ["neg_default"]),
    ]


@pytest.mark.parametrize("kind", ["flash", "efficient", "cudnn"])
@pytest.mark.parametrize(("causal", "keys"), [(False, 7), (True, 4), (True, 7)])
def test_cudas_attention_ops_agree_with_the_cpus(kind, causal, keys):
    tensors = [torch.randn(2, 2, length, 8).half() for length in (4, keys, keys)]
    if kind != "flash" and not causal:
        tensors.append(torch.randn(2, 2, 4, keys).half())
    g = FakeGraph()
    inputs = [g.input(GPU_0, *x.shape, dtype=x.dtype) for x in tensors]
    operands = inputs if kind == "flash" else [*[*inputs, None][:4], False]
    op = getattr(aten, f"_scaled_dot_product_{kind}_attention").default
    result = g.call(operator.getitem, g.call(op, *operands, 0.0, causal, scale=0.2), 0)
    g.graph.output(result)

    lowering = Lowering()
    for node in inputs:
        lowering.add_input(node, node.name)
    lowering.lower(node for node in g.graph.nodes if node.op == "call_function")
    if kind == "flash" and causal and keys != 4:
        assert list(lowering.refusals.values()) == ["its causal mask is aligned with the last keys"]
        return
    assert not lowering.refusals
    [y] = lowering.finish({"y": lowering.value(result)}, {}).run(*tensors)
    wanted = functional.scaled_dot_product_attention(
        *(x.float() for x in tensors), is_causal=causal, scale=0.2
    )
    torch.testing.assert_close(torch.from_numpy(y), wanted.half())
