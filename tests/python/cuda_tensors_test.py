"""DLPack with PyTorch, CuPy and JAX on a real GPU, where streams can race."""

import gc
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

pytest.importorskip("torch")

import torch
from torch_agreement import Function

import npurt

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")

# JAX would otherwise take three quarters of the GPU.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

STALL_CYCLES = 100_000_000  # Some 50 ms, in which an unordered run is long done.
COUNT = 4096


def model_of(function, dtype=torch.float32, device="cuda:0"):
    example, dims = (torch.ones(COUNT, dtype=dtype),), (({0: torch.export.Dim.AUTO},),)
    program = torch.export.export(Function(function), example, dynamic_shapes=dims)
    return npurt.from_torch(program, device=device)


@pytest.fixture
def double():
    """Past the runs that allocate and record, which would wait for the whole GPU."""
    session = model_of(lambda x: x * 2).session()
    x = torch.zeros(COUNT, device="cuda")
    for _ in range(4):
        session.run(x)
    # Loading a kernel may wait too.
    torch.cuda._sleep(1)
    x.fill_(1).clone()
    torch.cuda.synchronize()
    return session


@pytest.fixture(params=["default", "own"])
def stream(request):
    return torch.cuda.Stream() if request.param == "own" else torch.cuda.default_stream()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.int64])
def test_pytorchs_tensors_stay_on_the_gpu(dtype):
    x = torch.arange(100, device="cuda").to(dtype)
    total, is_large = model_of(lambda x: (x + x, x > 5), dtype).run(x)
    assert total.__dlpack_device__() == (2, 0)
    torch.testing.assert_close(torch.from_dlpack(total), x + x)
    torch.testing.assert_close(torch.from_dlpack(is_large), x > 5)


def test_a_run_waits_for_the_stream_that_writes_its_input(double, stream):
    with torch.cuda.stream(stream):
        x = torch.zeros(COUNT, device="cuda")
        torch.cuda._sleep(STALL_CYCLES)
        [y] = double.run(x.fill_(3))
        assert torch.from_dlpack(y).eq(6).all()


def test_a_run_does_not_overwrite_what_a_stream_has_yet_to_read(double, stream):
    ones, fives = (torch.full([COUNT], n, device="cuda") for n in (1.0, 5.0))
    copy = torch.empty_like(ones)
    torch.cuda.synchronize()
    [y] = double.run(ones)
    with torch.cuda.stream(stream):
        y = torch.from_dlpack(y)
        address = y.data_ptr()
        torch.cuda._sleep(STALL_CYCLES)
        copy.copy_(y)
    del y
    with torch.cuda.stream(torch.cuda.Stream()):
        later = torch.from_dlpack(double.run(fives)[0])
    torch.cuda.synchronize()
    assert later.data_ptr() == address
    assert copy.eq(2).all() and later.eq(10).all()


def test_out_waits_for_the_stream_that_reads_it(double, stream):
    with torch.cuda.stream(stream):
        target, copy = torch.ones(COUNT, device="cuda"), torch.empty(COUNT, device="cuda")
        torch.cuda._sleep(STALL_CYCLES)
        copy.copy_(target)
        assert double.run(np.full(COUNT, 4, np.float32), out=target)[0] is target
        assert copy.eq(1).all() and target.eq(8).all()


def test_outputs_outlast_later_runs_and_the_model():
    model = model_of(lambda x: x * 2)
    results = [model.run(torch.full([COUNT], float(n), device="cuda"))[0] for n in range(5)]
    del model
    gc.collect()
    for n, result in enumerate(results):
        assert torch.from_dlpack(result).eq(2 * n).all()


def test_strided_empty_and_data_dependent_tensors(double):
    x = torch.arange(20.0, device="cuda", requires_grad=True)
    for view in (x[::2], x[3:], x[:1].expand(7), x[:0]):
        torch.testing.assert_close(torch.from_dlpack(double.run(view)[0]), view.detach() * 2)
    with pytest.raises(npurt.Error, match="contiguous"):
        double.run(x[:10], out=torch.empty(20, device="cuda")[::2])
    [places] = model_of(torch.nonzero).run(x % 3)
    torch.testing.assert_close(torch.from_dlpack(places), (x % 3).nonzero())


def test_threads_share_a_model():
    model = model_of(lambda x: x * 2)

    def work(number):
        with torch.cuda.stream(torch.cuda.Stream()):
            x = torch.full([COUNT], float(number), device="cuda")
            return sum(torch.from_dlpack(model.run(x)[0]) for _ in range(20)).cpu()

    with ThreadPoolExecutor(4) as pool:
        for number, total in enumerate(pool.map(work, range(4))):
            assert total.eq(40 * number).all()


def test_a_gpu_must_exist_and_be_the_models():
    count = torch.cuda.device_count()
    with pytest.raises(npurt.Error, match=f"there is no GPU {count}"):
        model_of(torch.neg, device=f"cuda:{count}")
    x = torch.ones(4, device=f"cuda:{count - 1}")
    with pytest.raises(npurt.Error, match="lies in a device's memory"):
        model_of(torch.neg, device="cpu").run(x)
    [y] = model_of(torch.neg, device=str(x.device)).run(x)
    torch.testing.assert_close(torch.from_dlpack(y), -x)
    if count > 1:
        with pytest.raises(npurt.Error, match="and the model is on GPU 0"):
            model_of(torch.neg).run(x)


def test_cupy(double):
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x, target = cupy.asarray(np.arange(COUNT, dtype=np.float32)), cupy.empty(COUNT, np.float32)
        y = cupy.from_dlpack(double.run(x)[0])
        double.run(y, out=target)
        np.testing.assert_array_equal(target.get(), 4 * np.arange(COUNT))
        with pytest.raises(npurt.Error, match="contiguous"):
            double.run(x[::2])
    del y, stream  # The consumer's stream is gone before its block is used again.
    assert torch.from_dlpack(double.run(x)[0])[3] == 6


def test_jax(double):
    jax = pytest.importorskip("jax")
    dlpack = pytest.importorskip("jax.dlpack")
    x = jax.device_put(np.arange(COUNT, dtype=np.float32), jax.devices("gpu")[0])
    y = dlpack.from_dlpack(double.run(x + 1)[0])
    assert y.devices() == x.devices()
    np.testing.assert_array_equal(y, 2 * np.arange(COUNT) + 2)
