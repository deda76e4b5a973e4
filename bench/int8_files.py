"""Prepares the quantised models and the sample inputs of int8.py, each the first time only."""

import logging
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import programs
from cases import Case

CALIBRATION_IMAGES = 16
# Held-out inputs, on which accuracy is measured.
TEST_IMAGES = 24


def is_image_model(case: Case) -> bool:
    return [array.ndim for array in case.inputs.values()] == [4]


def image_folder(case: Case, count: int, cache: Path) -> Path:
    """Returns a folder of crops of photographs, one to a file. Each count gives other crops."""
    height, width = next(iter(case.inputs.values())).shape[2:]
    folder = cache / f"photographs_{count}x{height}x{width}"
    if not folder.exists():
        import stimuli

        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            (new := Path(scratch, "images")).mkdir()
            for index, image in enumerate(stimuli.photographs(count, height, width)):
                np.save(new / f"{index:03}.npy", image[np.newaxis])
            new.rename(folder)
    return folder


def images(case: Case, count: int, cache: Path) -> Iterator[dict[str, np.ndarray]]:
    for file in sorted(image_folder(case, count, cache).glob("*.npy")):
        yield {next(iter(case.inputs)): np.load(file)}


def by_npurt(case: Case, full_range: bool, build: Path, cache: Path) -> Path:
    """Returns npu-convert's int8 model, calibrated if it takes images."""
    path = programs.cached_path(cache, case.model, f".int8.{8 if full_range else 7}.fb")
    converter = build / "bin/npu-convert"
    if not path.exists() or path.stat().st_mtime < converter.stat().st_mtime:
        flags: list[object] = ["--full-range"] if full_range else []
        if is_image_model(case):
            flags += ["--calibrate", image_folder(case, CALIBRATION_IMAGES, cache)]
        programs.run(converter, case.model, "-o", path, "--weights", "int8", *flags)
    return path


class _Reader:
    """What ONNX Runtime's calibration reads."""

    def __init__(self, samples: Iterator[dict[str, np.ndarray]]) -> None:
        self._samples = samples

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._samples, None)


def by_onnxruntime(case: Case, cache: Path) -> Path:
    """Returns ONNX Runtime's model: static QDQ for images, else dynamic.

    Both have uint8 activations and per-channel, full-range int8 weights, its quickest form on x86.
    """
    path = programs.cached_path(cache, case.model, ".int8.onnx")
    if path.exists():
        return path
    from onnxruntime import quantization

    logging.getLogger().setLevel(logging.ERROR)
    settings = {"per_channel": True, "weight_type": quantization.QuantType.QInt8}
    partial = path.with_suffix(".partial.onnx")
    if is_image_model(case):
        reader = _Reader(images(case, CALIBRATION_IMAGES, cache))
        unsigned = quantization.QuantType.QUInt8
        quantization.quantize_static(
            case.model, partial, reader, activation_type=unsigned, **settings
        )
    else:
        quantization.quantize_dynamic(case.model, partial, **settings)
    return partial.rename(path)
