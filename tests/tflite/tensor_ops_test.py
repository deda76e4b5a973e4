"""TFLite's elementwise ops, reductions and moves, against LiteRT."""

import numpy as np
import pytest
from tflite_case import (
    RELU6,
    RELU_N1_TO_1,
    Model,
    by_litert,
    by_npurt,
    check,
    check_op,
    f32,
    floats,
    i32,
    whole,
)

IMAGE = floats(2, 5, 6, 3)
OTHER = floats(2, 5, 6, 3, seed=1)
NUMBERS = i32([7, -7, 7, -7, 6, 0, -1, 2**31 - 1])
DIVISORS = i32([2, 2, -2, -2, 3, 5, 4, -3])


@pytest.mark.parametrize(
    "name",
    [
        *(
            "ABS",
            "CEIL",
            "COS",
            "ELU",
            "EXP",
            "FLOOR",
            "HARD_SWISH",
            "LOG_SOFTMAX",
            "LOGISTIC",
            "NEG",
        ),
        *("RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1", "ROUND", "SIGN", "SIN", "SQUARE", "TANH"),
        "ZEROS_LIKE",
    ],
)
def test_functions(name):
    check_op(name, [np.round(IMAGE * 16) / 4])


@pytest.mark.parametrize("name", ["LOG", "RSQRT", "SQRT"])
def test_functions_of_positive_numbers(name):
    check_op(name, [np.abs(IMAGE)])


def test_the_sign_of_nan_is_nan():
    check_op("SIGN", [f32([np.nan, -np.inf, 0])])


def test_functions_with_options():
    check_op("LEAKY_RELU", [IMAGE], "LeakyRelu", alpha=0.3)
    check_op("SOFTMAX", [IMAGE], "Softmax", beta=0.7)
    check_op("FAKE_QUANT", [IMAGE], "FakeQuant", min=-1.1, max=1.7, numBits=5)
    check_op("L2_NORMALIZATION", [IMAGE * (OTHER > 0)], "L2Norm")
    for approximate in (False, True):
        check_op("GELU", [IMAGE], "Gelu", approximate=approximate)


@pytest.mark.parametrize("name", ["ADD", "SUB", "MUL", "DIV"])
@pytest.mark.parametrize("other", [OTHER, floats(3), floats(6, 1), floats(2, 1, 1, 3), f32(2.5)])
def test_arithmetic_broadcasts(name, other):
    check_op(name, [IMAGE, other], name.title(), inputs=2, fusedActivationFunction=RELU6)
    check_op(name, [other, IMAGE], name.title(), inputs=[1], fusedActivationFunction=RELU_N1_TO_1)


def test_an_image_broadcasts_to_more_axes():
    check_op("ADD", [IMAGE, floats(4, 1, 1, 1, 3)], "Add", inputs=2)


@pytest.mark.parametrize(
    "name", ["MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE", "FLOOR_DIV", "FLOOR_MOD"]
)
def test_binary_functions(name):
    check_op(name, [IMAGE, OTHER], inputs=2)
    check_op(name, [NUMBERS[:-1], DIVISORS[:-1]], inputs=2)


def test_other_binary_functions():
    check_op("POW", [np.abs(IMAGE), OTHER], inputs=2)
    check_op("PRELU", [IMAGE, floats(1, 1, 3)])
    check_op("ADD_N", [IMAGE, OTHER, IMAGE], inputs=3)
    check_op("DIV", [NUMBERS, DIVISORS], "Div", inputs=2)
    check_op("BITWISE_XOR", [NUMBERS, DIVISORS], inputs=2)
    check_op("RIGHT_SHIFT", [NUMBERS, i32([1, 1, 40, 40, -1, 0, 3, 30])], inputs=2)
    y, x = np.meshgrid(*[f32([-np.inf, -2, -0.5, -0.0, 0, 0.5, 2, np.inf])] * 2)
    check_op("ATAN2", [y, x], inputs=2)


@pytest.mark.parametrize(
    "name", ["EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"]
)
def test_comparisons(name):
    check_op(name, [np.round(IMAGE), np.round(OTHER)], dtypes=[bool], inputs=2)


def test_logic():
    check_op("LOGICAL_NOT", [IMAGE > 0])
    for name in ("LOGICAL_AND", "LOGICAL_OR"):
        check_op(name, [IMAGE > 0, OTHER > 0], inputs=2)
    for name in ("REDUCE_ALL", "REDUCE_ANY"):
        check_op(name, [IMAGE > 0, i32([3])], "Reducer")
    for name, cond in [
        ("SELECT", IMAGE > 0),
        ("SELECT", np.array([True, False])),
        ("SELECT_V2", floats(6, 1) > 0),
    ]:
        check_op(name, [cond, IMAGE, OTHER], dtypes=[np.float32], inputs=3)


def test_casts():
    for dtype in (np.int32, np.int64, bool):
        check_op("CAST", [IMAGE * 3], dtypes=[dtype])
    check_op("CAST", [NUMBERS], dtypes=[np.float32])
    check_op("BITCAST", [NUMBERS], dtypes=[np.uint32])


@pytest.mark.parametrize("name", ["MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD"])
@pytest.mark.parametrize("axes", [[1, 2], [-1], [1], [0, 2], [2, 3, 2], [0], []])
def test_reductions(name, axes):
    for keep in (False, True):
        check_op(name, [IMAGE, i32(axes)], "Reducer", keepDims=keep)


def test_mean_of_integers():
    check_op("MEAN", [whole(np.int32, 4, 5, low=-20, high=20), i32([1])], "Reducer")


@pytest.mark.parametrize("axis", [0, 1, 2, -1])
def test_along_an_axis(axis):
    check_op("ARG_MAX", [np.round(IMAGE), i32(axis)], "ArgMax", [np.int32], outputType=2)
    check_op("ARG_MIN", [np.round(IMAGE), i32(axis)], "ArgMin", [np.int64], outputType=4)
    check_op("CUMSUM", [IMAGE, i32(axis)], "Cumsum", exclusive=axis > 0, reverse=axis % 2 == 1)
    check_op("CONCATENATION", [IMAGE, OTHER, IMAGE], "Concatenation", inputs=2, axis=axis)
    check_op("PACK", [IMAGE, OTHER], "Pack", inputs=2, valuesCount=2, axis=axis)
    check_op("EXPAND_DIMS", [IMAGE, i32(axis)])
    check_op("REVERSE_V2", [IMAGE, i32([axis])])
    check_op("GATHER", [IMAGE, i32([[1, 0], [1, 1]])], "Gather", inputs=2, axis=axis)
    check_op(
        "ONE_HOT",
        [i32([[1, -1, 3], [0, 2, 9]]), i32(4), f32(5), f32(-1)],
        "OneHot",
        [np.float32],
        axis=axis,
    )
    count = IMAGE.shape[axis]
    check_op("UNPACK", [IMAGE], "Unpack", [np.float32] * count, num=count, axis=axis)
    check_op("SPLIT", [i32(axis), IMAGE], "Split", [np.float32] * count, [1], numSplits=count)
    check_op("SPLIT_V", [IMAGE, i32([-1, 1]), i32(axis)], "SplitV", [np.float32] * 2, numSplits=2)


def test_shapes():
    check_op("SHAPE", [IMAGE], "Shape", [np.int32], outType=2)
    check_op("RANK", [IMAGE], dtypes=[np.int32])
    for inputs in (1, 2):
        check_op("RESHAPE", [IMAGE, i32([4, -1, 3])], inputs=inputs)
        check_op("TILE", [IMAGE, i32([1, 2, 1, 3])], inputs=inputs)
        check_op("BROADCAST_TO", [floats(3, 1), i32([2, 3, 4])], inputs=inputs)
        check_op("FILL", [i32([2, 3]), f32(1.5)], dtypes=[np.float32], inputs=inputs)
    check_op("RESHAPE", [IMAGE], "Reshape", newShape=[-1, 9])
    check_op("SQUEEZE", [floats(1, 3, 1, 2)], "Squeeze", squeezeDims=[-2, 2])
    check_op("SQUEEZE", [floats(1, 3, 1, 2)], "Squeeze", may_be_open=False)
    check_op("TRANSPOSE", [IMAGE, i32([2, 0, -1, 1])])
    check_op("BROADCAST_ARGS", [i32([4, 1]), i32([2, 1, 3])], inputs=2, may_be_open=False)
    check_op("RANGE", [i32(9), i32(-3), i32(-4)], inputs=3)
    check_op("RANGE", [f32(0.5), f32(3), f32(0.75)], inputs=3)


@pytest.mark.parametrize(
    "pads", [[[0, 0], [1, 2], [2, 0], [0, 0]], [[1, 0], [0, 0], [0, 1], [2, 1]]]
)
@pytest.mark.parametrize("inputs", [1, 2])
def test_pads(pads, inputs):
    check_op("PAD", [IMAGE, i32(pads)], inputs=inputs)
    check_op("PADV2", [IMAGE, i32(pads), f32(-3)], inputs=inputs)
    for mode in (0, 1):
        check_op("MIRROR_PAD", [IMAGE, i32(pads)], "MirrorPad", inputs=inputs, mode=mode)


def test_blocks():
    check_op("SPACE_TO_BATCH_ND", [IMAGE, i32([2, 3]), i32([[1, 0], [1, 2]])])
    check_op("SPACE_TO_BATCH_ND", [floats(2, 7, 3), i32([4]), i32([[1, 0]])])
    check_op("BATCH_TO_SPACE_ND", [floats(12, 2, 3, 2), i32([2, 3]), i32([[1, 0], [1, 2]])])
    check_op("SPACE_TO_DEPTH", [floats(2, 4, 6, 3)], "SpaceToDepth", blockSize=2)
    check_op("DEPTH_TO_SPACE", [floats(2, 2, 3, 12)], "DepthToSpace", blockSize=2)


@pytest.mark.parametrize(
    ("begin", "end", "steps", "masks"),
    [
        ([0, 1, -4, 0], [2, 4, 100, 2], [1, 2, 1, 1], {}),
        ([1, 4, -1], [0, -9, 0], [1, -2, -1], {"endMask": 5, "beginMask": 1}),
        ([-1, 2, 1, 0], [0, 3, 5, 0], [1, 1, 1, 1], {"shrinkAxisMask": 3, "endMask": 8}),
        ([0, 1], [0, 3], [1, 1], {"ellipsisMask": 1}),
        ([0, 0, 2, 1], [1, 0, 3, 4], [1, 1, 1, 1], {"newAxisMask": 2, "shrinkAxisMask": 4}),
    ],
)
@pytest.mark.parametrize("inputs", [1, 3])
def test_strided_slice(begin, end, steps, masks, inputs):
    check_op(
        "STRIDED_SLICE",
        [IMAGE, i32(begin), i32(end), i32(steps)],
        "StridedSlice",
        inputs=inputs,
        **masks,
    )


def test_indexing():
    bounds = [i32([0, 1, 2, 1]), i32([1, 3, 2, 2]), i32([1, 1, 1, 1])]
    check_op("STRIDED_SLICE", [IMAGE, *bounds], "StridedSlice", offset=True)
    for begin in (-2, -3):
        bounds = [i32([begin]), i32([0]), i32([-1])]
        check_op("STRIDED_SLICE", [IMAGE, *bounds], "StridedSlice", endMask=1)
    check_op("STRIDED_SLICE", [IMAGE, i32([0, 3]), i32([2, 1]), i32([1, 1])], "StridedSlice")
    for inputs in (1, 3):
        check_op("SLICE", [IMAGE, i32([1, 0, 2, 1]), i32([1, -1, 3, -1])], inputs=inputs)
    for axis in (1, 2):
        indices = whole(np.int32, 2, 4, low=0, high=4)
        check_op("GATHER", [IMAGE, indices], "Gather", inputs=2, axis=axis, batchDims=1)
    check_op("GATHER_ND", [IMAGE, i32([[1, 4], [0, 2]])], inputs=2)
    check_op(
        "SCATTER_ND",
        [i32([[1], [3], [1]]), floats(3, 2), i32([4, 2])],
        dtypes=[np.float32],
        inputs=2,
    )
    check_op(
        "SPARSE_TO_DENSE",
        [i32([[0, 1], [2, 0]]), i32([3, 2]), f32([4, 5]), f32(-1)],
        "SparseToDense",
        [np.float32],
    )
    check_op("DYNAMIC_UPDATE_SLICE", [IMAGE, floats(1, 2, 3, 3), i32([1, 4, -2, 0])], inputs=3)
    check_op(
        "REVERSE_SEQUENCE", [IMAGE, i32([4, 0])], "ReverseSequence", inputs=2, seqDim=2, batchDim=0
    )
    check_op("WHERE", [IMAGE > 1], dtypes=[np.int64])
    check_op("UNIQUE", [NUMBERS], "Unique", [np.int32, np.int32])
    check_op("TOPK_V2", [np.round(IMAGE), i32(2)], dtypes=[np.float32, np.int32], inputs=2)
    check_op("SEGMENT_SUM", [floats(5, 2), i32([0, 0, 1, 2, 2])], inputs=2)
    for kind in ("SUM", "PROD", "MAX", "MIN"):
        check_op(
            f"UNSORTED_SEGMENT_{kind}", [floats(5, 2), i32([2, -1, 0, 2, 0]), i32(4)], inputs=2
        )


@pytest.mark.parametrize("lengths", [[1, 16], [4, 8], [8, 32]])
def test_spectrum(lengths):
    model = Model()
    spectrum = model.op(
        "RFFT2D", [model.input(floats(3, 5, 12)), i32(lengths)], outputs=[model.tensor("complex64")]
    )
    flat = model.op("RESHAPE", [spectrum, i32([3, -1])], outputs=[model.tensor("complex64")])
    check(model.gives([model.op(name, [flat]) for name in ("COMPLEX_ABS", "REAL", "IMAG")]))


@pytest.mark.parametrize("combiner", [0, 1, 2])
@pytest.mark.parametrize("item", [(3,), (3, 2)])
def test_sparse_embedding(combiner, item):
    places = i32([[0, 0, 0], [0, 0, 1], [0, 2, 0], [1, 1, 0], [1, 1, 3]])
    operands = [i32([4, 0, 6, 4, 1]), places, i32([2, 3, 4]), floats(5), floats(7, *item)]
    fields = {"dtypes": [np.float32], "inputs": [0, 1, 3], "combiner": combiner}
    check_op("EMBEDDING_LOOKUP_SPARSE", operands, "EmbeddingLookupSparse", **fields)


def test_hashtable_lookup():
    operands = [i32([12, -3, 5, 0, 12]), i32([-3, 0, 7, 12]), floats(4, 3)]
    check_op("HASHTABLE_LOOKUP", operands, dtypes=[np.float32, np.uint8])


@pytest.mark.parametrize("x", [f32([[-9, 0, 0.25], [0.5, 3, np.nan]]), i32([-2, -1, 0, 1, 3, 4])])
def test_bucketize(x):
    check_op("BUCKETIZE", [x], "Bucketize", [np.int32], boundaries=[-1, 0.5, 0.5, 3])


def test_diagonals():
    check_op("MATRIX_DIAG", [floats(2, 3)])
    for sizes in [(3, 3), (5, 3), (3, 4)]:
        check_op("MATRIX_SET_DIAG", [floats(2, *sizes), floats(2, 3)], inputs=2)


@pytest.mark.parametrize("name", ["RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL"])
def test_random_numbers_are_spread_as_litert_spreads_them(name):
    model = Model()
    draws = [model.op(name, [i32([200, 200])], "Random", seed=1, seed2=2) for _ in range(2)]
    content = model.gives(draws).serialized()
    ((own, other),), ((theirs, _),) = by_npurt(content, [[]]), by_litert(content, [[]])
    assert (own.shape, own.dtype) == (theirs.shape, theirs.dtype)
    shares = np.linspace(0.1, 0.9, 9)
    np.testing.assert_allclose(np.quantile(own, shares), np.quantile(theirs, shares), atol=0.06)
    assert abs(np.corrcoef(own.ravel(), other.ravel())[0, 1]) < 0.03


def test_parameters_may_be_computed_from_constants():
    model = Model()

    def computed(numbers):
        doubled = model.op("ADD", [f32(numbers), f32(numbers)], "Add")
        halved = model.op("MUL", [doubled, f32(0.5)], "Mul")
        return model.op("CAST", [halved], outputs=[model.tensor(np.int32, np.shape(numbers))])

    x = model.image(floats(2, 4, 6, 3))
    x = model.op("PAD", [x, computed([[0, 0], [1, 1], [0, 2], [0, 0]])])
    x = model.op("REVERSE_V2", [x, computed([2])])
    x = model.op("TRANSPOSE", [x, computed([0, 2, 1, 3])])
    x = model.op("MEAN", [x, computed([1])], "Reducer")
    check(model.gives(model.op("EXPAND_DIMS", [x, computed(1)])))
