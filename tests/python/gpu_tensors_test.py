"""Tensors in a GPU's memory, on the emulator. cuda_tensors_test.py has real streams."""

import gc

import numpy as np
import pytest
from emulated_gpu import EMULATED, OnGpu, consumed, library
from numpy.testing import assert_array_equal
from onnx_text import loaded

import npurt

TWO = "(float[n,3] a, float[n,3] b) => (float[n,3] sum, float[n,3] product)"
TWO += "{ sum = Add(a, b) product = Mul(a, b) }"
NEGATE = "(float[n,3] x) => (float[n,3] y) { y = Neg(x) }"
X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    monkeypatch.setenv("NPURT_CUDA_SPECIALISE", "never")


def on_gpu(graph):
    return loaded(graph, device="emulated:1")


def test_an_input_on_the_gpu_gets_the_sessions_stream_and_keeps_the_outputs_there():
    session = on_gpu(TWO).session()
    a = OnGpu(X)
    for _ in range(2):
        total, product = session.run(a, X + 1)
    assert a.streams[0] == a.streams[1] > 2
    assert isinstance(total, npurt.DeviceArray)
    assert (total.shape, total.dtype, total.__dlpack_device__()) == (
        (2, 3),
        "float32",
        (EMULATED, 1),
    )
    assert_array_equal(consumed(total), 2 * X + 1)
    assert_array_equal(consumed(product, max_version=(1, 0)), X * (X + 1))
    assert_array_equal(consumed(session.run(total, total)[0]), 4 * X + 2)
    assert_array_equal(session.run(X, X)[0], 2 * X)
    with pytest.raises(TypeError, match="not in the host's memory"):
        np.asarray(total)
    for request in ({"copy": True}, {"dl_device": (1, 0)}):
        with pytest.raises(BufferError):
            total.__dlpack__(**request)


def test_outputs_outlast_later_runs_and_the_model():
    model = on_gpu(NEGATE)
    results = [model.run(OnGpu(X + step))[0] for step in range(80)]
    results[::2] = map(consumed, results[::2])
    model.run(OnGpu(X * 9))
    del model
    gc.collect()
    for step, result in enumerate(results):
        assert_array_equal(consumed(result) if step % 2 else result, -(X + step))


@pytest.mark.parametrize(
    ("stream", "waits"), [(None, (9, 0)), (1, (9, 0)), (0x1230, (0, 9)), (-1, (0, 9))]
)
def test_memory_is_reused_once_its_consumers_stream_has_been_waited_for(stream, waits):
    def counts():
        kinds = ("allocations", "stream_waits", "device_waits")
        return np.array([getattr(library, f"npurt_emulated_{kind}")() for kind in kinds])

    session, x = on_gpu(NEGATE).session(), OnGpu(X)
    for _ in range(3):
        consumed(session.run(x)[0], stream=stream)
    before = counts()
    for _ in range(9):
        assert_array_equal(consumed(session.run(x)[0], stream=stream), -X)
    assert tuple(counts() - before) == (0, *waits)

    session.run(x)
    before = counts()
    session.run(x)[0].__dlpack_device__()
    assert not any(counts() - before)


def test_sizes_may_be_empty_or_depend_on_data():
    assert consumed(on_gpu(NEGATE).run(OnGpu(X[:0]))[0]).shape == (0, 3)
    model = on_gpu("(float[n,3] x) => (int64[2,m] at, float[n,3] y) { at = NonZero(x) y = Neg(x) }")
    inputs = (X, X * 0, X % 2)
    for x, (at, y) in zip(inputs, [model.run(OnGpu(x)) for x in inputs], strict=True):
        assert_array_equal(consumed(at), np.nonzero(x))
        assert_array_equal(consumed(y), -x)
    assert_array_equal(model.run(X)[0], np.nonzero(X))


def test_an_input_may_be_an_output_or_a_scalar():
    model = on_gpu(
        "(float x) => (float same, float again) { same = Identity(x) again = Identity(x) }"
    )
    x = OnGpu(np.float32(3))
    results = model.run(x)
    x.array[...] = 4
    assert [consumed(result).tolist() for result in results] == [3, 3]


def test_out_takes_buffers_on_either_side():
    model = on_gpu(TWO)
    there, here = OnGpu(X * 0), np.zeros((3, 2), np.float32).T
    results = model.run(OnGpu(X), X, out=[there, here])
    assert results[0] is there and results[1] is here
    assert there.streams[0] > 2
    assert_array_equal(there.array, 2 * X)
    assert_array_equal(here, X * X)

    total, _ = model.run(X, X + 1, out={"product": there})
    assert_array_equal(total, 2 * X + 1)
    assert_array_equal(there.array, X * (X + 1))
    model.run(X, X)
    assert_array_equal(there.array, X * (X + 1))

    [own] = on_gpu(NEGATE).run(OnGpu(X))
    on_gpu(NEGATE).run(X + 1, out=own)
    assert_array_equal(consumed(own), -X - 1)


def test_out_works_on_the_cpu_and_yields_to_an_input_of_that_name():
    y = np.zeros_like(X)
    assert loaded(NEGATE).run(X, out=y)[0] is y
    assert_array_equal(y, -X)
    assert_array_equal(loaded(NEGATE.replace("x", "out")).run(out=X)[0], -X)


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda: OnGpu(X, gpu=0),
            "output 'y': it is in the memory of GPU 0, and the model is on GPU 1",
        ),
        (lambda: OnGpu(X.T.copy(), view=np.transpose), "must be contiguous"),
        (lambda: OnGpu(X[:1]), "output"),
        (lambda: OnGpu(X.astype(np.int32)), "it is float32, not int32"),
        (lambda: OnGpu(X, view=read_only), "read-only"),
        (lambda: read_only(X.copy()), "read-only"),
        (lambda: X.copy()[::-1], "negative strides"),
        (lambda: [X.tolist()], "neither a NumPy array nor a DLPack tensor"),
        (lambda: [None, None], "2 buffer"),
        (lambda: {"z": X.copy()}, "'z', which is no output"),
    ],
)
def test_a_wrong_buffer_is_refused_and_the_session_goes_on(make, message):
    session = on_gpu(NEGATE).session()
    with pytest.raises(npurt.Error, match=message):
        session.run(OnGpu(X), out=make())
    assert_array_equal(consumed(session.run(OnGpu(X))[0]), -X)


def test_an_input_must_be_contiguous_and_on_the_models_gpu():
    model = on_gpu(NEGATE)
    assert_array_equal(consumed(model.run(OnGpu(X, view=lambda x: x[1::5]))[0]), -X[1:])
    with pytest.raises(npurt.Error, match=r"input 'x': .* must be contiguous"):
        model.run(OnGpu(X.T.copy(), view=np.transpose))
    elsewhere = OnGpu(X, gpu=0)
    with pytest.raises(npurt.Error, match="input 'x': it is in the memory of GPU 0"):
        model.run(elsewhere)
    assert elsewhere.streams == [None]
    elsewhere.gpu = 1  # Its producer is mistaken.
    with pytest.raises(npurt.Error, match="input 'x': it is in the memory of GPU 0"):
        model.run(elsewhere)
    with pytest.raises(npurt.Error, match="lies in a device's memory"):
        loaded(NEGATE).run(OnGpu(X))
    with pytest.raises(npurt.Error, match="overlaps input"):
        model.run(x := OnGpu(X), out=x)


def test_a_change_to_any_byte_changes_its_spans_digest():
    memory = np.zeros(140_000, np.uint8)
    start = memory.ctypes.data
    spans = [(start + 3, 139_000), (start + 139_100, 5), (start, 0)]
    digests = npurt._native.DeviceDigests("emulated:1", spans)
    first = digests.after(0)
    inside = {3: 0, 15: 0, 70_000: 0, 135_000: 0, 139_002: 0, 139_100: 1, 139_104: 1}
    for at in (2, 139_003, 139_105, *inside):
        memory[at] = 128
        changed = [index for index, now in enumerate(digests.after(0)) if now != first[index]]
        assert changed == ([inside[at]] if at in inside else [])
        memory[at] = 0
