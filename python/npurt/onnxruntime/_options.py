"""The options of sessions and runs. Those that only tune ONNX Runtime have no effect."""

import operator
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from pathlib import Path
from typing import NoReturn

from npurt import _native
from npurt._options import OptionValue
from npurt.onnxruntime import _environment, _errors

# With a value of "1", these have ONNX Runtime compute other numbers.
_SWITCHES_THAT_CHANGE_RESULTS = (
    "mlas.enable_gemm_fastmath_arm64_bfloat16",
    "optimization.enable_gelu_approximation",
    "session.set_denormal_as_zero",
)
_DATA_FOLDER = "session.model_external_initializers_file_folder_path"


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def _refuse(what: str, remedy: str) -> NoReturn:
    raise _errors.NotImplemented(f"npurt cannot honour {what}, which changes results; {remedy}")


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise RuntimeError(f"the options have no entry with the key {key!r}")
    return entries[key]


class SessionOptions:
    # As in ONNX Runtime, a misspelled option is an error.
    __slots__ = (
        "_entries",
        "_sizes",
        "enable_cpu_mem_arena",
        "enable_mem_pattern",
        "enable_mem_reuse",
        "enable_profiling",
        "execution_mode",
        "execution_order",
        "graph_optimization_level",
        "inter_op_num_threads",
        "intra_op_num_threads",
        "log_severity_level",
        "log_verbosity_level",
        "logid",
        "optimized_model_filepath",
        "profile_file_prefix",
        "use_deterministic_compute",
        "use_per_session_threads",
    )

    def __init__(self) -> None:
        self._entries: dict[str, str] = {}
        self._sizes: dict[str, int] = {}
        self.enable_cpu_mem_arena = True
        self.enable_mem_pattern = True
        self.enable_mem_reuse = True
        self.enable_profiling = False
        self.execution_mode = ExecutionMode.ORT_SEQUENTIAL
        self.execution_order = ExecutionOrder.DEFAULT
        self.graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_ALL
        self.inter_op_num_threads = 0
        self.intra_op_num_threads = 0
        self.log_severity_level = -1
        self.log_verbosity_level = 0
        self.logid = ""
        self.optimized_model_filepath = ""
        self.profile_file_prefix = "onnxruntime_profile_"
        self.use_deterministic_compute = False
        self.use_per_session_threads = True

    def add_session_config_entry(self, key: str, value: str, /) -> None:
        if key in _SWITCHES_THAT_CHANGE_RESULTS and value == "1":
            _refuse(repr(key), "leave it out")
        self._entries[key] = value

    def get_session_config_entry(self, key: str, /) -> str:
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int, /) -> None:
        self._sizes[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int, /) -> NoReturn:
        _refuse("a size by its denotation", "use add_free_dimension_override_by_name")

    def add_initializer(self, name: str, value: object, /) -> NoReturn:
        _refuse("add_initializer", "put the tensor into the model, or feed it as an input")

    def add_external_initializers(self, names: object, values: object, /) -> NoReturn:
        _refuse("add_external_initializers", "put the tensors into files beside the model")

    def add_external_initializers_from_files_in_memory(self, *files: object) -> NoReturn:
        _refuse("external data in memory", "put the files beside the model")

    def register_custom_ops_library(self, path: str, /) -> NoReturn:
        _refuse("a library of ONNX Runtime's custom ops", "supply them through npurt's C API")

    def has_providers(self) -> bool:
        return False


def load_options(given: SessionOptions, path: str | None) -> dict[str, OptionValue]:
    """As `npurt.load` takes them, for the model at `path` or in memory."""
    # The load itself refuses a model in memory that has external data.
    folder = given._entries.get(_DATA_FOLDER)
    if folder and path is not None and Path(folder).resolve() != Path(path).parent.resolve():
        _refuse(repr(_DATA_FOLDER), "put the files beside the model")
    if given.optimized_model_filepath:
        warnings.warn(
            "npurt writes no optimized ONNX file; npu-convert saves a model", stacklevel=3
        )
    if given.enable_profiling:
        warnings.warn("npurt writes no profile here; npu-run --profile does", stacklevel=3)
    options: dict[str, OptionValue] = {
        "threads": max(operator.index(given.intra_op_num_threads), 0),
        "strict": given._entries.get("session.disable_cpu_ep_fallback") == "1",
    }
    if _environment.seed is not None:
        options["seed"] = _environment.seed
    return options


class RunOptions:
    __slots__ = (
        "_entries",
        "_lock",
        "_running",
        "_terminate",
        "log_severity_level",
        "log_verbosity_level",
        "logid",
        "only_execute_path_to_fetches",
    )

    def __init__(self) -> None:
        self._entries: dict[str, str] = {}
        self._lock = threading.RLock()  # A signal handler may set `terminate`.
        self._running: list[_native.Session] = []
        self._terminate = False
        self.log_severity_level = -1
        self.log_verbosity_level = 0
        self.logid = ""
        self.only_execute_path_to_fetches = False

    @property
    def terminate(self) -> bool:
        """Any thread may set it, which ends the runs that have these options."""
        return self._terminate

    @terminate.setter
    def terminate(self, value: bool) -> None:
        with self._lock:
            self._terminate = value
            if value:
                for session in self._running:
                    session.cancel()

    def add_run_config_entry(self, key: str, value: str, /) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str, /) -> str:
        return _entry(self._entries, key)

    def add_active_adapter(self, adapter: object, /) -> NoReturn:
        _refuse("a LoRA adapter", "feed its tensors as inputs")

    @contextmanager
    def _watching(self, session: _native.Session) -> Iterator[None]:
        with self._lock:
            self._running.append(session)
            if self._terminate:
                session.cancel()
        try:
            yield
        finally:
            with self._lock:
                self._running.remove(session)
            session.resume()
