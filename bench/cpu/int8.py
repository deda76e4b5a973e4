#!/usr/bin/env python3
"""Times npurt's int8 beside the peers' fp32 and ONNX Runtime's int8, and measures its accuracy.

A convolutional network is calibrated on crops of photographs, by each quantiser; any other model is
quantised without data. ONNX Runtime's int8 runs in its default mode, which may saturate without
VNNI, and in its exact one (session.x64quantprecision). npurt's default model is compared with the
first. Its --full-range model, and its run of ONNX Runtime's own file, are compared with the second.

The error is the norm of the difference from ONNX Runtime's fp32 result over that result's norm. It
is that of the first output, without padding, on real inputs: held-out crops of photographs, the
prose of the model's data sets, or the recordings in --speech. The worst input's is in brackets.

Exit status: 0 if every model ran, 1 if not, 2 on wrong usage.
"""

import sys
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
from bench.lib.cases import CACHE, Case, CommandLine
from bench.lib.runtimes import RUNTIMES, Job, Npurt, OnnxRuntime
from bench.lib.table import FailedRows, number, print_cells, print_header, ratio
from bench.lib.timing import Worker, in_new_process, median_milliseconds
from bench.models import int8_files

EXACT = {"session.x64quantprecision": "1"}
FLOAT_PEERS = ["ORT fp32", "OpenVINO fp32"]
# Each ratio is the shortest time among some contenders over another's.
RATIOS = {
    "fp32 peer / int8": (FLOAT_PEERS, "int8"),
    "npurt fp32 / int8": (["npurt fp32"], "int8"),
    "ORT int8 / int8": (["ORT int8"], "int8"),
    "ORT exact / full range": (["ORT exact"], "full range"),
    "ORT exact / its file": (["ORT exact"], "ORT's file"),
}
QUANTISED = ["int8", "full range", "ORT's file", "ORT int8", "ORT exact"]
JUDGED = ["int8", "full range", "ORT exact"]

Contenders = dict[str, tuple[str, Job]]
Feeds = dict[str, np.ndarray]


def contenders(case: Case, job: Job) -> Contenders:
    theirs = replace(job, model=in_new_process(int8_files.by_onnxruntime, case, job.cache))
    default, full = (
        replace(job, model=int8_files.by_npurt(case, full_range, job.npurt_build, job.cache))
        for full_range in (False, True)
    )
    return {
        "int8": ("npurt", default),
        "full range": ("npurt", full),
        "ORT's file": ("npurt", theirs),
        "ORT int8": ("onnxruntime", theirs),
        "ORT exact": ("onnxruntime", replace(theirs, onnxruntime_settings=EXACT)),
        "npurt fp32": ("npurt", job),
        "ORT fp32": ("onnxruntime", job),
        "OpenVINO fp32": ("openvino", job),
    }


def real_inputs(case: Case, cache: Path, speech: Path | None) -> list[Feeds]:
    if int8_files.is_image_model(case):
        return list(int8_files.images(case, int8_files.TEST_IMAGES, cache))
    if list(case.inputs) == ["input_features"]:
        if speech is None:
            raise ValueError("its data sets hold no real speech; give --speech FOLDER")
        return in_new_process(int8_files.spectrograms, speech)
    return [
        Case(case.folder, index).inputs
        for index, _ in enumerate(case.folder.glob("test_data_set_*"))
    ]


def results(runtime: str, job: Job, samples: list[Feeds]) -> list[np.ndarray]:
    """Returns the first output for each image, text or recording."""
    running = (Npurt if runtime == "npurt" else OnnxRuntime)(replace(job, fix_shapes=False))
    rows = []
    for feeds in samples:
        output = running.outputs_for(feeds)[0]
        if output.ndim == 3 and "attention_mask" in feeds:
            output = output * feeds["attention_mask"][..., np.newaxis].astype(output.dtype)
        rows += list(output.copy())
    return rows


def error_text(got: list[np.ndarray], wanted: list[np.ndarray]) -> str:
    differences = np.array([np.linalg.norm(a - b) for a, b in zip(got, wanted, strict=True)])
    norms = np.array([np.linalg.norm(row) for row in wanted])
    overall = np.linalg.norm(differences) / np.linalg.norm(norms)
    return f"{overall:.1%} ({max(differences / norms):.1%})"


def errors(case: Case, job: Job, speech: Path | None) -> list[str]:
    samples, everyone = real_inputs(case, job.cache, speech), contenders(case, job)
    wanted = in_new_process(results, *everyone["ORT fp32"], samples)
    return [
        error_text(in_new_process(results, *everyone[name], samples), wanted) for name in JUDGED
    ]


def timings(case: Case, job: Job, seconds: float) -> dict[str, float]:
    with ExitStack() as stack:
        workers = {
            name: stack.enter_context(closing(Worker(RUNTIMES[runtime], its_job)))
            for name, (runtime, its_job) in contenders(case, job).items()
        }
        for worker in workers.values():
            worker.wait()
        return median_milliseconds(workers, seconds)


def main() -> int:
    parser = CommandLine(__doc__, "1,2", " ".join(int8_files.MODELS))
    parser.add_argument(
        "--seconds", type=float, default=8, help="for each row; default: %(default)s"
    )
    parser.add_argument("--cache", type=Path, default=CACHE, help="keeps the quantised models")
    parser.add_argument("--speech", type=Path, help="a folder of 16-bit mono WAV files at 16 kHz")
    parser.add_argument("--only", choices=["speed", "accuracy"])
    args = parser.parse()
    args.cache.mkdir(parents=True, exist_ok=True)
    failed = FailedRows()

    if args.only != "accuracy":
        shown = [*QUANTISED, "npurt fp32", *FLOAT_PEERS]
        print_header("Model", "Threads", *(f"{name}, ms" for name in shown), *RATIOS)
        for case in args.cases:
            for threads in args.threads:
                with failed.row(case, threads):
                    ms = timings(case, Job.of(case, threads, args.build, args.cache), args.seconds)
                    ratios = [
                        min(ms[peer] for peer in peers) / ms[ours]
                        for peers, ours in RATIOS.values()
                    ]
                    print_cells(
                        case, threads, *(number(ms[name], 3) for name in shown), *map(ratio, ratios)
                    )
        print()
    if args.only != "speed":
        print_header("Error on real inputs", *JUDGED)
        for case in args.cases:
            with failed.row(case):
                job = Job.of(case, max(args.threads), args.build, args.cache)
                print_cells(case, *errors(case, job, args.speech))
    return failed.exit_status


if __name__ == "__main__":
    sys.exit(main())
