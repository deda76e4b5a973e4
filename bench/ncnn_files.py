"""Converts ONNX models for ncnn through pnnx, and keeps the results in each model's folder."""

import importlib.util
import tempfile
from collections.abc import Iterable
from pathlib import Path

import onnx

import programs

# The models that ncnn is compared on.
CONVOLUTIONAL = {
    "convnext_tiny",
    "efficientnet_b0",
    "googlenet",
    "mnasnet",
    "mobilenet_v2",
    "resnet18",
    "resnet50",
    "vgg16",
}


def _pnnx_program() -> Path:
    # Importing the package would import PyTorch, which the program does not need.
    spec = importlib.util.find_spec("pnnx")
    if spec is None or spec.origin is None:
        raise RuntimeError("pnnx is not installed; see bench/requirements.txt")
    return Path(spec.origin).with_name("pnnx")


def converted(model: Path, shapes: Iterable[tuple[int, ...]]) -> tuple[Path, Path]:
    """Returns the graph's file and the fp32 weights' file, which are written the first time."""
    sizes = [",".join(map(str, shape)) for shape in shapes]
    folder = model.with_name("_".join(["ncnn", *sizes]).replace(",", "x"))
    files = folder / "model.ncnn.param", folder / "model.ncnn.bin"
    if folder.exists():
        return files
    # pnnx writes several more files beside its input and crashes on external data, so it is given a
    # self-contained copy in a scratch folder.
    with tempfile.TemporaryDirectory(prefix=".", dir=model.parent) as scratch:
        onnx.save(onnx.load(model), Path(scratch, model.name))
        staged = Path(scratch, folder.name)
        staged.mkdir()
        programs.run(
            _pnnx_program(),
            Path(scratch, model.name),
            "inputshape=" + ",".join(f"[{size}]" for size in sizes),
            "fp16=0",
            f"ncnnparam={staged / files[0].name}",
            f"ncnnbin={staged / files[1].name}",
        )
        if not all((staged / file.name).exists() for file in files):
            raise RuntimeError(f"pnnx could not convert {model}")
        staged.rename(folder)
    return files
