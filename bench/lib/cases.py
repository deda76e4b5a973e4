"""What the benchmarks run: models with a data set, named suites of them, and the shared flags."""

import argparse
import functools
import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from bench import ROOT
from bench.lib import tflite_files
from data_sets import (
    EXPORTED,
    MODEL_FILE,
    TFLITE_FILE,
    InputPort,
    data_set_folder,
    model_file,
    read_input_ports,
    read_inputs,
)

CACHE = EXPORTED / "cache"
SURVEYED = EXPORTED / "survey"
SHARED = Path(os.environ.get("NPURT_SHARED", ROOT.parent / "shared"))

SUITES = {
    "core": [
        "resnet18",
        "resnet50",
        "mobilenet_v2",
        "efficientnet_b0",
        "convnext_tiny",
        "minilm",
        "minilm:2",
        "bert_base",
        "vit_small",
        "whisper_tiny_encoder",
    ],
    "further": ["vgg16", "googlenet", "mnasnet", "swin_tiny", "distilbert:3"],
    "small": [str(SHARED / "models")],
}


@dataclass(frozen=True)
class Case:
    folder: Path
    data_set: int

    def __str__(self) -> str:
        return self.folder.name + (f":{self.data_set}" if self.data_set else "")

    @property
    def model(self) -> Path:
        return model_file(self.folder)

    @functools.cached_property
    def _ports(self) -> list[InputPort]:
        return read_input_ports(self.folder)

    @functools.cached_property
    def inputs(self) -> dict[str, np.ndarray]:
        return read_inputs(self.folder, self.data_set, self._ports)

    @functools.cached_property
    def expected(self) -> list[np.ndarray]:
        """The data set's outputs."""
        folder = data_set_folder(self.folder, self.data_set)
        count = len(list(folder.glob("output_*.pb")))
        tensors = (onnx.load_tensor(folder / f"output_{index}.pb") for index in range(count))
        return [onnx.numpy_helper.to_array(tensor) for tensor in tensors]

    @property
    def open_sizes(self) -> dict[str, int]:
        """The inputs' value for each size that the model names.

        Some exporters give unrelated sizes one name, such as "?", which then has no value.
        """
        values: dict[str, set[int]] = {}
        for port in self._ports:
            for axis, size_name in port.open_axes.items():
                values.setdefault(size_name, set()).add(self.inputs[port.name].shape[axis])
        return {name: sizes.pop() for name, sizes in values.items() if len(sizes) == 1}

    def input_flags(self) -> list[str]:
        """The arguments that give npu-run this data set."""
        folder = data_set_folder(self.folder, self.data_set)
        return [f"--input={name}={folder}/input_{i}.pb" for i, name in enumerate(self.inputs)]

    def onnx_bytes(self) -> int:
        """The size of the ONNX file and its external data, nearly all of which is weights."""
        return sum(file.stat().st_size for file in self.folder.glob(f"{MODEL_FILE}*"))


def failure_file(name: str) -> Path:
    """Holds the reason why a model of the catalogue could not be exported."""
    return SURVEYED / f"{name}.failed"


def find_cases(argument: str) -> list[Case]:
    """Resolves MODEL[:SET], where MODEL is a model's folder, a TFLite file, or a folder of them."""
    name, colon, suffix = argument.rpartition(":")
    name, index = (name, int(suffix)) if colon and suffix.isdecimal() else (argument, 0)
    for root in (Path(name), EXPORTED / name):
        found = (
            [*root.glob(f"{up}{MODEL_FILE}"), *root.glob(f"{up}{TFLITE_FILE}")] for up in ("", "*/")
        )
        if files := sorted(next(found) or next(found)):
            for file in files:
                if not data_set_folder(file.parent, index).is_dir():
                    raise ValueError(f"{file.parent} has no data set {index}")
            return [Case(file.parent.resolve(), index) for file in files]
        if files := [root] if root.suffix == ".tflite" else sorted(root.glob("*.tflite")):
            if index > 0 or not files[0].exists():
                raise ValueError(f"there is no {argument}")
            return [Case(tflite_files.case_folder(file), 0) for file in files]
    raise ValueError(f"no {MODEL_FILE} in {name} or {EXPORTED / name}; see models/export.py")


def find_groups(arguments: list[str]) -> dict[str, list[Case]]:
    """Gives each suite's cases under its name, and all others under the empty name."""
    groups: dict[str, list[Case]] = {}
    for argument in arguments:
        group = groups.setdefault(argument if argument in SUITES else "", [])
        for member in SUITES.get(argument, [argument]):
            group += [case for case in find_cases(member) if case not in group]
    return groups


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def thread_counts(text: str) -> list[int]:
    return [positive(count) for count in text.split(",")]


class CommandLine(argparse.ArgumentParser):
    """A benchmark's parser, with the flags that all of them take.

    `own_suites` are names that stay in `models`, for the benchmark to resolve.
    """

    def __init__(
        self,
        description: str,
        threads: str,
        models: str,
        several: bool = True,
        own_suites: Collection[str] = (),
    ) -> None:
        self._own_suites = own_suites
        suites = "".join(f"\n  {name}: {' '.join(members)}" for name, members in SUITES.items())
        super().__init__(
            description=description,
            epilog=f"suites:{suites}" if several else None,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        self.add_argument(
            "models",
            nargs="*" if several else "?",
            type=str if several else lambda name: [name],
            default=models.split(),
            metavar="MODEL[:SET]",
            help="a name under models/exported or a folder in ONNX's test layout"
            + (", a folder of such folders, or a suite" if several else "")
            + f"; SET numbers the data set; default: {models}",
        )
        self.add_argument(
            "--threads",
            type=thread_counts,
            default=threads,
            metavar="N,N",
            help="default: %(default)s",
        )
        self.add_argument(
            "--build", type=Path, default=ROOT / "build", help="holds bin/ and lib/; default: build"
        )

    def require_build(self, build: Path, flag: str) -> None:
        for file in ("lib/libnpurt.so", "bin/npu-convert", "bin/npu-run"):
            if not (build / file).exists():
                self.error(f"no {file} in {build}: build npurt, or give {flag} DIR")

    def parse(self) -> argparse.Namespace:
        """Returns the flags, with the models resolved as `groups` and, all together, `cases`."""
        args = self.parse_args()
        if "npurt" not in getattr(args, "skip", []):
            self.require_build(args.build, "--build")
        args.build = args.build.resolve()
        try:
            args.groups = find_groups(
                [name for name in args.models if name not in self._own_suites]
            )
        except ValueError as error:
            self.error(str(error))
        args.cases = [case for group in args.groups.values() for case in group]
        return args
