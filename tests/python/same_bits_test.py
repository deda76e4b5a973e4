"""An item's result has the same bits in any batch, and with masked padding."""

import numpy as np
import onnx
import pytest
from onnx_text import parsed

import npurt


def with_weights(graph, **sizes):
    model, rng = parsed(graph), np.random.default_rng(0)
    for name, shape in sizes.items():
        weights = rng.standard_normal(shape, np.float32) / np.float32(np.prod(shape[1:])) ** 0.5
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    return npurt.load(model.SerializeToString())


IMAGES = """(float[b,3,h,w] x) => (float[b,10] y, float[b,64,h,w] features) {
    a = Conv<pads = [1,1,1,1]>(x, stem) r = Relu(a) c = Conv<pads = [1,1,1,1]>(r, dense)
    d = Conv<pads = [1,1,1,1], group = 64>(c, depthwise) e = Conv(d, pointwise)
    n = GroupNormalization<num_groups = 8>(e, scale, bias) features = Add(n, c)
    p = GlobalAveragePool(features) f = Flatten(p) l = Gemm<transB = 1>(f, head) y = Softmax(l) }"""


@pytest.mark.parametrize("side", [1, 3, 4, 5, 9, 40])
def test_images(side):
    model = with_weights(
        IMAGES,
        stem=(64, 3, 3, 3),
        dense=(64, 64, 3, 3),
        depthwise=(64, 1, 3, 3),
        pointwise=(64, 64, 1, 1),
        scale=(64,),
        bias=(64,),
        head=(10, 64),
    )
    x = np.random.default_rng(side).standard_normal((33, 3, side, side), np.float32)
    x[0, 0, 0, 0], x[2, 1, -1, -1] = np.nan, np.inf
    alone = model.run(x[1:2])
    for batch in (2, 7, 33):
        for together, own in zip(model.run(x[:batch]), alone, strict=True):
            np.testing.assert_array_equal(together[1:2], own)


TOKENS = """(float[b,n,64] x, bool[b,1,1,n] mask) => (float[b,n,64] y) {
    normed = LayerNormalization(x, scale) q = MatMul(normed, wq) k = MatMul(normed, wk)
    a = Attention<q_num_heads = 2, kv_num_heads = 2>(q, k, normed, mask)
    r = Add(a, x) u = MatMul(r, up) g = Gelu(u) y = MatMul(g, down) }"""


@pytest.mark.parametrize(("length", "padded"), [(2, 7), (9, 16), (40, 128), (200, 300), (300, 700)])
def test_sentences(length, padded):
    model = with_weights(
        TOKENS, scale=(64,), wq=(64, 64), wk=(64, 64), up=(64, 700), down=(700, 64)
    )
    x = np.random.default_rng(length).standard_normal((3, padded, 64), np.float32)
    mask = np.ones((3, 1, 1, padded), bool)
    mask[1, ..., length:] = False
    [alone] = model.run(x[1:2, :length], mask[1:2, ..., :length])
    np.testing.assert_array_equal(model.run(x, mask)[0][1:2, :length], alone)


# Each takes x [batch, tokens, channels], and a mask that is 1 for an item's own tokens.
SUMS_OVER_TOKENS = {
    "mean pooling": """kept = Mul(x, mask) sum = ReduceSum(kept, one) count = ReduceSum(mask, one)
        y = Div(sum, count)""",
    "along the last axis": """kept = Mul(x, mask) e = Transpose<perm = [0,2,1]>(kept)
        s = Mul(e, e) y = ReduceSum(s, two)""",
    "with the channels": "kept = Mul(x, mask) y = ReduceSum(kept, both)",
    "of channel sums": """c = ReduceSum(x, two) s = Sin(c) kept = Mul(s, mask)
        y = ReduceSum(kept, one)""",
    "softmax": "hidden = Log(mask) scores = Add(x, hidden) y = Softmax<axis = 1>(scores)",
    "log softmax": "hidden = Log(mask) scores = Add(x, hidden) y = LogSoftmax<axis = 1>(scores)",
}


@pytest.mark.parametrize("channels", [1, 5, 70])
@pytest.mark.parametrize("nodes", SUMS_OVER_TOKENS)
def test_sums_over_a_padded_axis(nodes, channels):
    graph = parsed(
        f"""(float[b,n,{channels}] x, float[b,n,1] mask) => (float[?,?,?] y)
        <int64[1] one = {{1}}, int64[1] two = {{2}}, int64[2] both = {{1, 2}}>
        {{ {SUMS_OVER_TOKENS[nodes]} }}"""
    ).SerializeToString()
    models = [npurt.load(graph, threads=threads) for threads in (1, 2)]
    for length, padded in [(1, 9), (7, 16), (21, 130), (300, 1100), (17000, 40000)]:
        x = np.random.default_rng(length).standard_normal((3, padded, channels), np.float32)
        mask = np.ones((3, padded, 1), np.float32)
        mask[0, length:] = 0
        [alone] = models[0].run(x[:1, :length], mask[:1, :length])
        for model in models:
            for batch in (1, 3):
                [together] = model.run(x[:batch], mask[:batch])
                np.testing.assert_array_equal(together[:1, : alone.shape[1]], alone)


@pytest.mark.parametrize("length", [3, 17, 200, 20000])
@pytest.mark.parametrize(
    "node", ["ReduceSum(x, one)", "ReduceMean(x, one)", "LayerNormalization<axis = 1>(x, scale)"]
)
def test_sums_along_any_number_of_rows(node, length):
    model = npurt.load(
        parsed(
            f"""(float[b,{length}] x) => (float[b,?] y)
            <int64[1] one = {{1}}, float[1] scale = {{2}}> {{ y = {node} }}"""
        ).SerializeToString()
    )
    x = np.random.default_rng(length).standard_normal((70, length), np.float32)
    [alone] = model.run(x[:1])
    for batch in (2, 9, 70):
        np.testing.assert_array_equal(model.run(x[:batch])[0][:1], alone)


@pytest.mark.parametrize("queries", [1, 3])
@pytest.mark.parametrize(("length", "padded"), [(9, 40), (100, 300), (4000, 4500), (4200, 5000)])
def test_attention_to_padded_keys(length, padded, queries):
    model = with_weights(
        """(float[b,2,m,16] q, float[b,2,n,16] k, bool[b,1,1,n] mask) => (float[b,2,m,16] y) {
            y = Attention(q, k, k, mask) }"""
    )
    rng = np.random.default_rng(length)
    q = rng.standard_normal((2, 2, queries, 16), np.float32)
    k = rng.standard_normal((2, 2, padded, 16), np.float32)
    mask = np.ones((2, 1, 1, padded), bool)
    mask[0, ..., length:] = False
    [alone] = model.run(q[:1], k[:1, :, :length], mask[:1, ..., :length])
    np.testing.assert_array_equal(model.run(q, k, mask)[0][:1], alone)
