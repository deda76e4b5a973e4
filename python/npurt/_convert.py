"""npu-convert as a function."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from npurt import _native
from npurt._paths import AnyPath, encoded


def convert(
    source: AnyPath,
    target: AnyPath,
    *,
    weights: str = "f32",
    group_size: int | None = None,
    full_range: bool = False,
    calibrate: AnyPath | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    state: Mapping[str, str] | None = None,
    rewrite: bool = True,
    signature: str | None = None,
) -> dict[str, Any]:
    """Converts an ONNX, TFLite or .fb file, and gives the report of `npu-convert --json`.

    Each keyword is that command's flag of the same name.
    """
    report = _native.convert(
        encoded(source, "source"),
        encoded(target, "target"),
        weights,
        group_size,
        full_range,
        b"" if calibrate is None else encoded(calibrate, "calibrate"),
        dict(shapes or {}),
        [] if state is None else [f"{name}={output}" for name, output in state.items()] or ["none"],
        rewrite,
        signature or "",
    )
    return json.loads(report)
