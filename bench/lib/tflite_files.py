"""Bare TFLite files as cases, and what LiteRT's sets of kernels make of a TFLite case."""

import pickle
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import onnx

from bench.lib import programs
from data_sets import EXPORTED, TFLITE_FILE, Tensors, data_set_folder

if TYPE_CHECKING:
    from ai_edge_litert.interpreter import Interpreter

FOLDERS = EXPORTED / "cache/tflite"
# The reference comes first, and the default last.
KERNEL_SETS = ("BUILTIN_REF", "BUILTIN_WITHOUT_DEFAULT_DELEGATES", "AUTO")


def _interpreter(model: Path, kernels: str = "AUTO") -> "Interpreter":
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    return Interpreter(str(model), experimental_op_resolver_type=OpResolverType[kernels])


def is_quantized(model: Path) -> bool:
    return any(tensor["quantization"][0] for tensor in _interpreter(model).get_tensor_details())


def _shares(sizes: tuple[int, ...]) -> np.ndarray:
    """From 0 to 1: a photograph for an image of three channels, and otherwise noise."""
    if len(sizes) != 4 or 3 not in (sizes[1], sizes[3]):
        return np.random.default_rng(0).normal(0.5, 1 / 6, sizes).clip(0, 1)
    if sizes[3] != 3:
        return _shares((sizes[0], *sizes[2:], 3)).transpose(0, 3, 1, 2)
    from PIL import Image
    from sklearn.datasets import load_sample_image

    picture = Image.fromarray(load_sample_image("china.jpg")).resize((sizes[2], sizes[1]))
    return np.broadcast_to(np.asarray(picture) / 255, sizes)


def _stimulus(sizes: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Integers of 8 and 16 bits are quantized, and take their whole range. Others are 0 or 1."""
    shares = _shares(sizes)
    if dtype.kind in "iu" and dtype.itemsize <= 2:
        shares = np.iinfo(dtype).min + shares * (256**dtype.itemsize - 1)
    return np.array(shares if dtype.kind == "f" else shares.round(), dtype, order="C")


def case_folder(file: Path) -> Path:
    """A folder in ONNX's test layout, named as the file is, with inputs and no outputs."""
    folder = programs.cached_path(FOLDERS, file.absolute(), "") / file.stem
    if not (folder / TFLITE_FILE).exists():
        data_set = data_set_folder(folder, 0)
        data_set.mkdir(parents=True, exist_ok=True)
        for index, port in enumerate(_interpreter(file).get_input_details()):
            array = _stimulus(tuple(port["shape"]), np.dtype(port["dtype"]))
            onnx.save_tensor(onnx.numpy_helper.from_array(array), data_set / f"input_{index}.pb")
        (folder / TFLITE_FILE).symlink_to(file.resolve())
    return folder


def _second_run(model: Path, kernels: str, inputs: Tensors) -> list[np.ndarray]:
    interpreter = _interpreter(model, kernels)
    interpreter.allocate_tensors()
    for _ in range(2):
        for port, array in zip(interpreter.get_input_details(), inputs.values(), strict=True):
            interpreter.set_tensor(port["index"], array)
        interpreter.invoke()
    return [interpreter.get_tensor(port["index"]) for port in interpreter.get_output_details()]


def results_of_kernel_sets(model: Path, data_set: int, inputs: Tensors) -> list[list[np.ndarray]]:
    """From each set that has the model's ops. The references take seconds, so they are kept.

    They are those of a second run, as a worker's are, which matters to a model with state.
    """
    kept = programs.cached_path(FOLDERS, model, f".{data_set}.pickle")
    if not kept.exists():
        results = []
        for kernels in KERNEL_SETS:
            with suppress(RuntimeError, ValueError):
                results.append(_second_run(model, kernels, inputs))
        if not results:
            raise RuntimeError("LiteRT cannot run it")
        FOLDERS.mkdir(parents=True, exist_ok=True)
        kept.write_bytes(pickle.dumps(results))
    return pickle.loads(kept.read_bytes())
