"""Holds public ONNX and TFLite files, which come without data, to their own runtimes."""

import importlib.util
import tempfile
from pathlib import Path

import commands

OPEN_SIZE = 96  # Of an axis that the file leaves open, other than the first.
PIXEL_MAX = {
    "candy": 255
}  # Its norms would magnify the rounding of an image that is all but black.
RUNTIMES = {".onnx": "onnxruntime", ".tflite": "ai_edge_litert"}
# The reference device would take minutes for these images.
MODES = [mode for mode in commands.MODES if mode != "reference"]


def find_models(shared):
    """Says what it leaves out."""
    models = []
    for suffix, package in RUNTIMES.items():
        found = sorted(shared.glob(f"field/*/model{suffix}"))
        if not found:
            print(f"SKIPPED: there are no {suffix} files in {shared / 'field'}")
        elif importlib.util.find_spec(package) is None:
            print(f"SKIPPED: the {suffix} files in {shared / 'field'} need {package}")
        else:
            models += found
    return models


def noise(sizes, dtype):
    import numpy as np

    generator = np.random.default_rng(0)
    if np.dtype(dtype).kind == "f":
        return generator.random(sizes).astype(dtype)
    return generator.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, sizes, dtype)


def by_onnxruntime(model):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model, options)
    feeds = {}
    for port in session.get_inputs():
        sizes = [
            size if isinstance(size, int) else OPEN_SIZE if axis else 1
            for axis, size in enumerate(port.shape)
        ]
        dtype = port.type.removeprefix("tensor(").removesuffix(")")
        feeds[port.name] = noise(sizes, "float32" if dtype == "float" else dtype)
        feeds[port.name] *= PIXEL_MAX.get(model.parent.name, 1)
    return list(feeds.values()), [session.run(None, feeds)]


def by_litert(model):
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    answers = []
    for name in ["BUILTIN_REF", "BUILTIN_WITHOUT_DEFAULT_DELEGATES", "AUTO"]:
        interpreter = Interpreter(str(model), experimental_op_resolver_type=OpResolverType[name])
        interpreter.allocate_tensors()
        ports = interpreter.get_input_details()
        inputs = [noise(port["shape"], port["dtype"]) for port in ports]
        for port, array in zip(ports, inputs, strict=True):
            interpreter.set_tensor(port["index"], array)
        interpreter.invoke()
        answers.append(
            [interpreter.get_tensor(port["index"]) for port in interpreter.get_output_details()]
        )
    return inputs, answers


def disagreement(got, answers):
    """Floats have the tolerance of `npu-run --check`.

    Integers may lie as far from one of the runtime's sets of kernels as those do from each other.
    """
    import numpy as np

    if (got.dtype, got.shape) != (answers[0].dtype, answers[0].shape):
        return f"it is {got.dtype} {got.shape}, not {answers[0].dtype} {answers[0].shape}"
    wanted = np.array(answers, np.float64)
    errors = abs(wanted - got).reshape(len(answers), -1)
    if got.dtype.kind == "f":
        of_largest, of_own = (2**-8, 2**-8) if got.dtype == np.float16 else (1e-4, 1e-3)
        allowed = of_largest * max(1, abs(wanted[0]).max()) + of_own * abs(wanted[0]).ravel()
    else:
        allowed = np.ptp(wanted, axis=0).max()
    return "" if (errors <= allowed).all(1).any() else f"it is off by {errors.max(1).min()}"


def problem_with(model, mode, inputs, answers):
    import numpy as np

    convert_flags, run_flags = commands.MODES[mode]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        files = []
        for index, array in enumerate(inputs):
            np.save(folder / f"{index}.npy", array)
            files += ["-i", folder / f"{index}.npy"]
        done = commands.run("npu-convert", model, "-o", folder / "model.fb", *convert_flags)
        if done.returncode == 0:
            done = commands.run("npu-run", folder / "model.fb", *files, "-o", folder, *run_flags)
        if done.returncode != 0:
            return commands.problem_of(done)
        for index, expected in enumerate(zip(*answers, strict=True)):
            if problem := disagreement(np.load(folder / f"output_{index}.npy"), expected):
                return f"output {index}: {problem}"
    return ""


def failures_among(models, modes):
    """What went wrong, by the name of the model's folder and the mode."""
    failures = {}
    for model in models:
        inputs, answers = (by_onnxruntime if model.suffix == ".onnx" else by_litert)(model)
        for mode in modes:
            if problem := problem_with(model, mode, inputs, answers):
                failures[model.parent.name, mode] = problem
    return failures
