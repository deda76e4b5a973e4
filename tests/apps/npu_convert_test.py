"""npu-convert, and what all the commands have in common."""

import shutil

from harness import DIGIT, DIGITS, CommandTest, onnx


class UsageTest(CommandTest):
    def test_help_and_version(self):
        for job in ("convert", "embed", "format", "generate", "inspect", "run", "transcribe"):
            command = f"npu-{job}"
            self.assertIn(f"Examples:\n  {command} ", self.call(command, "--help").stdout)
            version = self.call(command, "--version").stdout
            self.assertRegex(version, rf"^{command} \d+\.\d+\.\d+\ninstruction set: \w+ \(")
            self.assertRegex(version, r"\n  cpu: \d+ thread.*\n  reference: .+\n  cuda: .+")
            self.assertNotIn("tasks", version)

    def test_wrong_usage_is_status_2(self):
        for arguments in (
            ["npu-convert", DIGITS],
            ["npu-convert", DIGITS, "-o", "m.fb", "--weights", "f7"],
            ["npu-convert", DIGITS, "-o", "m.fb", "--shape", "image=1,x"],
            ["npu-convert", DIGITS, "-o", "m.fb", "--shape", "1,1,8,8"],
            ["npu-run"],
            ["npu-run", DIGITS, "--unknown"],
            ["npu-run", DIGITS, "--threads", "-1"],
            ["npu-run", DIGITS, "--bench", "0"],
            ["npu-run", DIGITS, "--device", "tpu"],
            ["npu-run", DIGITS, "--check", ""],
            ["npu-run", DIGITS, "--check", ".", "-i", DIGIT],
            ["npu-inspect", DIGITS, DIGITS],
        ):
            with self.subTest(arguments):
                self.assert_refused("--help", *arguments, status=2)

    def test_missing_and_cut_short_models(self):
        self.call("npu-convert", DIGITS, "-o", "whole.fb")
        whole = (self.folder / "whole.fb").read_bytes()
        (self.folder / "cut.onnx").write_bytes(DIGITS.read_bytes()[:5000])
        for command in (["npu-run"], ["npu-inspect"], ["npu-convert", "-o", "m.fb"]):
            self.assert_refused("'absent.fb': No such file", *command, "absent.fb")
            self.assert_refused("cut.onnx.*cut short", *command, "cut.onnx")
        for length in (0, 6, 100, len(whole) - 1):
            (self.folder / "cut.fb").write_bytes(whole[:length])
            self.assert_refused("cut.fb.*cut short", "npu-run", "cut.fb")


class ConvertTest(CommandTest):
    def test_a_weight_that_is_listed_as_an_input_can_stay_one(self):
        weights = f"<float[100] w = {{{', '.join(['1'] * 100)}}}>"
        text = f"(float[100] x, float[100] w) => (float y) {weights} {{ y = MatMul(x, w) }}"
        self.call("npu-convert", self.model(text), "-o", "m.fb", "--feed", "w")
        x = self.array("x.npy", [3] * 100)
        for inputs, expected in (["-i", x], 300), (["-i", x, "-i", f"w={x}"], 900):
            self.call("npu-run", "m.fb", *inputs, "-o", "out")
            self.assertEqual(self.output().tolist(), expected)

    def test_converted_models_classify_the_sample(self):
        for flags in ([], ["--no-rewrite"], ["--weights", "f32"]):
            self.call("npu-convert", DIGITS, "-o", "m.fb", *flags)
            self.assertIn("argmax 7", self.call("npu-run", "m.fb", "-i", DIGIT).stdout)
            self.assertIn("digit 7", self.call("classify", "m.fb", DIGIT).stdout)

    def test_no_rewrite_keeps_more_nodes(self):
        self.call("npu-convert", DIGITS, "-o", "short.fb")
        self.call("npu-convert", DIGITS, "-o", "long.fb", "--no-rewrite")
        short, long = (self.json_of("npu-inspect", name) for name in ("short.fb", "long.fb"))
        self.assertLess(short["nodes"], long["nodes"])

    def test_shape_fixes_open_sizes(self):
        convert = ["npu-convert", DIGITS, "-o", "m.fb", "--shape"]
        self.call(*convert, "image=4,1,8,8")
        self.assertEqual(self.json_of("npu-inspect", "m.fb")["inputs"][0]["sizes"], [4, 1, 8, 8])
        self.assert_refused("image", *convert, "image=4,2,8,8")
        self.assert_refused("picture", *convert, "picture=4,1,8,8")

    def test_unsupported_ops_are_listed_and_the_old_output_stays(self):
        model = self.model("(float[2] x) => (float[2] z) { y = custom.Foo(x) z = custom.Bar(y) }")
        (self.folder / "m.fb").write_text("old")
        self.assert_refused("(?s)(?=.*Foo)(?=.*Bar)", "npu-convert", model, "-o", "m.fb")
        self.assertEqual((self.folder / "m.fb").read_text(), "old")

    def test_custom_ops_are_kept_for_the_host(self):
        model = self.model("(float[2] x) => (float[2] y) { y = custom.Foo(x) }")
        self.call("npu-convert", model, "-o", "m.fb", "--custom-op", "custom.Foo")
        self.assertEqual(self.json_of("npu-inspect", "m.fb")["nodes"], 1)
        self.assert_refused("custom.Foo", "npu-run", "m.fb")

    def test_no_output_replaces_the_model(self):
        onnx.save(
            onnx.load(DIGITS), self.folder / "m.onnx", save_as_external_data=True, location="data"
        )
        self.assert_refused("is the input", "npu-convert", "m.onnx", "-o", "data")
        self.assert_refused("is the input", "npu-inspect", "m.onnx", "--graph", "m.onnx")
        self.assert_refused("standard output", "npu-inspect", "m.onnx", "--graph", "-")
        for flag in ("--profile", "--save-state"):
            self.assert_refused("is the input", "npu-run", "m.onnx", flag, "m.onnx")
        self.assertEqual(self.json_of("npu-run", "m.onnx", "-i", DIGIT)["outputs"][0]["argmax"], 7)

    def test_numbers_are_decimal(self):
        self.assertEqual(self.json_of("npu-run", DIGITS, "--bench", "010")["runs"], 10)
        self.assert_refused("whole number", "npu-run", DIGITS, "--bench", "0x10", status=2)

    def test_other_refusals(self):
        self.assert_refused(
            "domain", "npu-convert", DIGITS, "-o", "m.fb", "--custom-op", "Foo", status=2
        )
        model = self.model("(float[2] x) => (float[2] y) { y = Neg(x) }")
        self.assert_refused("is the input", "npu-convert", model, "-o", f"./{model}")
        self.assert_refused("cannot write", "npu-convert", model, "-o", "absent/m.fb")


class ConvertedSourceTest(CommandTest):
    def contents(self, source, *flags):
        self.call("npu-convert", source, "-o", "result.fb", *flags)
        return (self.folder / "result.fb").read_bytes()

    def test_two_steps_give_the_file_of_one(self):
        self.call("npu-convert", DIGITS, "-o", "float.fb")
        (self.folder / "samples").mkdir()
        shutil.copy(DIGIT, self.folder / "samples")
        for flags in (["f32"], ["bf16"], ["int4"], ["int8", "--calibrate", "samples"]):
            with self.subTest(flags):
                once, twice = (self.contents(m, "--weights", *flags) for m in (DIGITS, "float.fb"))
                self.assertEqual(once, twice)

    def test_narrow_weights_stay_with_a_warning(self):
        model = self.model(
            "(float[1,2] x) => (float[1,2] y) <float[2,2] w = {1, 2, 3, 4}> { y = MatMul(x, w) }"
        )
        self.call("npu-convert", model, "-o", "half.fb", "--weights", "bf16")
        report = self.json_of("npu-convert", "half.fb", "-o", "again.fb", "--weights", "int8")
        self.assertIn("narrow already", report["warning"])

    def test_ties_stay_unless_others_are_given(self):
        model = self.model("(float[2] x) => (float[2] y) { y = Neg(x) }")
        self.call("npu-convert", model, "-o", "tied.fb", "--state", "x=y")
        self.assertEqual(self.contents("tied.fb"), self.contents(model, "--state", "x=y"))
        self.assertEqual(self.contents("tied.fb", "--state", "none"), self.contents(model))

    def test_refusals(self):
        whole = self.contents(DIGITS)
        again = ["npu-convert", "result.fb", "-o", "again.fb"]
        for flags in (["--no-rewrite"], ["--shape", "image=1,1,8,8"], ["--custom-op", "a.B"]):
            self.assert_refused("converted model already", *again, *flags)
        self.assert_refused("is the input", "npu-convert", "result.fb", "-o", "result.fb")
        middle = len(whole) // 2
        (self.folder / "result.fb").write_bytes(whole[:middle] + b"damaged" + whole[middle + 7 :])
        self.assert_refused("checksum", *again)
