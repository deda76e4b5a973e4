"""npu-run's --dump and --compare."""

from harness import DIGIT, DIGITS, ROOT, CommandTest, np, onnx
from onnx.reference import ReferenceEvaluator

# Conversion folds the norm, merges the products, and drops `copy`, `sizes` and `unused`.
LAYERS = """(float[1,2,2,2] x) => (float[] y)
<float[2,2,1,1] w = {1,2,3,4}, float[2] a = {2,3}, float[2] b = {1,-1},
 float[2,2] wq = {1,2,3,4}, float[2,2] wk = {5,6,7,8}> {
  [conv] c = Conv(x, w)
  n = BatchNormalization(c, a, b, b, a)
  r = Relu(n)
  copy = Identity(r)
  q = MatMul(copy, wq)
  qb = Add(q, b)
  k = MatMul(copy, wk)
  sizes = Shape(k)
  unused = Neg(k)
  product = Mul(qb, k)
  y = Tanh(product)
}"""
BRANCH = """(float[2] x, bool c) => (float[2] y) {
  [choice] y = If(c) <
    then_branch = g () => (float[2] t) { inner = Neg(x) t = Exp(inner) },
    else_branch = h () => (float[2] e) { e = Abs(x) }>
}"""
DECODER = ROOT / "tests/apps/decoders/tiny_gpt2/model.onnx"
TIE = ["--state", "past_key_values.*=present.*"]


class DumpTest(CommandTest):
    def setUp(self):
        super().setUp()
        x = np.random.default_rng(0).normal(size=(1, 2, 2, 2)).astype(np.float32)
        self.run_layers = ["-i", self.array("x.npy", x), "-o", "out"]
        evaluator = ReferenceEvaluator(onnx.load(self.folder / self.model(LAYERS)))
        self.expected = evaluator.run(None, {"x": x}, intermediate=True)

    def dumped(self, model, *names):
        flags = [f"--dump={name}" for name in names]
        outputs = self.json_of("npu-run", model, *self.run_layers, *flags)["outputs"]
        for index, output in enumerate(outputs):
            expected = self.expected[output["name"]]
            np.testing.assert_allclose(self.output(index), expected, 1e-5, 1e-5, strict=True)
        return [output["name"] for output in outputs[1:]]

    def test_every_tensor_of_an_onnx_file(self):
        for name in filter(None, self.expected):
            with self.subTest(name):
                self.assertEqual(self.dumped("model.onnx", name), [name])
        self.assertEqual(self.dumped("model.onnx", "q*", "c"), ["q", "qb", "c"])

    def test_converted_files(self):
        self.call("npu-convert", "model.onnx", "-o", "m.fb")
        self.assertEqual(set(self.dumped("m.fb", "*")), {"n", "r", "qb", "k", "product", "y"})
        self.assert_refused("merged it away.*--no-rewrite", "npu-run", "m.fb", "--dump", "c")
        result = self.call("npu-run", "m.fb", *self.run_layers, "--dump", "w")
        self.assertRegex(result.stderr, "'w' is dumped as converted.*\n'w' is in out/output_1.npy")
        self.call("npu-convert", "model.onnx", "-o", "m.fb", "--no-rewrite")
        self.assertEqual(self.dumped("m.fb", "c", "q"), ["c", "q"])

    def test_inside_a_function(self):
        model = self.model(
            """(float[1] x) => (float[1] y) { [call] y = custom.F(x) }
            <domain: "custom", opset_import: ["": 21]> F (a) => (c) { b = Neg(a)  c = Abs(b) }"""
        )
        self.call("npu-run", model, "-i", self.array("a.npy", [3]), "--dump=call/b", "-o", "out")
        self.assertEqual(self.output(1).tolist(), [-3])

    def test_refusals_say_why(self):
        self.assert_refused("no tensor has that name", "npu-run", "model.onnx", "--dump", "z*")
        self.assert_refused("node, whose result is 'c'", "npu-run", "model.onnx", "--dump", "conv")
        self.assert_refused("inside node 'choice'", "npu-run", self.model(BRANCH), "--dump=inner")

    def test_with_a_check_and_with_state(self):
        self.data_set(0, [self.expected["x"]], [self.expected["y"]])
        result = self.call("npu-run", "model.onnx", "--check", ".", "--dump", "c")
        self.assertRegex(result.stdout, r"(?s)c: float32 \[1,2,2,2\].*check passed")
        report = self.json_of("npu-run", DECODER, *TIE, "--dump", "present.0.key")
        self.assertEqual([out["name"] for out in report["outputs"]], ["logits", "present.0.key"])


class CompareTest(CommandTest):
    def test_sound_runs_agree(self):
        self.call("npu-convert", DIGITS, "-o", "m.fb")
        for model in (DIGITS, "m.fb"):
            result = self.call("npu-run", model, "-i", DIGIT, "--compare")
            self.assertEqual(result.stdout, "the outputs agree with the reference\n")
        self.call("npu-run", DECODER, *TIE, "--compare", "--save-state", "saved")
        step = ["--shape", "input_ids=1,1", "--shape", "attention_mask=1,2"]
        self.call("npu-run", DECODER, *TIE, "--compare", "--load-state", "saved", *step)

    def test_the_first_node_that_diverges_is_named(self):
        # In float32, 1e8 + 1 - 1e8 is 0. The reference sums in double.
        model = self.model(
            """(float[1,3] x) => (float[1,1] y) <float[3,1] w = {1,1,1}> {
              n = Neg(x)  [product] p = MatMul(n, w)  e = Exp(p)  y = Sqrt(e) }"""
        )
        self.call("npu-convert", model, "-o", "m.fb")
        flags = ["-i", self.array("x.npy", [[1e8, 1, -1e8]]), "--compare"]
        for file in (model, "m.fb"):
            report = self.json_of("npu-run", file, *flags, status=1)["compare"]
            first = {"node": "product", "op": "MatMul", "tensor": "p"}
            self.assertEqual((report["passed"], report["first_divergence"]), (False, first))
        result = self.call("npu-run", model, *flags, status=1)
        self.assertRegex(result.stdout, "first divergence: node 'product'.*is -?0, expected -1")
        self.call("npu-run", model, *flags, "--tolerance", 0.5)

    def test_a_divergence_that_watching_hides(self):
        # `p` overflows float16 inside the model, but as an output it is a float32.
        model = self.model(
            """(float[1,2] x) => (float[] y) <float[2,2] w = {1,1,1,1}, float k = {1e5}> {
              m = MatMul(x, w)  n = Neg(m)  [large] p = Mul(n, k)  s = Abs(p)  y = Log(s) }"""
        )
        flags = ["-i", self.array("x.npy", [[1, 2]]), "--compare", "--no-fusion"]
        result = self.call("npu-run", model, *flags, "--device=test", "--precision=f16", status=1)
        self.assertRegex(result.stdout, "first divergence: node 'large'.*fused or stored")

    def test_a_rewrite_that_diverges_shows_with_the_onnx_file(self):
        # Folding the shift into the bias rounds 1e8 + 1 to 1e8.
        model = self.model(
            """(float[1,1,1,1] x) => (float[] y)
            <float[1,1,1,1] w = {1}, float[1] b = {1e8}, float one = {1}> {
              [conv] c = Conv(x, w, b)  s = Add(c, one)  y = Exp(s) }"""
        )
        flags = ["-i", self.array("x.npy", [[[[-1e8]]]]), "--compare"]
        first = self.json_of("npu-run", model, *flags, status=1)["compare"]["first_divergence"]
        self.assertEqual(first, {"node": "conv", "op": "Conv", "tensor": "s"})
