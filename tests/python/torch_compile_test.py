"""torch.compile(backend="npurt")."""

import contextlib
import copy
import gc
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

pytest.importorskip("torch")

import torch
from torch import nn
from torch.nn import functional
from torch_agreement import assert_agrees

import npurt
from npurt._torch import backend, part

pytestmark = pytest.mark.filterwarnings("error:npurt")


@pytest.fixture(autouse=True)
def fresh_start():
    torch._dynamo.reset()
    backend._warned.clear()
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture
def builds(monkeypatch):
    """Gains an entry for each model that npurt builds."""
    built, build = [], part.Part._build

    def counted(self, *arguments):
        built.append(self)
        return build(self, *arguments)

    monkeypatch.setattr(part.Part, "_build", counted)
    return built


def compiled(function, **settings):
    return torch.compile(function, backend="npurt", **settings)


def allow_warning(pattern):
    """Until the test ends. A mark would yield to the module's."""
    warnings.filterwarnings("ignore", pattern)


def test_refused_ops_stay_in_pytorch_with_one_warning_each(builds):
    def function(x):
        y = (x.exp().t().lgamma() + 1).lgamma()
        return torch.fft.rfft(y * 2).abs() + y.cummax(0)[1][:, :1], y

    x = torch.randn(4, 6)
    with pytest.warns(UserWarning, match="stays in PyTorch") as caught:
        assert_agrees(compiled(function)(x), function(x))
    names = [str(each.message).split()[1] for each in caught if "npurt" in str(each.message)]
    assert sorted(names) == ["aten._fft_r2c", "aten.abs", "aten.cummax", "aten.lgamma"]
    assert len(builds) == 4
    assert_agrees(compiled(torch.lgamma)(x), x.lgamma())  # Another warning would be an error.


def test_options():
    with pytest.raises(Exception, match=r"(?s)strict.*aten\.lgamma"):
        compiled(lambda x: x.lgamma(), options={"strict": True})(torch.ones(2))
    with pytest.raises(Exception, match="thraeds"):
        compiled(lambda x: x + 1, options={"thraeds": 1})(torch.ones(2))
    assert compiled(lambda x: x + 2, mode="max-autotune")(torch.ones(1)) == 3


def test_in_place_and_out_keep_their_meaning():
    allow_warning("npurt: aten.as_strided")

    def function(x, y, out):
        x[1:, ::2].mul_(2)
        y.add_(x[0], alpha=3)
        torch.sub(x, y, out=out)
        torch._foreach_add_([x, out], 1)
        return x.t(), out, x + y

    # The last call reuses a graph that was traced for separate inputs.
    for aliased, is_fresh in (True, True), (False, True), (True, False):
        if is_fresh:
            torch._dynamo.reset()
        results = []
        for each in function, compiled(function):
            torch.manual_seed(0)
            x, out = torch.randn(3, 4), torch.empty(3, 4)
            y = x[2] if aliased else torch.randn(4)
            falls_back = each is not function and not is_fresh
            with pytest.warns(match="share memory") if falls_back else contextlib.nullcontext():
                view, same, _ = result = each(x, y, out)
            assert same is out
            assert view.data_ptr() == x.data_ptr()
            results.append((x, y, result))
        assert_agrees(*results)


@pytest.mark.parametrize("starts", [[(0, 1), (0, 2), (8, 9)], [(0, 8), (0, 2)]])
def test_written_inputs_may_overlap_in_another_way(starts):
    allow_warning("npurt: (aten.as_strided|a call runs in PyTorch)")

    def function(x, y):
        return x.mul_(2) + y

    run = compiled(function)
    for first, second in starts:
        results = []
        for each in run, function:
            base = torch.arange(16.0)
            results.append((each(base[first : first + 4], base[second : second + 4]), base))
        assert_agrees(*results)


def test_inputs_that_are_only_read_may_overlap_in_any_way():
    run, base = compiled(lambda out, x, y: out.copy_(x + y)), torch.arange(16.0)
    for start in 1, 2:
        x, y = base[:4], base[start : start + 4]
        assert_agrees(run(torch.empty(4), x, y), x + y)


@pytest.mark.filterwarnings("ignore:.torch.jit.script")
def test_interpolation_keeps_its_tangent():
    allow_warning("npurt: .* stays in PyTorch")

    def function(x, tangent):
        return torch.func.jvp(
            lambda x: functional.interpolate(x, scale_factor=1.0) + x, (x,), (tangent,)
        )

    inputs = torch.randn(2, 1, 2, 3).unbind()
    assert_agrees(compiled(function)(*inputs), function(*inputs))


def test_zeros_without_storage_are_read():
    assert_agrees(compiled(lambda x: x + 1)(torch._efficientzerotensor(3)), torch.ones(3))


def test_results_have_eagers_strides_and_aliases():
    def function(x, image):
        y = x.t() + 1
        pooled = functional.avg_pool2d(image, 2)
        return y, y[1:, ::2], y[0].expand(2, -1), x.t() + 1, x.clone(), pooled

    inputs = torch.randn(4, 6), torch.randn(2, 3, 4, 4).to(memory_format=torch.channels_last)
    for dynamic in False, True:
        actual, expected = compiled(function, dynamic=dynamic)(*inputs), function(*inputs)
        assert [y.stride() for y in actual] == [y.stride() for y in expected]
        for result in actual, expected:
            result[0].mul_(2)
        actual[4].add_(1)
        expected[4].add_(1)
        assert_agrees(actual, expected)


def test_dynamic_sizes_and_numbers_need_one_model(builds):
    def function(x, count):
        y = functional.interpolate(x, scale_factor=2, mode="bilinear")
        return y.flatten(2)[..., :count] * count / x.size(-1), x.size(0) + count

    run = compiled(function, dynamic=True)
    for x, count in (torch.randn(2, 3, 4, 5), 7), (torch.randn(4, 3, 7, 6), 9):
        assert_agrees(run(x, count), function(x, count))
    assert len(builds) == 1


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_other_floats(dtype):
    module, x = nn.Linear(8, 4, dtype=dtype), torch.randn(8, 3, dtype=dtype).t()
    torch.testing.assert_close(compiled(module)(x), module(x))


@pytest.mark.parametrize("magnitude", [4e4, 1e-5])
def test_float16_ops_keep_the_range_of_float32(magnitude):
    def function(x):
        image = x.view(1, 2, 16, 16)
        return (
            x.abs().mean(),
            x.std(1),
            torch.addmm(x[:, :8], x, x.t(), alpha=1e-7, beta=0.1),
            torch._weight_norm(x, torch.ones_like(x[:, :1]), 0),
            functional.nll_loss(x.abs(), torch.arange(8)),
            functional.layer_norm(x, [64], eps=1e-12),
            functional.avg_pool2d(image.abs(), 4),
            functional.scaled_dot_product_attention(image, image, image, scale=1e-9),
        )

    x = ((torch.rand(8, 64) * 2 - 1) * magnitude).half()
    for actual, expected in zip(compiled(function)(x), function(x.float()), strict=True):
        tolerance = 2e-3 * expected.abs().max().item() + 2**-24
        torch.testing.assert_close(actual, expected.half(), rtol=0, atol=tolerance)


def test_masked_attention_gives_zeros_for_a_hidden_row_and_keeps_a_nan():
    q, k, v = torch.randn(3, 1, 2, 4, 8)
    q[0, 0, 2, 0] = torch.nan
    mask = torch.ones(4, 4, dtype=torch.bool).tril(-1)
    attend = functional.scaled_dot_product_attention
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        expected = attend(q, k, v, mask)
    actual = compiled(lambda *inputs: attend(*inputs))(q, k, v, mask)
    torch.testing.assert_close(actual, expected, equal_nan=True)


def small_net():
    return nn.Sequential(nn.Conv2d(3, 20, 3), nn.BatchNorm2d(20), nn.ReLU()).eval()


def train_for_a_step(net):
    net.train()(torch.randn(2, 3, 5, 5))
    net.eval()


CHANGES = {
    "load_state_dict": lambda net: net.load_state_dict(small_net().state_dict()),
    "assign": lambda net: net.load_state_dict(small_net().state_dict(), assign=True),
    "in place": lambda net: net[0].weight[3, 1].add_(1),
    "through data": lambda net: net[0].weight.data[3, 1].add_(1),
    "through numpy": lambda net: net[0].weight.detach().numpy()[3, 1].fill(1),
    "new data": lambda net: setattr(net[0].weight, "data", torch.randn(20, 3, 3, 3)),
    "statistics": train_for_a_step,
}


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_changed_weights_are_noticed(mode, builds):
    with mode():
        net, x = small_net(), torch.randn(1, 3, 5, 5)
        run = compiled(net)
        run(x)
        for count, change in enumerate(CHANGES.values(), 2):
            change(net)
            for _ in range(2):
                assert_agrees(run(x), net(x))
            assert len(builds) == count
        net[0].weight.data.mul_(1)
        assert_agrees(run(x), net(x))
        assert len(builds) == count


def test_two_graphs_notice_a_change_to_a_shared_weight():
    net, x = nn.Linear(40, 40), torch.randn(2, 40)
    runs = compiled(lambda x: net(x) + 1), compiled(lambda x: net(x) * 2)
    for _ in range(2):
        assert_agrees([run(x) for run in runs], [net(x) + 1, net(x) * 2])
        net.weight.data[7, 7] += 1


def test_a_weight_without_its_storage_is_an_error_until_it_has_one():
    module, x = nn.Linear(400, 400), torch.randn(2, 400)
    fast, weight = compiled(module), module.weight.clone()
    program = torch.export.export(module, (x,))
    fast(x)
    module.weight.untyped_storage().resize_(0)
    for use in lambda: fast(x), lambda: npurt.from_torch(program):
        with pytest.raises(npurt.Error, match=r"\[400, 400\] has a storage of only 0 bytes"):
            use()
    module.weight.untyped_storage().resize_(weight.nbytes)
    module.weight.copy_(2 * weight)
    assert_agrees(fast(x), module(x))


def test_instances_share_a_graph_and_take_their_models_with_them(builds):
    nets, x = [small_net() for _ in range(4)], torch.randn(1, 3, 5, 5)
    for net in nets * 2:
        assert_agrees(compiled(net)(x), net(x))
    [shared] = set(builds)
    assert len(builds) == len(shared._builds) == 4
    del nets[:2]
    gc.collect()
    assert len(shared._builds) == 2


def test_weights_that_always_change_become_inputs(builds):
    net, x = small_net(), torch.randn(1, 3, 5, 5)
    run = compiled(net)
    with pytest.warns(UserWarning, match="change with every call"):
        for _ in range(8):
            net[0].weight.add_(0.1)
            assert_agrees(run(x), net(x))
    assert len(builds) == 4


def test_training_gives_eagers_results_gradients_and_statistics():
    net = nn.Sequential(small_net(), nn.Dropout(), nn.Flatten(), nn.Linear(180, 2)).train()
    twin, results = copy.deepcopy(net), []
    with torch.enable_grad(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for module, run in (net, compiled(net)), (twin, twin):
            torch.manual_seed(0)
            x = torch.randn(2, 3, 5, 5, requires_grad=True)
            y = run(x).relu_()
            y.sum().backward()
            results.append((y, x.grad, module[0][0].weight.grad, list(module.buffers())))
    assert_agrees(*results)
    assert any("no_grad" in str(each.message) for each in caught)


def test_threads_run_one_compiled_model():
    net, xs = small_net(), torch.randn(8, 1, 3, 5, 5).unbind()
    run = torch.no_grad()(compiled(net))
    run(xs[0])
    with ThreadPoolExecutor(4) as pool:
        assert_agrees(list(pool.map(run, xs)), [net(x) for x in xs])


@pytest.mark.parametrize("norm_first", [False, True])
def test_fused_transformer_layers(norm_first):
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True, norm_first=norm_first).eval()
    x, padding = torch.randn(2, 5, 16), torch.arange(5) > torch.tensor([[2], [4]])

    def function(x):
        weighed = layer.self_attn(x, x, x, padding, average_attn_weights=norm_first)
        return layer(x, src_key_padding_mask=padding), weighed

    assert_agrees(compiled(function)(x), function(x))
