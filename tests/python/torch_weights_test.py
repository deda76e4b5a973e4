"""torch.compile sees every write to a weight, wherever the weight lies and whatever writes it."""

import ctypes
import mmap
import os
import subprocess
import sys

import pytest

pytest.importorskip("torch")

import numpy as np
import torch
from torch import nn
from torch_agreement import assert_agrees

from npurt import _native
from npurt._torch.weight_memory import overlapping
from npurt._torch.weight_watch import WeightWatch

COUNT = 200 * 200


def mapped(path, access):
    np.ones(COUNT + 1, np.float32).tofile(path)
    with path.open("r+b") as file:
        memory = mmap.mmap(file.fileno(), 0, access=access)
    return torch.frombuffer(memory, dtype=torch.float32, offset=4), memory


MEMORIES = {
    "PyTorch's": lambda path: torch.ones(COUNT),
    "NumPy's": lambda path: torch.from_numpy(np.ones(COUNT, np.float32)),
    "shared": lambda path: torch.ones(COUNT).share_memory_(),
    "private file": lambda path: mapped(path, mmap.ACCESS_COPY)[0],
    "shared file": lambda path: mapped(path, mmap.ACCESS_WRITE)[0],
}


@pytest.fixture(params=["this kernel", "no tracking"])
def _kernels(request, monkeypatch):
    if request.param == "no tracking":
        monkeypatch.setattr(_native, "protect_pages", lambda *span: False)


def write_in_kernel(array, index):
    source, sink = os.pipe()
    os.write(sink, np.float32(2).tobytes())
    os.readv(source, [array[index : index + 1]])
    os.close(source)
    os.close(sink)


@pytest.mark.usefixtures("_kernels")
@pytest.mark.parametrize("memory", MEMORIES)
def test_a_write_to_one_element_is_seen(memory, tmp_path):
    weight = MEMORIES[memory](tmp_path / "weights")
    array, pointer = weight.numpy(), ctypes.cast(weight.data_ptr(), ctypes.POINTER(ctypes.c_float))
    for write in (
        lambda index: weight.data[index].fill_(2),
        lambda index: array.put(index, 2),
        lambda index: pointer.__setitem__(index, 2),
        lambda index: write_in_kernel(array, index),
    ):
        for index in 0, 17_777, COUNT - 1:
            watches = [WeightWatch([weight], 1), WeightWatch([weight], 2)]
            array[index] = 1
            assert not any(watch.has_changed() for watch in watches)
            write(index)
            WeightWatch([weight], 1)  # Neither a new watch nor its end may hide the write.
            assert all(watch.has_changed() for watch in watches * 2)
            array[index] = 1


@pytest.mark.usefixtures("_kernels")
@pytest.mark.parametrize("access", [mmap.ACCESS_COPY, mmap.ACCESS_WRITE])
def test_a_change_to_the_file_counts_where_the_weight_shows_it(access, tmp_path):
    weight, _ = mapped(tmp_path / "weights", access)
    watch = WeightWatch([weight], 1)
    with (tmp_path / "weights").open("r+b") as file:
        file.seek(COUNT * 2)
        file.write(bytes(4))
    assert watch.has_changed() == bool((weight != 1).any())


def test_discarded_pages_are_seen(tmp_path):
    weight, memory = mapped(tmp_path / "weights", mmap.ACCESS_COPY)
    weight[COUNT // 2] = 2
    watch = WeightWatch([weight], 1)
    memory.madvise(mmap.MADV_DONTNEED)
    is_the_files = bool((weight == 1).all())  # Reading maps the pages again.
    assert watch.has_changed() == is_the_files


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_sees_its_own_writes():
    array = np.ones(COUNT, np.float32)
    watch = WeightWatch([torch.from_numpy(array)], 1)
    if (child := os.fork()) == 0:
        array[COUNT // 2] = 2
        os._exit(0 if watch.has_changed() else 1)
    assert os.waitpid(child, 0)[1] == 0
    assert not watch.has_changed()


def test_a_sandbox_is_not_asked_to_track_pages():
    # The filter allows every call. What it would do to an unknown one cannot be told from outside.
    script = """if True:
        import ctypes, mmap, struct
        from npurt import _native
        allow = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0x7FFF0000))
        program = struct.pack("HP", 1, ctypes.addressof(allow))
        prctl, word = ctypes.CDLL(None).prctl, ctypes.c_ulong
        prctl(38, word(1), word(0), word(0), word(0))  # PR_SET_NO_NEW_PRIVS
        is_filtered = prctl(22, word(2), program) == 0  # PR_SET_SECCOMP
        page = mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE)
        address = ctypes.addressof(ctypes.c_char.from_buffer(page))
        assert not (is_filtered and _native.protect_pages(address, mmap.PAGESIZE))
    """
    subprocess.run([sys.executable, "-c", script], check=True)


def test_overlapping_spans():
    spans = [(0, 10), (10, 5), (40, 5), (60, 1), (70, 5)]
    assert overlapping(spans, [(20, 5), (14, 47), (75, 1)]) == {(10, 5), (40, 5), (60, 1)}


@torch.no_grad()
def test_a_compiled_module_follows_mapped_weights(tmp_path):
    torch._dynamo.reset()
    module = nn.Sequential(nn.Embedding(200, 200), nn.Linear(200, 200)).eval()
    torch.save(module.state_dict(), tmp_path / "weights")
    module.load_state_dict(torch.load(tmp_path / "weights", mmap=True), assign=True)
    fast, ids = torch.compile(module, backend="npurt"), torch.tensor([77])
    for layer in module:
        fast(ids)
        layer.weight.data[77] = layer.weight.data[78]
        assert_agrees(fast(ids), module(ids))
