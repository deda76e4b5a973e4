"""The runtimes under comparison, each set up to run one model again and again on fixed inputs.

All of them read the inputs in place and keep their buffers from run to run. Each loads its library
in the process that will time it. No Python code runs inside a timed interval: it holds one native
call, or the runtime's own clock is read. ncnn, which takes milliseconds, needs three calls.
"""

import ctypes
import functools
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Protocol, Self

import numpy as np

from bench.lib import ncnn_files, npurt_ctypes, programs
from bench.lib.cases import Case


@dataclass(frozen=True)
class Job:
    model: Path
    inputs: dict[str, np.ndarray]
    threads: int
    npurt_build: Path
    # A folder for converted models, which outlives the job.
    cache: Path
    # The inputs' value for each size that the model names.
    open_sizes: dict[str, int]
    # Whether the peers learn the input shapes before they compile the model.
    fix_shapes: bool = True
    # Whether the peers load their compiled form from `cache`; the first job writes it.
    precompiled: bool = False
    # Whether npurt loads the ONNX file itself, and not a converted one.
    imports: bool = False
    onnxruntime_settings: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, case: Case, threads: int, build: Path, cache: Path) -> Self:
        return cls(case.model, case.inputs, threads, build, cache, case.open_sizes)


class Workload(Protocol):
    version: str

    def run(self) -> float:
        """Returns the seconds that the run took."""

    def outputs(self) -> list[np.ndarray]:
        """Returns the results of the last run, in the model's order."""


class Runtime(Workload, Protocol):
    @staticmethod
    def load_binding(job: Job) -> object:
        """Loads the library without opening the model."""

    def __init__(self, job: Job) -> None: ...


def _seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


class Npurt:
    @staticmethod
    def load_binding(job: Job) -> ctypes.CDLL:
        return npurt_ctypes.load_library(job.npurt_build / "lib/libnpurt.so")

    def __init__(self, job: Job) -> None:
        library = self.load_binding(job)
        self.version = library.npurt_version().decode()
        model = (
            job.model if job.imports else programs.converted(job.npurt_build, job.model, job.cache)
        )
        self.session = npurt_ctypes.Session(library, model, {"threads": str(job.threads)})
        self.session.set_inputs(job.inputs)

    def run(self) -> float:
        return self.session.run()

    def outputs(self) -> list[np.ndarray]:
        return self.session.outputs()

    def outputs_for(self, inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
        self.session.set_inputs(inputs)
        self.run()
        return self.outputs()


class OnnxRuntime:
    @staticmethod
    def load_binding(job: Job) -> ModuleType:
        import onnxruntime

        return onnxruntime

    def __init__(self, job: Job) -> None:
        ort = self.load_binding(job)
        self.version = ort.__version__
        options = ort.SessionOptions()
        options.intra_op_num_threads = job.threads
        options.log_severity_level = 3
        for key, setting in job.onnxruntime_settings.items():
            options.add_session_config_entry(key, setting)
        model, saved = job.model, programs.cached_path(job.cache, job.model, ".ort")
        if job.precompiled and saved.exists():
            model = saved
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
            options.add_session_config_entry("session.use_memory_mapped_ort_model", "1")
            options.add_session_config_entry("session.use_ort_model_bytes_for_initializers", "1")
        else:
            if job.precompiled:
                options.optimized_model_filepath = str(saved)
            for name, size in job.open_sizes.items() if job.fix_shapes else ():
                options.add_free_dimension_override_by_name(name, size)
        self._session = ort.InferenceSession(model, options, ["CPUExecutionProvider"])
        self.input_names = [port.name for port in self._session.get_inputs()]
        self._binding = self._session.io_binding()
        for name, array in job.inputs.items():
            self._binding.bind_cpu_input(name, array)
        for output in self._session.get_outputs():
            self._binding.bind_output(output.name)
        # The native method, without the checks that its Python wrapper adds to every call.
        native = self._session._sess.run_with_iobinding
        self._call = functools.partial(native, self._binding._iobinding, None)

    def run(self) -> float:
        return _seconds(self._call)

    def outputs(self) -> list[np.ndarray]:
        return self._binding.copy_outputs_to_cpu()

    def outputs_for(self, inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
        return self._session.run(None, inputs)


class OpenVino:
    @staticmethod
    def load_binding(job: Job) -> ModuleType:
        import openvino

        return openvino

    def __init__(self, job: Job) -> None:
        openvino = self.load_binding(job)
        self.version = openvino.__version__.partition("-")[0]
        core = openvino.Core()
        config = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_PRECISION_HINT": "f32",
            "INFERENCE_NUM_THREADS": job.threads,
        }
        # Given a path, and only then, OpenVINO finds its cache without reading the model. So the
        # model with its shapes fixed is saved, to have a path.
        saved = programs.cached_path(job.cache, job.model, ".xml")
        if not (job.precompiled and saved.exists()):
            model = core.read_model(job.model)
            if job.fix_shapes:
                model.reshape({name: list(array.shape) for name, array in job.inputs.items()})
            if job.precompiled:
                openvino.save_model(model, saved, compress_to_fp16=False)
        if job.precompiled:
            model, config["CACHE_DIR"] = saved, str(job.cache)
        compiled = core.compile_model(model, "CPU", config)
        self.input_names = [port.any_name for port in compiled.inputs]
        self._request = compiled.create_infer_request()
        for name, array in job.inputs.items():
            self._request.set_tensor(name, openvino.Tensor(array, shared_memory=array.ndim > 0))

    def run(self) -> float:
        # The binding spends tens of microseconds wrapping the results; `latency` leaves that out.
        self._request.infer(share_outputs=True)
        return self._request.latency / 1000

    def outputs(self) -> list[np.ndarray]:
        return [tensor.data.copy() for tensor in self._request.output_tensors]

    def outputs_for(self, inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
        """The results last until the next run."""
        return list(self._request.infer(inputs, share_inputs=True, share_outputs=True).values())


class LiteRt:
    """With XNNPACK, as by default."""

    @staticmethod
    def load_binding(job: Job) -> ModuleType:
        import ai_edge_litert.interpreter

        return ai_edge_litert

    def __init__(self, job: Job) -> None:
        litert = self.load_binding(job)
        self.version = litert.__version__
        self._interpreter = litert.interpreter.Interpreter(str(job.model), num_threads=job.threads)
        self._interpreter.allocate_tensors()
        indices = [port["index"] for port in self._interpreter.get_input_details()]
        self._inputs = list(zip(indices, job.inputs.values(), strict=True))

    def run(self) -> float:
        # A run may overwrite its inputs. The native method is without its wrapper's checks.
        for index, array in self._inputs:
            self._interpreter.set_tensor(index, array)
        return _seconds(self._interpreter._interpreter.Invoke)

    def outputs(self) -> list[np.ndarray]:
        ports = self._interpreter.get_output_details()
        return [self._interpreter.get_tensor(port["index"]) for port in ports]


class Ncnn:
    """Takes batch 1 only. Channel packing and Winograd stay on, as by default."""

    @staticmethod
    def load_binding(job: Job) -> ModuleType:
        import ncnn

        return ncnn

    def __init__(self, job: Job) -> None:
        ncnn = self.load_binding(job)
        self.version = ncnn.__version__
        self._net = ncnn.Net()
        options = self._net.opt
        options.num_threads = job.threads
        options.use_fp16_storage = options.use_fp16_packed = options.use_fp16_arithmetic = False
        options.use_bf16_storage = options.use_bf16_packed = False
        graph, weights = ncnn_files.converted(job.model, job.inputs)
        if self._net.load_param(str(graph)) != 0 or self._net.load_model(str(weights)) != 0:
            raise RuntimeError(f"ncnn refuses {graph}")
        self._inputs = [ncnn.Mat(array[0]).clone() for array in job.inputs.values()]
        self._input_names = sorted(self._net.input_names())
        self._outputs = {name: ncnn.Mat() for name in sorted(self._net.output_names())}

    def _extract(self) -> None:
        with self._net.create_extractor() as extractor:
            for name, tensor in zip(self._input_names, self._inputs, strict=True):
                extractor.input(name, tensor)
            for name, tensor in self._outputs.items():
                if extractor.extract(name, tensor) != 0:
                    raise RuntimeError(f"ncnn could not compute {name}")

    def run(self) -> float:
        return _seconds(self._extract)

    def outputs(self) -> list[np.ndarray]:
        return [np.array(tensor)[np.newaxis] for tensor in self._outputs.values()]


# Those that read ONNX files.
RUNTIMES: dict[str, type[Runtime]] = {
    "npurt": Npurt,
    "onnxruntime": OnnxRuntime,
    "openvino": OpenVino,
    "ncnn": Ncnn,
}
