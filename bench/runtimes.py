"""The runtimes under comparison, each set up to run one model again and again on fixed inputs.

All of them read the inputs in place and keep their output buffers from run to run, so that no
copy is timed. Each loads its library when it is built, in the process that will time it.
"""

import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
import onnx

import npurt_ctypes


@dataclass(frozen=True)
class Job:
    model: Path
    inputs: dict[str, np.ndarray]
    threads: int
    # Whether the peers learn the input shapes before they compile the model.
    fix_shapes: bool
    npurt_build: Path


class Runtime(Protocol):
    version: str

    def __init__(self, job: Job) -> None: ...

    def run(self) -> None: ...

    def outputs(self) -> list[np.ndarray]:
        """Returns the results of the last run, in the model's order."""


class Npurt:
    def __init__(self, job: Job) -> None:
        library = npurt_ctypes.load_library(job.npurt_build / "lib/libnpurt.so")
        self.version = library.npurt_version().decode()
        with tempfile.TemporaryDirectory() as scratch:
            converted = Path(scratch, "model.fb")
            converter = job.npurt_build / "bin/npu-convert"
            command = [str(converter), str(job.model), "-o", str(converted)]
            result = subprocess.run(command, capture_output=True, text=True)
            if result.returncode != 0:
                raise RuntimeError(f"npu-convert exited with {result.returncode}: {result.stderr}")
            # The mapping outlives the file's name.
            self._session = npurt_ctypes.Session(library, converted, {"threads": str(job.threads)})
        self._session.set_inputs(job.inputs)

    def run(self) -> None:
        self._session.run()

    def outputs(self) -> list[np.ndarray]:
        return self._session.outputs()


class OnnxRuntime:
    def __init__(self, job: Job) -> None:
        import onnxruntime

        self.version = onnxruntime.__version__
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = job.threads
        if job.fix_shapes:
            for value in onnx.load(job.model, load_external_data=False).graph.input:
                for axis, size in enumerate(value.type.tensor_type.shape.dim):
                    if size.dim_param:
                        length = job.inputs[value.name].shape[axis]
                        options.add_free_dimension_override_by_name(size.dim_param, length)
        self._session = onnxruntime.InferenceSession(job.model, options, ["CPUExecutionProvider"])
        self._binding = self._session.io_binding()
        for name, array in job.inputs.items():
            self._binding.bind_cpu_input(name, array)
        for output in self._session.get_outputs():
            self._binding.bind_output(output.name)

    def run(self) -> None:
        self._session.run_with_iobinding(self._binding)

    def outputs(self) -> list[np.ndarray]:
        return self._binding.copy_outputs_to_cpu()


class OpenVino:
    def __init__(self, job: Job) -> None:
        import openvino

        self.version = openvino.__version__.partition("-")[0]
        core = openvino.Core()
        model = core.read_model(job.model)
        if job.fix_shapes:
            model.reshape({name: list(array.shape) for name, array in job.inputs.items()})
        config = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_PRECISION_HINT": "f32",
            "INFERENCE_NUM_THREADS": job.threads,
        }
        self._request = core.compile_model(model, "CPU", config).create_infer_request()
        for name, array in job.inputs.items():
            self._request.set_tensor(name, openvino.Tensor(array, shared_memory=array.ndim > 0))

    def run(self) -> None:
        self._request.infer(share_outputs=True)

    def outputs(self) -> list[np.ndarray]:
        return [tensor.data.copy() for tensor in self._request.output_tensors]


RUNTIMES: dict[str, type[Runtime]] = {
    "npurt": Npurt,
    "onnxruntime": OnnxRuntime,
    "openvino": OpenVino,
}
