"""Writes the small ONNX models beside this file, which the tests of the C API as a guest load."""

from pathlib import Path

import numpy as np
import onnx

HEADER = '<ir_version: 10, opset_import: ["": 21, "com.example": 3]> model '

# Tuned kernels, bytecode, a reference (Atan) and constant folding.
NET = """(float[n,3,8,8] x) => (float[n,10] y) <int64[2] rows = {0, -1}> {
  c = Conv<pads = [1, 1, 1, 1]>(x, filters)
  r = Relu(c)
  p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r)
  f = Reshape(p, rows)
  w = Transpose(classes)
  m = MatMul(f, w)
  a = Atan(m)
  y = Softmax(a)
}"""

# For the ties total=sum,past=present: a step adds x to `total` `trips` times, and appends it.
STREAM = """(float[n,4] x, int64 trips, float[1,4] total, float[p,4] past)
  => (float[?,1,4] steps, float[1,4] sum, float[?,4] present) <int64[1] first = {0}> {
  present = Concat<axis = 0>(past, x)
  row = ReduceSum(x, first)
  sum, steps = Loop(trips, , total) <body = step (int64 i, bool go, float[1,4] before)
    => (bool more, float[1,4] after, float[1,4] seen) {
    more = Identity(go)
    after = Add(before, row)
    seen = Identity(after)
  }>
}"""

CUSTOM = """(float[n,2] x, bool twice) => (float[?,2] y, int64 count) <float[?,2] repeated> {
  repeated, count = com.example.Repeat<times = 3, weights = [1.0, 10.0], label = "abc">(x, , x)
  r = Relu(repeated)
  y = If(twice) <then_branch = t () => (float[?,2] a) { a = com.example.Double(r) },
                 else_branch = e () => (float[?,2] b) { b = Identity(r) }>
}"""


def save(name: str, text: str, data: str | None = None, **weights: tuple[int, ...]) -> None:
    model = onnx.parser.parse_model(HEADER + text)
    random = np.random.default_rng(0)
    for weight, shape in weights.items():
        values = random.standard_normal(shape, np.float32) / np.float32(8)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, weight))
    path = Path(__file__).with_name(name)
    if data:
        path.with_name(data).unlink(missing_ok=True)  # ONNX would append to it.
    onnx.save(model, path, save_as_external_data=bool(data), location=data)


save("net.onnx", NET, filters=(16, 3, 3, 3), classes=(10, 256))
save("external.onnx", NET, "external.data", filters=(16, 3, 3, 3), classes=(10, 256))
save("stream.onnx", STREAM)
save("custom.onnx", CUSTOM)
