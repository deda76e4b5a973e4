"""A model's metadata and its outputs' names for their sizes, through the commands."""

import unittest

from harness import CommandTest, np, onnx

PRODUCT = "(float[n,64] x) => (float[n,64] y) { y = MatMul(x, w) }"


class MetadataTest(CommandTest):
    def described(self, graph_text, properties):
        model = onnx.load(self.folder / self.model(graph_text))
        weight = np.random.default_rng(0).standard_normal((64, 64), np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
        model.producer_name, model.model_version, model.doc_string = "me", 7, "A test"
        onnx.helper.set_model_props(model, properties)
        onnx.save(model, self.folder / "model.onnx")
        return "model.onnx"

    def test_it_survives_every_conversion(self):
        source = self.described(PRODUCT, {"author": "Zoë", "empty": ""})
        expected = {
            "author": "Zoë",
            "empty": "",
            "npurt.onnx.producer_name": "me",
            "npurt.onnx.version": "7",
            "npurt.onnx.description": "A test",
            "npurt.onnx.graph_name": "model",
        }
        self.call("npu-convert", source, "-o", "plain.fb")
        self.call("npu-convert", source, "-o", "int8.fb", "--weights", "int8")
        self.call("npu-convert", "plain.fb", "-o", "f16.fb", "--weights", "f16")
        for model in (source, "plain.fb", "int8.fb", "f16.fb"):
            self.assertEqual(self.json_of("npu-inspect", model)["metadata"], expected, model)

    def test_any_bytes_are_shown_safely(self):
        path = self.folder / self.described(PRODUCT, {"k\x1b[2J": "a\0b\nBAD", "long": "é" * 999})
        path.write_bytes(path.read_bytes().replace(b"BAD", b"\xff\xfe\x9b"))
        metadata = self.json_of("npu-inspect", path)["metadata"]
        self.assertEqual(metadata["k\x1b[2J"], "a\0b\n\ufffd\ufffd\ufffd")
        self.assertEqual(metadata["long"], "é" * 999)
        text = self.call("npu-inspect", path).stdout
        self.assertIn(r"k\x1b[2J: a\x00b\n\xff\xfe\x9b", text)
        self.assertIn(f"long: {'é' * 50}... (1998 bytes)", text)

    def top_labels(self, properties, *flags):
        model = self.described("(float[1,4] x) => (float[1,4] y) { y = Relu(x) }", properties)
        scores = self.array("x.npy", [[4, 3, 2, 1]])
        report = self.json_of("npu-run", model, "-i", scores, "--top", 4, *flags)
        return [entry["label"] for entry in report["outputs"][0]["top"][0]]

    def test_top_takes_the_models_labels(self):
        names = ["jack-o'-lantern", 'a "12" \\ b', 'it\'s "both"', "naïve\x07, {3: x}"]
        self.assertEqual(self.top_labels({"names": repr(dict(enumerate(names)))}), names)
        own = {"npurt.labels.y": "[5, 6, 7, 8]", "names": repr(names)}
        self.assertEqual(self.top_labels(own), ["5", "6", "7", "8"])
        (self.folder / "labels.txt").write_text("a\nb\nc\nd\n")
        self.assertEqual(self.top_labels(own, "--labels", "labels.txt"), list("abcd"))

    def test_top_passes_over_what_is_no_list_of_its_classes(self):
        for names in (
            "{0: 'a', 1: 'b'}",
            "{1: 'a', 2: 'b', 3: 'c', 4: 'd'}",
            "{0: 'a",
            "[" * 10**5,
        ):
            self.assertEqual(self.top_labels({"names": names}), [None] * 4)


class OutputSizesTest(CommandTest):
    def sizes_of(self, inputs, body, declared=None):
        path = self.folder / self.model(f"({inputs}) => ({declared or 'float[1]'} y) {{ {body} }}")
        model = onnx.load(path)
        if declared is None:
            model.graph.output[0].type.tensor_type.ClearField("shape")
        onnx.save(model, path)
        (port,) = self.json_of("npu-inspect", path)["outputs"]
        return [name or size for name, size in zip(port["size_names"], port["sizes"], strict=True)]

    def test_they_take_the_inputs_names(self):
        add = "y = Add(a, b)"
        self.assertEqual(self.sizes_of("float[n,t,4] a, float[t,1] b", add), ["n", "t", 4])
        self.assertEqual(self.sizes_of("float[c] a, float[n,1,c] b", add), ["n", 1, "c"])
        self.assertEqual(self.sizes_of("float[n,3] a, float[m,3] b", add), [-1, 3])
        self.assertEqual(self.sizes_of("float[n,3] a, float[n,3] b", add, "float[k,?]"), ["k", 3])
        product = "s = Add(a, a2) y = MatMul(s, b)"
        self.assertEqual(
            self.sizes_of("float[n,3] a, float[n,3] a2, float[3,m] b", product), ["n", "m"]
        )


if __name__ == "__main__":
    unittest.main()
