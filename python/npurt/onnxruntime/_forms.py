"""The outputs that npurt gives as tensors of numbers, and ONNX Runtime as dicts or texts."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from npurt._arrays import Array
from npurt._model import Port

Result = Array | list[dict[Any, float]]


class Form:
    def __init__(self, labels: list[Any], *, is_zipmap: bool) -> None:
        self.is_zipmap = is_zipmap
        # ONNX Runtime's maps are sorted by key.
        self._columns = sorted(range(len(labels)), key=labels.__getitem__)
        self._keys = [labels[column] for column in self._columns]
        element = "int64" if labels and isinstance(labels[0], int) else "string"
        self._table = np.array(labels, np.int64 if element == "int64" else object)
        self.type = f"seq(map({element},tensor(float)))" if is_zipmap else f"tensor({element})"

    def restore(self, array: Array) -> Result:
        if not self.is_zipmap:
            return self._table[array.reshape(-1)].reshape(array.shape)
        rows = np.atleast_2d(array)[:, self._columns].tolist()
        return [dict(zip(self._keys, row, strict=True)) for row in rows]


def form_of(port: Port, metadata: Mapping[str, str]) -> Form | None:
    form = metadata.get(f"npurt.form.{port.name}")
    labels = metadata.get(f"npurt.labels.{port.name}")
    # A TFLite detector's classes are floats, and stay so.
    if labels is None or not (form == "zipmap" or (form == "label" and port.dtype == "int64")):
        return None
    return Form(json.loads(labels), is_zipmap=form == "zipmap")
