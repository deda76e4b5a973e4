"""npu-run's inputs, outputs, checks and reports."""

import json
import os
from unittest import mock

from harness import DIGIT, DIGITS, CommandTest, np, onnx

SUBTRACT = "(float[n] a, float[n] b) => (float[n] c) { c = Sub(a, b) }"


class InputTest(CommandTest):
    def test_named_and_unnamed_inputs(self):
        model = self.model(SUBTRACT)
        five, two = self.array("five.npy", [5]), self.array("t=2.npy", [2])
        for first, second, expected in ((five, two, 3), (f"b={five}", two, -3)):
            self.call("npu-run", "-i", first, "-i", second, model, "-o", "out")
            self.assertEqual(self.output().tolist(), [expected])
        self.assert_refused("'b'.*is missing", "npu-run", model, "-i", five)
        self.assert_refused("no input 'q'.*'a', 'b'", "npu-run", model, "-i", f"q={five}")
        self.assert_refused("given twice", "npu-run", model, *["-i", f"a={five}"] * 2)
        self.assert_refused("no input is left", "npu-run", model, *["-i", five] * 3)

    def test_wrong_inputs(self):
        wide = self.array("wide.npy", np.zeros((1, 1, 8, 9)))
        self.assert_refused(r"image.*\[1,1,8,9\]", "npu-run", DIGITS, "-i", wide)
        integers = self.array("integers.npy", np.zeros((1, 1, 8, 8)), np.int32)
        self.assert_refused("image.*int32", "npu-run", DIGITS, "-i", integers)
        self.assert_refused("absent.npy", "npu-run", DIGITS, "-i", "absent.npy")
        np.savez(self.folder / "all.npz", image=np.load(DIGIT))
        self.assert_refused("'all.npz' is not a .npy", "npu-run", DIGITS, "-i", "all.npz")

    def test_cuda_without_a_gpu(self):
        self.enterContext(mock.patch.dict(os.environ, CUDA_VISIBLE_DEVICES=""))
        message = "'cuda' (needs NVIDIA's driver|finds no GPU|in this build)"
        self.assert_refused(message, "npu-run", DIGITS, "-i", DIGIT, "--device", "cuda")

    def test_fallback_warns_or_is_refused(self):
        model = self.model("(float[3] x) => (float[3] y) { t = Tan(x) u = Tan(t) y = Neg(u) }")
        flags = ["-i", self.array("x.npy", [0, 0.5, 0.75]), "--device", "test"]
        result = self.call("npu-run", model, *flags, "-o", "out")
        self.assertRegex(result.stderr, r"\Awarning: Tan runs on the CPU.*no Tan on float32\n\Z")
        np.testing.assert_allclose(self.output(), -np.tan(np.tan([0, 0.5, 0.75])), rtol=1e-5)
        self.assert_refused("strict mode forbids", "npu-run", model, *flags, "--strict")
        kernels = self.json_of("npu-inspect", model, "--plan", "--device", "test")["plan"][
            "kernels"
        ]
        self.assertEqual((kernels[0]["device"], kernels[0]["fallback"]), ("cpu", True))
        self.assert_refused("no precision 'tf32'", "npu-run", model, "--precision", "tf32")

    def test_a_half_precision_on_the_cpu_is_taken_or_warned_of(self):
        model = self.model(
            "(float[1,2] x) => (float[1,2] y) <float[2,2] w = {1, 2, 3, 4}> { y = MatMul(x, w) }"
        )
        result = self.call("npu-run", model, "--precision", "bf16", "--profile", "trace.json")
        text = result.stdout + result.stderr
        self.assertNotEqual("x bf16_" in text, "'bf16' runs in float32" in text, text)
        self.assertNotEqual("x bf16_" in text, "x float_" in text, text)

    def test_tensor_protos_in_and_out(self):
        model = self.model("(int64[n] x) => (int64[n] y) { y = Neg(x) }")
        self.data_set(0, [np.array([2**60 + 1])], [])
        source = "test_data_set_0/input_0.pb"
        self.assertIn(str(-(2**60) - 1), self.call("npu-run", model, "-i", source).stdout)
        self.call("npu-run", model, "-i", source, "-o", "out", "--output-format", "pb")
        written = onnx.load_tensor(self.folder / "out/output_0.pb")
        self.assertEqual(onnx.numpy_helper.to_array(written).tolist(), [-(2**60) - 1])

    def test_random_inputs_are_seeded(self):
        first, second = (self.call("npu-run", DIGITS, "--shape", "image=3,1,8,8") for _ in "12")
        self.assertIn("random", first.stderr)
        self.assertIn("[3,10]", first.stdout)
        self.assertEqual(first.stdout, second.stdout)

    def test_random_inputs_share_named_sizes(self):
        model = self.model("(float[n,k] a, float[n,m] b) => (float[n,m] c) { c = Neg(b) }")
        for shapes, expected in ((["a=5,3"], [5, 1]), (["a=5,3", "b=2,4"], [2, 4])):
            report = self.json_of("npu-run", model, *(f"--shape={shape}" for shape in shapes))
            self.assertEqual(report["outputs"][0]["sizes"], expected)

    def test_scalar_shapes(self):
        model = self.model("(float[] x) => (float[] y) { y = Neg(x) }")
        for shape in ("x=scalar", "x="):
            report = self.json_of("npu-run", model, "--shape", shape)
            self.assertEqual(report["outputs"][0]["sizes"], [])

    def test_numpy_defaults_become_the_inputs_dtype(self):
        for port, given, dtype in (
            ("float", np.array([0.1, np.nan, -np.inf], ">f8"), "f4"),
            ("float", np.asfortranarray(np.arange(6.0).reshape(2, 3)), "f4"),
            ("float", np.array(0.1), "f4"),
            ("float", np.zeros((0, 3)), "f4"),
            ("float16", np.float32([0.1, 65504]), "f2"),
            ("int32", np.array([-(2**31), 7]), "i4"),
            ("int64", np.array([True, False]), "i8"),
            ("bool", np.array([1, 0]), "?"),
        ):
            with self.subTest(port=port, given=given):
                model = self.model(f"({port}[] x) => ({port}[] y) {{ y = Identity(x) }}")
                name = self.array("x.npy", given, given.dtype)
                self.call("npu-run", model, "-i", name, "-o", "out")
                np.testing.assert_array_equal(self.output(), given.astype(dtype), strict=True)

    def test_numbers_that_do_not_fit_the_inputs_dtype(self):
        for port, given, message in (
            ("float", np.array([0, 1e39]), r"1e\+39, which is out of its range, as element 1"),
            ("int32", np.array([2**31]), "out of its range"),
            ("uint64", np.array([-1]), "out of its range"),
            ("bool", np.array([2]), "out of its range"),
            ("int64", np.array([1.0]), "save it as int64"),
        ):
            model = self.model(f"({port}[n] x) => ({port}[n] y) {{ y = Identity(x) }}")
            name = self.array("x.npy", given, given.dtype)
            self.assert_refused(message, "npu-run", model, "-i", name)


class CheckTest(CommandTest):
    def verdict(self, got, expected, passed):
        kind = "float" if got.dtype == np.float32 else "int64"
        model = self.model(f"({kind}[n] x) => ({kind}[n] y) {{ y = Identity(x) }}")
        self.data_set(9, [got[:1]], [got[:1]])
        self.data_set(10, [got], [expected])
        check = self.json_of("npu-run", model, "--check", ".", status=0 if passed else 1)["check"]
        self.assertEqual((check["passed"], check["data_sets"]), (passed, 2))

    def test_tolerance(self):
        nan, inf = np.nan, np.inf
        for got, expected, passed in (
            ([0.9e-4], [0], True),
            ([1.1e-4], [0], False),
            ([1001, 0.09], [1000, 0], True),
            ([1001.2, 0], [1000, 0], False),
            ([1000, 0.11], [1000, 0], False),
            ([nan, inf, -inf], [nan, inf, -inf], True),
            ([inf, 1], [inf, 0], False),
            ([nan], [0], False),
            ([0], [nan], False),
            ([-inf], [inf], False),
            ([1], [[1]], False),
        ):
            with self.subTest(got=got, expected=expected):
                self.verdict(np.float32(got), np.float32(expected), passed)

    def test_tolerance_follows_the_dtype_or_the_flag(self):
        for kind, dtype, near, far in (
            ("float16", "f2", 0.005, 0.02),
            ("double", "f8", 1e-5, 5e-5),
        ):
            model = self.model(f"({kind}[n] x) => ({kind}[n] y) {{ y = Identity(x) }}")
            for error, status in ((near, 0), (far, 1)):
                self.data_set(0, [np.array([1 + error], dtype)], [np.ones(1, dtype)])
                self.call("npu-run", model, "--check", ".", status=status)
            self.call("npu-run", model, "--check", ".", "--tolerance", far)
        self.assert_refused("needs --check", "npu-run", model, "--tolerance", 1, status=2)

    def test_integers_and_dtypes_are_exact(self):
        self.verdict(np.int64([2**60]), np.int64([2**60]), True)
        self.verdict(np.int64([2**60]), np.int64([2**60 + 1]), False)
        self.verdict(np.int64([1]), np.int32([1]), False)

    def test_incomplete_folders_fail(self):
        self.assert_refused("no test_data_set", "npu-run", DIGITS, "--check", ".")
        self.assert_refused("cannot read the folder", "npu-run", DIGITS, "--check", "absent")
        self.data_set(0, [np.load(DIGIT)], [])
        self.assert_refused("output_0.pb", "npu-run", DIGITS, "--check", ".")
        self.data_set(0, [np.load(DIGIT)] * 2, [])
        self.assert_refused("one too many", "npu-run", DIGITS, "--check", ".")


class ReportTest(CommandTest):
    def test_json(self):
        report = self.json_of("npu-run", DIGITS, "-i", DIGIT, "--bench", 3, "--threads", 1)
        self.assertLessEqual({"load_ms", "first_run_ms", "kernels", "median_ms"}, set(report))
        self.assertEqual((report["threads"], report["runs"]), (1, 3))
        self.assertEqual(report["outputs"][0]["argmax"], 7)
        unfused = self.json_of("npu-run", DIGITS, "--no-fusion")
        self.assertLess(report["kernels"], unfused["kernels"])

    def test_seed(self):
        model = self.model("(float[64] x) => (float[64] y) { y = RandomNormalLike(x) }")

        def mean(*flags):
            return self.json_of("npu-run", model, "--compare", *flags)["outputs"][0]["mean"]

        self.assertEqual(mean("--seed", 2**63), mean("--seed", 2**63))
        self.assertEqual(len({mean(), mean(), mean("--seed=0"), mean("--seed=1")}), 4)
        self.assert_refused("--seed", "npu-run", model, "--seed=-1", status=2)

    def test_summary_skips_nan(self):
        model = self.model("(float[n] x) => (float[n] y) { y = Identity(x) }")
        result = self.call("npu-run", model, "-i", self.array("x.npy", [np.nan, -3, -1]))
        self.assertIn("min -3, max -1, mean -2, argmax 2, 1 NaN", result.stdout)

    def test_profile(self):
        flags = ["--profile", "trace.json", "--device", "reference", "--json"]
        result = self.call("npu-run", DIGITS, *flags)
        self.assertRegex(result.stderr, "(?s)GFLOP/s.*Conv.*ran on the untuned reference")
        lines = [line for line in result.stderr.splitlines() if "no -i given" not in line]
        self.assertTrue(lines[0].endswith("the slowest steps"))
        self.assertLessEqual(max(map(len, lines)), 100)
        times = [float(line.split()[0]) for line in lines[1 : lines.index("")]]
        self.assertEqual(times, sorted(times, reverse=True))
        events = json.loads((self.folder / "trace.json").read_text())["traceEvents"]
        self.assertEqual(len(events), json.loads(result.stdout)["kernels"])
        self.assertEqual({event["ph"] for event in events}, {"X"})
