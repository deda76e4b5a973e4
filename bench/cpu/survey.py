#!/usr/bin/env python3
"""Finds the models and the patterns of ops on which npurt is slow, and prints Markdown tables.

Each model is checked against ONNX Runtime and timed in turns with it and OpenVINO. For a TFLite
file, LiteRT takes ONNX Runtime's place throughout. Then, unless the model is held out, it is
profiled, and each step's time is set against its floor: its arithmetic at the peak from
bin/fma_peak (-DNPURT_BENCH=ON), or its bytes at the speed of the cache that holds them. The excess
is summed by kernel and by pattern, as a share of each model's time.

Three suites come from bench/models/export_catalogue.py: catalogue, and its parts profiled and
held-out. One of its models is survey/NAME. A .tflite file, or a folder of them, runs on a
photograph or on noise. A quarter of those are held out too, by a hash of their name's first word.

Error is the distance from ONNX Runtime's outputs without optimisation or saturation; beside it is
that of ONNX Runtime as it is timed. Agreement is unknown where those two differ too. A quantized
TFLite model must be as near to one of LiteRT's sets of kernels as they are to each other.
Conversions are kernels that only change a layout; a + marks a lower bound, where part of the plan
is made at run time. Reference is the share of time in ops with no tuned kernel.

Exit status: 0 if every model ran and none differs, 1 if not, 2 on wrong usage.
"""

import argparse
import json
import statistics
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, field, replace
from itertools import chain, permutations
from operator import attrgetter
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
from bench.lib import floors, programs, tflite_files
from bench.lib.agreement import assert_agreement, distance
from bench.lib.cases import Case, failure_file, positive
from bench.lib.programs import Step
from bench.lib.runtimes import RUNTIMES, Job, LiteRt, OnnxRuntime
from bench.lib.surveyed import SurveyCommandLine, entry_of, is_held_out
from bench.lib.table import number, percent, print_cells, print_header, ratio, verdict
from bench.lib.timing import Worker, in_new_process, take_turns
from data_sets import TFLITE_FILE, data_set_folder

SUBJECT, ORACLE = "npurt", "onnxruntime"
PEERS = (ORACLE, "openvino")
STATISTICS: dict[str, Callable[[list[float]], float]] = {"median": statistics.median, "least": min}
# A step's time is its least in this many traces, as each trace is of a single run.
TRACES = 3
# Ten units in the last place of float16. ONNX Runtime computes most such ops in float32.
HALF_DISTANCE = 1e-2
# Rounding excuses no more than this, however far a form lies from its float32 model.
MAX_DISTANCE = 0.1


@dataclass
class Row:
    model: str
    threads: int
    form: str
    held_out: bool
    failure: str = ""
    agrees: bool | None = False
    errors: dict[str, float] = field(default_factory=dict)
    milliseconds: dict[str, float] = field(default_factory=dict)
    ratio: float | None = None
    conversions: str = "-"
    steps: list[Step] = field(default_factory=list)
    costs: list[floors.Cost] = field(default_factory=list)


def is_tflite(case: Case) -> bool:
    return case.model.name == TFLITE_FILE


def exact_int8_outputs(job: Job) -> list[np.ndarray]:
    settings = {"session.x64quantprecision": "1"}
    return OnnxRuntime(replace(job, onnxruntime_settings=settings)).outputs_for(job.inputs)


def matches(actual: list[np.ndarray], expected: list[np.ndarray]) -> bool:
    try:
        assert_agreement(actual, expected)
    except AssertionError:
        return False
    return True


def agrees(
    case: Case, form: str, own: list[np.ndarray], oracles: list[list[np.ndarray]]
) -> bool | None:
    """Float32 must match in every element, and other forms to within their own rounding.

    `oracles` are ONNX Runtime's results, the most exact first. Returns None where they differ so
    much among themselves that they decide nothing.
    """
    if any(matches(own, oracle) for oracle in oracles):
        return True
    # A value that rounds the other way moves all that follow it. So two right results can each lie
    # as far from the float32 model's as the oracle's does, on opposite sides.
    bound = HALF_DISTANCE if form == "fp16" else 0
    original = case.folder.with_name(case.folder.name.removesuffix(f"_{form}"))
    if original != case.folder and original.exists():
        bound = max(bound, 2 * distance(oracles[0], Case(original, 0).expected))
    if distance(own, oracles[0]) <= min(bound, MAX_DISTANCE):
        return True
    decisive = 0 < bound <= MAX_DISTANCE or all(matches(other, oracles[0]) for other in oracles)
    return False if decisive else None


def agrees_with_litert(own: list[np.ndarray], form: str, sets: list[list[np.ndarray]]) -> bool:
    """LiteRT rounds in fixed point, so even where its sets agree, a result may be one step off."""
    if any(matches(own, theirs) for theirs in sets):
        return True
    if form != "int8":
        return False
    spread = max((distance(a, b) for a, b in permutations(sets, 2)), default=0)
    return any(
        distance(own, theirs) <= spread
        or all(
            a.dtype.kind != "f" and a.shape == b.shape and np.allclose(a, b, rtol=0, atol=1)
            for a, b in zip(own, theirs, strict=True)
        )
        for theirs in sets
    )


def passes_all_data_sets(case: Case, job: Job) -> bool:
    if not data_set_folder(case.folder, 1).exists():
        return True
    model = programs.converted(job.npurt_build, case.model, job.cache)
    flags = "--check", case.folder, "--threads", job.threads, "--json"
    report = programs.run(job.npurt_build / "bin/npu-run", model, *flags, may_fail=True)
    check = json.loads(report)["check"]
    for mismatch in check["mismatches"]:
        print(f"{case}: {mismatch}", file=sys.stderr)
    return check["passed"]


def compare(row: Row, case: Case, job: Job, args: argparse.Namespace) -> None:
    with ExitStack() as stack:
        workers, outputs = {}, {}
        for name in (SUBJECT, *args.peers):
            runtime = LiteRt if name == ORACLE and is_tflite(case) else RUNTIMES[name]
            worker = stack.enter_context(closing(Worker(runtime, job)))
            try:
                _, outputs[name] = worker.wait()
            except Exception as error:
                if name == SUBJECT:
                    raise RuntimeError(f"{name}: {error}") from error
                print(f"{case}: {name} cannot load: {one_line(error)}", file=sys.stderr)
            else:
                workers[name] = worker
        for name, bursts in take_turns(workers, args.seconds).items():
            row.milliseconds[name] = 1000 * STATISTICS[args.statistic](list(chain(*bursts)))
    if is_tflite(case):
        oracles = tflite_files.results_of_kernel_sets(case.model, case.data_set, case.inputs)
        row.agrees = agrees_with_litert(outputs[SUBJECT], row.form, oracles)
    else:
        oracles = [case.expected, *([outputs[ORACLE]] if ORACLE in outputs else [])]
        if row.form == "int8":
            # Without VNNI, MatMulInteger saturates even with optimisation off, as in the data set.
            oracles.insert(0, in_new_process(exact_int8_outputs, job))
        row.agrees = agrees(case, row.form, outputs[SUBJECT], oracles)
    row.errors = {name: distance(arrays, oracles[0]) for name, arrays in outputs.items()}
    if not passes_all_data_sets(case, job):
        row.agrees = False
    if times := [row.milliseconds[name] for name in PEERS if name in row.milliseconds]:
        row.ratio = min(times) / row.milliseconds[SUBJECT]


def conversions(case: Case, build: Path, model: Path, steps: list[Step]) -> str:
    shapes = [
        f"--shape={name}={','.join(map(str, array.shape))}"
        for name, array in case.inputs.items()
        if array.ndim > 0
    ]
    report = programs.run(build / "bin/npu-inspect", model, "--plan", "--json", *shapes)
    plan = json.loads(report)["plan"]
    count = sum(kernel["conversion"] and not kernel["at_bind"] for kernel in plan["kernels"])
    if not plan["deferred"]:
        return str(count)
    # A trace shows the convert kernel, but not which vector kernels are conversions.
    return f"{max(count, sum(step.kernel == 'convert' for step in steps))}+"


def profile(row: Row, case: Case, job: Job, machine: floors.Machine) -> None:
    if is_held_out(case):
        raise ValueError(f"{case} is held out, and is never profiled")
    model = programs.converted(job.npurt_build, case.model, job.cache)
    flags = *case.input_flags(), "--threads", job.threads
    traces = [programs.profile(job.npurt_build, model, *flags)[1] for _ in range(TRACES)]
    row.steps = [min(same, key=attrgetter("microseconds")) for same in zip(*traces, strict=True)]
    row.conversions = conversions(case, job.npurt_build, model, row.steps)
    convolutions = {} if is_tflite(case) else floors.convolution_kinds(case.model)
    row.costs = [floors.cost_of(step, machine, convolutions) for step in row.steps]


def one_line(error: object) -> str:
    return " ".join(str(error).replace("|", " ").split())[:300]


def survey(
    case: Case, threads: int, machine: floors.Machine | None, args: argparse.Namespace
) -> Row:
    entry = entry_of(case)
    row = Row(str(case), threads, entry.form if entry else "fp32", is_held_out(case))
    if not case.model.exists():
        file = failure_file(case.folder.name)
        reason = file.read_text() if file.exists() else "run bench/models/export_catalogue.py"
        return replace(row, failure=f"not exported: {one_line(reason)}")
    try:
        if is_tflite(case) and tflite_files.is_quantized(case.model):
            row.form = "int8"
        with tempfile.TemporaryDirectory() as cache:
            job = Job.of(case, threads, args.build, Path(cache))
            compare(row, case, job, args)
            if machine and not row.held_out:
                profile(row, case, job, machine)
    except (OSError, RuntimeError, ValueError) as error:
        row.failure = one_line(error)
    return row


TITLES = (
    *("Model", "Agrees", "Error", "ONNX Runtime's"),
    *(f"{name}, ms" for name in (SUBJECT, *PEERS)),
    *("Faster peer / npurt", "Kernels", "Conversions", "Over floor", "Reference", "Most excess"),
)


def print_row(row: Row) -> None:
    if row.failure:
        print_cells(row.model, "**failed**", *[""] * (len(TITLES) - 3), row.failure)
        return
    errors = (
        f"{row.errors[name]:.0e}" if name in row.errors else "-" for name in (SUBJECT, ORACLE)
    )
    times = (number(row.milliseconds.get(name), 3) for name in (SUBJECT, *PEERS))
    plan: list[object] = [*"----", "held out" if row.held_out else "-"]
    if whole := sum(cost.microseconds for cost in row.costs):
        floor = whole - sum(cost.excess for cost in row.costs)
        reference = sum(step.microseconds for step in row.steps if step.is_reference)
        worst = floors.ranked({row.model: row.costs}, attrgetter("pattern"))[0]
        plan = [len(row.steps), row.conversions, ratio(whole / floor if floor else None)]
        plan += [percent(reference / whole, 1), f"{worst.name}, {percent(worst.excess)}"]
    agreement = "unknown" if row.agrees is None else verdict(row.agrees)
    print_cells(row.model, agreement, *errors, *times, ratio(row.ratio), *plan)


def print_means(rows: list[Row]) -> None:
    """A wrong or unchecked answer has no part in a mean."""
    print_header("Faster peer / npurt", "Models", "Counted", "Geometric mean", "Under 1", "Lowest")
    groups = {
        f"{'Held out' if held_out else 'Others'}, {kind}": [
            row for row in rows if row.held_out == held_out and row.form in forms
        ]
        for held_out in (True, False)
        for kind, forms in (("float", ("fp32", "fp16")), ("int8", ("qdq", "int8")))
    }
    for title, group in (groups | {"All": rows}).items():
        ratios = sorted((row.ratio, row.model) for row in group if row.ratio and row.agrees)
        if not ratios:
            continue
        print_cells(
            *(title, len(group), len(ratios)),
            ratio(statistics.geometric_mean(value for value, _ in ratios)),
            sum(value < 1 for value, _ in ratios),
            ", ".join(f"{model} {ratio(value)}" for value, model in ratios[: floors.LISTED_MODELS]),
        )


def measure_machine(threads: int, args: argparse.Namespace) -> floors.Machine:
    gflops = programs.peak_gflops(args.build, threads)
    assert gflops is not None
    machine = floors.Machine(threads, gflops, args.int8_factor, floors.measure_levels())
    speeds = ", ".join(f"{level.bytes_per_second / 1e9:.0f}" for level in machine.levels)
    print(f"Floors: {gflops:.0f} GFLOP/s; a core copies {speeds} GB/s in its caches and memory.\n")
    return machine


def print_tables(threads: int, args: argparse.Namespace) -> list[Row]:
    print(f"## {threads} thread(s), {args.statistic} times\n")
    machine = measure_machine(threads, args) if args.profile else None
    print_header(*TITLES)
    rows = []
    for case in args.cases:
        rows.append(survey(case, threads, machine, args))
        print_row(rows[-1])
    print()
    print_means(rows)
    for key in ("kernel", "pattern") if any(row.costs for row in rows) else ():
        print()
        floors.print_excess({row.model: row.costs for row in rows if row.costs}, key, args.top)
    print()
    return rows


def parse_arguments() -> argparse.Namespace:
    parser = SurveyCommandLine(__doc__, threads="1,2", models="catalogue")
    add = parser.add_argument
    add("--seconds", type=float, default=3, help="timing budget of each model; default: 3")
    add("--statistic", choices=STATISTICS, default="median", help="least suits a busy machine")
    add("--top", type=positive, default=30, help="kernels and patterns to list; default: 30")
    add(
        "--int8-factor",
        type=float,
        default=2,
        help="the int8 peak over the float32 one: 2 with AVX2 (the default), 4 with VNNI",
    )
    add(
        "--no-openvino",
        dest="peers",
        action="store_const",
        const=(ORACLE,),
        default=PEERS,
        help="compare with ONNX Runtime or LiteRT alone",
    )
    add("--no-profile", dest="profile", action="store_false", help="only check and time")
    add("--json", type=Path, metavar="FILE", help="also write the rows, with every profiled step")
    args = parser.parse()
    args.profile &= not all(map(is_held_out, args.cases))
    if args.profile and not (args.build / "bin/fma_peak").exists():
        parser.error("floors need bin/fma_peak: build with -DNPURT_BENCH=ON, or give --no-profile")
    if args.json and not args.json.parent.is_dir():
        parser.error(f"no folder {args.json.parent} for --json")
    return args


def main() -> int:
    args = parse_arguments()
    rows = [row for threads in args.threads for row in print_tables(threads, args)]
    if args.json:
        args.json.write_text(json.dumps([asdict(row) for row in rows]) + "\n")
    return int(any(row.failure or row.agrees is False for row in rows))


if __name__ == "__main__":
    sys.exit(main())
