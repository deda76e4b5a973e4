"""The ops, and the forms of ops, that neither the node tests nor the weights' cases reach."""

import itertools

import ml_dtypes
from model_case import floats, ints, np, onnx
from networks import codes, model_of, scales
from stored_files import Case, name_of

ACTIVATION_TYPES = {
    "int8": np.int8,
    "int4": ml_dtypes.int4,
    "float8e4m3fn": ml_dtypes.float8_e4m3fn,
    "float8e5m2": ml_dtypes.float8_e5m2,
    "float4e2m1": ml_dtypes.float4_e2m1fn,
}


def number_of(dtype):
    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def one_node(op, operands, constants=()):
    """The JSON of a .fb file. The operands at the positions in `constants` are its weights."""
    weights, values, inputs = [], [], []
    for position, array in enumerate(operands):
        values.append({"name": f"x{position}"})
        dtype = number_of(array.dtype)
        if position in constants:
            values[-1]["weight"] = len(weights)
            weights.append({"dtype": dtype, "base_sizes": array.shape, "data": [*array.tobytes()]})
        else:
            dims = [{"size": size} for size in array.shape]
            inputs.append({"name": f"x{position}", "value": position, "dtype": dtype, "dims": dims})
    result = len(values)
    graph = {
        "values": [*values, {"name": "y"}],
        "nodes": [{"op": op, "inputs": [*range(result)], "outputs": [result]}],
        "inputs": inputs,
        "outputs": [{"name": "y", "value": result, "dtype": number_of(operands[0].dtype)}],
    }
    return {"format_version": 1, "weights": weights, "graph": graph}


def from_pytorch():
    """Only the PyTorch front end makes these, so they reach the converter as .fb files."""
    x = 3 * floats(4, 19)
    yield Case("trunc", one_node("Trunc", [x]), [[x]])
    x, experts, ends = floats(30, 40), floats(4, 40, 19), np.int32([1, 1, 22, 28])
    model = one_node("GroupedMatMul", [x, experts, ends], constants=[1])
    for weights in "f32", "int8":
        data_sets = [[x, ends], [x, np.int32([0, 30, 30, 30])]]
        yield Case(f"grouped_matmul.{weights}", model, data_sets, ["--weights", weights])
    operands = [x, experts, ends]
    yield Case("grouped_matmul.inputs", one_node("GroupedMatMul", operands), [operands])


def quantization():
    x = floats(5, 64)
    modes = "none", "static", "per_token", "per_group", "mx"
    for mode, (name, dtype) in itertools.product(modes, ACTIVATION_TYPES.items()):
        if (mode == "mx" and "int" in name) or (mode == "none" and name != "int8"):
            continue
        settings = f'mode = "{mode}", to = {number_of(dtype)}'
        settings += ", group_size = 16" * (mode == "per_group")
        operands = "x, factors" if mode in ("static", "per_group") else "x"
        quantize = f"values, x_scales = npurt.DynamicQuantize<{settings}>({operands})"
        factors = 50 * scales(64)
        text = f"net (float[rows, 64] x) => (values, x_scales) {{ {quantize} }}"
        yield Case(name_of("quantize", mode, name), model_of(text, 24, factors=factors), [[x]])
        if mode in ("none", "static"):
            continue
        depth = {"per_token": 64, "per_group": 16, "mx": 32}[mode]
        model = model_of(
            f"""net (float[rows, 64] x) => (float[rows, 19] y) {{
              {quantize}
              y = npurt.QuantMatMul<group_sizes = {(1 << 32) + (1 << 16) + depth}>(
                  values, w, w_scales, , x_scales)
            }}""",
            24,
            factors=factors,
            w=codes(dtype, 64, 19),
            w_scales=scales(64 // depth, 19),
        )
        yield Case(name_of("quantized_product", mode, name), model, [[x]])


def rotary():
    operands = [floats(2, 3, 5, 16), np.cos(floats(5, 16)), np.sin(floats(5, 16))]
    for mode in range(4):
        model = model_of(
            f"""net (float[2, 3, 5, 16] x, float[5, 16] cos, float[5, 16] sin) => (y) {{
              y = npurt.Rotary<mode = {mode}>(x, cos, sin)
            }}"""
        )
        yield Case(f"rotary.{mode}", model, [operands])


def others():
    x = floats(1, 2, 9, 9)

    def case(name, nodes, flags=(), **constants):
        model = model_of(f"net (float[1, 2, 9, 9] x) => (y) {{ {nodes} }}", **constants)
        return Case(name, model, [[x]], flags)

    yield case("identity", "a = Identity(x) y = Identity(a)", ["--no-rewrite"])
    regions = np.float32([[0, 0, 0, 16, 16], [0, 3, 5, 9, 14]])
    pool = "y = MaxRoiPool<pooled_shape = [2, 3], spatial_scale = 0.5>(x, regions)"
    yield case("max_roi_pool", pool, regions=regions)
    yield case("random.normal", "y = RandomNormalLike<seed = 3.0>(x)")
    yield case("random.uniform", "y = RandomUniformLike<seed = 4.0, dtype = 11>(x)")
    yield case("random.unseeded", "y = RandomUniformLike(x)")

    # A cache that is longer than what it holds, which Expect guards.
    model = model_of(
        """net (float[1, 1, 128] qkv, float[1, 2, 8, 16] k, float[1, 2, 8, 16] v, int32[1] last,
                int32 total) => (y, next_k, next_v) {
          y, next_k, next_v = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2>(
              qkv, , , k, v, last, total)
        }"""
    )
    cache = floats(2, 1, 2, 8, 16)
    yield Case("shared_cache", model, [[floats(1, 1, 128), *cache, np.int32([4]), np.int32(5)]])

    # The node tests' recurrent layers are too narrow to fill a block.
    for op, gates in ("RNN", 1), ("GRU", 3), ("LSTM", 4):
        model = model_of(
            f"""net (float[steps, 2, 40] x) => (y) {{
              y = {op}<hidden_size = 24, direction = "bidirectional">(x, w, r, b)
            }}""",
            w=floats(2, 24 * gates, 40) / 6,
            r=floats(2, 24 * gates, 24) / 5,
            b=floats(2, 48 * gates),
        )
        yield Case(f"wide_{op.lower()}", model, [[floats(5, 2, 40)]])

    # Each way in which a constant can be an operand of a product or a convolution.
    layers = {
        "conv_1d": ("Conv<strides = [2]>(x, w)", (2, 20, 17), (40, 20, 3)),
        "conv_3d": ("Conv(x, w)", (1, 20, 4, 5, 5), (18, 20, 2, 3, 3)),
        "conv_narrow_groups": ("Conv<group = 4>(x, w)", (1, 20, 6, 6), (12, 5, 3, 3)),
        "conv_multiplier": ("Conv<group = 20>(x, w)", (1, 20, 6, 6), (40, 1, 3, 3)),
        "conv_transpose": ("ConvTranspose<strides = [2, 2]>(x, w)", (1, 20, 5, 5), (20, 24, 3, 3)),
        "conv_transpose_groups": ("ConvTranspose<group = 2>(x, w)", (1, 32, 5, 5), (32, 16, 2, 2)),
        "matmul_left": ("MatMul(w, x)", (40, 19), (33, 40)),
        "matmul_batched": ("MatMul(x, w)", (3, 7, 40), (3, 40, 33)),
        "matmul_vector": ("MatMul(x, w)", (7, 40), (40,)),
    }
    for name, (layer, sizes, weight) in layers.items():
        model = model_of(f"net (float{list(sizes)} x) => (y) {{ y = {layer} }}", w=weight)
        yield Case(name, model, [[floats(*sizes)]])

    model = model_of(
        """net (float[rows, 40] x, int64 count, bool flag) => (y) {
          y = Loop(count, , x) <body = turn (int64 i, bool go, float[rows, 40] a) => (bool on, b) {
            on = Identity(go)
            b = If(flag) <then_branch = yes () => (c) { c = MatMul(a, w) },
                          else_branch = no () => (d) { d = Gemm<transB = 1>(a, w) }>
          }>
        }""",
        w=(40, 40),
    )
    data_sets = [[floats(3, 40), ints(2), np.array(flag)] for flag in (True, False)]
    for weights in "f32", "f16", "int8", "int4":
        yield Case(f"weights_in_bodies.{weights}", model, data_sets, ["--weights", weights])


def cases(old):
    return itertools.chain(from_pytorch(), quantization(), rotary(), others())
