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
