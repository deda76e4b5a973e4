"""What the tests of npu-convert --weights share."""

from harness import CommandTest, np, onnx

# The error of one product of normally distributed operands.
BOUNDS = {"f16": 1e-3, "bf16": 1e-2, "int8": 0.04, "int4": 0.2, "mxfp8": 0.08, "mxfp4": 0.3}

# A step from the gates' input `a` and the states h and c.
LSTM_CELL = """[back] r = MatMul(h, wh) z = Sum(a, r, bias) s = Sigmoid(z) u = Tanh(z)
    si, sf, so, sg = Split<axis = 1, num_outputs = 4>(s)
    ui, uf, uo, ug = Split<axis = 1, num_outputs = 4>(u)
    kept = Mul(sf, c) new = Mul(si, ug) c2 = Add(kept, new) tc = Tanh(c2) h2 = Mul(so, tc)"""


def normal(*sizes):
    return np.random.default_rng(sizes).normal(size=sizes).astype(np.float32)


def relative_error(got, wanted):
    return np.linalg.norm(got - wanted) / np.linalg.norm(wanted)


def lstm_weights(forget_bias):
    bias = np.repeat(np.float32([0, forget_bias, 0, 0]), 64)
    return {"wx": normal(48, 256) / 7, "wh": normal(64, 256) / 24, "bias": bias}


def lstm_states(gate_inputs, weights):
    h = c = np.zeros((1, 64))
    for a in gate_inputs:
        i, f, o, g = np.split(a + h @ weights["wh"] + weights["bias"], 4, axis=1)
        c = c / (1 + np.exp(-f)) + np.tanh(g) / (1 + np.exp(-i))
        h = np.tanh(c) / (1 + np.exp(-o))
        yield h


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
