"""TFLite's convolutions, pools, products and resizing, in floats and quantized, against LiteRT."""

import itertools

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from tflite_case import (
    REFERENCE,
    RELU,
    RELU6,
    SAME,
    VALID,
    XNNPACK,
    Model,
    check,
    check_op,
    f32,
    floats,
    i32,
    whole,
)

IMAGE = floats(2, 9, 8, 4)
WINDOWS = [
    {"padding": padding, "strideH": down, "strideW": across}
    for padding, (down, across) in itertools.product([SAME, VALID], [(1, 1), (2, 3)])
]


@pytest.mark.parametrize("window", WINDOWS)
def test_convolutions(window):
    more = {**window, "dilationHFactor": 2, "fusedActivationFunction": RELU6}
    for depth in (4, 2):
        check_op("CONV_2D", [IMAGE, floats(6, 3, 2, depth), floats(6)], "Conv2D", **more)
    for times in (1, 2):
        weights = [floats(1, 3, 2, 4 * times), floats(4 * times)]
        check_op(
            "DEPTHWISE_CONV_2D", [IMAGE, *weights], "DepthwiseConv2D", depthMultiplier=times, **more
        )
    volume = [floats(1, 5, 6, 7, 2), floats(2, 3, 2, 2, 3), floats(3)]
    check_op("CONV_3D", volume, "Conv3D", strideD=2, dilationWFactor=2, **window)


@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize("size", [(9, 8), (10, 10)])
def test_transposed_convolution(window, size):
    reach = np.subtract(size, 1 if window["padding"] == SAME else (3, 2))
    x = floats(2, *(reach // (window["strideH"], window["strideW"]) + 1), 4)
    operands = [i32([2, *size, 5]), floats(5, 3, 2, 4), x, floats(5)]
    for inputs in ([2], [2, 0]):
        check_op("TRANSPOSE_CONV", operands, "TransposeConv", inputs=inputs, **window)


@pytest.mark.parametrize("window", WINDOWS)
def test_transposed_convolution_of_a_volume(window):
    size = (6, 9, 10)
    reach = np.subtract(size, 1 if window["padding"] == SAME else (2, 3, 3))
    x = floats(2, *(reach // (2, window["strideH"], window["strideW"]) + 1), 4)
    operands = [i32([2, *size, 5]), floats(2, 3, 2, 5, 4), x, floats(5)]
    more = {"strideD": 2, "dilationWFactor": 2, "fusedActivationFunction": RELU6}
    check_op("CONV_3D_TRANSPOSE", operands, "Conv3D", inputs=[2], **window, **more)


def test_mediapipes_transposed_convolution():
    model = Model()
    operands = [model.input(floats(1, 4, 6, 3)), floats(5, 2, 2, 3), floats(5)]
    result = model.tensor(shape=[1, 8, 12, 5])
    model.op(
        "Convolution2DTransposeBias", operands, outputs=[result], custom=i32([1, 2, 2]).tobytes()
    )
    check(model.gives(result), kernels=XNNPACK)


@pytest.mark.parametrize("name", ["AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"])
@pytest.mark.parametrize("window", WINDOWS)
def test_pools(name, window):
    for height, width in [(3, 2), (9, 8)]:
        check_op(
            name,
            [IMAGE],
            "Pool2D",
            filterHeight=height,
            filterWidth=width,
            fusedActivationFunction=RELU,
            **window,
        )


@pytest.mark.parametrize("size", [(18, 32), (4, 5), (1, 13), (39, 82)])
@pytest.mark.parametrize("flags", [{}, {"alignCorners": True}, {"halfPixelCenters": True}])
def test_resizing(size, flags):
    check_op("RESIZE_BILINEAR", [IMAGE, i32(size)], "ResizeBilinear", **flags)
    check_op("RESIZE_NEAREST_NEIGHBOR", [IMAGE, i32(size)], "ResizeNearestNeighbor", **flags)


def test_local_response_norm():
    options = {"radius": 1, "bias": 1.5, "alpha": 0.4, "beta": 0.7}
    check_op("LOCAL_RESPONSE_NORMALIZATION", [IMAGE], "LocalResponseNormalization", **options)


def test_products():
    for keeps, depth, bias in [(True, 4, floats(5)), (False, 4, None), (False, 288, floats(5))]:
        operands = [IMAGE, floats(5, depth) / 4, bias]
        check_op(
            "FULLY_CONNECTED",
            operands,
            "FullyConnected",
            keepNumDims=keeps,
            fusedActivationFunction=RELU,
        )
    for left, right, inputs in itertools.product([False, True], [False, True], [1, 2]):
        check_op(
            "BATCH_MATMUL",
            [floats(2, 1, 4, 4), floats(3, 4, 4)],
            "BatchMatMul",
            inputs=inputs,
            adjX=left,
            adjY=right,
        )
    check_op("EMBEDDING_LOOKUP", [i32([3, 0, 3]), floats(4, 6)], dtypes=[np.float32])


# The dtypes of activations, weights and biases, and the zero points of the first two.
FORMS = {
    "int8": (np.int8, np.int8, np.int32, -7, 0),
    "uint8": (np.uint8, np.uint8, np.int32, 120, 131),
    "16x8": (np.int16, np.int8, np.int64, 0, 0),
}


def grid_of(dtype, reach, zero_point):
    return reach / 2 ** (np.iinfo(dtype).bits - 1), zero_point


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("name", "options", "sizes", "axis"),
    [
        ("CONV_2D", "Conv2D", (20, 3, 3, 18), 0),
        ("DEPTHWISE_CONV_2D", "DepthwiseConv2D", (1, 3, 3, 18), 3),
        ("FULLY_CONNECTED", "FullyConnected", (20, 18), 0),
    ],
)
def test_quantized_layers(form, name, options, sizes, axis):
    dtype, weight_dtype, bias_dtype, zero_point, weight_zero_point = FORMS[form]
    model = Model()
    grid = grid_of(dtype, 1, zero_point)
    scales = np.linspace(0.002, 0.004, 1 if form == "uint8" else sizes[axis])
    operands = [
        model.input(whole(dtype, 1, 9, 8, 18), grid),
        model.constant(
            whole(weight_dtype, *sizes, low=0 if form == "uint8" else -127),
            (scales, weight_zero_point, axis),
        ),
        model.constant(whole(bias_dtype, sizes[axis], low=-9999, high=9999), (scales * grid[0], 0)),
    ]
    fields = {} if name == "FULLY_CONNECTED" else {"padding": SAME, "strideH": 2, "strideW": 1}
    result = model.tensor(dtype, grid=grid_of(dtype, 4, zero_point))
    model.op(name, operands, options, [result], fusedActivationFunction=RELU, **fields)
    check(model.gives(result), steps=1, kernels=REFERENCE)


@pytest.mark.parametrize("form", FORMS)
def test_quantized_glue(form):
    dtype, *_, zero_point, _ = FORMS[form]
    model = Model()
    grid, wider = grid_of(dtype, 2, zero_point), grid_of(dtype, 5, zero_point // 2)
    x, y = (
        model.image(whole(dtype, 1, 6, 5, 3), grid),
        model.input(whole(dtype, 1, 6, 5, 3, seed=1), wider),
    )

    def op(name, inputs, options=None, on=grid, **fields):
        return model.op(name, inputs, options, [model.tensor(dtype, grid=on)], **fields)

    window = {"padding": SAME, "strideH": 2, "strideW": 2, "filterHeight": 3, "filterWidth": 3}
    model.gives(
        op("ADD", [x, y], "Add", wider, potScaleInt16=False),
        op("MUL", [x, y], "Mul", wider),
        op("PAD", [x, i32([[0, 0], [1, 0], [0, 2], [0, 0]])]),
        op("AVERAGE_POOL_2D", [x], "Pool2D", **window),
        op("MEAN", [x, i32([1, 2])], "Reducer", wider),
        op("CONCATENATION", [x, y if form == "uint8" else x], "Concatenation", axis=3),
        op("RESIZE_BILINEAR", [x, i32([12, 10])], "ResizeBilinear"),
        op("QUANTIZE", [x], on=wider),
        op("QUANTIZE", [model.op("DEQUANTIZE", [y])]),
        model.op("GREATER", [x, y], outputs=[model.tensor(bool)]),
    )
    check(model, steps=1, kernels=REFERENCE)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_some_ops_ignore_scales(dtype):
    model = Model()
    x = model.input(whole(dtype, 1, 6, 5, 3), (0.05, 3))
    y = model.input(whole(dtype, 1, 6, 5, 3, seed=1), (0.2, 40))

    def op(name, inputs, options=None, **fields):
        return model.op(name, inputs, options, [model.tensor(dtype, grid=(0.1, 9))], **fields)

    window = {"strideH": 2, "strideW": 1, "filterHeight": 2, "filterWidth": 3}
    model.gives(
        *(
            op(f"{kind}_POOL_2D", [x], "Pool2D", fusedActivationFunction=RELU6, **window)
            for kind in ("MAX", "AVERAGE")
        ),
        op("PAD", [x, i32([[0, 0], [1, 0], [0, 2], [0, 0]])]),
        op("RESIZE_BILINEAR", [x, i32([12, 10])], "ResizeBilinear"),
        op("MAXIMUM", [x, y]),
    )
    check(model, steps=1, kernels=REFERENCE)


def test_products_of_plain_bytes_are_int32():
    check_op(
        "BATCH_MATMUL",
        [whole(np.int8, 2, 3, 9), whole(np.int8, 2, 9, 4)],
        "BatchMatMul",
        [np.int32],
        2,
    )


def test_quantized_probabilities():
    model = Model()
    x = model.input(whole(np.int8, 3, 10), (0.05, 3))
    results = [model.tensor(np.int8, grid=(1 / 256, -128)) for _ in range(2)]
    model.op("SOFTMAX", [x], "Softmax", results[:1], beta=1.0)
    model.op("LOGISTIC", [x], outputs=results[1:])
    check(model.gives(results), steps=1)


def product_with(make_weights):
    model = Model()
    return model.gives(
        model.op(
            "FULLY_CONNECTED",
            [model.input(floats(3, 8)), make_weights(model), None],
            "FullyConnected",
        )
    )


def test_narrow_weights_mean_the_numbers_that_they_stand_for():
    """LiteRT quantizes the activations too as it runs, so it is given the weights as floats."""
    levels, scales = whole(np.int8, 6, 8, low=-8, high=7), np.linspace(0.1, 0.3, 6)
    oracle = product_with(lambda _: f32(levels * scales[:, None]))
    check(product_with(lambda model: model.constant(levels, (scales, 0))), oracle=oracle)
    check(
        product_with(lambda model: model.constant(levels.view(np.uint8), (scales, 0))),
        oracle=oracle,
    )
    nibbles = (levels[:, 0::2] & 15) | (levels[:, 1::2] << 4)
    check(
        product_with(lambda model: model.constant(nibbles, (scales, 0), "int4", [6, 8])),
        oracle=oracle,
    )
    check(product_with(lambda model: model.op("DEQUANTIZE", [floats(6, 8).astype(np.float16)])))


def test_weights_in_blocks():
    levels, scales = whole(np.int8, 6, 8, low=-8, high=7), np.abs(floats(6, 2)).astype(np.float16)

    def in_blocks(model):
        index = model.constant(
            (levels[:, 0::2] & 15) | (levels[:, 1::2] << 4), None, "int4", [6, 8]
        )
        details = schema.BlockwiseQuantizationT(model.constant(scales), -1, 4)
        model.saved.tensors[index].quantization = schema.QuantizationParametersT(
            detailsType=2, details=details
        )
        return index

    check(product_with(in_blocks), oracle=product_with(lambda _: levels * f32(scales).repeat(4, 1)))


@pytest.mark.parametrize("scales", [0.1, [0.1, 0.2, 0.3, 0.4]])
def test_quantized_table(scales):
    model = Model()
    check(
        model.gives(
            model.op(
                "EMBEDDING_LOOKUP",
                [model.input(i32([3, 0, 2])), model.constant(whole(np.int8, 4, 6), (scales, 0))],
            )
        )
    )


@pytest.mark.parametrize("block", [1, 4])
def test_sparse_weights(block):
    blocks = floats(6, 8 // block, block) * (floats(6, 8 // block, 1, seed=1) > 0)
    rows, columns = np.nonzero(blocks.any(2))
    levels = [
        schema.DimensionMetadataT(0, 6),
        schema.DimensionMetadataT(
            1,
            0,
            1,
            schema.Int32VectorT(np.searchsorted(rows, range(7)).tolist()),
            3,
            schema.Uint8VectorT(columns.tolist()),
        ),
        schema.DimensionMetadataT(0, block),
    ][: 2 + (block > 1)]
    sparsity = schema.SparsityParametersT(list(range(len(levels))), [1] * (block > 1), levels)
    check(
        product_with(
            lambda model: model.op(
                "DENSIFY", [model.constant(blocks[rows, columns], shape=[6, 8], sparsity=sparsity)]
            )
        )
    )
