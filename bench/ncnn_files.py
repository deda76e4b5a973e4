"""Converts ONNX models for ncnn through pnnx, and keeps the results in each model's folder."""

import copy
import importlib.util
import tempfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np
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


def _replace_idle_gathers(model: onnx.ModelProto, inputs: Mapping[str, np.ndarray]) -> None:
    """Turns each Gather that keeps every element in its place into a Reshape.

    PyTorch exports a change of strides as such a Gather, and ncnn has no layer for it.
    """
    import onnxruntime

    gathers = [node for node in model.graph.node if node.op_type == "Gather"]
    if not gathers:
        return
    names = sorted({name for node in gathers for name in (*node.input, *node.output)})
    probe = copy.deepcopy(model)
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    session = onnxruntime.InferenceSession(probe.SerializeToString())
    values = dict(zip(names, session.run(names, inputs), strict=True))
    for node in gathers:
        data, indices = (values[name] for name in node.input)
        if data.ndim == 1 and np.array_equal(indices.ravel(), np.arange(data.size)):
            node.op_type, node.input[1] = "Reshape", f"{node.output[0]}_sizes"
            del node.attribute[:]
            sizes = np.array(indices.shape, np.int64)
            model.graph.initializer.append(onnx.numpy_helper.from_array(sizes, node.input[1]))


def converted(model: Path, inputs: Mapping[str, np.ndarray]) -> tuple[Path, Path]:
    """Returns the graph's file and the fp32 weights' file, which are written the first time."""
    sizes = [",".join(map(str, array.shape)) for array in inputs.values()]
    folder = model.with_name("_".join(["ncnn", *sizes]).replace(",", "x"))
    files = folder / "model.ncnn.param", folder / "model.ncnn.bin"
    if folder.exists():
        return files
    # pnnx writes several more files beside its input and crashes on external data, so it is given a
    # self-contained copy in a scratch folder.
    with tempfile.TemporaryDirectory(prefix=".", dir=model.parent) as scratch:
        whole = onnx.load(model)
        _replace_idle_gathers(whole, inputs)
        onnx.save(whole, Path(scratch, model.name))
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
