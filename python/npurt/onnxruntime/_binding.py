"""Inputs and outputs that are named once, for any number of runs."""

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import DTypeLike

from npurt._arrays import Array
from npurt.onnxruntime._forms import Result
from npurt.onnxruntime._values import OrtValue, array_at, require_host

if TYPE_CHECKING:
    from npurt.onnxruntime._options import RunOptions
    from npurt.onnxruntime._session import InferenceSession


class IOBinding:
    """Each run reads the bound memory afresh. It belongs to one thread at a time."""

    def __init__(self, session: "InferenceSession") -> None:
        self._session = session
        inputs = session.get_inputs() + session.get_overridable_initializers()
        self._input_names = {arg.name for arg in inputs}
        self._inputs: dict[str, OrtValue] = {}
        self._targets: dict[str, OrtValue | None] = {}  # None where a run allocates it.
        self._results: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self.bind_ortvalue_input(name, OrtValue.ortvalue_from_numpy(np.asarray(arr_on_cpu)))

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: DTypeLike | int,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        require_host(device_type)
        self.bind_ortvalue_input(name, OrtValue(array_at(buffer_ptr, shape, element_type)))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        if name not in self._input_names:
            raise RuntimeError(f"the model has no input {name!r} to bind")
        self._inputs[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: DTypeLike | int | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        require_host(device_type)
        if buffer_ptr is None:
            self._bind_target(name, None)
        elif element_type is None or shape is None:
            raise ValueError("an output with a 'buffer_ptr' needs its 'element_type' and 'shape'")
        else:
            self._bind_target(name, OrtValue(array_at(buffer_ptr, shape, element_type)))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._bind_target(name, ortvalue)

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were bound."""
        values = {**self._targets, **self._results}
        if None in values.values():
            raise RuntimeError("the outputs have no values until run_with_iobinding")
        return [value for value in values.values() if value is not None]

    def get_outputs_as_ortvaluevector(self) -> list[OrtValue]:
        return self.get_outputs()

    def copy_outputs_to_cpu(self) -> list[Result]:
        return [copy.deepcopy(value._held) for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs = {}

    def clear_binding_outputs(self) -> None:
        self._targets, self._results = {}, {}

    def synchronize_inputs(self) -> None:
        """The host's memory is never behind."""

    def synchronize_outputs(self) -> None:
        """A run has written its outputs when it returns."""

    def _bind_target(self, name: str, target: OrtValue | None) -> None:
        self._targets[name] = target
        self._results.pop(name, None)

    def _run(self, run_options: "RunOptions | None") -> None:
        if not self._targets:
            raise RuntimeError("no output is bound")
        results = self._session.run_with_ort_values(list(self._targets), self._inputs, run_options)
        named = dict(zip(self._targets, results, strict=True))
        targets = {name: target for name, target in self._targets.items() if target is not None}
        for name, target in targets.items():
            wanted, found = ((value.data_type(), value.shape()) for value in (target, named[name]))
            if wanted != found:
                raise RuntimeError(f"the output {name!r} is {found}, but is bound as {wanted}")
        for name, target in targets.items():
            target.update_inplace(named[name])
        self._results = {**named, **targets}
