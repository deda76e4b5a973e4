"""Session state through the commands, on exported decoders and streaming audio."""

from harness import ROOT, CommandTest, np

DECODERS = ROOT / "tests/apps/decoders"
AUDIO = ROOT.parent / "shared/models"
KV_CACHE = "past_key_values.*=present.*"
COUNTER = """(float[2] x, float[2] sum) => (float[2] y, float[2] new_sum)
    { new_sum = Add(sum, x)  y = Neg(new_sum) }"""


class Decoding(CommandTest):
    def token_flags(self, past, new):
        return [
            *("-i", self.array("ids.npy", [np.arange(new)], np.int64)),
            *("-i", self.array("mask.npy", [[1] * (past + new)], np.int64)),
            *("-i", self.array("at.npy", [np.arange(past, past + new)], np.int64)),
        ]

    def test_no_kernel_writes_a_whole_cache(self):
        for folder in sorted(DECODERS.glob("tiny_*")):
            with self.subTest(folder.name):
                self.call(
                    "npu-convert", folder / "model.onnx", "-o", "model.fb", "--state", KV_CACHE
                )
                self.call("npu-run", "model.fb", *self.token_flags(0, 37), "--save-state", "prompt")
                flags = ["--load-state", "prompt", "--profile", "trace.json"]
                self.call("npu-run", "model.fb", *self.token_flags(37, 1), *flags)
                trace = (self.folder / "trace.json").read_text()
                self.assertIn("float32 [1,1,1,38]", trace)  # The mask, in the trace's spelling.
                self.assertNotRegex(trace, r"float32 \[[\d,]*\b3[78],[\d,]*16\]")


class Commands(CommandTest):
    def test_state_passes_from_one_command_to_the_next(self):
        self.call("npu-convert", self.model(COUNTER), "-o", "model.fb", "--state", "sum=new_sum")
        self.assertEqual(
            self.json_of("npu-inspect", "model.fb")["state"],
            [{"input": "sum", "output": "new_sum"}],
        )
        self.assertIn("sum=new_sum", self.call("npu-inspect", "model.fb", "--plan").stdout)
        run = ["npu-run", "model.fb", "-i", self.array("x.npy", [1, 2]), "-o", "out"]
        self.call(*run, "--save-state", "s", "--bench", 3)
        self.call(*run, "--load-state", "s", "--save-state", "s")
        self.call(*run, "--load-state", "s")
        self.assertEqual(self.output().tolist(), [-3, -6])
        self.assert_refused("'sum'.* is missing", *run, "--state", "none")
        self.assert_refused("not a saved state", *run, "--load-state", "x.npy")

    def test_refusals(self):
        model = self.model(COUNTER)
        self.assert_refused(
            "matches no input", "npu-convert", model, "-o", "m.fb", "--state", "h=y"
        )
        self.assertFalse((self.folder / "m.fb").exists())
        self.assert_refused("no state", "npu-run", model, "--save-state", "s")

    def test_a_size_that_nothing_tells_is_not_guessed_wrongly(self):
        model = self.model(
            COUNTER.replace("[2] x", "[n] x").replace("[2] sum", "[m] sum").replace("[2]", "[?]")
        )
        run = ["npu-run", model, "--state", "sum=new_sum", "-i"]
        self.call(*run, self.array("x.npy", [1]))
        self.assert_refused(
            "first size of axis 0 of the state 'sum'", *run, self.array("x.npy", [1, 2])
        )

    def test_a_shared_name_is_not_trusted_for_a_first_size(self):
        model = self.model("""(float[n] x, float[n] past) => (float[?] y, float[?] kept)
            <int64[1] from = {-3}, int64[1] to = {9}>
            { old = Neg(past) y = Concat<axis = 0>(old, x) kept = Slice(y, from, to) }""")
        x = self.array("x.npy", [1, 2])
        self.call("npu-run", model, "--state", "past=kept", "-i", x, "-o", "out")
        self.assertEqual(self.output().tolist(), [1, 2])

    def test_a_state_that_grows_starts_empty_wherever_its_concat_lies(self):
        for name in ("new", "old"):
            model = self.model(f"""(float[1,new] x, float16[{name},1] past)
                => (float[1,?] y, float16[?,1] present) {{
                wide = Cast<to = 1>(past) row = Transpose(wide) y = Concat<axis = 1>(row, x)
                column = Transpose(y) present = Cast<to = 10>(column) }}""")
            for index, (new, seen) in enumerate([([1, 2], [1, 2]), ([3], [1, 2, 3])]):
                self.data_set(index, [np.float32([new])], [np.float32([seen])])
            self.call("npu-run", model, "--state", "past=present", "--check", ".")

    def test_an_error_tells_which_state_does_not_fit(self):
        text = """(float[batch,1] x, float[?] mask, float[batch,n] past)
            => (float[?,?] y, float[?,?] present)
            { present = Concat<axis = 1>(past, x) y = Mul(present, mask) }"""

        def run(model, batch, seen):
            flags = ["--shape", f"x={batch},1", "--shape", f"mask={seen}"]
            return ["npu-run", model, "--state", "past=present", *flags]

        model = self.model(text)
        self.call(*run(model, 2, 1), "--save-state", "s")
        for message, sizes in [
            (r"'past' is \[2,1\], so reset it before 'batch' changes to 3", (3, 2)),
            ("the state 'past' has 1 entries", (2, 3)),
        ]:
            self.assert_refused(message, *run(model, *sizes), "--load-state", "s")
        unnamed = self.model(text.replace("batch", "?"))
        self.assert_refused("first size of axis 0 of the state 'past'", *run(unnamed, 2, 1))

    def test_a_cache_may_lie_in_a_branch(self):
        model = self.model("""(float[2,1] x, bool go_on, float[2,n] past)
            => (float[2,?] y, float[2,?] present) {
            present = If(go_on) <
                then_branch = a () => (float[2,?] more) { more = Concat<axis = -1>(past, x) },
                else_branch = b () => (float[2,?] anew) { anew = Neg(x) }>
            y = Abs(present) }""")
        for index, seen in enumerate([[1], [1, 2], [1, 2, 3], [4], [4, 5], [4, 5, 6]]):
            y = np.float32([seen, np.multiply(seen, 10)])
            self.data_set(index, [y[:, -1:], np.array(len(seen) > 1)], [y])
        self.call("npu-run", model, "--state", "past=present", "--check", ".")

    def test_a_sliding_window_starts_empty(self):
        model = self.model("""(float[1] x, float[n] past) => (float[?] y, float[?] kept)
            <int64[1] from = {-2}, int64[1] to = {9}>
            { y = Concat<axis = 0>(past, x) kept = Slice(y, from, to) }""")
        for index, seen in enumerate([[1], [1, 2], [1, 2, 3], [2, 3, 4]]):
            self.data_set(index, [np.float32(seen[-1:])], [np.float32(seen)])
        self.call("npu-run", model, "--state", "past=kept", "--check", ".")


class Audio(CommandTest):
    def assert_streams(self, name, tie, first_state, frame):
        """Compares with ONNX Runtime, which is handed its own state. That is input and output 1."""
        model = AUDIO / name / "model.onnx"
        if not model.exists():
            self.skipTest(f"{model} is absent")
        import onnxruntime

        peer = onnxruntime.InferenceSession(model)
        names = [port.name for port in peer.get_inputs()]
        state, random = np.zeros(first_state, np.float32), np.random.default_rng(0)
        for index in range(8):
            inputs = frame(random)
            result, state = peer.run(
                None, dict(zip(names, [inputs[0], state, *inputs[1:]], strict=True))
            )
            self.data_set(index, inputs, [result])
        self.call("npu-run", model, "--state", tie, "--check", ".")

    def test_silero_vad(self):
        def frame(random):
            voice = np.sin(np.arange(576) * random.uniform(0.05, 0.1)) ** 9
            return [np.float32([voice]), np.array(16000)]

        self.assert_streams("silero_vad", "state=stateN", (2, 1, 128), frame)

    def test_dtln(self):
        def frame(random):
            return [random.random((1, 1, 257), np.float32)]

        self.assert_streams("dtln_stage1", "input_3=tf_op_layer_stack_2", (1, 2, 128, 2), frame)
