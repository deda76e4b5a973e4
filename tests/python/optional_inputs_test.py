"""Metadata, and inputs with default values."""

import pickle

import numpy as np
import onnx
import pytest
from onnx_text import loaded, parsed

import npurt

X = np.float32([1, 2])


def test_metadata_survives_saving_and_pickling(tmp_path):
    source = parsed("(float[2] x) => (float[2] y) { y = Relu(x) }")
    onnx.helper.set_model_props(source, {"a\0b": "Zoë\0BAD"})
    model = npurt.load(source.SerializeToString().replace(b"BAD", b"\xff\r\n"))
    model.save(tmp_path / "m.fb")
    for copy in (model, npurt.load(tmp_path / "m.fb"), pickle.loads(pickle.dumps(model))):
        assert copy.metadata == {"a\0b": "Zoë\0\\xff\r\n", "npurt.onnx.graph_name": "model"}


def test_a_default_comes_back_after_each_run():
    model = loaded(
        """(float[k] tail, float[2] x) => (float[n] y) <float[1] tail = {7}> {
            y = Concat<axis = 0>(x, tail)
        }""",
        feed="tail",
    )
    assert [port.name for port in model.inputs] == ["x"]
    assert model.optional_inputs == (npurt.Port("tail", "float32", ("k",)),)
    for runner in (model, model.session(), pickle.loads(pickle.dumps(model))):
        assert runner.run(X, X)[0].tolist() == [1, 2, 1, 2]
        assert runner.run(X)[0].tolist() == [1, 2, 7]
        assert runner.run(tail=[], x=X)[0].tolist() == [1, 2]
        with pytest.raises(npurt.Error, match="'x' is missing"):
            runner.run(tail=X)


def test_one_may_decide_sizes():
    model = loaded("(float[2] x, int64[1] times = {2}) => (float[n] y) { y = Tile(x, times) }")
    assert [len(model.run(X, *given)[0]) for given in ([], [[3]], [])] == [4, 6, 4]


@pytest.mark.parametrize(
    ("default", "node", "sizes", "other", "other_sizes"),
    [
        ("int64[2] s = {3, 4}", "y = Reshape(x, s)", (3, 4), [1, 12], (1, 12)),
        ("int64[k] s", "y = Reshape(x, s)", (3, 4), [12], (12,)),
        ("int64[1] s = {1}", "y = ReduceSum<keepdims = 0>(x, s)", (2,), [0], (6,)),
        ("int64[1] s = {2}", "y, i = TopK(x, s)", (2, 2), [5], (2, 5)),
        ("float[2] s = {1, 2}", "y = Resize(x, , s)", (2, 12), [2, 1], (4, 6)),
    ],
)
def test_outputs_keep_the_sizes_that_defaults_decide(default, node, sizes, other, other_sizes):
    value = "<int64[2] s = {3, 4}>" if "=" not in default else ""
    graph = f"(float[2,6] x, {default}) => (float[] y) {value} {{ {node} }}"
    model, x = loaded(graph), np.ones((2, 6), "f")
    assert model.outputs[0].shape == sizes
    for runner in (model, loaded(graph, feed="s").session()):
        shapes = [runner.run(x, *given)[0].shape for given in ([], [other], [])]
        assert shapes == [sizes, other_sizes, sizes]


def test_a_default_that_fits_no_input_can_be_replaced():
    model = loaded("(float[2] x, int64[2] s = {3, 4}) => (float[?,?] y) { y = Reshape(x, s) }")
    assert model.session().run(X, [2, 1])[0].tolist() == [[1], [2]]


def test_feeding_a_folded_input_repeats_no_random_numbers():
    graph = """(float[2] x, int64[1] times = {8}) => (float[n] y) {
        tiled = Tile(x, times)
        y = RandomNormalLike(tiled)
    }"""
    model = loaded(graph, seed=1)
    assert not np.array_equal(model.run(X), model.run(X, [8]))


def test_saved_state_fits_the_saved_model(tmp_path):
    graph = """(float[1] step = {3}, float[1] sum, float[1] x) => (float[1] next, float[1] y) {
        next = Add(sum, step)
        y = Mul(next, x)
    }"""
    model = loaded(graph, state={"sum": "next"})
    session = model.session()
    assert session.run([1])[0] == 3
    model.save(tmp_path / "m.fb")
    other = npurt.load(tmp_path / "m.fb").session()
    other.restore_state(session.save_state())
    assert other.run([2], step=[1])[0] == 8


@pytest.fixture
def listed_weights(tmp_path):
    model = parsed(
        """(float[1,16] x, float[16,16] w, float[16] b) => (float[1,16] y) {
            product = MatMul(x, w)
            y = Add(product, b)
        }"""
    )
    weights = 2 * np.eye(16, dtype="f"), np.ones(16, "f")
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, weights, "wb"))
    onnx.save(model, tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


def test_weights_that_are_listed_as_inputs_can_be_fed(listed_weights):
    x, eye, zeros = np.ones((1, 16), "f"), np.eye(16, dtype="f"), np.zeros(16, "f")
    for source in (listed_weights, listed_weights.read_bytes()):
        model = npurt.load(source)
        assert [port.name for port in model.optional_inputs] == ["w", "b"]
        runs = model.run(x, b=zeros), model.run(x, eye), model.run(x), model.run(x, eye, zeros)
        assert [y[0, 0] for (y,) in runs] == [2, 2, 3, 1]
        with pytest.raises(npurt.Error, match=r"'w' was folded .* 'feed'"):
            model.session().run(x, w=eye)
        with pytest.raises(npurt.Error, match=r"'w' was folded .* 'feed'"):
            model.session().run(x, eye)
        with pytest.raises(npurt.Error, match="'x' is missing"):
            model.run(w=eye)
        session = npurt.load(source, feed=["w"]).session()
        assert [session.run(x, *given)[0][0, 0] for given in ([eye], [])] == [2, 3]


def test_they_are_not_taken_from_a_file_that_has_changed(listed_weights):
    model = npurt.load(listed_weights)
    listed_weights.write_bytes(b"another model")
    assert model.run(np.ones((1, 16), "f"))[0][0, 0] == 3
    with pytest.raises(npurt.Error, match="has changed"):
        model.run(np.ones((1, 16), "f"), b=np.zeros(16, "f"))


def test_nor_from_external_data_that_has_changed(listed_weights, monkeypatch):
    monkeypatch.chdir(listed_weights.parent)
    onnx.save(onnx.load("m.onnx"), "m.onnx", save_as_external_data=True, location="m.data")
    model, data = npurt.load("m.onnx"), listed_weights.with_suffix(".data")
    monkeypatch.chdir("..")
    x, zeros = np.ones((1, 16), "f"), np.zeros(16, "f")
    assert model.run(x, b=zeros)[0][0, 0] == 2
    model.trim()
    data.with_suffix(".new").write_bytes(bytes(data.stat().st_size))
    data.with_suffix(".new").replace(data)
    with pytest.raises(npurt.Error, match=r"m\.data' has changed"):
        model.run(x, b=zeros)
