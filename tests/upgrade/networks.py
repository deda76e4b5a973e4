"""Small networks with seeded weights, wide enough for blocked layouts and quantisation."""

import ml_dtypes
from model_case import floats, np, onnx, parse

DOMAINS = ', "com.microsoft": 1, "npurt": 1'
VOCABULARY = 96


def model_of(text, opset=21, **constants):
    """A constant that is a tuple gives the sizes of a random weight."""
    model = parse(text, opset, DOMAINS)
    random = np.random.default_rng(0)
    for name, value in constants.items():
        if isinstance(value, tuple):
            terms = np.prod(value[1:]) if len(value) > 2 else value[0]
            value = (random.normal(size=value) / np.sqrt(terms)).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    return model


def codes(dtype, *sizes):
    """Numbers from all of the type's range."""
    random = np.random.default_rng(sizes)
    if "int" in np.dtype(dtype).name:
        limits = ml_dtypes.iinfo(dtype)
        return random.integers(limits.min, limits.max + 1, sizes).astype(dtype)
    return (random.uniform(-1, 1, sizes) * float(ml_dtypes.finfo(dtype).max)).astype(dtype)


def scales(*sizes):
    return 0.01 + np.abs(floats(*sizes)) / 50


def tokens(*sizes):
    return np.random.default_rng(sizes).integers(VOCABULARY, size=sizes)


def convolutional():
    """Gives the model and its data sets, as do the functions below."""
    model = model_of(
        """net (float[batch, 3, height, width] image) => (float[batch, 10] scores) {
          stem = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(image, w_stem, b_stem)
          a = Relu(stem)
          square = Conv<pads = [1, 1, 1, 1]>(a, w_square, b_square)
          residual = Add(square, a)
          b = Relu(residual)
          pooled = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(b)
          depthwise = Conv<group = 32, pads = [1, 1, 1, 1]>(pooled, w_depthwise)
          grouped = Conv<group = 2, pads = [2, 2, 2, 2], dilations = [2, 2]>(pooled, w_grouped)
          joined = Concat<axis = 1>(depthwise, grouped)
          pointwise = Conv(joined, w_pointwise, b_pointwise)
          gate = Sigmoid(pointwise)
          gated = Mul(pointwise, gate)
          mean = GlobalAveragePool(gated)
          flat = Flatten(mean)
          scores = Gemm<transB = 1>(flat, w_scores, b_scores)
        }""",
        w_stem=(32, 3, 3, 3),
        b_stem=(32,),
        w_square=(32, 32, 3, 3),
        b_square=(32,),
        w_depthwise=(32, 1, 3, 3),
        w_grouped=(32, 16, 3, 3),
        w_pointwise=(40, 64, 1, 1),
        b_pointwise=(40,),
        w_scores=(10, 40),
        b_scores=(10,),
    )
    return model, [[floats(1, 3, 32, 32)], [floats(2, 3, 21, 40)]]


def perceptron():
    model = model_of(
        """net (float[rows, 136] x) => (float[rows, 37] y) {
          hidden = MatMul(x, w_hidden)
          biased = Add(hidden, b_hidden)
          active = Relu(biased)
          y = Gemm(active, w_y, b_y)
        }""",
        w_hidden=(136, 72),
        b_hidden=(72,),
        w_y=(72, 37),
        b_y=(37,),
    )
    return model, [[floats(rows, 136)] for rows in (1, 3, 50)]


def language_model():
    """Its table is also its last matrix."""
    model = model_of(
        """net (int64[batch, length] input_ids) => (float[batch, length, 96] logits) {
          embedded = Gather(table, input_ids)
          normal = LayerNormalization(embedded, gain)
          up = MatMul(normal, w_up)
          active = Gelu(up)
          down = MatMul(active, w_down)
          residual = Add(down, embedded)
          projection = Transpose(table)
          logits = MatMul(residual, projection)
        }""",
        table=(VOCABULARY, 64),
        gain=np.linspace(0.5, 4, 64, dtype=np.float32),
        w_up=(64, 160),
        w_down=(160, 64),
    )
    return model, [[tokens(1, 1)], [tokens(2, 19)]]
