"""Conversion, formats, quantisation, the commands and the package's names."""

import json
import subprocess
import sys
import tomllib

import ml_dtypes
import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx_text import CACHE, DIGIT, DIGITS, ROOT, parsed

import npurt

MATRIX = np.random.default_rng(0).standard_normal((40, 50), np.float32)


def test_convert_takes_the_commands_flags(tmp_path):
    target, image = tmp_path / "model.fb", np.load(DIGIT)
    report = npurt.convert(DIGITS, target, weights="int8", shapes={"image": (1, 1, 8, 8)})
    assert report["file_bytes"] == target.stat().st_size
    assert report["weight_bytes"] < report["original_weight_bytes"]
    model = npurt.load(target)
    assert model.inputs[0].shape == (1, 1, 8, 8)
    assert_allclose(model.run(image), npurt.load(DIGITS).run(image), atol=0.01)

    (tmp_path / "samples").mkdir()
    np.save(tmp_path / "samples/digit.npy", image)
    calibrated = npurt.convert(DIGITS, target, weights="int8", calibrate=tmp_path / "samples")
    assert calibrated["weight_bytes"] < report["weight_bytes"]

    onnx.save(parsed(CACHE), tmp_path / "cache.onnx")
    npurt.convert(tmp_path / "cache.onnx", target, state={"rows": "joined"})
    assert [port.name for port in npurt.load(target).states] == ["rows"]
    for state, count in (None, 1), ({}, 0):
        npurt.convert(target, tmp_path / "again.fb", state=state)
        assert len(npurt.load(tmp_path / "again.fb").states) == count


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"weights": "int3"}, "int3"),
        ({"weights": "int4", "group_size": -8}, "group"),
        ({"full_range": True}, "int8"),
    ],
)
def test_convert_refuses_bad_settings(tmp_path, keywords, message):
    with pytest.raises(npurt.Error, match=message):
        npurt.convert(DIGITS, tmp_path / "model.fb", **keywords)
    assert not list(tmp_path.iterdir())


def test_formats_follow_their_definitions():
    padded = np.pad(MATRIX, [(0, 8), (0, 14)])
    blocked = npurt.to_format(np.asfortranarray(MATRIX), "FRACTAL_NZ", c0=16)
    assert_array_equal(blocked, padded.reshape(3, 16, 4, 16).transpose(2, 0, 1, 3), strict=True)
    assert_array_equal(
        npurt.from_format(blocked, "FRACTAL_NZ", MATRIX.shape, c0=16), MATRIX, strict=True
    )
    images = (MATRIX.reshape(2, 5, 10, 20) * 2).astype(ml_dtypes.int4)
    assert_array_equal(npurt.to_format(images, "NHWC"), images.transpose(0, 2, 3, 1), strict=True)
    with pytest.raises(npurt.Error, match=r"there is no format 'ZN'.*FRACTAL_NZ"):
        npurt.to_format(MATRIX, "ZN")
    with pytest.raises(npurt.Error, match="check `shape`"):
        npurt.from_format(blocked, "FRACTAL_NZ", (50, 40), c0=16)


@pytest.mark.parametrize(("dtype", "largest"), [("int8", 127), ("int4", 7)])
def test_quantisation_follows_its_formula(dtype, largest):
    values, scales = npurt.quantize(MATRIX, "per_group", dtype=dtype, group_size=25)
    groups = MATRIX.reshape(40, 2, 25)
    expected = np.abs(groups).max(-1, keepdims=True) / np.float32(largest)
    codes = np.rint(groups / expected)
    assert_array_equal(scales, expected[..., 0], strict=True)
    assert_array_equal(values, codes.reshape(40, 50).astype(dtype), strict=True)
    restored = npurt.dequantize(values, scales, "per_group", group_size=25)
    assert_array_equal(restored, (codes * expected).reshape(40, 50), strict=True)


def test_the_other_modes_are_reached():
    values, scales = npurt.quantize([[6.0, -1.0], [24.0, 2.0]], "mx", dtype="float4_e2m1fn")
    assert_array_equal(values.astype(np.float32), [[6, -1], [6, 0.5]])
    assert_array_equal(scales.astype(np.float32)[:, 0], [1, 4])
    values, scales = npurt.quantize([1.0, -2.0, 99.0], "static", factors=[10.0])
    assert_array_equal(values, [10, -20, 127])
    assert_allclose(npurt.dequantize(values, scales, "static"), [1, -2, 12.7], rtol=1e-6)
    with pytest.raises(npurt.Error, match="per_row"):
        npurt.quantize(MATRIX, "per_row")


def command(name, *arguments):
    """Starts it as pip's script does, and fails if that imports NumPy."""
    scripts = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]
    module, function = scripts[name].split(":")
    script = f"import sys; sys.modules['numpy'] = None; import {module} as m; exit(m.{function}())"
    return subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True
    )


def test_the_commands_run(tmp_path):
    target = tmp_path / "model.fb"
    assert command("npu-convert", DIGITS, "-o", target).returncode == 0
    assert "probabilities" in command("npu-inspect", target).stdout
    assert json.loads(command("npu-run", target, "-i", DIGIT, "--json").stdout)["kernels"] > 0
    assert command("npu-run", tmp_path / "absent").returncode == 1
    for name in "npu-embed", "npu-format", "npu-generate", "npu-transcribe":
        assert command(name).returncode == 2


def test_the_public_names_need_neither_pytorch_nor_onnx():
    script = (
        "import sys; sys.modules.update(torch=None, onnx=None, ml_dtypes=None); from npurt import *"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    assert npurt.__all__ == [
        *("Chat", "DeviceArray", "Embedder", "Error", "Generator", "Memory", "Model", "Placement"),
        *("Port", "Reply", "Segment", "Session", "Tokenizer", "Transcriber", "Transcript"),
        *("convert", "dequantize", "devices", "from_format", "load", "quantize", "to_format"),
    ]
