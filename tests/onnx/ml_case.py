"""A test case for the ops of ai.onnx.ml, which are held to ONNX Runtime."""

from model_case import ModelCase, by_onnxruntime, np, onnx

TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]


def ml_node(op, inputs=("x",), outputs=("y",), **attributes):
    return onnx.helper.make_node(op, inputs, outputs, domain="ai.onnx.ml", **attributes)


def classifier(op, inputs=("x",), outputs=("y_label", "y_scores"), **attributes):
    return ml_node(op, inputs, outputs, **attributes)


def ml_model(nodes, inputs, constants=None, version=3):
    """The inputs' sizes are open, and the outputs are the results named y..."""
    helper = onnx.helper
    graph = helper.make_graph(
        nodes,
        "g",
        [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(x.dtype), [None] * x.ndim
            )
            for name, x in inputs.items()
        ],
        [
            onnx.ValueInfoProto(name=name)
            for node in nodes
            for name in node.output
            if name[0] == "y"
        ],
        [onnx.numpy_helper.from_array(x, name) for name, x in (constants or {}).items()],
    )
    opsets = [helper.make_opsetid("", 20), helper.make_opsetid("ai.onnx.ml", version)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def apart(nodes):
    """Gives each node's outputs names of their own, so that one model can hold them all."""
    for index, node in enumerate(nodes):
        node.output[:] = [f"{name}{index}" for name in node.output]
    return nodes


class MlCase(ModelCase):
    def setUp(self):
        super().setUp()
        self.rng = np.random.default_rng(0)

    def normal(self, *sizes):
        return self.rng.normal(size=sizes).astype(np.float32)

    def reals(self, count):
        return self.normal(count).tolist()

    def check(self, nodes, x, *more, version=3, oracle=by_onnxruntime):
        """Each of the nodes reads x. One session takes that, and then each of `more`."""
        model = ml_model(apart(nodes), {"x": x}, version=version)
        self.assert_agrees(model, *([data] for data in (x, *more)), oracle=oracle)

    def check_refused(self, node, *words, version=3):
        self.assert_refused(ml_model([node], {"x": self.normal(2, 4)}, version=version), *words)
