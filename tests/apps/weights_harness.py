"""What the tests of npu-convert --weights share."""

from harness import CommandTest, np, onnx

# The error of one product of normally distributed operands.
BOUNDS = {"f16": 1e-3, "bf16": 1e-2, "int8": 0.04, "int4": 0.2, "mxfp8": 0.08, "mxfp4": 0.3}


def normal(*sizes):
    return np.random.default_rng(sizes).normal(size=sizes).astype(np.float32)


def relative_error(got, wanted):
    return np.linalg.norm(got - wanted) / np.linalg.norm(wanted)


class ConversionTest(CommandTest):
    def convert(self, text, weights, *flags):
        model = onnx.load(self.folder / self.model(text))
        model.graph.initializer.extend(
            onnx.numpy_helper.from_array(a, n) for n, a in weights.items()
        )
        onnx.save(model, self.folder / "model.onnx")
        report = self.json_of("npu-convert", "model.onnx", "-o", "m.fb", *flags)
        self.assertEqual(report["file_bytes"], (self.folder / "m.fb").stat().st_size)
        return report

    def result(self, x, *flags):
        self.call("npu-run", "m.fb", "-i", self.array("x.npy", x, x.dtype), "-o", "out", *flags)
        return self.output()

    def layers(self, report, key="stored"):
        return {layer["name"]: layer[key] for layer in report["layers"]}
