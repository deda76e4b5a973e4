"""npurt.from_torch."""

import json
import math
import os
import subprocess
from pathlib import Path

import pytest

pytest.importorskip("torch")

import torch
from torch import nn
from torch.export import Dim, export
from torch.utils import _pytree as pytree
from torch_agreement import Function, assert_agrees

import npurt


def convert(function, *inputs, shapes=None):
    program = export(Function(function), inputs, dynamic_shapes=shapes and {"inputs": shapes})
    return npurt.from_torch(program)


class Scorer(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 3)
        self.register_buffer("saved", torch.randn(3))
        self.register_buffer("unsaved", torch.randn(3), persistent=False)
        self.constant = torch.randn(3)

    def forward(self, x, *, gain, power):
        y = (self.linear(x) + self.saved + self.unsaved) * self.constant * gain**power
        return {"scores": y, "more": (y.argmax(1), None, {"rows": x.size(0)}), "same": x}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_saved_model_is_quantised_and_a_tied_table_stored_once(tmp_path, dtype):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Embedding(512, 64), nn.Linear(64, 512, bias=False)).to(dtype)
    module[1].weight = module[0].weight
    tokens = torch.arange(8)[None]
    npurt.from_torch(export(module, (tokens,))).save(tmp_path / "float.fb")
    report = npurt.convert(tmp_path / "float.fb", tmp_path / "int8.fb", weights="int8")
    assert report["weight_bytes"] < 1.1 * 512 * 64
    [scores] = npurt.load(tmp_path / "int8.fb").run(tokens)
    expected = module(tokens).detach().float()
    assert (torch.tensor(scores.astype("float32")) - expected).norm() < 0.02 * expected.norm()


def test_ports_weights_and_saving(tmp_path):
    module, gain = Scorer(), torch.tensor(2.0)
    shapes = {"x": {0: Dim("batch")}, "gain": None, "power": None}
    program = export(
        module, (torch.randn(5, 4),), {"gain": gain, "power": 2}, dynamic_shapes=shapes
    )
    model = npurt.from_torch(program, threads=1)
    assert [port.name for port in model.inputs] == ["x", "gain"]
    assert [port.name for port in model.outputs] == ["scores", "more.0", "more.2.rows", "same"]
    assert (model.inputs[0].shape, model.outputs[0].shape) == (("batch", 4), ("batch", 3))

    samples = [torch.randn(rows, 4) for rows in (0, 1, 7)]
    expected = [module(x, gain=gain, power=2) for x in samples]
    for weight in module.linear.weight, module.linear.bias, module.constant:
        weight.data.zero_()
    model.save(tmp_path / "model.fb")
    for each in model, npurt.load(tmp_path / "model.fb"):
        for x, result in zip(samples, expected, strict=True):
            assert_agrees(each.run(gain=gain, x=x), result)


def test_arithmetic_on_dynamic_sizes():
    def function(x):
        rows, columns = x.shape
        half = x[: rows // 2, -1:].expand(-1, columns + 1)
        return half * rows**-0.5, torch.arange(rows * columns).view(columns, -1) % rows

    model = convert(function, torch.randn(8, 5), shapes=([Dim.AUTO, Dim.AUTO],))
    assert [port.name for port in model.outputs] == ["output_0", "output_1"]
    for x in torch.randn(6, 3), torch.randn(11, 9):
        assert_agrees(model.run(x), function(x))


def test_sizes_that_depend_on_data():
    def function(x):
        return x[x > 0].cumsum(0), x.nonzero(), x.new_ones((x > 0).sum().item())

    model = convert(function, torch.randn(3, 4))
    for x in torch.randn(3, 4), torch.zeros(3, 4):
        assert_agrees(model.run(x), function(x))


def test_ports_are_spelled_as_in_the_module(tmp_path):
    class Module(nn.Module):
        def forward(self, X, x, batch, *rest, pixelMask):
            return {"it's": X.add_(x) - batch["Ids"][0], "y[0]": rest[0] * pixelMask}

    a, b, c, d, e = (torch.full([1], float(n)) for n in range(1, 6))
    program = export(Module(), (a, b, {"Ids": [c]}, d), {"pixelMask": e})
    torch.export.save(program, tmp_path / "program.pt2")
    for each in program, torch.export.load(tmp_path / "program.pt2"):
        model = npurt.from_torch(each)
        assert [port.name for port in model.outputs] == ["it's", "y[0]", "X_after"]
        results = model.run(x=[2], X=[1], pixelMask=[5], rest_0=[4], batch_Ids_0=[3])
        assert results == [0, 20, 3]


class Wrapper(torch.Tensor):
    """Like a distributed or quantised tensor, it has no storage of its own."""

    @staticmethod
    def __new__(cls, inner):
        wrapper = torch.Tensor._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype)
        wrapper.inner = inner
        return wrapper

    @classmethod
    def __torch_dispatch__(cls, op, types, args, kwargs=None):
        args = pytree.tree_map_only(cls, lambda each: each.inner, args)
        return pytree.tree_map_only(torch.Tensor, cls, op(*args, **(kwargs or {})))


def test_wrappers_are_refused_as_inputs_and_weights():
    module, x = nn.Linear(3, 3), torch.ones(1, 3)
    with pytest.raises(npurt.Error, match="Wrapper cannot be read"):
        npurt.from_torch(export(module, (x,))).run(Wrapper(x))
    module.weight = nn.Parameter(Wrapper(module.weight.data), requires_grad=False)
    with pytest.raises(npurt.Error, match="'weight': a Wrapper"):
        npurt.from_torch(export(module, (x,)))


def test_sizes_that_the_export_rules_out_are_refused():
    n = Dim("n", min=4, max=8)
    model = convert(
        lambda x, y: (x + 1, y + 1), torch.ones(5), torch.ones(11), shapes=([n], [2 * n + 1])
    )
    assert_agrees(
        model.run(torch.ones(8), torch.ones(17)), [torch.full([8], 2.0), torch.full([17], 2.0)]
    )
    for sizes, message in (
        ((3, 7), "at least 4"),
        ((9, 19), "at most 8"),
        ((5, 12), r"2\*n \+ 1"),
    ):
        with pytest.raises(npurt.Error, match=message):
            model.run(*map(torch.ones, sizes))


@pytest.mark.parametrize("dims", [(), (0,), (-2,), ([0, 1],)], ids=str)
def test_a_dynamic_axis_that_squeeze_would_remove_is_refused(dims):
    model = convert(lambda x: x.squeeze(*dims) + 1, torch.ones(3, 1), shapes=({0: Dim("n")},))
    for x in (torch.ones(0, 1), torch.ones(4, 1)):
        assert_agrees(model.run(x), x.squeeze(*dims) + 1)
    with pytest.raises(npurt.Error, match=r"squeeze\(\) would remove axis 0"):
        model.run(torch.ones(1, 1))


def test_squeezing_a_fixed_axis_leaves_the_others_free():
    model = convert(lambda x: x.squeeze(1) + 1, torch.ones(3, 1), shapes=({0: Dim("n")},))
    assert_agrees(model.run(torch.ones(1, 1)), torch.full([1], 2.0))


def test_a_size_from_the_data_that_squeeze_would_remove_is_refused():
    model = convert(lambda x: x.nonzero().squeeze(), torch.ones(3))
    assert_agrees(model.run(torch.tensor([1.0, 0, 1])), torch.tensor([0, 2]))
    with pytest.raises(npurt.Error, match=r"squeeze\(\) would remove axis 0"):
        model.run(torch.tensor([0.0, 0, 1]))


def test_sizes_that_would_take_another_branch_are_refused():
    model = convert(lambda x: x + 1 if x.size(0) % 3 else x, torch.ones(4), shapes=([Dim.AUTO],))
    assert_agrees(model.run(torch.ones(1)), torch.full([1], 2.0))
    with pytest.raises(npurt.Error, match="axis 0 of 'inputs_0'"):
        model.run(torch.ones(6))


BRANCHES = {
    "difference": lambda a, b, c: a - b > 0,
    "padding": lambda a, b, c: (a + 3) // 4 * 4 - a > 0,
    "ratio": lambda a, b, c: a / b > 1.5,
    "rounding": lambda a, b, c: math.ceil(c / 4) % 2 == 1,
    "sum": lambda a, b, c: a + b == c,
    "bound": lambda a, b, c: c > 8,
    "logarithm": lambda a, b, c: torch._sym_log2(c) > 3,
    "bits": lambda a, b, c: a & 2 == 2,
}


@pytest.mark.parametrize("name", BRANCHES)
def test_branches_are_checked_though_no_input_is_read(name):
    def function(*xs):
        return torch.full([1], 1.0 if BRANCHES[name](*(x.size(0) for x in xs)) else 2.0)

    model = convert(function, *map(torch.ones, (6, 3, 9)), shapes=([Dim.AUTO],) * 3)
    assert model.run(*map(torch.ones, (7, 4, 11))) == [1]
    with pytest.raises(npurt.Error, match="as it was exported"):
        model.run(*map(torch.ones, (4, 5, 6)))


def test_a_branch_that_runs_could_not_check_is_refused():
    def function(x):
        return x + 1 if round(x.size(0) / 7, 1) > 0.5 else x

    with pytest.raises(npurt.Error, match="runs could not check"):
        convert(function, torch.ones(5), shapes=([Dim.AUTO],))


def test_a_broken_condition_is_named_before_the_op_that_it_breaks():
    def function(x):
        return x.flatten() + (1 if x.size(0) == x.size(1) else 2)

    model = convert(function, torch.ones(4, 4), shapes=([Dim.AUTO] * 2,))
    with pytest.raises(npurt.Error, match=r"axis 1 of 'inputs_0' must be .* as it was exported"):
        model.run(torch.ones(4, 6))


def test_conditions_leave_a_cache_a_cache(tmp_path):
    def function(x, past):
        present = torch.cat([past, x])
        return (x + present.sum(0)).repeat(1, 100), present

    shapes = ({0: Dim("new")}, {0: Dim("past", max=99)})
    convert(function, torch.ones(3, 4), torch.ones(5, 4), shapes=shapes).save(tmp_path / "m.fb")
    session = npurt.load(tmp_path / "m.fb", state="inputs_1=output_1").session()
    session.run(torch.ones(3, 4))
    session.rewind_state(1)
    assert session.get_state("inputs_1").shape == (1, 4)


@pytest.mark.parametrize(
    "ranges", [{1: (4, 12)}, {1: (130, 2048)}, {0: (4, 64), 1: (2, 40)}], ids=str
)
def test_quantisation_finds_sizes_within_the_ranges(tmp_path, ranges):
    sizes = [ranges.get(axis, (2,))[0] + 1 for axis in (0, 1)]
    dims = {axis: Dim(f"n{axis}", min=low, max=high) for axis, (low, high) in ranges.items()}
    tokens = torch.zeros(sizes, dtype=torch.int64)
    program = export(nn.Embedding(64, 32), (tokens,), dynamic_shapes=(dims,))
    npurt.from_torch(program).save(tmp_path / "float.fb")
    report = npurt.convert(tmp_path / "float.fb", tmp_path / "int8.fb", weights="int8")
    assert 0 < report["output_error"]["outputs"][0]["relative"] < 0.02


def test_a_branch_on_a_number_is_checked():
    model = convert(lambda x, n: x * n if n > 0 else x, torch.ones(1), 5, shapes=(None, Dim.AUTO))
    assert model.run(torch.ones(1), 1) == [1]
    with pytest.raises(npurt.Error, match="'inputs_1' must be at least 1"):
        model.run(torch.ones(1), 0)


def test_checks_of_what_the_data_decide_fail_the_run():
    def function(x, count):
        positive = x[x > 0]
        torch._check(positive.size(0) == 2)
        torch._check(count.item() == x.size(0))
        return positive.sum() / positive.size(0)

    x, count = torch.tensor([1.0, -1, 3]), torch.tensor(3)
    model = convert(function, x, count, shapes=([Dim.AUTO], None))
    assert_agrees(model.run(x, count), function(x, count))
    for inputs in (-x, count), (x, count + 1):
        with pytest.raises(npurt.Error, match="assertion failed"):
            model.run(*inputs)


def test_what_pytorch_raises_on_fails_the_run():
    model = convert(lambda x, i: (x.index_select(0, i), 7 // i), torch.ones(3), torch.tensor([1]))
    for index, message in (-1, "negative"), (3, "out of range"), (0, "divided by zero"):
        with pytest.raises(npurt.Error, match=message):
            model.run(torch.ones(3), torch.tensor([index]))


def test_an_input_that_is_written_comes_back():
    model = convert(lambda x: x.mul_(2) + 1, torch.ones(2))
    assert [port.name for port in model.outputs] == ["output", "inputs_0_after"]
    assert_agrees(model.run(torch.ones(2)), [torch.full([2], 3.0), torch.full([2], 2.0)])


def test_one_error_lists_every_unsupported_op():
    with pytest.raises(npurt.Error) as caught:
        convert(lambda x: (x.lgamma().relu().lgamma(), x.cummax(0)[0] + 1), torch.ones(3))
    assert caught.value.code == "unsupported"
    assert str(caught.value).splitlines()[1:] == [
        "  aten.lgamma, at 'lgamma' and 1 more: npurt has no such op",
        "  aten.cummax, at 'cummax': npurt has no such op",
    ]


def test_what_cannot_be_converted_names_the_remedy():
    with pytest.raises(npurt.Error, match=r"running_mean.*eval\(\)"):
        npurt.from_torch(export(nn.BatchNorm1d(3), (torch.randn(4, 3),)))
    with pytest.raises(npurt.Error, match=r"torch\.export\.export"):
        npurt.from_torch(nn.ReLU())
    with pytest.raises(npurt.Error, match=r"inputs_0.*complex64"):
        convert(torch.abs, torch.ones(2, dtype=torch.complex64))


def test_lstm_stays_whole():
    module, x = nn.LSTM(3, 8, 2, bidirectional=True).eval(), torch.randn(5, 2, 3)
    model = npurt.from_torch(export(module, (x,)))
    assert [each.op for each in model.placements].count("Lstm") == 4
    assert_agrees(model.run(x), module(x))


def test_foreach_ops_are_one_launch(tmp_path):
    def function(*xs):
        return torch._foreach_sqrt(torch._foreach_add(torch._foreach_mul(xs, xs), [1, 2, 3]))

    xs = torch.randn(5), torch.randn(30, 40), torch.randn(2, 3, 4)
    model = convert(function, *xs)
    assert_agrees(model.run(*xs), function(*xs))
    model.save(tmp_path / "model.fb")
    command = [Path(os.environ["NPURT_BUILD"], "bin", "npu-inspect"), tmp_path / "model.fb"]
    report = json.loads(subprocess.check_output([*command, "--plan", "--json"]))
    assert [step["launch"] for step in report["plan"]["kernels"]] == [0, 0, 0]
