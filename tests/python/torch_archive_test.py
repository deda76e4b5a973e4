"""Files from torch.export.save."""

import io
import json
import pickle
import subprocess
import sys
import zipfile

import numpy as np
import pytest

pytest.importorskip("torch")

import torch
from torch import nn
from torch.export import Dim, export
from torch_agreement import Function, assert_agrees

import npurt

IMAGES = torch.randn(2, 3, 20, 20)
PROGRAM = "models/model.json"
WEIGHTS = "data/weights/model_weights_config.json"


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU())
        self.head = nn.Linear(16, 40)
        self.offset = torch.arange(40.0)

    def forward(self, images):
        with torch.no_grad():
            features = self.layers(images).mean((2, 3))
        return {"scores": self.head(features) + self.offset, "features": features}


def saved(program):
    torch.export.save(program, file := io.BytesIO())
    return file.getvalue()


@pytest.fixture(scope="module")
def net():
    return Net().eval()


@pytest.fixture(scope="module")
def contents(net):
    return saved(export(net, (IMAGES,), dynamic_shapes=({0: Dim("batch")},)))


@pytest.fixture
def path(contents, tmp_path):
    (tmp_path / "net.pt2").write_bytes(contents)
    return tmp_path / "net.pt2"


def changed(contents, **members):
    """Each keyword is a member's name and a function of its bytes."""
    with zipfile.ZipFile(io.BytesIO(contents)) as old:
        root = old.namelist()[0].partition("/")[0]
        files = {name.removeprefix(f"{root}/"): old.read(name) for name in old.namelist()}
    files |= {name: change(files.get(name)) for name, change in members.items()}
    with zipfile.ZipFile(file := io.BytesIO(), "w") as new:
        for name, data in files.items():
            new.writestr(f"{root}/{name}", data)
    return file.getvalue()


def replacing(old, new):
    def change(data):
        assert old.encode() in data
        return data.replace(old.encode(), new.encode())

    return change


def test_a_file_or_its_bytes_load(net, contents, path):
    for model in npurt.load(path, threads=1), pickle.loads(pickle.dumps(npurt.load(contents))):
        assert [port.name for port in model.inputs + model.outputs] == [
            "images",
            "scores",
            "features",
        ]
        assert_agrees(model.run(IMAGES[:1]), net(IMAGES[:1]))


def test_conversion_takes_all_its_options(net, path, tmp_path):
    target, pixels = tmp_path / "net.fb", np.random.default_rng(0).integers(0, 256, (1, 20, 20, 3))
    options = {"image_input": "images", "mean": 0.5, "std": (0.2, 0.3, 0.4), "bgr": True}
    options |= {"weights": "int4", "keep_float": "*", "shapes": {"images": (1, 3, 20, 20)}}
    npurt.convert(path, target, **options)
    model = npurt.load(target)
    assert model.inputs == (npurt.Port("images", "uint8", (1, 20, 20, 3)),)
    images = torch.tensor((pixels[..., ::-1] / 255 - 0.5) / options["std"]).float()
    assert_agrees(model.run(pixels.astype(np.uint8)), net(images.permute(0, 3, 1, 2)))
    with pytest.raises(npurt.Error, match=r"net\.pt2"):
        npurt.convert(path, path)


def test_the_commands_take_it(path):
    def run(prelude):
        script = f"{prelude}; from npurt._commands import npu_run; exit(npu_run())"
        command = [sys.executable, "-c", script, path, "--json", "--compare"]
        return subprocess.run(command, capture_output=True, text=True)

    assert json.loads(run("pass").stdout)["compare"]["passed"]
    assert "pip install 'npurt[torch]'" in run("import sys; sys.modules['torch'] = None").stderr


@pytest.mark.parametrize("strict", [False, True])
def test_a_run_checks_what_tracing_assumed(strict):
    module = Function(lambda x, y: x * 2 if (x.shape[0] + y["k"].shape[0]) % 3 == 0 else x - 1)
    shapes = {"inputs": ({0: Dim.AUTO}, {"k": {0: Dim.AUTO}})}
    example = (torch.ones(4), {"k": torch.ones(5)})
    model = npurt.load(saved(export(module, example, dynamic_shapes=shapes, strict=strict)))
    assert_agrees(model.run(torch.ones(5), torch.ones(7)), torch.full((5,), 2.0))
    with pytest.raises(npurt.Error, match="the sizes must have"):
        model.run(torch.ones(5), torch.ones(5))


def test_a_condition_may_name_a_keyword_through_its_group():
    class Branch(nn.Module):
        def forward(self, *, z):
            return z * 2 if z.shape[0] % 3 == 0 else z

    contents = saved(export(Branch(), (), {"z": torch.ones(6)}, dynamic_shapes=({0: Dim.AUTO},)))
    grouped = changed(contents, **{PROGRAM: replacing("L['z']", "L['options']['z']")})
    with pytest.raises(npurt.Error, match="the sizes must have"):
        npurt.load(grouped).run(torch.ones(5))
    with pytest.raises(npurt.Error, match="could not check the condition"):
        npurt.load(changed(contents, **{PROGRAM: replacing("L['z']", "print(L)")}))


def test_sizes_that_follow_from_others_or_from_data():
    module = Function(
        lambda x: (x[1:].reshape(-1, 2)[::3], torch.einsum("ij,ij->i", x, x), x[x > 0])
    )
    program = export(module, (torch.randn(9, 4),), dynamic_shapes={"inputs": ({0: Dim.AUTO},)})
    x = torch.randn(12, 4)
    assert_agrees(npurt.load(saved(program)).run(x), module(x))


def test_a_file_from_a_gpu_runs_here(net, contents):
    to_gpu = replacing('"type": "cpu", "index": null', '"type": "cuda", "index": 0')
    model = npurt.load(changed(contents, **{PROGRAM: to_gpu, WEIGHTS: to_gpu}))
    assert_agrees(model.run(IMAGES), net(IMAGES))


@pytest.mark.parametrize("name", ["forward.__name__", "graph.nodes", "head.weight.shape"])
def test_a_weights_name_is_no_path_through_attributes(net, contents, name):
    rename = replacing('"head.bias"', f'"{name}"')
    model = npurt.load(changed(contents, **{PROGRAM: rename, WEIGHTS: rename}))
    assert_agrees(model.run(IMAGES), net(IMAGES))


def test_weights_keep_their_names(path, tmp_path):
    npurt.convert(path, tmp_path / "net.fb", rewrite=False)
    assert b"head.weight" in (tmp_path / "net.fb").read_bytes()
    with pytest.raises(npurt.Error, match=r"writes to its own 'layers\.1\.running_mean'"):
        npurt.load(saved(export(Net(), (IMAGES,))))


class Marker:
    """Unpickling it makes a file."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return open, (self.path, "w")


def test_what_a_model_does_not_need_is_not_unpickled(net, contents, tmp_path):
    torch.save(Marker(tmp_path / "marker"), file := io.BytesIO())
    members = {"data/sample_inputs/model.pt": lambda _: file.getvalue()}
    assert_agrees(npurt.load(changed(contents, **members)).run(IMAGES), net(IMAGES))
    assert not (tmp_path / "marker").exists()


@pytest.mark.parametrize(
    ("message", "member", "change"),
    [
        (
            "is a pickle.*if you trust",
            WEIGHTS,
            replacing('"use_pickle": false', '"use_pickle": true'),
        ),
        (
            "is a pickle",
            "data/constants/model_constants_config.json",
            replacing("tensor_0", "opaque_obj_0"),
        ),
        ("2.8 or earlier", "data/weights/model.pt", lambda _: b""),
        ("AOTInductor", "data/aotinductor/model/model.so", lambda _: b""),
        ("the formula", PROGRAM, replacing("Symbol(", "print(")),
        ("the formula", PROGRAM, replacing("Symbol(", "Add(")),
        ("the name", PROGRAM, replacing('"name": "relu"', '"name": "print(1); relu"')),
        ("the name", PROGRAM, replacing('"head.bias"', '"head.bias\\")"')),
        (
            "not supported: 'torch.save'",
            PROGRAM,
            replacing("torch.ops.aten.relu.default", "torch.save"),
        ),
        ("not supported: 'aten.from_file", PROGRAM, replacing("aten.relu.", "aten.from_file.")),
        ("without its elements", "data/weights/weight_0", lambda _: b""),
        ("damaged", PROGRAM, lambda data: data[:100]),
    ],
)
def test_refusals(contents, message, member, change):
    with pytest.raises(npurt.Error, match=message):
        npurt.load(changed(contents, **{member: change}))


def test_damage_and_foreign_files_are_named(net, contents):
    at = contents.index(net.head.weight.detach().numpy().tobytes())
    torch.save(net.state_dict(), checkpoint := io.BytesIO())
    for message, data in (
        ("damaged.*CRC", contents[:at] + bytes([contents[at] ^ 1]) + contents[at + 1 :]),
        ("cut short", contents[:-100]),
        ("PyTorch checkpoint", checkpoint.getvalue()),
        ("aten.lgamma", saved(export(Function(torch.lgamma), (IMAGES,)))),
    ):
        with pytest.raises(npurt.Error, match=message):
            npurt.load(data)
