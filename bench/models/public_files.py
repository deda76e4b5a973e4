"""Finds the catalogue's ready-made ONNX files, which are read where they lie."""

import importlib.util
from collections.abc import Callable
from pathlib import Path

from bench.lib.cases import SHARED
from data_sets import MODEL_FILE


def _hub(name: str) -> Path:
    from huggingface_hub import hf_hub_download

    owner, repository, file = name.split("/", 2)
    return Path(hf_hub_download(f"{owner}/{repository}", file))


def _package(name: str) -> Path:
    package, file = name.split("/", 1)
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        raise FileNotFoundError(f"the package {package} is not installed")
    return Path(spec.origin).parent / file


def _shared(name: str) -> Path:
    folder = SHARED / name
    if (folder / "model.tflite").exists():
        raise ValueError("a TFLite file, which neither npurt nor ONNX Runtime reads")
    if not (folder / MODEL_FILE).exists():
        raise FileNotFoundError(f"no {folder / MODEL_FILE}; NPURT_SHARED names another place")
    return folder / MODEL_FILE


PLACES: dict[str, Callable[[str], Path]] = {"hub": _hub, "package": _package, "shared": _shared}
