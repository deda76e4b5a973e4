"""A loaded model, while its files are damaged, overwritten, shortened or replaced."""

import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from onnx_text import parsed

import npurt

# A table of 64 KB, whose file is copied, and one of 10 MB, whose file is mapped.
SMALL, LARGE = 256, 40_000
LOOKUP = "(int64[1] i, float[1,64] h) => (y, g) { y = Gather(t, i) g = Add(h, y) }"
IN_BRANCH = """(int64[1] i, float[1,64] h) => (y) { c = Less(i, zero)
    y = If(c) <then_branch = a () => (p) { p = Neg(h) },
               else_branch = b () => (q) { q = Gather(t, i) }> }"""
H = np.zeros((1, 64), np.float32)


def table_model(value, rows, graph=LOOKUP):
    model = parsed(graph)
    constants = {"t": np.full((rows, 64), value, np.float32), "zero": np.int64(0)}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(a, n) for n, a in constants.items())
    return model


def save(path, value, rows):
    npurt.load(table_model(value, rows).SerializeToString()).save(path)
    return path


def last_row(model, rows):
    return set(model.run([rows - 1], H)[0].flat)


def poke(path):
    """Changes the table's last number, and hides that as well as a program can."""
    before = path.stat()
    with path.open("r+b") as file:
        file.seek(-4, os.SEEK_END)
        file.write(np.float32(7).tobytes())
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


CHANGES = {
    "overwritten": lambda path, rows: shutil.copyfile(save(path.with_name("new"), 2, rows), path),
    "shortened": lambda path, rows: shutil.copyfile(save(path.with_name("new"), 2, 2), path),
    "emptied": lambda path, rows: path.write_bytes(b""),
    "poked": lambda path, rows: poke(path),
}


@pytest.mark.parametrize("graph", [LOOKUP, IN_BRANCH], ids=["main", "branch"])
@pytest.mark.parametrize("external", [False, True])
def test_an_onnx_model_is_free_of_its_files(tmp_path, graph, external):
    for padding in range(1, 5):  # Only a table that happens to be aligned could stay in the file.
        model = table_model(1, 1000, graph)
        model.producer_name = "p" * padding
        onnx.save(model, tmp_path / "m.onnx", save_as_external_data=external)
        loaded = npurt.load(tmp_path / "m.onnx")
        assert str(tmp_path) not in Path("/proc/self/maps").read_text()
        for file in tmp_path.iterdir():
            file.write_bytes(b"")
            file.unlink()
        assert last_row(loaded, 1000) == {1}


@pytest.mark.parametrize("rows", [SMALL, LARGE])
def test_damaged_weights_are_refused_unless_that_is_turned_off(tmp_path, rows):
    path = save(tmp_path / "m.fb", 1, rows)
    poke(path)
    for source in (path, path.read_bytes()):
        with pytest.raises(npurt.Error, match="does not match its checksum"):
            npurt.load(source)
        assert last_row(npurt.load(source, verify=False), rows) == {1, 7}


@pytest.mark.parametrize("change", CHANGES)
def test_a_small_file_may_change(tmp_path, change):
    path = save(tmp_path / "m.fb", 1, SMALL)
    model = npurt.load(path)
    CHANGES[change](path, SMALL)
    assert last_row(model, SMALL) == {1}


@pytest.mark.parametrize("verify", [True, False])
@pytest.mark.parametrize("change", CHANGES)
def test_nothing_reads_a_mapped_file_that_has_changed(tmp_path, change, verify):
    path = save(tmp_path / "m.fb", 1, LARGE)
    whole = path.read_bytes()
    model = npurt.load(path, verify=verify, state={"h": "g"})
    assert str(path) in Path("/proc/self/maps").read_text()
    session = model.session()
    session.run([0])
    CHANGES[change](path, LARGE)
    for use in (
        lambda: session.run([0]),
        lambda: model.session().run([0]),
        session.save_state,
        lambda: model.save(tmp_path / "copy.fb"),
        lambda: model.placements,
    ):
        with pytest.raises(npurt.Error, match="fb' was changed in place") as caught:
            use()
        assert caught.value.code == "io_error"
    assert_array_equal(session.get_state("h"), H + 1)
    path.write_bytes(whole)
    with pytest.raises(npurt.Error, match="load it again"):
        session.run([0])


def last_row_or_refusal(model):
    try:
        return last_row(model, LARGE)
    except npurt.Error as error:
        return error.code


@pytest.mark.parametrize("verify", [True, False])
@pytest.mark.parametrize("dirtied", ["before the load", "after the load"])
@pytest.mark.parametrize("in_memory", [False, True], ids=["disk", "tmpfs"])
def test_a_write_through_a_dirty_mapping_gives_no_other_numbers(
    tmp_path, in_memory, dirtied, verify
):
    with tempfile.TemporaryDirectory(dir="/dev/shm" if in_memory else tmp_path) as folder:
        path = save(Path(folder) / "m.fb", 1, LARGE)
        if dirtied == "after the load":
            model = npurt.load(path, verify=verify)
        numbers = np.memmap(path, np.float32, "r+")
        numbers[-1] = 1
        time.sleep(0.05)  # A newer stamp would not be trusted in any case.
        if dirtied == "before the load":
            model = npurt.load(path, verify=verify)
        assert last_row(model, LARGE) == {1}
        numbers[-1] = 7
        assert last_row_or_refusal(model) in ({1}, "io_error")


def test_a_mapped_file_may_be_touched_copied_again_replaced_and_removed(tmp_path):
    path = save(tmp_path / "m.fb", 1, LARGE)
    model, whole = npurt.load(path), path.read_bytes()
    for change in (
        path.touch,
        lambda: path.chmod(0o600),
        lambda: path.write_bytes(whole),
        lambda: save(path, 2, SMALL),
        path.unlink,
    ):
        change()
        assert last_row(model, LARGE) == {1}
    assert last_row(pickle.loads(pickle.dumps(model)), LARGE) == {1}


def test_checking_leaves_no_table_in_memory(tmp_path):
    model = npurt.load(save(tmp_path / "m.fb", 1, LARGE))
    mapping = Path("/proc/self/smaps").read_text().split(str(tmp_path / "m.fb"))[1].split()
    assert int(mapping[mapping.index("Rss:") + 1]) < 4096  # Kilobytes: the graph's own pages.
    assert last_row(model, LARGE) == {1}


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="there is one core")
def test_a_child_forked_after_a_load_may_use_threads(tmp_path):
    tables = {name: np.ones((1024, 1024 + i), np.float32) for i, name in enumerate("uvw")}
    model = parsed(
        "(float[256,1024] x) => (a, b, c) { a = MatMul(x, u) b = MatMul(x, v) c = MatMul(x, w) }"
    )
    model.graph.initializer.extend(onnx.numpy_helper.from_array(a, n) for n, a in tables.items())
    npurt.load(model.SerializeToString()).save(tmp_path / "m.fb")
    server = """if True:
        import os, sys, numpy, npurt
        threads = lambda: len(os.listdir("/proc/self/task"))
        model = npurt.load(sys.argv[1], threads=2)
        while threads() > 1: pass  # Linux lists a thread for a moment after it was joined.
        if os.fork() == 0:
            model.run(numpy.ones((256, 1024), numpy.float32))
            os._exit(threads())
        print(os.waitstatus_to_exitcode(os.wait()[1]))"""
    command = [sys.executable, "-c", server, tmp_path / "m.fb"]
    alone = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
    assert subprocess.check_output(command, env=alone, timeout=60).strip() == b"2"
