"""ONNX's test layout: model.onnx beside test_data_set_K/input_I.pb and output_I.pb.

A TFLite model has the same layout, with model.tflite.
"""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import onnxruntime

if TYPE_CHECKING:
    from ai_edge_litert.interpreter import Interpreter

Tensors = dict[str, np.ndarray]

EXPORTED = Path(os.environ.get("NPURT_EXPORTED", Path(__file__).parent / "exported")).resolve()
MODEL_FILE = "model.onnx"
TFLITE_FILE = "model.tflite"


class InputPort(NamedTuple):
    name: str
    open_axes: dict[int, str]


def data_set_folder(folder: Path, index: int) -> Path:
    return folder / f"test_data_set_{index}"


def model_file(folder: Path) -> Path:
    return folder / (TFLITE_FILE if (folder / TFLITE_FILE).exists() else MODEL_FILE)


def _reference_litert(model: Path) -> "Interpreter":
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    return Interpreter(str(model), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)


def _by_litert(model: Path, feeds: Sequence[Tensors]) -> Iterator[tuple[Tensors, Tensors]]:
    interpreter = _reference_litert(model)
    interpreter.allocate_tensors()
    for feed in feeds:
        ports = interpreter.get_input_details()
        for port in ports:
            interpreter.set_tensor(port["index"], feed[port["name"]])
        interpreter.invoke()
        yield (
            {port["name"]: feed[port["name"]] for port in ports},
            {
                port["name"]: interpreter.get_tensor(port["index"])
                for port in interpreter.get_output_details()
            },
        )


def _by_onnxruntime(
    model: Path, feeds: Sequence[Tensors], threads: int
) -> Iterator[tuple[Tensors, Tensors]]:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, options)
    output_names = [output.name for output in session.get_outputs()]
    for feed in feeds:
        inputs = {declared.name: feed[declared.name] for declared in session.get_inputs()}
        yield inputs, dict(zip(output_names, session.run(None, inputs), strict=True))


def write_data_sets(folder: Path, feeds: Sequence[Tensors], threads: int = 0) -> None:
    """Stores each feed with the outputs of ONNX Runtime unoptimised, or of LiteRT's references."""
    model = model_file(folder)
    is_tflite = model.name == TFLITE_FILE
    runs = _by_litert(model, feeds) if is_tflite else _by_onnxruntime(model, feeds, threads)
    for index, (inputs, outputs) in enumerate(runs):
        data_set = data_set_folder(folder, index)
        data_set.mkdir(exist_ok=True)
        for kind, tensors in (("input", inputs), ("output", outputs)):
            for position, (name, array) in enumerate(tensors.items()):
                tensor = numpy_helper.from_array(array, name)
                onnx.save_tensor(tensor, data_set / f"{kind}_{position}.pb")


def read_input_ports(folder: Path) -> list[InputPort]:
    """Parses the whole model, which takes a while for a large one."""
    if (folder / TFLITE_FILE).exists():
        details = _reference_litert(folder / TFLITE_FILE).get_input_details()
        # One without a name is called as npurt calls it.
        return [InputPort(port["name"] or f"tensor_{port['index']}", {}) for port in details]
    graph = onnx.load(folder / MODEL_FILE, load_external_data=False).graph
    weights = {initializer.name for initializer in graph.initializer}
    ports = []
    for value in graph.input:
        sizes = value.type.tensor_type.shape.dim
        open_axes = {axis: size.dim_param for axis, size in enumerate(sizes) if size.dim_param}
        if value.name not in weights:
            ports.append(InputPort(value.name, open_axes))
    return ports


def read_inputs(folder: Path, index: int, ports: Sequence[InputPort]) -> Tensors:
    """Returns a data set's inputs under the model's names, which the files need not hold."""
    data_set = data_set_folder(folder, index)
    return {
        port.name: numpy_helper.to_array(onnx.load_tensor(data_set / f"input_{position}.pb")).copy()
        for position, port in enumerate(ports)
    }
