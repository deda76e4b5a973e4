"""Every way in which the old release stores weights: its own types, and quantised ONNX files."""

import itertools
import logging
import tempfile
from pathlib import Path

import ml_dtypes
import networks
from model_case import floats, np, onnx
from networks import codes, model_of, scales
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType
from stored_files import Case, name_of

WEIGHTS = [
    *("f32", "f16", "bf16", "mxfp8", "mxfp4"),
    *("int8", "int8 --full-range", "int8 --group-size 0", "int8 --group-size 32"),
    *("int4", "int4 --group-size 0", "int4 --group-size 8", "int4 --group-size 64"),
]
NETWORKS = networks.convolutional, networks.perceptron, networks.language_model


def by_the_converter():
    for network in NETWORKS:
        yield Case(name_of(network.__name__, "unrewritten"), *network(), ["--no-rewrite"])
        for weights in WEIGHTS:
            flags = ["--weights", *weights.split()]
            yield Case(name_of(network.__name__, weights), *network(), flags)
    model, data_sets = networks.convolutional()
    for weights in "int8", "int8 --full-range":
        flags = ["--weights", *weights.split()]
        yield Case(
            name_of("convolutional", weights, "calibrated"), model, data_sets, flags, data_sets
        )
    yield Case("convolutional.fixed", model, data_sets[:1], ["--shape", "image=1,3,32,32"])


class Samples:
    """What ONNX Runtime's calibration reads."""

    def __init__(self, model, data_sets):
        self.feeds = iter({model.graph.input[0].name: inputs[0]} for inputs in data_sets)

    def get_next(self):
        return next(self.feeds, None)


def quantized(quantize, model, *arguments, **settings):
    logging.getLogger().setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as scratch:
        source, target = Path(scratch, "float.onnx"), Path(scratch, "quantized.onnx")
        onnx.save(model, source)
        quantize(source, target, *arguments, **settings)
        return onnx.load(target)


def by_onnxruntime():
    types = [
        (QuantType.QUInt8, QuantType.QInt8),
        (QuantType.QInt8, QuantType.QInt8),
        (QuantType.QUInt8, QuantType.QUInt8),
    ]
    static = [(form, *pair) for form in QuantFormat for pair in types]
    static += [(QuantFormat.QDQ, QuantType.QUInt16, QuantType.QInt8)]
    static += [(QuantFormat.QDQ, QuantType.QUInt8, QuantType.QInt4)]
    for network, per_channel in itertools.product(NETWORKS, (False, True)):
        model, data_sets = network()
        prefix = network.__name__, "per_channel" if per_channel else "per_tensor"
        for weights in QuantType.QInt8, QuantType.QUInt8:
            settings = {"per_channel": per_channel, "weight_type": weights}
            result = quantized(quantization.quantize_dynamic, model, **settings)
            yield Case(name_of(*prefix, "dynamic", weights), result, data_sets)
        for form, activations, weights in static:
            result = quantized(
                quantization.quantize_static,
                model,
                Samples(model, data_sets),
                quant_format=form,
                per_channel=per_channel,
                activation_type=activations,
                weight_type=weights,
            )
            yield Case(name_of(*prefix, form, activations, weights), result, data_sets)


def in_blocks():
    rows = [[floats(count, 64)] for count in (1, 21)]
    for bits, level, has_zeros in itertools.product((2, 4, 8), (0, 4), (False, True)):
        model = model_of(
            f"""net (float[rows, 64] x) => (float[rows, 19] y) {{
              y = com.microsoft.MatMulNBits<K = 64, N = 19, bits = {bits}, block_size = 16,
                  accuracy_level = {level}>(x, w, scales {", zeros" * has_zeros})
            }}""",
            w=codes(np.uint8, 19, 4, 2 * bits),
            scales=scales(19, 4),
            zeros=codes(np.uint8, 19, bits // 2),
        )
        yield Case(
            name_of("matmul_nbits", bits, level, "zeros" if has_zeros else "even"), model, rows
        )

    integers = np.int8, np.uint8, ml_dtypes.int4, ml_dtypes.uint4
    reals = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.float4_e2m1fn
    groups = {"tensor": ("", ()), "channel": ("<axis = 1>", (40,))}
    groups["block"] = "<axis = 0, block_size = 16>", (4, 40)
    for dtype, (group, (attributes, sizes)) in itertools.product(integers + reals, groups.items()):
        model = model_of(
            f"""net (float[rows, 64] x, int64[3] ids) => (float[rows, 40] y, float[3, 40] z) {{
              wide = DequantizeLinear{attributes}(w, scales {", zeros" * (dtype in integers)})
              y = MatMul(x, wide)
              z = Gather(wide, ids)
            }}""",
            opset=23,
            w=codes(dtype, 64, 40),
            scales=scales(*sizes),
            zeros=codes(dtype, *sizes),
        )
        data_sets = [[x, np.array([0, 63, -2])] for (x,) in rows]
        yield Case(name_of("dequantized", np.dtype(dtype).name, group), model, data_sets)

    for dtype in ml_dtypes.int4, ml_dtypes.uint4:
        model = model_of(
            """net (int64[count] ids) => (float[count, 48] y) {
              y = com.microsoft.GatherBlockQuantized<block_size = 16>(table, ids, scales, zeros)
            }""",
            table=codes(dtype, 19, 48),
            scales=scales(19, 3),
            zeros=codes(dtype, 19, 3),
        )
        yield Case(name_of("gather_blocks", np.dtype(dtype).name), model, [[np.array([0, 18, -3])]])


def in_other_floats():
    for name, dtype in ("float16", np.float16), ("bfloat16", ml_dtypes.bfloat16), ("double", float):
        model = model_of(
            f"""net ({name}[1, 20, 6, 6] x) => ({name}[1, 24, 4, 19] y) {{
              features = Conv(x, filters)
              y = MatMul(features, matrix)
            }}""",
            opset=22,
            filters=(floats(24, 20, 3, 3) / 13).astype(dtype),
            matrix=floats(4, 19).astype(dtype),
        )
        yield Case(name, model, [[floats(1, 20, 6, 6).astype(dtype)]])


def cases(old):
    return itertools.chain(by_the_converter(), by_onnxruntime(), in_blocks(), in_other_floats())
