#!/usr/bin/env python3
"""Exports the models of catalogue.py for bench/cpu/survey.py, each in ONNX's test layout.

They go to survey/ under models/exported, or under NPURT_EXPORTED. A folder that exists is kept. A
model that cannot be exported leaves the reason in NAME.failed, which the survey shows.

Exit status: 0 if every model is there, 1 if not, 2 on wrong usage.
"""

import argparse
import logging
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import onnx
import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
from bench.lib.cases import SURVEYED, Case, failure_file, positive
from bench.models import int8_files, public_files, random_networks
from bench.models.catalogue import CATALOGUE, Entry, Inputs
from data_sets import MODEL_FILE, Tensors, onnxruntime, read_input_ports, write_data_sets
from exporters import dynamo, torchscript
from stimuli import photographs

# "Hello world", between two pads.
KOKORO_PHONEMES = (0, 50, 83, 54, 156, 57, 135, 16, 65, 156, 87, 158, 54, 46, 0)


def stimulus(name: str, sizes: tuple[int, ...]) -> np.ndarray:
    rng = np.random.default_rng(sizes)
    match name:
        case "attention_mask":
            return np.ones(sizes, np.int64)
        case "token_type_ids":
            return np.zeros(sizes, np.int64)
        case "input_ids" | "phonemes":
            return rng.integers(4, 100, sizes)
        case "style":
            return np.zeros(sizes, np.float32)
        case "speed":
            return np.ones(sizes, np.float32)
    if len(sizes) == 4 and sizes[1] == 3:
        images = photographs(2, *sizes[2:])
        return images[1:] if name == "image2" else images[:1]
    return rng.standard_normal(sizes, np.float32)


def make_feed(inputs: Inputs, image_name: str = "image") -> Tensors:
    assert inputs is not None, "only a public file has a data set of its own"
    sizes = {image_name: (1, 3, inputs, inputs)} if isinstance(inputs, int) else inputs
    if "scales" in sizes:
        # Piper. With both noise scales 0, its random ops leave the output alone.
        return {
            "input": stimulus("phonemes", sizes["input"]),
            "input_lengths": np.array(sizes["input"][1:]),
            "scales": np.array([0, 1, 0], np.float32),
        }
    feed = {name: stimulus(name, its_sizes) for name, its_sizes in sizes.items()}
    if "style" in feed:
        # Kokoro. On random phonemes its sound is fifty times too loud, and is chaotic.
        feed["input_ids"] = np.resize(KOKORO_PHONEMES, sizes["input_ids"])
    return feed


def link_file(entry: Entry, file: Path, path: Path) -> Tensors:
    path.with_suffix(file.suffix).symlink_to(file.resolve())
    if entry.inputs is None:
        return Case(file.parent, 0).inputs
    feed = make_feed(entry.inputs, read_input_ports(path.parent)[0].name)
    if entry.options.get("takes_pixels"):
        # From 0 to 255. It would find a normalised picture nearly flat, and magnify all rounding.
        return {name: (58 * array + 115).clip(0, 255) for name, array in feed.items()}
    if entry.form == "fp16":
        return {name: array.astype(np.float16) for name, array in feed.items()}
    if entry.form == "int8" and file.suffix == ".tflite":
        # Such a model takes its inputs quantized.
        return {name: (40 * array).clip(-128, 127).astype(np.int8) for name, array in feed.items()}
    return feed


def convert(original: Case, form: str, path: Path) -> Tensors:
    """Writes the model in another form, with ONNX Runtime's tools."""
    if form == "fp16":
        from onnxruntime.transformers.onnx_model import OnnxModel

        model = OnnxModel(onnx.load(original.model))
        model.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)
        model.save_model_to_file(str(path))
    else:
        samples = iter([original.inputs]) if form == "qdq" else None
        int8_files.quantize(original.model, path, samples)
    return original.inputs


def write_model(entry: Entry, path: Path, threads: int) -> Tensors:
    """Returns the inputs to run it on."""
    if entry.original:
        export(CATALOGUE[entry.original], threads)
        return convert(Case(SURVEYED / entry.original, 0), entry.form, path)
    library, name = entry.source.split(":")
    if library in public_files.PLACES:
        return link_file(entry, public_files.PLACES[library](name), path)
    feed = make_feed(entry.inputs)
    network = random_networks.network(library, name, entry.options, feed)
    with torch.no_grad():
        (dynamo if entry.dynamo else torchscript)(network, path)
    return feed


def export(entry: Entry, threads: int) -> None:
    """Writes one model's folder, which appears only once it is complete."""
    folder = SURVEYED / entry.name
    if folder.exists():
        return
    with tempfile.TemporaryDirectory(prefix=".", dir=SURVEYED) as scratch:
        (staged := Path(scratch, entry.name)).mkdir()
        write_data_sets(staged, [write_model(entry, staged / MODEL_FILE, threads)], threads)
        if any(output.size == 0 for output in Case(staged, 0).expected):
            raise ValueError("an output is empty, so any runtime would agree on it")
        staged.rename(folder)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: all")
    parser.add_argument("--threads", type=positive, default=torch.get_num_threads())
    args = parser.parse_args()
    if unknown := set(args.names) - CATALOGUE.keys():
        parser.error(f"not in the catalogue: {', '.join(sorted(unknown))}")

    torch.set_num_threads(args.threads)
    warnings.simplefilter("ignore")
    onnxruntime.set_default_logger_severity(3)
    logging.disable(logging.WARNING)
    SURVEYED.mkdir(parents=True, exist_ok=True)
    status = 0
    for name in args.names or CATALOGUE:
        start, outcome = time.perf_counter(), "ready"
        failure_file(name).unlink(missing_ok=True)
        try:
            export(CATALOGUE[name], args.threads)
        except Exception as error:
            status, outcome = 1, f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
            failure_file(name).write_text(outcome)
        print(f"{name}, {time.perf_counter() - start:.0f} s: {outcome}", flush=True)
    return status


if __name__ == "__main__":
    sys.exit(main())
