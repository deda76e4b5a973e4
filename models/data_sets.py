"""ONNX's test layout: model.onnx beside test_data_set_K/input_I.pb and output_I.pb."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import onnxruntime

Tensors = dict[str, np.ndarray]

EXPORTED = Path(os.environ.get("NPURT_EXPORTED", Path(__file__).parent / "exported")).resolve()
MODEL_FILE = "model.onnx"


class InputPort(NamedTuple):
    name: str
    open_axes: dict[int, str]


def data_set_folder(folder: Path, index: int) -> Path:
    return folder / f"test_data_set_{index}"


def write_data_sets(folder: Path, feeds: Sequence[Tensors], threads: int = 0) -> None:
    """Stores each feed with the outputs of ONNX Runtime, its graph optimisation off."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(folder / MODEL_FILE, options)
    output_names = [output.name for output in session.get_outputs()]
    for index, feed in enumerate(feeds):
        inputs = {declared.name: feed[declared.name] for declared in session.get_inputs()}
        outputs = dict(zip(output_names, session.run(None, inputs), strict=True))
        data_set = data_set_folder(folder, index)
        data_set.mkdir(exist_ok=True)
        for kind, tensors in (("input", inputs), ("output", outputs)):
            for position, (name, array) in enumerate(tensors.items()):
                tensor = numpy_helper.from_array(array, name)
                onnx.save_tensor(tensor, data_set / f"{kind}_{position}.pb")


def read_input_ports(folder: Path) -> list[InputPort]:
    """Parses the whole model, which takes a while for a large one."""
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
