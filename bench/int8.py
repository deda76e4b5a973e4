#!/usr/bin/env python3
"""Times npurt's int8 beside the peers' fp32 and ONNX Runtime's int8, and measures its accuracy.

A model that takes one image is calibrated on crops of photographs, by each quantiser; any other is
quantised dynamically. ONNX Runtime's int8 runs in its default mode, which may saturate without
VNNI, and in its exact one (session.x64quantprecision). npurt's 7-bit model is compared with the
first. Its --full-range model, and its run of ONNX Runtime's own file, are compared with the second.

Accuracy is the least cosine to ONNX Runtime's fp32 result: of each held-out image's logits, or of
each sentence's mean-pooled embedding in the model's data sets.

Exit status: 0 if every model ran, 1 if not, 2 on wrong usage.
"""

import sys
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

import numpy as np

import int8_files
from cases import EXPORTED, Case, CommandLine
from runtimes import Job, Npurt, OnnxRuntime
from table import FailedRows, number, print_cells, print_header, ratio
from timing import Worker, in_new_process, median_milliseconds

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

Contenders = dict[str, tuple[str, Job]]
Feeds = dict[str, np.ndarray]


def contenders(case: Case, job: Job) -> Contenders:
    theirs = replace(job, model=in_new_process(int8_files.by_onnxruntime, case, job.cache))
    seven, eight = (
        replace(job, model=int8_files.by_npurt(case, full_range, job.npurt_build, job.cache))
        for full_range in (False, True)
    )
    return {
        "int8": ("npurt", seven),
        "full range": ("npurt", eight),
        "ORT's file": ("npurt", theirs),
        "ORT int8": ("onnxruntime", theirs),
        "ORT exact": ("onnxruntime", replace(theirs, onnxruntime_settings=EXACT)),
        "npurt fp32": ("npurt", job),
        "ORT fp32": ("onnxruntime", job),
        "OpenVINO fp32": ("openvino", job),
    }


def held_out_inputs(case: Case, cache: Path) -> list[Feeds]:
    if int8_files.is_image_model(case):
        return list(int8_files.images(case, int8_files.TEST_IMAGES, cache))
    return [
        Case(case.folder, index).inputs
        for index, _ in enumerate(case.folder.glob("test_data_set_*"))
    ]


def embeddings(runtime: str, job: Job, samples: list[Feeds]) -> np.ndarray:
    """Returns a unit vector for each image or sentence."""
    running = (Npurt if runtime == "npurt" else OnnxRuntime)(replace(job, fix_shapes=False))
    rows = []
    for feeds in samples:
        output = running.outputs_for(feeds)[0]
        if output.ndim == 3 and "attention_mask" in feeds:
            output = (output * feeds["attention_mask"][..., np.newaxis]).sum(axis=1)
        rows += [row.ravel() / np.linalg.norm(row) for row in output]
    return np.array(rows)


def least_cosines(case: Case, job: Job) -> list[float]:
    everyone, samples = contenders(case, job), held_out_inputs(case, job.cache)
    wanted, *others = (
        in_new_process(embeddings, *everyone[name], samples) for name in ["ORT fp32", *QUANTISED]
    )
    return [float((wanted * other).sum(axis=1).min()) for other in others]


def timings(case: Case, job: Job, seconds: float) -> dict[str, float]:
    with ExitStack() as stack:
        workers = {
            name: stack.enter_context(closing(Worker(*contender)))
            for name, contender in contenders(case, job).items()
        }
        for worker in workers.values():
            worker.wait()
        return median_milliseconds(workers, seconds)


def main() -> int:
    parser = CommandLine(__doc__, "1,2", "minilm bert_base resnet50")
    parser.add_argument(
        "--seconds", type=float, default=8, help="for each row; default: %(default)s"
    )
    parser.add_argument(
        "--cache", type=Path, default=EXPORTED / "int8_cache", help="keeps the quantised models"
    )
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
        print_header("Least cosine to fp32", *QUANTISED)
        for case in args.cases:
            with failed.row(case):
                cosines = least_cosines(
                    case, Job.of(case, max(args.threads), args.build, args.cache)
                )
                print_cells(case, *(f"{cosine:.4f}" for cosine in cosines))
    return failed.exit_status


if __name__ == "__main__":
    sys.exit(main())
