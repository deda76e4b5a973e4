"""Builds TFLite files, and holds the commands to LiteRT's results on them."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("NPURT_BUILD", ROOT / "build")).resolve() / "bin"
SAME, VALID = 0, 1
RELU, RELU_N1_TO_1, RELU6, TANH = 1, 2, 3, 4
# LiteRT's three sets of kernels.
REFERENCE, OPTIMIZED, XNNPACK = (
    OpResolverType.BUILTIN_REF,
    OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    OpResolverType.AUTO,
)


def floats(*sizes, seed=0):
    return np.random.default_rng([seed, *sizes]).standard_normal(sizes).astype(np.float32)


def whole(dtype, *sizes, low=None, high=None, seed=0):
    limits = np.iinfo(dtype)
    low, high = limits.min if low is None else low, limits.max if high is None else high
    return np.random.default_rng([seed, *sizes]).integers(low, high, sizes, dtype, endpoint=True)


def i32(numbers):
    return np.array(numbers, np.int32)


def f32(numbers):
    return np.array(numbers, np.float32)


def type_number(dtype):
    return getattr(
        schema.TensorType, (dtype if isinstance(dtype, str) else np.dtype(dtype).name).upper()
    )


class Subgraph:
    """Tensors are indices. A `grid` is (scales, zero points), and then perhaps their axis."""

    def __init__(self, model):
        self.model, self.index, self.arrays = model, len(model.subgraphs), []
        self.saved = schema.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[])
        model.subgraphs.append(self.saved)

    def tensor(self, dtype=np.float32, shape=(), grid=None, **fields):
        index = len(self.saved.tensors)
        tensor = schema.TensorT(
            shape=list(shape), type=type_number(dtype), name=f"t{index}", **fields
        )
        if grid:
            scales = np.ravel(grid[0])
            tensor.quantization = schema.QuantizationParametersT(
                scale=f32(scales),
                zeroPoint=np.broadcast_to(np.int64(grid[1]), scales.shape).copy(),
                quantizedDimension=grid[2] if len(grid) > 2 else 0,
            )
        self.saved.tensors.append(tensor)
        return index

    def input(self, array, grid=None):
        self.arrays.append(array)
        self.saved.inputs.append(self.tensor(array.dtype, array.shape, grid))
        return self.saved.inputs[-1]

    def constant(self, array, grid=None, dtype=None, shape=None, **fields):
        self.model.buffers.append(schema.BufferT(data=np.frombuffer(array.tobytes(), np.uint8)))
        buffer = len(self.model.buffers) - 1
        return self.tensor(
            dtype or array.dtype, shape or array.shape, grid, buffer=buffer, **fields
        )

    def op(self, name, /, inputs, options=None, outputs=None, custom=None, **fields):
        """An array is a constant, and None is left out. By default there is one float32 result."""
        inputs = [
            self.constant(x) if isinstance(x, np.ndarray) else -1 if x is None else x
            for x in inputs
        ]
        outputs = [self.tensor()] if outputs is None else outputs
        code = getattr(schema.BuiltinOperator, "CUSTOM" if custom is not None else name)
        self.model.operatorCodes.append(
            schema.OperatorCodeT(
                min(code, 127), name if custom is not None else None, builtinCode=code
            )
        )
        # It alone has no first version.
        self.model.operatorCodes[-1].version += name == "BROADCAST_TO"
        operator = schema.OperatorT(len(self.model.operatorCodes) - 1, inputs, outputs)
        if custom is not None:
            operator.customOptions = np.frombuffer(custom, np.uint8)
        elif options == "StableHLOComposite":
            operator.builtinOptions2Type = schema.BuiltinOptions2.StableHLOCompositeOptions
            operator.builtinOptions2 = schema.StableHLOCompositeOptionsT(**fields)
        elif options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            operator.builtinOptions = getattr(schema, f"{options}OptionsT")(**fields)
        self.saved.operators.append(operator)
        return outputs[0] if len(outputs) == 1 else outputs

    def image(self, array, grid=None):
        """An input behind a pool that changes nothing, so that it is channels-first."""
        window = dict.fromkeys(["strideW", "strideH", "filterWidth", "filterHeight"], 1)
        result = self.tensor(array.dtype, array.shape, grid)
        return self.op(
            "MAX_POOL_2D", [self.input(array, grid)], "Pool2D", [result], padding=VALID, **window
        )

    def gives(self, *results):
        self.saved.outputs = [index for result in results for index in np.ravel(result).tolist()]
        return self


class Model(Subgraph):
    def __init__(self):
        super().__init__(schema.ModelT(3, [], [], buffers=[schema.BufferT()]))

    def subgraph(self):
        return Subgraph(self.model)

    def open_sizes(self):
        for index in self.saved.inputs:
            tensor = self.saved.tensors[index]
            tensor.shapeSignature = [-1] * len(tensor.shape)

    def serialized(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())


def by_litert(content, runs, kernels=OPTIMIZED):
    """Each run's outputs, from one interpreter."""
    interpreter = Interpreter(model_content=content, experimental_op_resolver_type=kernels)
    interpreter.allocate_tensors()
    results = []
    for arrays in runs:
        for port, array in zip(interpreter.get_input_details(), arrays, strict=True):
            interpreter.set_tensor(port["index"], array)
        interpreter.invoke()
        results.append(
            [interpreter.get_tensor(port["index"]) for port in interpreter.get_output_details()]
        )
    return results


def command(name, *arguments):
    return subprocess.run(
        [BIN / name, *arguments], capture_output=True, text=True, errors="replace", timeout=300
    )


def succeed(name, *arguments):
    done = command(name, *arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


def by_npurt(content, runs, convert_flags=(), run_flags=()):
    """The same through a converted file, with the state carried from each run to the next."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "model").write_bytes(content)
        succeed("npu-convert", folder / "model", "-o", folder / "m.fb", *convert_flags)
        results = []
        for run, arrays in enumerate(runs):
            flags = [*run_flags, "-o", folder / str(run)]
            for index, array in enumerate(arrays):
                np.save(folder / f"{index}.npy", array)
                flags += ["-i", folder / f"{index}.npy"]
            if len(runs) > 1:
                flags += ["--save-state", folder / "state"] + ["--load-state", folder / "state"] * (
                    run > 0
                )
            count = len(
                json.loads(succeed("npu-run", folder / "m.fb", *flags, "--json"))["outputs"]
            )
            results.append(
                [np.load(folder / f"{run}/output_{index}.npy") for index in range(count)]
            )
        return results


def refusal(content, *flags):
    with tempfile.TemporaryDirectory() as scratch:
        (path := Path(scratch, "model.tflite")).write_bytes(content)
        done = command("npu-convert", path, "-o", Path(scratch, "m.fb"), *flags)
        assert done.returncode == 1 and not Path(scratch, "m.fb").exists(), done.stderr
    return done.stderr


def assert_close(actual, expected, steps=0):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, rtol=2e-5, atol=2e-5)
    else:
        np.testing.assert_allclose(
            actual.astype(np.int64), expected.astype(np.int64), rtol=0, atol=steps
        )


def check(model, *more, steps=0, kernels=OPTIMIZED, may_be_open=True, oracle=None):
    """Tuned, on the reference device, and with open sizes. `more` are the inputs of further runs.

    Quantized results may be `steps` apart, since LiteRT rounds in fixed point. An `oracle` is
    another model for LiteRT to run.
    """
    runs = [model.arrays, *more]
    content = model.serialized()
    expected = by_litert(oracle.serialized() if oracle else content, runs, kernels)
    answers = [
        by_npurt(content, runs),
        by_npurt(content, runs, ["--no-rewrite"], ["--device", "reference"]),
    ]
    if may_be_open:
        model.open_sizes()
        answers.append(by_npurt(model.serialized(), runs))
    for answer in answers:
        for own, theirs in zip(answer, expected, strict=True):
            for actual, wanted in zip(own, theirs, strict=True):
                assert_close(actual, wanted, steps)


def check_op(name, operands, options=None, dtypes=None, inputs=1, may_be_open=True, **fields):
    """The first `inputs` operands, or those listed, are the model's. Images go both ways."""
    given = range(inputs) if isinstance(inputs, int) else inputs
    is_image = [operands[i].ndim == 4 and operands[i].dtype == np.float32 for i in given]
    for as_image in [False, True][: 1 + any(is_image)]:
        model = Model()
        tensors = list(operands)
        for index, fits in zip(given, is_image, strict=True):
            tensors[index] = (model.image if as_image and fits else model.input)(operands[index])
        results = [model.tensor(dtype) for dtype in dtypes or [operands[given[0]].dtype]]
        check(
            model.gives(model.op(name, tensors, options, results, **fields)),
            may_be_open=may_be_open,
        )
