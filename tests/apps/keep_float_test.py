"""npu-convert --keep-float, and what the report measures in a detector."""

from harness import np
from weights_harness import ConversionTest, normal, relative_error

CHAIN = """(int64[9] ids, bool flag) => (float[9, 64] y) {
    ["embed[0]"] e = Gather(table, ids)
    ["/block.0/up"] a = MatMul(e, w0)
    y = If(flag) <
        then_branch = yes () => (float[9, 64] p) { ["/block.1/up"] p = MatMul(a, w1) },
        else_branch = no () => (float[9, 64] q) { q = MatMul(a, w2) }> }"""
WEIGHTS = {"table": normal(50, 64)} | {f"w{i}": normal(3, 64, 64)[i] for i in range(3)}


class KeepFloatTest(ConversionTest):
    def test_layers_go_by_their_names_in_the_report(self):
        names = list(self.layers(self.convert(CHAIN, WEIGHTS, "--weights", "int4")))
        self.assertEqual(len(set(names)), 4)
        cases = [([name], {name}) for name in names]
        cases += [(["/block.?/*", "embed*"], {n for n in names if "block" in n or "embed" in n})]
        for patterns, kept in cases:
            for weights in ("int4", "int8", "f16"):
                with self.subTest(patterns=patterns, weights=weights):
                    flags = [f"--keep-float={pattern}" for pattern in patterns]
                    report = self.convert(CHAIN, WEIGHTS, "--weights", weights, *flags)
                    self.assertEqual({n for n, s in self.layers(report).items() if not s}, kept)
                    for name in kept:
                        self.assertIn("--keep-float", self.layers(report, "reason")[name])

    def test_a_kept_layer_is_exact(self):
        text = """(float[1, 32, 8, 8] x) => (float[] y, float[] z) {
            [kept] c = Conv(x, v) ["kept too"] y = MatMul(c, w) [other] z = Conv(x, u) }"""
        x, v, w = normal(1, 32, 8, 8), normal(16, 32, 1, 1), normal(8, 40)
        (self.folder / "samples").mkdir()
        self.array("samples/x.npy", x)
        flags = ["--weights", "int8", "--calibrate", "samples", "--keep-float", "kept*"]
        report = self.convert(text, {"v": v, "w": w, "u": normal(32, 32, 1, 1)}, *flags)
        self.assertIn("static", self.layers(report)["other"])
        expected = np.einsum("nchw,oc->nohw", x, v[..., 0, 0]) @ w
        self.assertLess(relative_error(self.result(x), expected), 1e-6)

    def test_a_pattern_must_match(self):
        self.convert(CHAIN, WEIGHTS)
        command = ["npu-convert", "model.onnx", "-o", "new.fb", "--keep-float", "embed*"]
        self.assert_refused("needs --weights", *command, status=2)
        command += ["--weights", "int8", "--keep-float"]
        self.assert_refused(r"'head' matches no layer.*'/block.0/up'", *command, "head")
        self.assert_refused(r"write '\*block\*'", *command, "block")
        self.assertFalse((self.folder / "new.fb").exists())


class DetectorTest(ConversionTest):
    def test_the_error_is_measured_before_the_boxes_are_chosen(self):
        weights = {"wb": normal(64, 4), "ws": normal(64, 1), "k": np.array([100])}
        weights |= {"two": np.array(2), "zero": np.array([0]), "one": np.array([1])}
        suppressed = """found = NonMaxSuppression(boxes, scores, k)
            rows = Gather<axis = 1>(found, two) best = Gather<axis = 1>(boxes, rows)"""
        for nodes in (
            suppressed + " y = Identity(best)",
            """top, rows = TopK(scores, k) flat = Squeeze(rows) best = Gather<axis = 1>(boxes, flat)
            column = Transpose<perm = [0, 2, 1]>(top) y = Concat<axis = 2>(best, column)""",
        ):
            with self.subTest(nodes):
                text = f"""(float[1, 500, 64] x) => (float[] y) {{
                    boxes = MatMul(x, wb) s = MatMul(x, ws)
                    scores = Transpose<perm = [0, 2, 1]>(s) {nodes} }}"""
                report = self.convert(text, weights, "--weights", "int8", "--group-size", 32)
                (error,) = report["output_error"]["outputs"]
                self.assertEqual(error["name"], "y before its decision")
                self.assertTrue(0.001 < error["relative"] < 0.02, error)
                self.assertIsNone(report["warning"])
