"""Integer arithmetic, softmax, norms and pools, at the sizes that real models give them."""

import numpy as np

from bench.lib.single_op import Operand, SingleOp, normal

SIGNED: list[type[np.integer]] = [np.int8, np.int16, np.int32, np.int64]
UNSIGNED: list[type[np.integer]] = [np.uint8, np.uint16, np.uint32, np.uint64]
ALL = SIGNED + UNSIGNED
# A frame of 480 x 640, or the relative positions of 550 tokens.
SHAPE = (480, 640)


def between(low: int, high: int, dtype: type[np.integer], *shape: int) -> Operand:
    return lambda rng: rng.integers(low, high, shape).astype(dtype)


def levels(dtype: type[np.integer], *shape: int) -> Operand:
    """None is 0, by which ONNX Runtime cannot divide."""
    return between(1, 100, dtype, *(shape or SHAPE))


def name(dtype: type[np.integer]) -> str:
    return np.dtype(dtype).name


def binary(op: str, dtypes: list[type[np.integer]]) -> list[SingleOp]:
    return [SingleOp(op, name(dtype), [levels(dtype), levels(dtype)]) for dtype in dtypes]


def by_number(op: str, dtypes: list[type[np.integer]], **attributes: str) -> list[SingleOp]:
    return [
        SingleOp(op, f"{name(dtype)} by 3", [levels(dtype), np.array(3, dtype)], attributes)
        for dtype in dtypes
    ]


def along(op: str, dtypes: list[type[np.integer]]) -> list[SingleOp]:
    return [
        SingleOp(op, f"{name(dtype)}, axis {axis}", [levels(dtype), np.array([axis])])
        for dtype in dtypes
        for axis in (0, 1)
    ]


def where(dtype: type[np.integer]) -> SingleOp:
    operands: list[Operand] = [lambda rng: rng.random(SHAPE) < 0.5, levels(dtype), levels(dtype)]
    return SingleOp("Where", name(dtype), operands)


def norm(rows: int, width: int) -> SingleOp:
    weights = np.linspace(0.5, 1.5, width, dtype=np.float32)
    return SingleOp(
        "LayerNormalization", f"{rows} x {width}", [normal(rows, width), weights, weights]
    )


def pool(op: str, side: int, stride: int, *shape: int) -> SingleOp:
    window = {"kernel_shape": [side] * 2, "strides": [stride] * 2, "pads": [(side - 1) // 2] * 4}
    label = f"{side} x {side} by {stride} of {shape[1]} open channels of {shape[2]} x {shape[3]}"
    return SingleOp(op, label, [normal(*shape)], window, open_axes=(1,))


CASES = [
    *binary("Add", ALL),
    *binary("Mul", SIGNED),
    *binary("Div", [np.uint8, np.int16, np.int32, np.int64]),
    *binary("Max", [np.uint8, np.int32, np.int64, np.uint64]),
    *binary("Less", [np.uint8, np.int32, np.int64]),
    *binary("Equal", [np.int32, np.int64]),
    *binary("BitwiseXor", [np.uint8, np.int64]),
    *by_number("Sub", [np.uint8, np.int64]),
    *by_number("Div", [np.int32, np.int64]),
    *by_number("Mod", [np.uint8, np.int32, np.int64]),
    *by_number("BitShift", [np.uint8, np.uint32, np.uint64], direction="RIGHT"),
    *(where(dtype) for dtype in (np.uint8, np.int32, np.int64)),
    *(
        SingleOp(op, name(t), [between(-99, 99, t, *SHAPE)])
        for op in ("Abs", "Sign")
        for t in SIGNED
    ),
    *(
        SingleOp("Clip", name(t), [levels(t), np.array(10, t), np.array(60, t)])
        for t in (np.uint8, np.int64)
    ),
    *along("ReduceSum", [np.int32, np.int64]),
    *along("ReduceMax", [np.uint8, np.int64]),
    SingleOp("Cast", "int64 to float32", [levels(np.int64)], {"to": 1}),
    SingleOp("Cast", "int64 to int32", [levels(np.int64)], {"to": 6}),
    SingleOp("Cast", "float32 to int64", [normal(*SHAPE)], {"to": 7}),
    SingleOp("Softmax", "1000 classes", [normal(1, 1000)]),
    SingleOp("Softmax", "a vocabulary of 151936", [normal(1, 151936)]),
    SingleOp("Softmax", "6625 characters, 80 rows", [normal(80, 6625)]),
    SingleOp("Softmax", "4096 x 1024", [normal(4096, 1024)]),
    SingleOp("Softmax", "12 heads of 197 tokens", [normal(12, 197, 197)]),
    SingleOp("Softmax", "192 windows of 49 tokens", [normal(192, 49, 49)]),
    SingleOp("Softmax", "192 windows of 64 tokens", [normal(192, 64, 64)]),
    SingleOp("Softmax", "12 sampling points, 2400 rows", [normal(2400, 12)]),
    SingleOp("Softmax", "16 bins down 33600 columns", [normal(1, 16, 4, 8400)], {"axis": 1}),
    SingleOp("Softmax", "21 channels of 256 x 256", [normal(1, 21, 256, 256)], {"axis": 1}),
    SingleOp("LogSoftmax", "a vocabulary of 51865, 5 rows", [normal(5, 51865)]),
    SingleOp("LogSoftmax", "32 characters, 500 rows", [normal(500, 32)]),
    norm(16384, 32),
    norm(3136, 96),
    norm(197, 384),
    norm(128, 768),
    pool("MaxPool", 3, 2, 1, 64, 112, 112),
    pool("MaxPool", 5, 1, 1, 1, 480, 640),
    pool("AveragePool", 2, 2, 1, 128, 56, 56),
    pool("AveragePool", 3, 1, 1, 64, 56, 56),
    SingleOp(
        "GlobalAveragePool", "1280 open channels of 7 x 7", [normal(1, 1280, 7, 7)], open_axes=(1,)
    ),
]
