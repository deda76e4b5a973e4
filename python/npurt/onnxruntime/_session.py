"""InferenceSession."""

import os
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from npurt._arrays import Input
from npurt._error import Error
from npurt._model import load
from npurt.onnxruntime import _errors
from npurt.onnxruntime._binding import IOBinding
from npurt.onnxruntime._description import (
    ModelMetadata,
    NodeArg,
    input_arg,
    model_metadata,
    output_arg,
)
from npurt.onnxruntime._environment import CPU_PROVIDER, CUDA_PROVIDER
from npurt.onnxruntime._forms import form_of
from npurt.onnxruntime._options import RunOptions, SessionOptions, load_options
from npurt.onnxruntime._providers import ProviderOptions, Providers, prefers_cuda
from npurt.onnxruntime._values import OrtValue

Feed = Mapping[str, Input | OrtValue | None]


def _load_failure(error: Error, source: str | bytes) -> Exception:
    if error.code == "io_error" and isinstance(source, str) and not Path(source).exists():
        return _errors.NoSuchFile(error)
    # Only a graph that could be read has its faults listed on further lines.
    if error.code == "invalid_model" and "\n" not in str(error):
        return _errors.InvalidProtobuf(error)
    is_about_graph = error.code in ("invalid_argument", "invalid_model", "unsupported")
    return (_errors.GraphRefused if is_about_graph else _errors.Fail)(error)


def _run_failure(error: Error) -> Exception:
    if error.code == "cancelled":
        return _errors.Fail("Exiting due to terminate flag being set to true.")
    if str(error).startswith(("input '", "the input '")):
        return _errors.InvalidArgument(error)
    return (_errors.NotImplemented if error.code == "unsupported" else _errors.NodeFailed)(error)


class InferenceSession:
    """Any number of threads may run it at once. It takes every format that `npurt.load` does."""

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Providers = None,
        provider_options: ProviderOptions = None,
        *,
        enable_fallback: int | str = 1,
        **tuning: object,
    ) -> None:
        if not isinstance(path_or_bytes, str | bytes | os.PathLike):
            raise TypeError(f"Unable to load from type '{type(path_or_bytes)}'")
        if not isinstance(sess_options, SessionOptions | None):
            raise TypeError("'sess_options' must be npurt.onnxruntime's SessionOptions")
        is_bytes = isinstance(path_or_bytes, bytes)
        # Programs read these two, though they are private in ONNX Runtime.
        self._model_path = None if is_bytes else os.fsdecode(path_or_bytes)
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        self._sess_options = sess_options or SessionOptions()
        self._load_options = load_options(self._sess_options, self._model_path)
        self._may_fall_back = int(enable_fallback) == 1 and not self._load_options["strict"]
        try:
            on_cuda = prefers_cuda(providers, provider_options)
        except (ValueError, _errors.NotImplemented) as error:
            # So does ONNX Runtime, and programs have come to rely on it.
            if not self._may_fall_back:
                raise
            warnings.warn(f"falling back to {CPU_PROVIDER}: {error}", stacklevel=2)
            on_cuda = False
        self._load(on_cuda=on_cuda)
        self._describe(self._sess_options._sizes)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Feed,
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """Without names, it gives every output. An input that is None counts as left out."""
        if not hasattr(input_feed, "items"):
            raise TypeError("'input_feed' must be a dict from the inputs' names to arrays")
        if missing := [arg.name for arg in self._inputs if arg.name not in input_feed]:
            raise ValueError(
                f"Required inputs ({missing}) are missing from input feed ({list(input_feed)})."
            )
        indices = self._indices_of(output_names)
        feed = {
            name: self._input(name, value)
            for name, value in input_feed.items()
            if value is not None
        }
        try:
            arrays = self._model._run((), feed, run_options._watching if run_options else None)
        except Error as error:
            raise _run_failure(error) from None
        return [form.restore(arrays[i]) if (form := self._forms[i]) else arrays[i] for i in indices]

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        outputs = [self._outputs[index] for index in self._indices_of(output_names)]
        results = self.run([arg.name for arg in outputs], input_dict_ort_values, run_options)
        return [OrtValue(result, arg.type) for result, arg in zip(results, outputs, strict=True)]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Feed,
        callback: Callable[[list[Any], Any, str], object],
        user_data: object,
        run_options: RunOptions | None = None,
    ) -> None:
        """Another thread calls `callback(results, user_data, message)`; "" means success."""
        feed = dict(input_feed)

        def work() -> None:
            try:
                results, message = self.run(output_names, feed, run_options), ""
            except Exception as error:
                results, message = [], str(error)
            callback(results, user_data, message)

        threading.Thread(target=work).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        if iobinding._session is not self:
            raise ValueError("the IOBinding belongs to another session")
        try:
            iobinding._run(run_options)
        except (ValueError, _errors.InvalidArgument, _errors.Fail) as error:
            raise RuntimeError(f"Error in execution: {error}") from None

    def get_inputs(self) -> list[NodeArg]:
        return list(self._inputs)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(self._optional)

    def get_modelmeta(self) -> ModelMetadata:
        return model_metadata(self._model.metadata)

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {name: {} for name in self._providers}

    def set_providers(
        self, providers: Providers = None, provider_options: ProviderOptions = None
    ) -> None:
        on_cuda = prefers_cuda(providers, provider_options)
        if on_cuda != (CUDA_PROVIDER in self._providers):
            self._load(on_cuda=on_cuda)

    def enable_fallback(self) -> None:
        """A run never changes its provider."""

    def disable_fallback(self) -> None:
        """A run never changes its provider."""

    def end_profiling(self) -> str:
        """The name of the profile, of which there is none."""
        return ""

    def _load(self, *, on_cuda: bool) -> None:
        source = self._model_path if self._model_path is not None else self._model_bytes or b""
        try:
            model = load(source, device="cuda" if on_cuda else "cpu", **self._load_options)
        except Error as error:
            if not (on_cuda and self._may_fall_back):
                raise _load_failure(error, source) from None
            self._load(on_cuda=False)
            warnings.warn(f"falling back to {CPU_PROVIDER}: {error}", stacklevel=3)
            return
        self._model = model
        self._providers = [CUDA_PROVIDER, CPU_PROVIDER] if on_cuda else [CPU_PROVIDER]

    def _describe(self, fixed: Mapping[str, int]) -> None:
        model, metadata = self._model, self._model.metadata
        self._inputs = [input_arg(port, fixed) for port in model.inputs]
        self._optional = [input_arg(port, fixed) for port in model.optional_inputs]
        self._forms = [form_of(port, metadata) for port in model.outputs]
        self._outputs = [
            output_arg(port, fixed, metadata, form)
            for port, form in zip(model.outputs, self._forms, strict=True)
        ]
        self._output_indices = {port.name: index for index, port in enumerate(model.outputs)}
        inputs = model.inputs + model.optional_inputs
        self._scalars = {port.name for port in inputs if port.shape == ()}
        # For each input, the sizes that the options have fixed, by axis.
        self._fixed_sizes = {
            port.name: {
                axis: fixed[size]
                for axis, size in enumerate(port.shape or ())
                if isinstance(size, str) and size in fixed
            }
            for port in inputs
        }

    def _indices_of(self, output_names: Sequence[str] | None) -> Sequence[int]:
        if not output_names:
            return range(len(self._outputs))
        if isinstance(output_names, str):
            raise TypeError("'output_names' must be a list of names")
        try:
            return [self._output_indices[name] for name in output_names]
        except KeyError as error:
            raise _errors.InvalidArgument(f"Invalid output name:{error.args[0]}") from None

    def _input(self, name: str, value: Input | OrtValue) -> Input:
        fixed = self._fixed_sizes.get(name)
        if fixed is None:
            raise _errors.InvalidArgument(f"Invalid input name: {name}")
        array: Any = value.numpy() if isinstance(value, OrtValue) else value
        if name in self._scalars:
            # ONNX Runtime checks no scalar's rank, so programs feed it [x].
            while isinstance(array, list) and len(array) == 1:
                array = array[0]
            if isinstance(array, np.ndarray) and array.size == 1:
                array = array.reshape(())
        for axis, size in fixed.items():
            if (shape := np.shape(array))[axis : axis + 1] != (size,):
                raise _errors.InvalidArgument(
                    f"the input '{name}' is {list(shape)}, but its axis {axis} is fixed at {size}"
                )
        return array
