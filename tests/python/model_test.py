"""Saving, pickling, state and devices."""

import copy
import logging
import pickle
import shutil
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx_text import CACHE, DIGIT, DIGITS, loaded

import npurt

IMAGE = np.load(DIGIT)
EXPECTED = npurt.load(DIGITS).run(IMAGE)
TIE = {"rows": "joined"}


@pytest.fixture
def saved(tmp_path):
    npurt.load(DIGITS).save(tmp_path / "digits.fb")
    return tmp_path / "digits.fb"


def table_of_ones(rows):
    graph = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["" : 17]>
        g (int64[1] i) => (float[1] y) { y = Gather(table, i) }"""
    )
    table = np.ones(rows, np.float32)
    graph.graph.initializer.append(onnx.numpy_helper.from_array(table, "table"))
    return npurt.load(graph.SerializeToString())


@pytest.mark.parametrize("rows", [1 << 10, 1 << 19], ids=["copied", "mapped"])
@pytest.mark.parametrize("in_memory", [False, True])
def test_saving_vouches_only_for_weights_that_are_whole(tmp_path, rows, in_memory):
    source, target = tmp_path / "source.fb", tmp_path / "target.fb"
    table_of_ones(rows).save(source)
    whole = source.read_bytes()

    def unverified(contents):
        source.write_bytes(contents)
        model = npurt.load(contents if in_memory else source, verify=False)
        source.unlink()
        return model

    damaged = unverified(whole[:-4] + np.float32(7).tobytes())
    assert damaged.run([rows - 1]) == [7]
    for use in (lambda: damaged.save(target), lambda: pickle.dumps(damaged)):
        with pytest.raises(npurt.Error, match="does not match its checksum"):
            use()
    assert not target.exists()
    unverified(whole).save(target)
    assert target.read_bytes() == whole


@pytest.mark.parametrize("folder", [None, "/dev/shm"], ids=["small", "tmpfs"])
def test_an_unverified_model_is_saved_from_the_copy_that_it_runs_on(tmp_path, folder):
    with tempfile.TemporaryDirectory(dir=folder) as place:
        source = Path(place) / "source.fb"
        table_of_ones(1 << 19 if folder else 1 << 10).save(source)
        whole, model = source.read_bytes(), npurt.load(source, verify=False)
        source.write_bytes(b"")
        model.save(tmp_path / "target.fb")
    assert (tmp_path / "target.fb").read_bytes() == whole


def test_saving_writes_what_converting_does(saved, tmp_path):
    npurt.convert(DIGITS, tmp_path / "converted.fb")
    assert saved.read_bytes() == (tmp_path / "converted.fb").read_bytes()
    assert_array_equal(npurt.load(saved, verify=True).run(IMAGE), EXPECTED)
    assert_array_equal(npurt.load(saved.read_bytes()).run(IMAGE), EXPECTED)
    with pytest.raises(npurt.Error, match="absent"):
        npurt.load(saved).save(tmp_path / "absent/model.fb")


def test_the_pickle_of_a_saved_model_names_its_file(saved, monkeypatch):
    monkeypatch.chdir(saved.parent)
    pickled = pickle.dumps(npurt.load(saved.name))
    monkeypatch.chdir("/")
    assert len(pickled) < 1000 < saved.stat().st_size
    # As on another host.
    Path(shutil.copy(saved, saved.with_name("copy"))).replace(saved)
    model = pickle.loads(pickled)
    assert pickle.dumps(model) == pickled
    assert_array_equal(model.run(IMAGE), EXPECTED)


def test_a_pickle_keeps_the_options(saved):
    for path in (saved, DIGITS):
        with pytest.raises(npurt.Error, match="memory_limit"):
            pickle.loads(pickle.dumps(npurt.load(path, memory_limit=1))).run(IMAGE)


def test_a_pickle_refuses_another_model_at_its_path(saved):
    pickled = pickle.dumps(npurt.load(saved))
    npurt.convert(DIGITS, saved, weights="f16")
    with pytest.raises(npurt.Error, match="not the model that was pickled"):
        pickle.loads(pickled)


@pytest.mark.parametrize("source", ["onnx", "bytes", "replaced"])
def test_other_pickles_hold_the_model(saved, source, caplog):
    if source == "onnx":
        shutil.copy(DIGITS, saved)
    model = npurt.load(saved.read_bytes() if source == "bytes" else saved)
    if source == "replaced":
        npurt.convert(DIGITS, saved, weights="f16")
    pickles = [pickle.dumps(model, protocol) for protocol in (2, 5)]
    buffers = []
    out_of_band = pickle.dumps(model, 5, buffer_callback=buffers.append)
    saved.unlink()
    assert len(out_of_band) < 1000
    for restored in (*map(pickle.loads, pickles), pickle.loads(out_of_band, buffers=buffers)):
        assert_array_equal(pickle.loads(pickle.dumps(restored)).run(IMAGE), EXPECTED)
    assert copy.deepcopy(model) is model
    assert not caplog.records


def test_a_session_carries_state():
    model = loaded(CACHE, state=TIE)
    assert [port.name for port in (*model.inputs, *model.states)] == ["x", "rows"]
    with pytest.raises(npurt.Error, match=r"model\.session\(\)"):
        model.run([[[1, 2]]])
    session, rows = model.session(), np.arange(200, dtype=np.float32).reshape(1, 100, 2)
    assert session.get_state("rows") is None
    results = [session.run(rows[:, [index]]) for index in range(100)]
    for length, (total, twice) in enumerate(results, 1):
        assert_array_equal(total, rows[:, :length].sum(1))
        assert_array_equal(twice, 2 * rows[:, :length])
    assert_array_equal(session.get_state("rows"), rows, strict=True)


def test_state_is_set_rewound_saved_and_reset():
    model = loaded(CACHE, state=TIE)
    session = model.session(cache_capacity=8)
    session.set_state("rows", [[[1, 2], [3, 4], [5, 6]]])
    session.rewind_state(2)
    saved = session.save_state()
    session.reset_state()
    assert_array_equal(session.run([[[1, 1]]])[0], [[1, 1]])
    other = pickle.loads(pickle.dumps(model)).session()
    other.restore_state(saved)
    assert_array_equal(other.run([[[1, 1]]])[0], [[5, 7]])
    with pytest.raises(npurt.Error, match="state"):
        other.restore_state(saved[:-1])
    with pytest.raises(npurt.Error, match="there is no state 'x'"):
        other.get_state("x")


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickle.dumps])
def test_a_session_is_not_copied(duplicate):
    with pytest.raises(TypeError, match="save_state"):
        duplicate(loaded(CACHE, state=TIE).session())


def test_ties_are_saved(tmp_path):
    loaded(CACHE, state=TIE).save(tmp_path / "model.fb")
    assert [port.name for port in npurt.load(tmp_path / "model.fb").states] == ["rows"]
    assert len(npurt.load(tmp_path / "model.fb", state={}).inputs) == 2


def test_a_fallback_is_logged_and_placed(caplog):
    assert {"cpu", "reference"} <= set(npurt.devices())
    if "test" not in npurt.devices():
        pytest.skip("the test device is not built")
    graph = "(float[2,2] x) => (float y) { d = Det(x)  y = Neg(d) }"
    with caplog.at_level(logging.WARNING, "npurt"):
        model = loaded(graph, device="test")
    assert any("Det" in record.getMessage() for record in caplog.records)
    assert [(found.op, found.device) for found in model.placements if found.is_fallback] == [
        ("Det", "cpu")
    ]
    assert_allclose(model.run([[1, 2], [3, 4]]), [2], rtol=1e-6)
    with pytest.raises(npurt.Error, match="Det"):
        loaded(graph, device="test", strict=True)
