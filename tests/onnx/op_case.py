"""A test case for a few nodes, whose ports follow from the arrays that they are given."""

from model_case import ModelCase, by_onnxruntime, np, onnx, parse

MICROSOFT = ', "com.microsoft": 1'


def build(body, inputs, constants=None, opset=21):
    """A model whose inputs have open sizes, and whose outputs are the results named y..."""
    model = parse(f"g () => () {{ {body} }}", opset, MICROSOFT)
    graph = model.graph
    for name, array in inputs.items():
        kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        graph.input.append(onnx.helper.make_tensor_value_info(name, kind, [None] * array.ndim))
    for name, array in (constants or {}).items():
        graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    for node in graph.node:
        graph.output.extend(
            onnx.ValueInfoProto(name=name) for name in node.output if name[:1] == "y"
        )
    return model


def fix_sizes(model, inputs):
    for port, array in zip(model.graph.input, inputs.values(), strict=True):
        for dim, size in zip(port.type.tensor_type.shape.dim, array.shape, strict=True):
            dim.dim_value = size


def f32(numbers):
    return np.array(numbers, np.float32)


def i32(numbers):
    return np.array(numbers, np.int32)


def bytes_of(dtype, *sizes):
    limits = np.iinfo(dtype)
    return np.random.default_rng(sizes).integers(limits.min, limits.max + 1, sizes, dtype)


class OpCase(ModelCase):
    def check(self, body, inputs, constants=None, opset=21, oracle=by_onnxruntime, more=()):
        """With open sizes, on `inputs` and then on `more` data sets; and again with fixed sizes."""
        with self.subTest(body=body, opset=opset):
            model = build(body, inputs, constants, opset)
            self.assert_agrees(model, list(inputs.values()), *more, oracle=oracle)
            fix_sizes(model, inputs)
            self.assert_agrees(model, list(inputs.values()), oracle=oracle)
