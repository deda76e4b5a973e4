"""Half types on large and tiny numbers: nothing leaves the range where float32 would not.

The expected values are ONNX Runtime's for the same model and the same numbers in float32.
"""

import re

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import npurt

# With the relative size of a rounding.
HALVES = {np.float16: 2.0**-11, ml_dtypes.bfloat16: 2.0**-8}
WAYS = {
    "fused": {},
    "unfused": {"fusion": False},
    "reference": {"device": "reference"},
    "device": {"device": "test"},
}
MAGNITUDES = 2e4, 300, 1, 2e-4, 1e-6

# Inputs and weights by name, with their shapes. These take each of the magnitudes.
INPUTS = {"x": (4, 64), "z": (4, 64), "q": (1, 8, 16), "h": (1, 2, 8, 8), "image": (1, 16, 8, 8)}
WEIGHTS = {"large": (64, 8), "filters": (16, 16, 3, 3)}
# These stay near 1.
PLAIN = {"w": (64, 8), "g": (64,), "c": (16,), "table": (8, 4), "qkv": (16, 48), "b": (48,)}
INTEGERS = {
    "last": [-1],
    "two": [2],
    "flat": [2, 128],
    "rows": [[0], [0], [0], [1]],
    "seen": np.int32([[1, 1, 1, 0, 0, 0, 0, 0]]),
    "unseen": np.int32([[0] * 8]),
    "positions": [list(range(8))],
    "labels": [0, 5, 9, 63],
    "one": np.int64(1),
}

UNARY = """Softplus Softsign Sigmoid Tanh Elu Selu HardSigmoid HardSwish Mish Gelu LeakyRelu Erf
    Softmax LogSoftmax LpNormalization ms.FastGelu ms.QuickGelu ms.Gelu"""
REDUCTIONS = "Mean L1 L2 LogSumExp Sum SumSquare"
CASES = [
    *(f"y = {op}(x)" for op in UNARY.split()),
    *(f"y = Reduce{op}(x, last)" for op in REDUCTIONS.split()),
    "a = Abs(x) y = ReduceLogSum(a, last)",
    "a = Abs(x) y = Mean(a, a, a, a)",
    "a = Abs(x) n = Neg(a) y = Sum(a, a, a, n, n)",
    "y = Gemm<alpha = 1e-9>(x, large)",
    "y = Gemm<alpha = 1e9>(x, large)",
    "y = ms.FusedMatMul<alpha = 1e-6>(x, large)",
    'y = Einsum<equation = "ij,ij,kj->ik">(x, z, x)',
    "y = LeakyRelu<alpha = 1e-9>(x)",
    "y = LayerNormalization<epsilon = 1e-12>(x, g, g)",
    "y = RMSNormalization<epsilon = 1e-12>(x, g)",
    "y = ms.SkipLayerNormalization(q, q, c, c)",
    "y = ms.SkipSimplifiedLayerNormalization(q, q, c)",
    "y = InstanceNormalization<epsilon = 1e-12>(image, c, c)",
    "y = GroupNormalization<num_groups = 2>(image, c, c)",
    "v = Abs(c) y = BatchNormalization(image, c, c, c, v)",
    "y = LRN<size = 3>(image)",
    "a = Abs(image) y = GlobalAveragePool(a)",
    "a = Abs(image) y = AveragePool<kernel_shape = [4, 4]>(a)",
    "y = LpPool<kernel_shape = [4, 4]>(image)",
    "y = Attention<is_causal = 1>(h, h, h)",
    "y = Attention<scale = 1e-9>(h, h, h)",
    "y = ms.MultiHeadAttention<num_heads = 2, mask_filter_value = -1e9>(q, q, q, , seen)",
    "y = ms.MultiHeadAttention<num_heads = 2, mask_filter_value = -3e38>(q, q, q, , unseen)",
    "y = ms.Attention<num_heads = 2, scale = 1e-7>(q, qkv, b)",
    "y = RotaryEmbedding(h, table, table, positions)",
    "y = SoftmaxCrossEntropyLoss(x, labels)",
    # Between ops.
    "m = ReduceMean(x, last) d = Sub(x, m) s = Mul(d, d) v = ReduceMean(s, last) r = Sqrt(v)"
    " y = Div(d, r)",
    "s = Mul(x, x) t = Reshape(s, flat) v = ReduceSum(t, last) y = Sqrt(v)",
    "s = Mul(x, x) t = CumSum(s, one) y = Sqrt(t)",
    "s = Mul(x, x) t = Concat<axis = 1>(s, z) a = Abs(t) y = Sqrt(a)",
    "s = Mul(x, x) t, i = TopK(s, two) y = Sqrt(t)",
    's = Mul(x, x) a = Abs(x) t = ScatterND<reduction = "add">(a, rows, s) y = Sqrt(t)',
    "s = Mul(x, x) f = Cast<to = 1>(s) r = Sqrt(f) y = CastLike(r, x)",
    "f = Cast<to = 1>(x) s = Mul(f, f) t = CastLike(s, x) y = Sqrt(t)",
    "a = Tanh(x) t = Add(a, a) s = Exp(t) u = Add(s, s) f = Cast<to = 1>(u) p = Softmax(f)"
    " r = CastLike(p, x) y = Log(r)",
    "s = Mul(x, z) p = MatMul(s, w) y = LpNormalization(p)",
    "s = Mul(large, large) r = Sqrt(s) p = MatMul(x, r) y = LpNormalization(p)",
    "n = LayerNormalization(x, g) p = MatMul(n, large) y = LpNormalization(p)",
    "p = Conv(image, filters, c) y = LpNormalization<axis = 1>(p)",
    "p = ConvTranspose(image, filters) y = LpNormalization<axis = 1>(p)",
    "s = Mul(h, h) a = Attention<scale = 0.0001>(h, h, s) y = Sqrt(a)",
]


def make_model(text, dtype, feeds, constants):
    graph = text.replace("ms.", "com.microsoft.")
    model = onnx.parser.parse_model(
        f'<ir_version: 11, opset_import: ["": 23, "com.microsoft": 1]> g () => (y) {{ {graph} }}'
    )
    code = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    for name, array in feeds.items():
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, code, array.shape))
    for name, array in constants.items():
        typed = np.asarray(array) if name in INTEGERS else array.astype(dtype)
        model.graph.initializer.append(onnx.numpy_helper.from_array(typed, name))
    return model.SerializeToString()


def by_onnxruntime(model, feeds, optimise=False):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options).run(None, feeds)[0]


def operands(text, half, magnitude):
    """The inputs and the constants that the text names."""
    random, words = np.random.default_rng(0), set(re.findall(r"\w+", text))

    def draw(shapes, size):
        used = {name: shape for name, shape in shapes.items() if name in words}
        return {name: (random.uniform(-size, size, used[name])).astype(half) for name in used}

    integers = {name: numbers for name, numbers in INTEGERS.items() if name in words}
    return draw(INPUTS, 2 * magnitude), draw(WEIGHTS, magnitude) | draw(PLAIN, 1) | integers


@pytest.mark.parametrize("half", HALVES)
@pytest.mark.parametrize("text", CASES)
def test_results_in_range_agree_with_float32(text, half):
    limits, compared = ml_dtypes.finfo(half), 0
    for magnitude in MAGNITUDES:
        feeds, constants = operands(text, half, magnitude)
        wide = {name: array.astype(np.float32) for name, array in feeds.items()}
        expected = by_onnxruntime(make_model(text, np.float32, feeds, constants), wide)
        in_range = np.abs(expected) < 0.99 * float(limits.max)
        if not in_range.any():
            continue
        compared += 1
        # ONNX Runtime's functions have an absolute error near 0.
        floor = 1e-6 if text[4:-3] in UNARY.split() else float(limits.smallest_subnormal)
        tolerance = 4 * HALVES[half] * np.abs(expected[in_range]).max() + floor
        model = make_model(text, half, feeds, constants)
        for way, options in WAYS.items():
            [actual] = npurt.load(model, threads=1, **options).run(**feeds)
            assert actual.dtype == half
            actual, label = actual.astype(np.float32), f"{way}, magnitude {magnitude}"
            assert_allclose(actual[in_range], expected[in_range], 0, tolerance, err_msg=label)
    assert compared


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    "text",
    [
        "s = Mul(x, x) y = IsInf(s)",
        "f = Cast<to = 1>(x) s = Mul(f, f) t = Cast<to = 10>(s) y = Cast<to = 1>(t)",
        "f = Cast<to = 1>(x) s = Mul(f, f) y = Cast<to = 10>(s)",
        "y = Mul(x, x)",
        "s = Mul(x, x) y = Clip(s)",
        "s = Mul(x, x) n = Neg(s) t = ReduceMax<keepdims = 0>(x) y = Clip(n, , t)",
        "s = Mul(x, x) t = Clip(s) y = Reshape(t, flat)",
        "s = Mul(x, x) t = Clip(s) f = Cast<to = 1>(t) y = ReduceMax(f)",
        "s = Mul(x, x) t = Clip(s) y = Sqrt(t)",
    ],
)
def test_float16_rounds_where_onnxruntime_does(text, way):
    feeds, constants = operands(text, np.float16, 300)
    model = make_model(text, np.float16, feeds, constants)
    [actual] = npurt.load(model, **WAYS[way]).run(**feeds)
    assert_array_equal(actual, by_onnxruntime(model, feeds))


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    "text",
    [
        "c = Constant<value_float = 1e-12>() k = CastLike(c, x) m = Max(x, k) y = Div(x, m)",
        "c = Constant<value_float = -1e9>() k = CastLike(c, x) m = Mul(x, k) y = Softmax(m)",
        "c = Constant<value_float = 0.1>() k = Cast<to = 10>(c) y = Equal(x, k)",
        "c = Constant<value_ints = [2049, 4099, 9001]>() i = Cast<to = 7>(x) p = Add(c, i)"
        " k = Cast<to = 10>(p) y = Cos(k)",
        "c = Constant<value_float = 5000.1>() f = Cast<to = 1>(x) s = Add(f, c)"
        " k = Cast<to = 10>(s) m = ReduceMin(k) y = Sub(k, m)",
    ],
)
def test_casts_to_float16_are_dropped_where_onnxruntime_drops_them(text, way):
    feeds = {"x": np.float16([0, 1, 0.1])}
    model = make_model(text, np.float16, feeds, {})
    [actual] = npurt.load(model, **WAYS[way]).run(**feeds)
    assert_allclose(actual, by_onnxruntime(model, feeds, optimise=True), 1e-3, equal_nan=False)


def test_a_cast_of_random_numbers_is_dropped_too():
    text = "u = RandomNormal<shape = [1], mean = 1e6>() k = Cast<to = 10>(u) y = Sqrt(k)"
    [y] = npurt.load(make_model(text, np.float16, {}, {})).run()
    assert_array_equal(y, [1000])


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [
        (np.float16, 1, 2),
        (np.float16, -101, -100),
        (ml_dtypes.bfloat16, 1, 2),
        (np.float32, 2**20, 2**20 + 1),
        (np.float64, 2**50, 2**50 + 2**27),
    ],
)
def test_uniform_numbers_stay_below_their_upper_bound(dtype, low, high):
    feeds = {"x": np.zeros(20000, dtype)}
    text = f"y = RandomUniformLike<low = {low}.0, high = {high}.0, seed = 1.0>(x)"
    [y] = npurt.load(make_model(text, dtype, feeds, {})).run(**feeds)
    shares = (y.astype(np.float64) - low) / (high - low)
    assert 0 <= shares.min() < 0.01
    assert 0.87 < shares.max() < 1
