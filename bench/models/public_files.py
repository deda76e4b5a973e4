"""Finds the catalogue's ready-made files, which are read where they lie."""

import importlib.util
from collections.abc import Callable
from pathlib import Path

from bench.lib.cases import SHARED
from data_sets import model_file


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
    file = model_file(SHARED / name)
    if not file.exists():
        raise FileNotFoundError(f"no {file}; NPURT_SHARED names another place")
    return file


PLACES: dict[str, Callable[[str], Path]] = {"hub": _hub, "package": _package, "shared": _shared}
