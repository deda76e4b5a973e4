"""Converts ONNX models for ncnn through pnnx, and keeps the results in each model's folder."""

import copy
import importlib.util
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import onnx

from bench.lib import programs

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


@dataclass
class _Layer:
    """A line of ncnn's graph file."""

    kind: str
    name: str
    inputs: list[str]
    outputs: list[str]
    settings: list[str]

    @classmethod
    def parse(cls, line: str) -> Self:
        kind, name, input_count, output_count, *rest = line.split()
        middle, end = int(input_count), int(input_count) + int(output_count)
        return cls(kind, name, rest[:middle], rest[middle:end], rest[end:])

    def __str__(self) -> str:
        counts = f"{len(self.inputs)} {len(self.outputs)}"
        return " ".join([self.kind, self.name, counts, *self.inputs, *self.outputs, *self.settings])


def _fix_reshapes(graph: Path, weights: Path, inputs: Mapping[str, np.ndarray]) -> None:
    """Replaces the size expressions of Reshape layers by the sizes that one run gives them.

    ncnn copies very slowly under an expression: ConvNeXt would take seven times as long.
    """
    import ncnn

    magic, _, *lines = graph.read_text().splitlines()
    layers = [_Layer.parse(line) for line in lines]
    reshapes = [x for x in layers if x.kind == "Reshape" and x.settings[0].startswith('6="')]
    if not reshapes:
        return
    net = ncnn.Net()
    net.opt.lightmode = False
    if net.load_param(str(graph)) != 0 or net.load_model(str(weights)) != 0:
        raise RuntimeError("ncnn refuses what pnnx wrote")
    unused = set()
    with net.create_extractor() as extractor:
        for index, array in enumerate(inputs.values()):
            extractor.input(f"in{index}", ncnn.Mat(array[0]).clone())
        for layer in reshapes:
            _, result = extractor.extract(layer.outputs[0])
            sizes = {"0": result.w, "1": result.h, "2": result.c, "11": result.d}
            layer.settings = [f"{key}={size}" for key, size in sizes.items()][: result.dims]
            # Further inputs only lent their sizes, and each is a Split's output.
            unused.update(layer.inputs[1:])
            del layer.inputs[1:]
    for layer in layers:
        layer.outputs = [name for name in layer.outputs if name not in unused]
    counts = f"{len(layers)} {sum(len(layer.outputs) for layer in layers)}"
    graph.write_text("\n".join([magic, counts, *map(str, layers), ""]))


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
        _fix_reshapes(staged / files[0].name, staged / files[1].name, inputs)
        staged.rename(folder)
    return files
