"""Model.run: what it takes, what it gives, and how it fails."""

import gc
import pickle
import subprocess
import sys
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx_text import DIGIT, DIGITS, loaded, parsed

import npurt

NEGATE = "(float[a,b] x) => (float[a,b] y) { y = Neg(x) }"
SUBTRACT = "(int32[n] self, int32[n] b) => (int32[n] y) { y = Sub(self, b) }"
MATRIX = np.arange(24, dtype=np.float32).reshape(4, 6)


class Producer:
    """Offers an array through DLPack alone."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **keywords):
        return self.array.__dlpack__(**keywords)


class OldProducer(Producer):
    def __dlpack__(self):
        return self.array.__dlpack__()


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def misaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


def field_of_records(array):
    records = np.zeros(array.shape, [("flag", "u1"), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


def test_the_sample_agrees_with_onnx_runtime():
    model, digit = npurt.load(DIGITS), np.load(DIGIT)
    assert model.inputs == (npurt.Port("image", "float32", ("batch", 1, 8, 8)),)
    assert model.outputs == (npurt.Port("probabilities", "float32", ("batch", 10)),)
    assert model.states == ()
    results = model.run(digit)
    assert type(results) is list
    expected = onnxruntime.InferenceSession(DIGITS).run(None, {"image": digit})
    assert_allclose(results, expected, rtol=1e-4)


@pytest.mark.parametrize(
    "array",
    [
        MATRIX.T,
        MATRIX[::2, 1::2],
        MATRIX[::-1, ::-2],
        MATRIX[2:1:-1, ::2],
        np.broadcast_to(MATRIX[0], (5, 6)),
        np.lib.stride_tricks.sliding_window_view(MATRIX.ravel(), 3),
        MATRIX[:0, ::2],
        MATRIX.astype(">f4").T,
        read_only(MATRIX),
        misaligned(MATRIX),
        field_of_records(MATRIX),
    ],
)
def test_any_layout_is_read(array):
    model = loaded(NEGATE)
    assert_array_equal(model.run(array)[0], -array, strict=True)
    if array.dtype.isnative and array.flags.aligned:
        assert_array_equal(model.run(Producer(array))[0], -array, strict=True)


def test_other_kinds_of_object_are_read():
    model = loaded(NEGATE)
    for given in (OldProducer(MATRIX), MATRIX.__dlpack__(), memoryview(MATRIX), MATRIX.tolist()):
        assert_array_equal(model.run(given)[0], -MATRIX, strict=True)


def test_numbers_take_the_dtype_of_the_input_unless_that_changes_them():
    model = loaded("(int8 x) => (int8 y) { y = Neg(x) }")
    assert_array_equal(model.run(5)[0], np.array(-5, np.int8), strict=True)
    for given in (300, 1.5, np.int64(5)):
        with pytest.raises(npurt.Error, match="must be int8"):
            model.run(given)


@pytest.mark.parametrize("give", [np.asarray, np.transpose, Producer, read_only])
def test_an_input_is_not_copied(give):
    model = loaded("(float[a,b] x) => (float y) { y = ReduceSum<keepdims = 0>(x) }")
    given = give(np.ones((512, 512), np.float32))
    tracemalloc.start()
    (total,) = model.run(given)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert total == 512 * 512
    assert peak < 512 * 512


@pytest.mark.parametrize(
    "name",
    [
        "bfloat16",
        "float8_e4m3fn",
        "float8_e5m2",
        "float4_e2m1fn",
        "int4",
        "uint4",
        "float16",
        "uint64",
    ],
)
def test_dtypes_go_in_and_come_out(name):
    dtype = np.dtype(getattr(ml_dtypes, name, name))
    number = onnx.helper.np_dtype_to_tensor_dtype(dtype)
    model = parsed(
        f"""(float[n] x, float[n] narrow) => (float[n] y, float[n] wide) {{
            y = Cast<to = {number}>(x)  wide = Cast<to = 1>(narrow) }}"""
    )
    model.graph.input[1].type.tensor_type.elem_type = number
    model.graph.output[0].type.tensor_type.elem_type = number
    values = np.array([1, 6, 0, 3 if name[0] == "u" else -3, 4], np.float32)
    narrow = values.astype(dtype)
    y, wide = npurt.load(model.SerializeToString()).run(values, narrow[::-1])
    assert y.dtype == dtype
    assert_array_equal(y.astype(np.float32), values)
    assert_array_equal(wide, values[::-1])
    assert_array_equal(narrow.astype(np.float32), values)


def test_inputs_go_in_order_or_by_name():
    model = loaded(SUBTRACT)
    for results in (model.run([5], [2]), model.run([5], b=[2]), model.run(b=[2], self=[5])):
        assert_array_equal(results, [[3]])


@pytest.mark.parametrize(
    ("arrays", "named", "message"),
    [
        ([[1]], {}, "'b' is missing; the model's inputs are \\['self', 'b'\\]"),
        ([[1]] * 3, {}, "3 inputs are too many"),
        ([[1]], {"self": [1]}, "'self' is given twice"),
        ([[1]], {"c": [1]}, "there is no input 'c'"),
        ([[1], np.ones(1, np.complex64)], {}, "input 'b': npurt has no dtype 'complex64'"),
        ([[1], Producer(np.ones(1, np.complex64))], {}, "input 'b': .* DLPack's type 5"),
        ([[1], object()], {}, "input 'b': npurt has no dtype 'object'"),
        ([[1], None], {}, "input 'b': it is None"),
        ([[1], [[1], []]], {}, "input 'b': a list cannot be read as an array"),
        ([{"self": [1], "b": [1]}], {}, "input 'self': it is a mapping"),
        ([[1], np.ones(1)], {}, r"'b' must be int32 \[n\], but it is float64 \[1\]"),
        ([[1, 2], [1, 2, 3]], {}, r"\[2\].*\[3\]"),
    ],
)
def test_a_refused_call_leaves_the_model_usable(arrays, named, message):
    model = loaded(SUBTRACT)
    for _ in range(2):
        with pytest.raises(npurt.Error, match=message):
            model.run(*arrays, **named)
        assert_array_equal(model.run([5], [2]), [[3]])


def test_errors_have_the_c_apis_codes(tmp_path):
    (tmp_path / "cut.onnx").write_bytes(DIGITS.read_bytes()[:100])
    for path, options, code, message in [
        (tmp_path / "absent\udcff", {}, "io_error", "cannot open .*absent"),
        (tmp_path / "cut.onnx", {}, "invalid_model", "cut.onnx"),
        (f"{DIGITS}\0", {}, "invalid_argument", "null character"),
        (DIGITS, {"thread": 1}, "invalid_argument", "there is no option 'thread'"),
        (DIGITS, {"precision": "tf32"}, "unsupported", "no precision 'tf32'"),
    ]:
        with pytest.raises(npurt.Error, match=message) as caught:
            npurt.load(path, **options)
        assert pickle.loads(pickle.dumps(caught.value)).code == code


def test_results_outlive_later_runs_and_the_model():
    model = loaded(
        """(float[n] x) => (float[n] y, float[n] x, float[2] c, int64[1] size, float[n] y)
        <float[2] c = {1, 2}> { y = Neg(x)  size = Shape(x) }"""
    )
    inputs = [np.arange(size, dtype=np.float32) + 10 * i for i, size in enumerate([3, 3, 0, 70, 3])]
    results = [model.run(x) for x in inputs]
    del model
    for x, found in zip(inputs, results, strict=True):
        for array, expected in zip(found, [-x, x, [1, 2], [len(x)], -x], strict=True):
            assert_array_equal(array, expected)
            assert array.flags.owndata and array.flags.writeable


def test_sizes_may_depend_on_the_data():
    model = loaded("(int32[n] x) => (int64[1,m] y) { y = NonZero(x) }")
    inputs = [[1, 0, 1], [0, 0, 0], [1, 1, 1], [0, 1]]
    for x, (y,) in [(x, model.run(x)) for x in inputs]:
        assert_array_equal(y, np.nonzero(x))


def test_no_input_or_result_is_kept():
    model, x = loaded(NEGATE), MATRIX.copy()
    watched = [weakref.ref(item) for item in (x, *model.run(x), *model.run(Producer(x)))]
    del x
    gc.collect()
    assert [item() for item in watched] == [None] * 3


@pytest.mark.parametrize("shared", [lambda model: model, npurt.Model.session])
def test_threads_get_their_own_results(shared):
    model = npurt.load(DIGITS, threads=1)
    rng = np.random.default_rng(0)
    inputs = [rng.random((1 + index % 5, 1, 8, 8), np.float32) for index in range(200)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(shared(model).run, inputs))
    for x, found in zip(inputs, results, strict=True):
        assert_array_equal(found, model.run(x))


ENDLESS = """(int64 trips, float x) => (float y) <bool go = {1}> {
    y = Loop(trips, go, x) <body = step (int64 i, bool on, float v) => (bool still, float w) {
        still = Identity(on)  w = Neg(v) }> }"""


def test_another_thread_runs_meanwhile_and_can_cancel():
    session = loaded(ENDLESS).session()
    threading.Timer(0.05, session.cancel).start()
    with pytest.raises(npurt.Error) as caught:
        session.run(1 << 60, 1.0)
    assert caught.value.code == "cancelled"
    session.resume()
    assert session.run(3, 1.0) == [-1]


def test_a_deadline_stops_a_run():
    session = loaded(ENDLESS).session()
    session.set_deadline(0.01)
    with pytest.raises(npurt.Error) as caught:
        session.run(1 << 60, 1.0)
    assert caught.value.code == "deadline_exceeded"
    session.resume()
    session.set_deadline(float("inf"))
    assert session.run(2, 1.0) == [1]


def test_memory_is_limited_and_given_back():
    model, images = npurt.load(DIGITS), np.zeros((256, 1, 8, 8), np.float32)
    session = model.session()
    expected = session.run(images)
    assert isinstance(session.memory, npurt.Memory)
    held = session.memory.held
    session.trim()
    assert session.memory.held < held <= session.memory.peak
    assert_array_equal(session.run(images), expected)
    with pytest.raises(npurt.Error, match="memory_limit") as caught:
        model.session(memory_limit=held // 4).run(images)
    assert caught.value.code == "out_of_memory"


def test_python_exits_cleanly_while_a_daemon_thread_runs():
    script = f"""if True:
        import threading, time, numpy, npurt
        model, digit = npurt.load({str(DIGITS)!r}), numpy.load({str(DIGIT)!r})
        runs = iter(lambda: model.run(digit), None)
        threading.Thread(target=all, args=[runs], daemon=True).start()
        time.sleep(0.05)"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True)
    assert (result.returncode, result.stderr) == (0, b"")


def test_pytorch_tensors_are_read():
    torch = pytest.importorskip("torch")
    tensor = torch.from_numpy(MATRIX).T
    assert_array_equal(loaded(NEGATE).run(tensor)[0], -MATRIX.T, strict=True)
    model = loaded("(bfloat16[a,b] x) => (float[a,b] y) { y = Cast<to = 1>(x) }")
    assert_array_equal(model.run(tensor.bfloat16())[0], MATRIX.T, strict=True)


def test_pytorch_tensors_of_every_kind_are_read_and_left_alone():
    torch = pytest.importorskip("torch")
    model, tensor = loaded(NEGATE), torch.tensor(MATRIX)
    negated = torch._neg_view(-tensor)
    for each in (
        tensor,
        tensor.clone().requires_grad_(),
        torch.nn.Parameter(tensor),
        negated,
        negated.as_subclass(type("Image", (torch.Tensor,), {})),
    ):
        assert_array_equal(model.run(each)[0], -MATRIX, strict=True)
    assert not model.run(torch._efficientzerotensor(MATRIX.shape))[0].any()
    tensor.resize_(100)
    for each in tensor.to_sparse(), tensor.to("meta"):
        with pytest.raises(npurt.Error, match="Tensor cannot be read as an array"):
            model.run(each)


def test_a_ragged_list_is_refused():
    with pytest.raises(npurt.Error, match="list cannot be read as an array"):
        loaded(NEGATE).run([[1], [1, 2]])
