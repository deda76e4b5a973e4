"""Prepares the quantised models and the sample inputs of int8.py, each the first time only."""

import functools
import logging
import tempfile
import wave
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx

from bench.lib import programs
from bench.lib.cases import Case

MODELS = ("minilm", "bert_base", "resnet50")
CALIBRATION_IMAGES = 16
# Held-out inputs, on which accuracy is measured.
TEST_IMAGES = 24


def is_image_model(case: Case) -> bool:
    return [array.ndim for array in case.inputs.values()] == [4]


@functools.cache
def is_calibrated(case: Case) -> bool:
    """Says whether the model takes an image, and is mostly convolutions."""
    if not is_image_model(case):
        return False
    ops = [node.op_type for node in onnx.load(case.model, load_external_data=False).graph.node]
    return ops.count("Conv") > ops.count("MatMul") + ops.count("Gemm")


def spectrograms(folder: Path) -> list[dict[str, np.ndarray]]:
    """Returns Whisper's input for each WAV file in the folder."""
    from transformers import WhisperFeatureExtractor

    extractor, samples = WhisperFeatureExtractor(), []
    for path in sorted(folder.glob("*.wav")):
        with wave.open(str(path)) as file:
            if (file.getnchannels(), file.getsampwidth()) != (1, 2):
                raise ValueError(f"{path} is not 16-bit mono")
            sound = np.frombuffer(file.readframes(file.getnframes()), "<i2") / 2**15
            features = extractor(sound, sampling_rate=file.getframerate(), return_tensors="np")
        samples.append({"input_features": features.input_features})
    if not samples:
        raise ValueError(f"{folder} has no WAV file")
    return samples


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
    """Returns npu-convert's int8 model, calibrated if it is a convolutional network."""
    flags: list[object] = ["--full-range"] if full_range else []
    if is_calibrated(case):
        flags += ["--calibrate", image_folder(case, CALIBRATION_IMAGES, cache)]
    return programs.converted(build, case.model, cache, "--weights", "int8", *flags)


class _Reader:
    """What ONNX Runtime's calibration reads."""

    def __init__(self, samples: Iterator[dict[str, np.ndarray]]) -> None:
        self._samples = samples

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._samples, None)


def quantize(model: Path, path: Path, samples: Iterator[dict[str, np.ndarray]] | None) -> None:
    """Writes ONNX Runtime's model: static QDQ if there are samples to calibrate on, else dynamic.

    Both have uint8 activations and per-channel, full-range int8 weights, its quickest form on x86.
    """
    from onnxruntime import quantization

    logging.getLogger().setLevel(logging.ERROR)
    settings = {"per_channel": True, "weight_type": quantization.QuantType.QInt8}
    if samples is None:
        quantization.quantize_dynamic(model, path, **settings)
    else:
        unsigned = quantization.QuantType.QUInt8
        reader = _Reader(samples)
        quantization.quantize_static(model, path, reader, activation_type=unsigned, **settings)


def by_onnxruntime(case: Case, cache: Path) -> Path:
    """Returns ONNX Runtime's model: static QDQ for a convolutional network, else dynamic."""
    path = programs.cached_path(cache, case.model, ".int8.onnx")
    if path.exists():
        return path
    partial = path.with_suffix(".partial.onnx")
    samples = images(case, CALIBRATION_IMAGES, cache) if is_calibrated(case) else None
    quantize(case.model, partial, samples)
    return partial.rename(path)
