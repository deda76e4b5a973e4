"""npurt's quantisation ops against NumPy and ml_dtypes, and ONNX weights that have scales."""

import json
import unittest

import commands
from model_case import ModelCase, by_onnxruntime, by_reference, floats, giving, ints, write_data_set

commands.skip_without("ml_dtypes")

import ml_dtypes  # noqa: E402
import numpy as np  # noqa: E402
import onnx  # noqa: E402
from onnx import helper, numpy_helper  # noqa: E402

E4M3, E5M2, E2M1 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.float4_e2m1fn
E8M0 = ml_dtypes.float8_e8m0fnu
INTEGERS = (np.int8, ml_dtypes.int4)
EMAX = {E4M3: 8, E5M2: 15, E2M1: 2}
DOMAINS = {"": 24, "npurt": 1, "com.microsoft": 1}


def number_of(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def node(op, inputs, outputs="y", **attributes):
    domain, _, name = op.rpartition(".")
    inputs = [word.strip("_") for word in inputs.split()]
    return helper.make_node(name, inputs, outputs.split(), domain=domain, **attributes)


def model_of(nodes, inputs, constants=None, outputs="y"):
    ports = [
        helper.make_tensor_value_info(n, number_of(a.dtype), a.shape) for n, a in inputs.items()
    ]
    weights = [numpy_helper.from_array(a, n) for n, a in (constants or {}).items()]
    results = [onnx.ValueInfoProto(name=name) for name in outputs.split()]
    return helper.make_model(
        helper.make_graph(nodes, "model", ports, results, weights),
        ir_version=10,
        opset_imports=[helper.make_opsetid(*domain) for domain in DOMAINS.items()],
    )


def limits(dtype):
    info = (ml_dtypes.iinfo if dtype in INTEGERS else ml_dtypes.finfo)(dtype)
    return np.float32(info.min), np.float32(info.max)


def cast(z, dtype):
    z = np.where(np.isnan(z), np.float32("nan"), np.clip(z, *limits(dtype)))
    return (np.nan_to_num(np.rint(z)) if dtype in INTEGERS else z).astype(dtype)


@np.errstate(all="ignore")
def quantise(x, mode, dtype, group=0, factors=1):
    z = x.astype(np.float32) * np.float32(factors)
    if mode == "static":
        return cast(z, dtype), factors
    columns = z.shape[-1]
    group = {"per_token": columns, "per_group": group or 128, "mx": 32}[mode]
    largest = np.maximum.reduceat(np.abs(z), np.arange(0, columns, group), axis=-1)
    if mode == "mx":
        exponent = np.floor(np.log2(largest.astype(np.float64))) - EMAX[dtype]
        scales = np.where(np.isfinite(largest), 2 ** np.maximum(exponent, -127), np.nan)
    else:
        scales = largest / limits(dtype)[1]
    each = np.repeat(scales, group, -1)[..., :columns]
    values = cast(np.where(each == 0, 0, z / each).astype(np.float32), dtype)
    if mode == "mx":
        padding = [(0, 0)] * (z.ndim - 1) + [(0, scales.shape[-1] % 2)]
        scales = np.pad(scales.astype(E8M0).view(np.uint8), padding).view(E8M0)
    return values, scales[..., 0] if mode == "per_token" else scales


def hard_rows(columns):
    """Rows of zeros, ties, denormals, huge numbers, NaN and infinity, and groups of each."""
    x = floats(12, columns) * np.float32(10.0 ** np.arange(-6, 6))[:, None]
    x[0] = 0
    x[1] = np.arange(columns) % 255 / 2 * (-1) ** np.arange(columns)
    x[1, ::32] = 127
    x[2] = floats(columns) * 1e-42
    x[3] = floats(columns) * 5e37
    x[4, 0], x[5, -1], x[6, columns // 2] = np.nan, np.inf, -np.inf
    x[7, :128] = 0
    x[8] = np.nextafter(np.float32(2), np.float32(0))
    return x


class Modes(ModelCase):
    def check(self, x, mode, dtype, group=0, factors=None):
        given = {} if factors is None else {"f": factors}
        settings = {"mode": mode, "to": number_of(dtype), "group_size": group}
        op = node("npurt.DynamicQuantize", " ".join(["x", *given]), "y s", **settings)
        folder = self.save(model_of([op], {"x": x}, given, "y s"))
        write_data_set(folder / "in", [x], [])
        flags = "-i", folder / "in/input_0.pb", "-o", folder, "--output-format", "pb"
        done = commands.run("npu-run", folder / "model.onnx", *flags)
        self.assertEqual(done.returncode, 0, done.stderr)
        empty = np.zeros(0, np.float32)
        wanted = (
            (x, empty) if mode == "none" else quantise(x, mode, dtype, group, given.get("f", 1))
        )
        for index, expected in enumerate(wanted):
            got = numpy_helper.to_array(onnx.load_tensor(folder / f"output_{index}.pb"))
            self.assertEqual((got.dtype, got.shape), (expected.dtype, expected.shape))
            note = f"{settings}, output {index}"
            np.testing.assert_array_equal(got.astype(np.float32), expected.astype(np.float32), note)
            if got.itemsize == 1:
                np.testing.assert_array_equal(got.view(np.uint8), expected.view(np.uint8), note)

    def test_each_mode_gives_the_same_bits(self):
        for dtype in (*INTEGERS, *EMAX):
            for columns in (1, 131, 256):
                x = hard_rows(columns)
                self.check(x, "per_token", dtype)
                self.check(x, "per_group", dtype)
                if dtype in EMAX:
                    self.check(x, "mx", dtype)
            x = hard_rows(70)
            self.check(x, "static", dtype, factors=np.float32([0.5]))
            self.check(x, "static", dtype, factors=floats(70))
            self.check(x, "per_token", dtype, factors=floats(1, 70))
            self.check(x.reshape(3, 4, 70), "per_group", dtype, 9, floats(70))

    def test_half_inputs_vectors_and_no_rows(self):
        for dtype in (np.float16, ml_dtypes.bfloat16):
            x = floats(3, 70).astype(dtype)
            self.check(x, "per_token", np.int8)
            self.check(x, "mx", E2M1)
            self.check(x, "none", np.int8)
        self.check(floats(70), "per_token", np.int8)
        self.check(floats(0, 70), "mx", E4M3)

    def test_bad_settings_are_refused_by_name(self):
        for inputs, settings, words in (
            ("x", {"mode": "per_moon"}, "'per_moon' is not a quantisation mode"),
            ("x", {"mode": "per_group", "group_size": -1}, "group size -1"),
            ("x", {"mode": "per_group", "group_size": 65536}, "group size 65536"),
            ("x", {"mode": "per_token", "group_size": 8}, "per_token has no groups"),
            ("x", {"mode": "mx", "to": number_of(E4M3), "group_size": 16}, "32, not 16"),
            ("x", {"mode": "mx"}, "not int8"),
            ("x", {"to": number_of(np.int32)}, "cannot quantise to int32"),
            ("x", {"mode": "static"}, "static needs its scales"),
            ("x f", {"mode": "mx", "to": number_of(E4M3)}, "no smoothing scales"),
            ("x f", {}, "one for each column"),
        ):
            op = node("npurt.DynamicQuantize", inputs, "y s", **settings)
            self.assert_refused(model_of([op], {"x": floats(2, 8)}, {"f": floats(2)}), words)


def sylvester(size):
    return np.kron([[1, 1], [1, -1]], sylvester(size // 2)) if size > 1 else np.ones((1, 1))


def spread(scales, sizes, groups):
    for axis in (-2, -1):
        scales = np.repeat(scales.astype(np.float64), groups[axis], axis)
    return scales[..., : sizes[-2], : sizes[-1]]


def codes(dtype, *sizes):
    info = ml_dtypes.iinfo(dtype)
    return np.random.default_rng(sizes).integers(info.min, info.max + 1, sizes).astype(dtype)


class Products(ModelCase):
    def assert_tuned(self, model, kernel="scaled_matmul"):
        done = commands.run("npu-inspect", self.save(model) / "model.onnx", "--plan", "--json")
        report = json.loads(done.stdout)
        steps = report["plan"]["kernels"]
        self.assertIn(kernel, [step["kernel"] for step in steps])
        self.assertFalse([step for step in steps if step["reference"] or step["at_bind"]])

    def test_a_product_of_two_dynamically_quantised_operands(self):
        x, w = floats(2, 3, 70), floats(20, 70)
        for mode, dtype, group, packed in (
            ("mx", E4M3, 32, 4295032864),
            ("mx", E2M1, 32, 0),
            ("per_group", np.int8, 32, 32),
            ("per_group", E5M2, 10, 0),
        ):
            a, a_scales = quantise(x, mode, dtype, group)
            b, b_scales = quantise(w, mode, dtype, group)
            left = a.astype(np.float64) * spread(a_scales, a.shape, (1, group))
            right = b.astype(np.float64) * spread(b_scales, b.shape, (1, group))
            nodes = [
                node(
                    "npurt.DynamicQuantize",
                    "x",
                    "a s",
                    mode=mode,
                    to=number_of(dtype),
                    group_size=group,
                ),
                node("npurt.QuantMatMul", "a b t _ s", group_sizes=packed),
            ]
            model = model_of(nodes, {"x": x}, {"b": b.T, "t": b_scales.T})
            self.assert_agrees(model, [x], oracle=giving(np.float32(left @ right.T)))

    def test_blocks_of_rows_and_columns_with_zero_points(self):
        a, b = codes(np.uint8, 2, 5, 20), codes(np.int8, 20, 7)
        s, z, t, u = floats(2, 3, 3), codes(np.uint8, 2, 3, 3), floats(3, 2), codes(np.int8, 3, 2)
        left = (a - spread(z, a.shape, (2, 8))) * spread(s, a.shape, (2, 8))
        right = (b - spread(u, b.shape, (8, 4))) * spread(t, b.shape, (8, 4))
        op = node("npurt.QuantMatMul", "a b t u s z", group_sizes=2 << 32 | 4 << 16 | 8)
        model = model_of([op], {"a": a}, {"b": b, "t": t, "u": u, "s": s, "z": z})
        self.assert_agrees(model, [a], oracle=giving(np.float32(left @ right)))

    def test_activations_are_quantised_inside_the_product(self):
        x, b, t = floats(3, 70), codes(ml_dtypes.int4, 70, 20), floats(3, 20)
        a, s = quantise(x, "per_group", np.int8, 16)
        y = a * spread(s, a.shape, (1, 16)) @ (b.astype(int) * spread(t, b.shape, (32, 1)))
        op = node(
            "npurt.QuantMatMul",
            "x b t",
            group_sizes=32,
            activations="per_group",
            activation_group=16,
        )
        model = model_of([op], {"x": x}, {"b": b, "t": t})
        self.assert_agrees(model, [x], oracle=giving(np.float32(y)))
        self.assert_tuned(model)

    def test_activations_are_rotated_inside_the_product(self):
        x, b, t, factors = floats(3, 293), codes(np.int8, 293, 20), floats(20), floats(293)
        blocks = np.split(np.float64(x) * factors, [128, 256, 288, 292], axis=1)
        rotated = np.hstack([block @ sylvester(block.shape[1]) for block in blocks])
        a, s = quantise(np.float32(rotated), "per_group", np.int8, 293)
        y = a * spread(s, a.shape, (1, 293)) @ (b * t)
        constants = {"b": b, "t": t, "f": factors}
        op = node("npurt.QuantMatMul", "x b t _ _ _ f", activations="per_token")
        model = model_of([op], {"x": x}, constants)
        self.assert_agrees(model, [x], oracle=giving(np.float32(y)))
        self.assert_tuned(model, "int8_matmul")
        self.assert_refused(
            model_of([op], {"x": x}, constants | {"f": factors[1:]}), "rotation factors"
        )
        op = node("npurt.QuantMatMul", "x b t _ _ _ f")
        self.assert_refused(model_of([op], {"x": x}, constants), "rotation factors")

    def test_bad_group_sizes_are_refused_by_name(self):
        constants = {"b": codes(np.int8, 70, 4), "t": floats(3, 4)}
        for settings, words in (
            ({}, "cannot infer the group size k"),
            ({"group_sizes": 16}, "k = 16 makes 5 groups"),
            ({"group_sizes": 2 << 16 | 32}, "n = 2 makes 2 groups"),
            ({"group_sizes": 1 << 48}, "not a packing of three group sizes"),
            ({"group_sizes": -1}, "not a packing of three group sizes"),
            ({"group_sizes": 32, "activations": "mx"}, "activations"),
        ):
            op = node("npurt.QuantMatMul", "x b t", **settings)
            self.assert_refused(model_of([op], {"x": floats(2, 70)}, constants), words)

    def test_matmul_n_bits(self):
        x = floats(2, 3, 72)
        for bits, block, zero_points, level in (
            (4, 32, None, 0),
            (4, 32, "packed", 0),
            (4, 16, "float", 1),
            (4, 128, "packed", 0),
            (8, 32, "packed", 0),
            (2, 32, None, 0),
            (4, 32, "packed", 4),
        ):
            with self.subTest(bits=bits, block=block, zero_points=zero_points, level=level):
                blocks = -(-72 // block)
                constants = {
                    "b": codes(np.uint8, 19, blocks, block * bits // 8),
                    "s": floats(19, blocks),
                    "c": floats(19),
                }
                if zero_points == "packed":
                    constants["z"] = codes(np.uint8, 19, -(-blocks * bits // 8))
                elif zero_points:
                    constants["z"] = floats(19, blocks) + 8
                inputs = f"x b s {'z' if zero_points else '_'} _ c"
                settings = {
                    "K": 72,
                    "N": 19,
                    "bits": bits,
                    "block_size": block,
                    "accuracy_level": level,
                }
                op = node("com.microsoft.MatMulNBits", inputs, **settings)
                model = model_of([op], {"x": x}, constants)
                self.assert_agrees(model, [x])
                self.assert_tuned(model)

    def test_matmul_n_bits_refusals(self):
        constants = {
            "b": codes(np.uint8, 4, 2, 8),
            "s": floats(4, 2),
            "g": np.int32([1, 0, 0, 0] * 8),
        }
        for inputs, change, words in (
            ("x b s", {"bits": 3}, "bits is 3"),
            ("x b s", {"block_size": 0}, "block_size is 0"),
            ("x b s", {"N": 5}, "input 1 has 64 elements"),
            ("x b s _ g", {}, "g_idx"),
            ("x b x", {}, "input 2 must be a constant"),
        ):
            op = node(
                "com.microsoft.MatMulNBits", inputs, **{"K": 32, "N": 4, "block_size": 16, **change}
            )
            self.assert_refused(model_of([op], {"x": floats(1, 32)}, constants), words)

    def test_gather_block_quantized(self):
        i = ints([[0, 18], [-1, 5]])
        for table, zero_points in (
            (codes(ml_dtypes.int4, 19, 48), codes(ml_dtypes.int4, 19, 3)),
            (codes(ml_dtypes.uint4, 19, 48), None),
            (codes(np.uint8, 19, 24), None),
            (codes(np.uint8, 19, 24), codes(np.uint8, 19, 2)),
        ):
            constants = {"t": table, "s": floats(19, 3)} | (
                {} if zero_points is None else {"z": zero_points}
            )
            op = node(
                "com.microsoft.GatherBlockQuantized",
                "t i s" + " z" * ("z" in constants),
                block_size=16,
            )
            model = model_of([op], {"i": i}, constants)
            self.assert_agrees(model, [i])
            self.assert_tuned(model, "scaled_gather")

    def test_dequantised_weights_stay_narrow(self):
        x, i = floats(3, 40), ints([3, -1])
        for dtype, block in (
            (ml_dtypes.int4, 16),
            (ml_dtypes.uint4, 0),
            (np.uint8, 16),
            (np.int8, 0),
        ):
            sizes = (3, 20) if block else (20,)
            constants = {"w": codes(dtype, 40, 20), "s": floats(*sizes), "z": codes(dtype, *sizes)}
            flipped = {name: array.T for name, array in constants.items()}
            axis = 0 if block else 1
            for reader, inputs, weights, kernel in (
                (node("MatMul", "x d"), {"x": x}, constants, "scaled_matmul"),
                (node("Gemm", "x d", transB=1), {"x": x}, flipped, "scaled_matmul"),
                (node("Gather", "d i"), {"i": i}, flipped, "scaled_gather" if block else None),
                (node("Neg", "d"), {}, constants, None),
            ):
                with self.subTest(dtype=dtype, op=reader.op_type):
                    along = axis if weights is constants else 1 - axis
                    nodes = [
                        node("DequantizeLinear", "w s z", "d", axis=along, block_size=block),
                        reader,
                    ]
                    model = model_of(nodes, inputs, weights)
                    self.assert_agrees(model, list(inputs.values()), oracle=by_reference)
                    if kernel:
                        self.assert_tuned(model, kernel)

    def test_half_models(self):
        x = floats(3, 32).astype(np.float16)
        scales = (floats(2, 20) / 8).astype(np.float16)
        nodes = [node("DequantizeLinear", "w s", "d", axis=0, block_size=16), node("MatMul", "x d")]
        model = model_of(nodes, {"x": x}, {"w": codes(ml_dtypes.int4, 32, 20), "s": scales})
        self.assert_agrees(model, [x], oracle=by_reference)
        self.assert_tuned(model)
        op = node("com.microsoft.MatMulNBits", "x b s", K=32, N=20, block_size=16)
        model = model_of([op], {"x": x}, {"b": codes(np.uint8, 20, 2, 8), "s": scales.T})
        self.assert_agrees(model, [x], oracle=by_onnxruntime)


if __name__ == "__main__":
    unittest.main()
