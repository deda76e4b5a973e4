"""npu-generate, as people and scripts use it."""

import json
import signal
import subprocess

from chat_models import chat_ids, letter_ids, letter_text, reciter, tiny_decoder
from harness import BUILD, DIGITS, CommandTest

GENERATE = BUILD / "bin/npu-generate"


class Generate(CommandTest):
    def setUp(self):
        super().setUp()
        self.tiny = tiny_decoder(self.folder / "tiny", context=100, max_new_tokens=8)

    def piped(self, data, *flags, status=0):
        result = subprocess.run(
            [GENERATE, self.tiny, "--json", *flags], input=data, capture_output=True
        )
        self.assertEqual(result.returncode, status, result.stderr)
        return [json.loads(line) for line in result.stdout.splitlines()], result.stderr.decode()

    def test_one_prompt(self):
        flags = ["npu-generate", self.tiny / "model.onnx", "-p", "Hi<|end|>", "--system", "Be é"]
        reply = self.json_of(*flags)
        self.assertEqual(reply["prompt_tokens"], chat_ids("system:Be é", "user:Hi<|end|>"))
        self.assertEqual((len(reply["tokens"]), reply["finish"]), (8, "max_tokens"))
        self.assertEqual(reply["text"], letter_text(reply["tokens"]))
        self.assertGreater(min(reply["prompt_tokens_per_s"], reply["tokens_per_s"]), 0)
        self.assertEqual(self.call(*flags).stdout, reply["text"] + "\n")
        self.assertEqual(self.json_of(*flags, "--stop", reply["text"][0])["text"], "")

        def drawn(*more):
            return self.json_of(*flags, "--temperature", 5, "--max-tokens", 30, *more)["tokens"]

        self.assertEqual(drawn("--seed", 1), drawn("--seed", 1, "--threads", 1))
        self.assertNotEqual(drawn("--seed", 1), drawn("--seed", 2))
        for narrow in ("--top-k", 1), ("--top-p", 0), ("--min-p", 1):
            self.assertEqual(drawn(*narrow)[:8], reply["tokens"])

    def test_a_converted_model_carries_its_files(self):
        prompt = ["-p", "Hi", "--max-tokens", 40]
        self.call("npu-convert", self.tiny / "model.onnx", "-o", "m.fb", "--weights", "int8")
        converted = self.json_of("npu-generate", "m.fb", *prompt)
        in_memory = self.json_of("npu-generate", self.tiny, "--weights", "int8", *prompt)
        self.assertEqual(converted["tokens"], in_memory["tokens"])

    def test_a_prompt_as_people_save_it(self):
        saved = "\ufeffOne\r\n\r\ntwo é\r\n".encode()
        (self.folder / "prompt.txt").write_bytes(saved)
        for data, name in (b"", self.folder / "prompt.txt"), (saved, "-"), (saved, "/dev/stdin"):
            [reply], _ = self.piped(data, "--raw", "-f", name)
            self.assertEqual(reply["prompt_tokens"], letter_ids("One\n\ntwo é"))
        for data, message in (
            (b"a\xffb", "UTF-8"),
            ("Hi".encode("utf-16"), "UTF-16"),
            (b"\n", "empty"),
        ):
            self.assertIn(message, self.piped(data, "-f", "-", status=1)[1])

    def test_a_chat_goes_on_after_a_bad_line(self):
        lines = b"\xef\xbb\xbfHi\r\n\n\xff\n" + b"x" * 99 + b"\nMore\n/clear\nNew"
        (first, second, third), errors = self.piped(lines, "--system", "S", status=1)
        history = ["system:S", "user:Hi", "assistant:" + first["text"], "user:More"]
        self.assertEqual(second["prompt_tokens"], chat_ids(*history))
        self.assertGreaterEqual(second["reused_tokens"], len(first["prompt_tokens"]))
        self.assertEqual(third["prompt_tokens"], chat_ids("system:S", "user:New"))
        self.assertRegex(errors, "UTF-8.*\n.*the context is full")

    def test_a_reply_that_fills_the_context_is_printed_and_fails(self):
        [reply], errors = self.piped(b"", "--raw", "-p", "abc", "--max-tokens", "500", status=1)
        self.assertEqual((len(reply["tokens"]), reply["finish"]), (97, "context_full"))
        self.assertIn("the context is full", errors)

    def test_ctrl_c_cancels_an_answer_and_then_ends_the_chat(self):
        endless = reciter(self.folder / "endless", ["x"])
        with subprocess.Popen(
            [GENERATE, endless],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as chat:
            self.addCleanup(chat.kill)
            for _ in range(2):
                chat.stdin.write(b"Hi\n")
                self.assertEqual(chat.stdout.read(1), b"x")
                chat.send_signal(signal.SIGINT)
                self.assertRegex(chat.stdout.readline(), rb"^x*\n$")
            chat.send_signal(signal.SIGINT)
            self.assertEqual(chat.wait(60), -signal.SIGINT)

    def test_the_model_cannot_steer_the_terminal(self):
        pieces = ["\x1b[2J", "\r\x07\x7f\x9b", "\0", "\t\\n\n¡"]
        flags = [
            "npu-generate",
            reciter(self.folder / "m", pieces),
            "--raw",
            "-p",
            "a",
            "--max-tokens",
            4,
        ]
        self.assertEqual(self.call(*flags).stdout, "\\x1b[2J\\r\\x07\\x7f\\x9b\\x00\t\\n\n¡\n")
        self.assertTrue(self.call(*flags, "--json").stdout[:-1].isprintable())
        self.assertEqual(self.json_of(*flags)["text"], "".join(pieces))

    def test_refusals(self):
        for message, *flags in [
            ("temperature is -1", "--temperature", -1),
            ("top_p is 2", "--top-p", 2),
            ("int3", "--weights", "int3"),
            ("int3", "--cache-type", "int3"),
            ("excludes", "--raw", "--system", "S"),
        ]:
            self.assert_refused(message, "npu-generate", "absent", "-p", "Hi", *flags, status=2)
        self.assert_refused("prompt.*UTF-8", "npu-generate", self.tiny, "-p", "a\udcff")
        self.assert_refused("not a language model", "npu-generate", DIGITS, "-p", "Hi")
        (self.tiny / "tokenizer.json").unlink()
        self.assert_refused("no tokenizer.json.*tiny", "npu-generate", self.tiny, "-p", "Hi")

    def test_the_example(self):
        tiny_decoder(self.tiny)
        replies, _ = self.piped(b"Hi\nMore\n", "--max-tokens", "40")
        wanted = "".join(reply["text"] + "\n" for reply in replies)
        self.assertEqual(self.call("chat", self.tiny, "Hi", "More").stdout, wanted)
