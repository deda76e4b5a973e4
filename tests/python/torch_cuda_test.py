"""torch.compile(backend="npurt") on a real GPU."""

import copy

import pytest

pytest.importorskip("torch")

import torch
from torch import nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

import npurt
from npurt._torch import part

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")

STALL_CYCLES = 100_000_000  # Some 50 ms, in which an unordered run is long done.
TOLERANCES = {torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 5e-2}


@pytest.fixture(autouse=True)
def builds(monkeypatch):
    """Gains the device and the precision of each model that npurt builds."""
    built, build = [], part.Part._build

    def counted(self, weights, precision):
        built.append((self.device.type, precision))
        return build(self, weights, precision)

    monkeypatch.setattr(part.Part, "_build", counted)
    torch.backends.cudnn.allow_tf32 = False
    torch._dynamo.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield built
    torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32 = True, False


def compiled(function, **settings):
    return torch.compile(function, backend="npurt", **settings)


def assert_agrees(got, want, tolerance=None):
    """Also in dtype and device."""
    tolerance = tolerance or TOLERANCES[want.dtype]
    torch.testing.assert_close(got, want, rtol=0, atol=tolerance * want.abs().max().item())


def convolutional():
    layers = [nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Upsample(scale_factor=2)]
    return nn.Sequential(*layers, nn.Conv2d(16, 8, 3), nn.Flatten(), nn.Linear(800, 8)).eval()


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.last_norm = nn.LayerNorm(64), nn.RMSNorm(64, eps=1e-5)
        self.qkv, self.out = nn.Linear(64, 192), nn.Linear(64, 64)

    def forward(self, x):
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, 2, 32)).permute(2, 0, 3, 1, 4)
        y = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        return self.last_norm(x + functional.gelu(self.out(y.transpose(1, 2).flatten(2))))


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize(("make", "sizes"), [(convolutional, (3, 8, 8)), (Block, (16, 64))])
def test_a_module_is_one_part_on_its_gpu(builds, make, sizes, dtype):
    module = make().to("cuda", dtype)
    fast = compiled(module)
    for batch in (2, 2, 2, 3, 5):
        x = torch.randn(batch, *sizes, device="cuda", dtype=dtype)
        assert_agrees(fast(x), module(x))
    assert [device for device, _ in builds] == ["cuda", "cuda"]


@pytest.mark.parametrize("kind", ["FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION"])
def test_each_of_pytorchs_attention_kernels_is_replaced(builds, kind):
    q, k, v = (torch.randn(2, 2, 32, 64, device="cuda").half() for _ in range(3))
    mask = None if kind == "FLASH_ATTENTION" else torch.randn(32, 32, device="cuda").half()

    def attend(q, k, v, mask):
        return functional.scaled_dot_product_attention(q, k, v, mask)

    with sdpa_kernel(getattr(SDPBackend, kind)):
        assert_agrees(compiled(attend)(q, k, v, mask), attend(q, k, v, mask))
    assert builds == [("cuda", "f16")]


def test_channels_last_in_inference_mode():
    module = convolutional()[:5].to("cuda", memory_format=torch.channels_last)
    x = torch.randn(2, 3, 8, 8, device="cuda").contiguous(memory_format=torch.channels_last)
    with torch.inference_mode():
        got, want = compiled(module)(x), module(x)
    assert_agrees(got, want)
    assert got.stride() == want.stride()


@pytest.mark.parametrize("has_weights", [False, True])
@pytest.mark.parametrize("is_default", [False, True])
def test_a_call_follows_the_current_streams_work(is_default, has_weights):
    module = nn.Linear(64, 64).cuda() if has_weights else lambda x: x * 2 + 1
    fast = compiled(module)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.default_stream() if is_default else torch.cuda.Stream()):
        x = torch.zeros(8, 64, device="cuda")
        for number in range(5):
            torch.cuda._sleep(STALL_CYCLES)
            assert_agrees(fast(x.fill_(number)), module(x))


def test_changed_weights_are_noticed(builds):
    module = nn.Sequential(nn.Linear(300, 301), nn.ReLU(), nn.Linear(301, 3)).cuda()
    fast, x = compiled(module), torch.randn(2, 300, device="cuda")
    other = copy.deepcopy(module)
    other[0].weight.neg_()
    changes = [
        lambda: None,
        lambda: module[2].bias.data[2].add_(1),
        lambda: module[0].weight.data[-1, -1].add_(100 * x[0, -1].sign()),
        lambda: module.load_state_dict(other.state_dict()),
    ]
    for count, change in enumerate(changes, 1):
        change()
        for _ in range(2):
            assert_agrees(fast(x), module(x))
        assert len(builds) == count


def test_tf32_follows_pytorchs_settings(builds):
    module = nn.Sequential(nn.Conv2d(32, 32, 3), nn.Flatten(), nn.Linear(128, 8)).cuda()
    x = torch.randn(2, 32, 4, 4, device="cuda")
    exact, fast = module(x), compiled(module)
    torch.backends.cudnn.allow_tf32 = True
    assert_agrees(fast(x), exact, 5e-3)
    assert builds == [("cuda", "tf32"), ("cuda", "f32")]
    torch.backends.cuda.matmul.allow_tf32 = True
    assert_agrees(fast(x), exact, 5e-3)
    assert builds[2:] == [("cuda", "tf32")]


def test_a_graph_may_mix_the_cpu_the_gpu_and_pytorchs_ops(builds):
    def function(x, y, scale):
        there = (x.exp().cuda() * scale + y).abs().lgamma() * y
        return there.cpu() - x, there + torch.arange(5, device="cuda")

    inputs = torch.randn(4, 5), torch.randn(4, 5, device="cuda"), torch.tensor(1.5)
    for got, want in zip(compiled(function)(*inputs), function(*inputs), strict=True):
        assert_agrees(got, want)
    assert {device for device, _ in builds} == {"cpu", "cuda"}


def test_writes_to_inputs_and_gradients():
    def step(x, y):
        x.add_(y)
        return x * 2

    x, y = torch.ones(6, device="cuda"), torch.arange(6.0, device="cuda")
    assert_agrees(compiled(step)(x, y), 2 * y + 2)
    assert_agrees(x, y + 1)
    with torch.enable_grad():
        y.requires_grad_()
        compiled(lambda y: (y * y).sum())(y).backward()
    assert_agrees(y.grad, 2 * y.detach())


def test_from_torch_takes_a_program_from_the_gpu():
    module, x = Block().cuda().eval(), torch.randn(2, 16, 64, device="cuda")
    model = npurt.from_torch(torch.export.export(module, (x,)), device="cuda")
    assert_agrees(torch.from_dlpack(model.run(x)[0]), module(x))
