"""npurt.onnxruntime, held to ONNX Runtime: each scenario runs on both, and must see the same."""

import functools
import importlib
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_text import DIGIT, DIGITS, parsed

import npurt.onnxruntime

X = np.float32([[1, 2, 3], [4, 5, 6]])
AFFINE = """(float[3] gain = {1, 2, 3}, float[batch,3] x, int64[1] pick)
    => (float[rows,3] y, float[rows,1] column) {
        y = Mul(x, gain)
        column = Gather<axis = 1>(y, pick)
    }"""
FEED = {"x": X, "pick": np.int64([1])}
ENDLESS = """(int64 turns, float x) => (float y) {
    y = Loop(turns, , x) <body = body (int64 i, bool go, float a) => (bool on, float b) {
        on = Identity(go)
        b = Sin(a)
    }>
}"""


def seen(value):
    """In a form that compares with ==."""
    if isinstance(value, np.ndarray):
        return str(value.dtype), value.shape, value.tolist()
    if isinstance(value, list | tuple):
        return [seen(item) for item in value]
    return value


class Raised:
    """Ours equals theirs if an `except` clause for their class would catch it."""

    def __init__(self, error):
        self.classes = [kind.__name__ for kind in type(error).__mro__]

    def __eq__(self, theirs):
        return isinstance(theirs, Raised) and theirs.classes[0] in self.classes

    def __repr__(self):
        return self.classes[0]


def outcome(call, *arguments, **keywords):
    try:
        return seen(call(*arguments, **keywords))
    except Exception as error:
        return Raised(error)


def on_both(scenario):
    """A scenario takes the module first, and yields what it sees."""

    def test(tmp_path):
        ours, theirs = (
            [seen(step) for step in scenario(module, tmp_path)]
            for module in (npurt.onnxruntime, onnxruntime)
        )
        assert ours == theirs
        assert ours

    test.__name__ = scenario.__name__
    return test


def session_of(ort, graph, *arguments, **keywords):
    return ort.InferenceSession(parsed(graph).SerializeToString(), *arguments, **keywords)


def ports(session):
    groups = session.get_inputs(), session.get_overridable_initializers(), session.get_outputs()
    return [[(arg.name, arg.type, arg.shape) for arg in group] for group in groups]


@on_both
def test_sources(ort, folder):
    for source in (str(DIGITS), DIGITS, DIGITS.read_bytes()):
        session = ort.InferenceSession(source)
        yield ports(session), session.run(None, {"image": np.load(DIGIT)})[0].round(4)
    (folder / "text.onnx").write_text("this is no model")
    for source in (folder / "missing.onnx", folder / "text.onnx", b"this is no model", 7):
        yield outcome(ort.InferenceSession, source)
    for node in (
        "Add(x, nothing)",
        "Unheard(x)",
        "Add(x, i)",
        "Relu<odd = 1>(x)",
        "MatMul(x, x, x)",
    ):
        graph = f"(float[1] x, int64[1] i) => (float[1] y) {{ y = {node} }}"
        yield outcome(session_of, ort, graph)


@on_both
def test_ports(ort, _):
    yield ports(session_of(ort, AFFINE))
    yield str(session_of(ort, AFFINE).get_inputs()[0])
    for dtype in ("double", "float16", "bfloat16", "bool", "uint8", "int64", "float8e4m3fn"):
        yield ports(session_of(ort, f"({dtype} x) => ({dtype} y) {{ y = Identity(x) }}"))
    yield ports(session_of(ort, "(float[4] x) => (int64[1,2] y) { y = NonZero(x) }"))
    model = parsed("(float[n,t,4] a, float[t,1] b, float[] c) => (float[] y, float[] z) {}")
    model.graph.node.append(onnx.helper.make_node("Add", "ab", "y"))
    model.graph.node.append(onnx.helper.make_node("Neg", "c", "z"))
    yield ports(ort.InferenceSession(model.SerializeToString()))


@on_both
def test_metadata(ort, _):
    fields = "producer_name graph_name domain description graph_description version"
    model = parsed(AFFINE)
    for _ in range(2):
        metadata = ort.InferenceSession(model.SerializeToString()).get_modelmeta()
        yield [getattr(metadata, name) for name in fields.split()], metadata.custom_metadata_map
        model.producer_name, model.domain, model.model_version = "me", "org.example", 3
        model.doc_string, model.graph.doc_string = "of the model", "of the graph"
        onnx.helper.set_model_props(model, {"character": "a\n中\n \n", "empty": ""})


@on_both
def test_run(ort, _):
    run = functools.partial(outcome, session_of(ort, AFFINE).run)
    for names in (None, [], ["column"], ("column", "y", "column"), ["nothing"], "y"):
        yield run(names, FEED)
    yield run(None, {**FEED, "gain": X[1]})
    yield run(output_names=None, input_feed={"x": X.tolist(), "pick": [2]})
    yield run(None, {**FEED, "x": X[::-1, ::-1]})
    yield run(None, {**FEED, "x": X[:0]})
    yield run(None, {**FEED, "x": ort.OrtValue.ortvalue_from_numpy(X)})
    yield run(None, {"x": X})
    for wrong in (
        {"nothing": X},
        {"x": X.astype(np.float64)},
        {"x": X[0]},
        {"x": X.T},
        {"pick": np.int64([3])},
        {"x": np.array([["a"] * 3])},
    ):
        yield run(None, FEED | wrong)
    yield outcome(
        session_of(ort, "(float[n] a, float[m] b) => (float[k] y) { y = Add(a, b) }").run,
        None,
        {"a": X[0], "b": X[0, :2]},
    )


@on_both
def test_weights_that_are_listed_as_inputs(ort, _):
    model = parsed("(float[1,16] x, float[16,16] w) => (float[1,16] y) { y = MatMul(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(16, dtype="f"), "w"))
    x, w = np.ones((1, 16), "f"), np.ones((16, 16), "f")
    for model.ir_version, model.opset_import[0].version in ((8, 13), (3, 8)):
        session = ort.InferenceSession(model.SerializeToString())
        yield ports(session)
        for feed in ({"x": x, "w": w}, {"x": x}):
            yield (
                outcome(session.run, None, feed),
                outcome(session.run, None, feed, ort.RunOptions()),
            )


@on_both
def test_options(ort, _):
    for make in (ort.SessionOptions, ort.RunOptions):
        names = [n for n in dir(npurt.onnxruntime.__dict__[make.__name__]) if n[0] != "_"]
        values = [getattr(make(), name) for name in names]
        yield [getattr(value, "name", value) for value in values if not callable(value)]
        yield outcome(setattr, make(), "misspelled", 1)
    for enum in (ort.GraphOptimizationLevel, ort.ExecutionMode, ort.ExecutionOrder):
        yield {name: int(member) for name, member in enum.__members__.items()}
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.execution_mode = ort.ExecutionMode.ORT_PARALLEL
    options.intra_op_num_threads, options.enable_cpu_mem_arena = 1, False
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    yield options.get_session_config_entry("session.intra_op.allow_spinning")
    yield outcome(options.get_session_config_entry, "nothing")
    options.add_free_dimension_override_by_name("batch", 2)
    session = session_of(ort, AFFINE, sess_options=options)
    yield ports(session), session.get_session_options().intra_op_num_threads
    yield session.run(None, FEED), outcome(session.run, None, {**FEED, "x": X[:1]})


def test_options_that_change_results_are_refused():
    ort = npurt.onnxruntime
    options, value = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(X)
    for call, *arguments in (
        (options.add_session_config_entry, "session.set_denormal_as_zero", "1"),
        (options.add_initializer, "w", value),
        (options.add_external_initializers, ["w"], [value]),
        (options.add_free_dimension_override_by_denotation, "DATA_BATCH", 1),
        (options.register_custom_ops_library, "ops.so"),
    ):
        with pytest.raises(ort.capi.onnxruntime_pybind11_state.NotImplemented, match="results"):
            call(*arguments)


@on_both
def test_providers(ort, _):
    cpu = "CPUExecutionProvider"
    yield ort.get_device(), cpu in ort.get_available_providers()
    for providers in (None, [cpu], [(cpu, {"arena_extend_strategy": "kSameAsRequested"})]):
        session = session_of(ort, AFFINE, providers=providers)
        yield session.get_providers(), session.get_provider_options()
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        session = session_of(ort, AFFINE, None, ["CoreMLExecutionProvider", cpu], [{}, {}])
    yield session.get_providers(), len(warned)
    session.set_providers([cpu])
    yield session.run(None, FEED)
    yield outcome(session.set_providers, [cpu], [{}, {}]), outcome(session.set_providers, [7])


@on_both
def test_ort_values(ort, _):
    array = X.copy()
    value = ort.OrtValue.ortvalue_from_numpy(array)
    yield value.shape(), value.data_type(), value.element_type(), value.device_name()
    yield value.is_tensor(), value.has_value(), value.tensor_size_in_bytes()
    value.update_inplace(2 * X)
    yield array, value.numpy(), value.data_ptr() == array.ctypes.data
    yield outcome(value.update_inplace, X[0])
    yield ort.OrtValue.ortvalue_from_numpy(np.array(1, np.int8)).shape()
    for element_type in (np.int32, onnx.TensorProto.BOOL):
        yield ort.OrtValue.ortvalue_from_shape_and_type([2, 0], element_type).numpy()
    feed = {name: ort.OrtValue.ortvalue_from_numpy(array) for name, array in FEED.items()}
    yield [v.numpy() for v in session_of(ort, AFFINE).run_with_ort_values(["column"], feed)]


@on_both
def test_io_binding(ort, _):
    session = session_of(ort, AFFINE)
    binding, x, y = session.io_binding(), X.copy(), np.zeros_like(X)
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("column")
    yield outcome(session.run_with_iobinding, binding)
    binding.bind_cpu_input("pick", FEED["pick"])
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    for _ in range(2):
        session.run_with_iobinding(binding)
        yield binding.copy_outputs_to_cpu(), y
        yield binding.get_outputs()[1].data_ptr() == y.ctypes.data
        x += 1
    binding.clear_binding_outputs()
    yield outcome(session.run_with_iobinding, binding)
    binding.bind_ortvalue_input("gain", ort.OrtValue.ortvalue_from_numpy(X[0] * 0))
    for shape, dtype in (([2, 1], np.float32), ([1, 2], np.float32), ([2, 1], np.int32)):
        target = ort.OrtValue.ortvalue_from_numpy(np.ones(shape, dtype))
        binding.bind_ortvalue_output("column", target)
        yield outcome(session.run_with_iobinding, binding), target.numpy()
    yield outcome(binding.bind_cpu_input, "nothing", X)
    yield outcome(binding.bind_output, "y", buffer_ptr=y.ctypes.data)
    binding.clear_binding_outputs()
    binding.bind_output("nothing")
    yield outcome(session.run_with_iobinding, binding)


@on_both
def test_threads_share_a_session(ort, _):
    session = session_of(ort, AFFINE)

    def run(index):
        feed = {**FEED, "x": np.full((index % 7, 3), index, "f")}
        return session.run(None, feed | ({"gain": X[1]} if index % 3 else {}))

    with ThreadPoolExecutor(4) as pool:
        yield list(pool.map(run, range(200)))


@on_both
def test_terminate(ort, _):
    session, options = session_of(ort, ENDLESS), ort.RunOptions()
    x = np.array(0, "f")
    threading.Timer(0.05, setattr, (options, "terminate", True)).start()
    for turns in (2**62, 1):
        yield outcome(session.run, None, {"turns": np.array(turns), "x": x}, options)
    yield session.run(None, {"turns": np.array(1), "x": x})
    options.terminate = False
    yield session.run(None, {"turns": np.array(1), "x": x}, options)


@on_both
def test_run_async(ort, _):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 2
    session, done, calls = session_of(ort, AFFINE, options), threading.Event(), []
    session.run_async(["y"], FEED, lambda *given: (calls.append(given), done.set()), "data")
    assert done.wait(60)
    yield calls


@on_both
def test_inner_modules(ort, _):
    def inner(name):
        return importlib.import_module(f"{ort.__name__}.capi.{name}")

    yield inner("onnxruntime_inference_collection").InferenceSession is ort.InferenceSession
    for module in map(inner, ("onnxruntime_pybind11_state", "_pybind_state")):
        yield module.SessionOptions is ort.SessionOptions
        with pytest.raises(module.InvalidArgument) as raised:
            session_of(ort, AFFINE).run(["nothing"], FEED)
        yield str(raised.value)


@on_both
def test_zipmap_and_text_labels(ort, _):
    for dtype, kind, labels in (("string", "strings", '"dog", "ant"'), ("int64", "ints", "7, -2")):
        keys = f"classlabels_{dtype}s = [{labels}]"
        model = parsed(
            f"""(float[n,3] x) => ({dtype}[n] label, seq(map({dtype}, float[])) scores) {{
                label, z = ai.onnx.ml.LinearClassifier<classlabels_{kind} = [{labels}],
                    coefficients = [-1., 0., 0., 1., 0., 0.], intercepts = [4., 0.]>(x)
                scores = ai.onnx.ml.ZipMap<{keys}>(z)
            }}"""
        )
        model.opset_import.append(onnx.helper.make_opsetid("ai.onnx.ml", 1))
        session = ort.InferenceSession(model.SerializeToString())
        label, scores = session.run(None, {"x": X})
        yield ports(session), label, [list(row.items()) for row in scores]
        yield session.get_modelmeta().custom_metadata_map


@on_both
def test_none_leaves_an_input_out(ort, _):
    run = functools.partial(outcome, session_of(ort, AFFINE).run, None)
    yield run(FEED | {"gain": None, "nothing": None})
    yield isinstance(run(FEED | {"x": None}), Raised)


@on_both
def test_one_element_for_a_scalar(ort, _):
    session = session_of(ort, "(float[2,3] x, float k) => (float[2,3] y) { y = Mul(x, k) }")
    for k in ([2], np.float32([3]), np.float32([[4]])):
        yield session.run(None, {"x": X, "k": k})
    yield outcome(session.run, None, {"x": X, "k": np.int64([3])})


@on_both
def test_large_integers_in_lists_stay_exact(ort, _):
    for dtype, x in (("uint64", [2**63 + 1, 1]), ("int64", [2**53 + 1, 1.0])):
        session = session_of(ort, f"({dtype}[2] x) => ({dtype}[2] y) {{ y = Identity(x) }}")
        yield session.run(None, {"x": x})


@on_both
def test_providers_that_cannot_be_used_give_the_cpu(ort, _):
    cpu, cuda = "CPUExecutionProvider", "CUDAExecutionProvider"
    for providers, options in (
        ([cpu], []),
        ([cpu], {"key": "value"}),
        ([cuda, cpu], [{"device_id": 0}]),
        ([(cpu, None)], None),
        ([(cuda, {"device_id": 99}), cpu], None),
    ):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield session_of(ort, AFFINE, None, providers, options).get_providers()
    yield outcome(session_of, ort, AFFINE, None, [cpu], [], enable_fallback=0)


@on_both
def test_properties_do_not_pass_for_npurts_own(ort, _):
    model = parsed(AFFINE)
    own = {"onnx.version": "new", "onnx.shape.y": "{", "form.y": "zipmap", "labels.y": "[7,8,9]"}
    onnx.helper.set_model_props(model, {f"npurt.{key}": text for key, text in own.items()})
    session = ort.InferenceSession(model.SerializeToString())
    yield ports(session), session.get_modelmeta().version, session.run(None, FEED)


def test_external_data_is_not_taken_from_another_folder_than_the_one_named(tmp_path):
    ort, key = npurt.onnxruntime, "session.model_external_initializers_file_folder_path"
    onnx.save(parsed(AFFINE), path := tmp_path / "m.onnx")
    options = ort.SessionOptions()
    options.add_session_config_entry(key, str(tmp_path))
    assert ort.InferenceSession(path, options).run(["column"], FEED)[0].tolist() == [[4], [10]]
    options.add_session_config_entry(key, str(tmp_path / "other"))
    with pytest.raises(ort.capi.onnxruntime_pybind11_state.NotImplemented, match=key):
        ort.InferenceSession(path, options)
