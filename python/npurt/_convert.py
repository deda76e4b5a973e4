"""npu-convert as a function."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from npurt import _native
from npurt._paths import AnyPath, encoded


def _names(given: str | Sequence[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def _numbers(given: float | Sequence[float] | None) -> list[Any]:
    return [] if given is None else np.ravel(given).tolist()


def convert(
    source: AnyPath,
    target: AnyPath,
    *,
    weights: str | None = None,
    cache_type: str | None = None,
    group_size: int | None = None,
    full_range: bool = False,
    calibrate: AnyPath | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    state: Mapping[str, str] | None = None,
    rewrite: bool = True,
    signature: str | None = None,
    feed: str | Sequence[str] = (),
    keep_float: str | Sequence[str] = (),
    image_input: str | Sequence[str] = (),
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    pixel_max: float | None = None,
    bgr: bool = False,
    resize: int | Sequence[int] | None = None,
) -> dict[str, Any]:
    """Converts a model's file or folder, and gives the report of `npu-convert --json`.

    Each keyword is that command's flag of the same name.
    """
    report = _native.convert(
        encoded(source, "source"),
        encoded(target, "target"),
        weights or "",
        group_size,
        full_range,
        b"" if calibrate is None else encoded(calibrate, "calibrate"),
        dict(shapes or {}),
        [] if state is None else [f"{name}={output}" for name, output in state.items()] or ["none"],
        rewrite,
        signature or "",
        _names(keep_float),
        _names(image_input),
        _numbers(mean),
        _numbers(std),
        pixel_max,
        bgr,
        None if resize is None else _numbers(resize),
        _names(feed),
        cache_type or "",
    )
    return json.loads(report)
