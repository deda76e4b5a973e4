"""Damaged files, full disks and killed commands."""

import contextlib
import os
import resource
import signal
import subprocess
from pathlib import Path

from harness import BUILD, DIGIT, DIGITS, CommandTest, np, onnx


class DamageTest(CommandTest):
    def assert_cuts_are_refused(self, name, whole, *commands):
        for length in (0, 3, 9, len(whole) // 2, len(whole) - 1):
            (self.folder / name).write_bytes(whole[:length])
            for command in commands:
                with self.subTest(length=length, command=command):
                    self.assert_refused(name, *command)

    def test_files_that_are_cut_short(self):
        self.call("npu-convert", DIGITS, "-o", "m.fb")
        self.data_set(0, [np.load(DIGIT)], [np.zeros((1, 10), np.float32)])
        convert = ["npu-convert", "-o", "new.fb"]
        calibrate = [*convert, DIGITS, "--weights=int8", "--calibrate=."]
        for name, source in (("a.onnx", DIGITS), ("a.fb", self.folder / "m.fb")):
            commands = [[*start, name] for start in (["npu-run"], ["npu-inspect"], convert)]
            self.assert_cuts_are_refused(name, source.read_bytes(), *commands)
        commands = (["npu-run", "m.fb", "-i", "a.npy"], ["npu-format", "a.npy", "--to=NZ", "-ob"])
        self.assert_cuts_are_refused("a.npy", DIGIT.read_bytes(), *commands)
        check = ["npu-run", "m.fb", "--check", "."]
        for stem, commands in (("output", [check]), ("input", [check, calibrate])):
            name = f"test_data_set_0/{stem}_0.pb"
            self.assert_cuts_are_refused(name, (self.folder / name).read_bytes(), *commands)
        self.assertFalse((self.folder / "new.fb").exists())

    def test_changed_bytes_in_a_converted_model(self):
        self.call("npu-convert", DIGITS, "-o", "m.fb")
        whole = (self.folder / "m.fb").read_bytes()
        for offset, status in ((200, 1), (len(whole) - 100, 0)):
            damaged = bytearray(whole)
            damaged[offset] ^= 1
            (self.folder / "m.fb").write_bytes(damaged)
            for command in ("npu-run", "npu-inspect"):
                self.assert_refused("m.fb.*(damaged|checksum)", command, "m.fb")
                self.call(command, "m.fb", "--no-verify", status=status)


class InterruptionTest(CommandTest):
    def setUp(self):
        super().setUp()
        self.out = self.folder / "out"
        self.out.mkdir()
        (self.out / "m.fb").write_text("old")

    def start(self, model, **options):
        command = [BUILD / "bin/npu-convert", model, "-o", self.out / "m.fb"]
        process = self.enterContext(subprocess.Popen(command, stderr=subprocess.PIPE, **options))
        self.addCleanup(process.kill)
        return process

    def assert_only_the_old_output(self):
        self.assertEqual({f.name: f.read_bytes() for f in self.out.iterdir()}, {"m.fb": b"old"})

    def test_no_room(self):
        process = self.start(
            DIGITS, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
        )
        self.assertRegex(process.stderr.read(), b"cannot write '.*m.fb': File too large")
        self.assertEqual(process.wait(), 1)
        self.assert_only_the_old_output()

    def stopped_while_writing(self):
        """A conversion that has written a part of its output."""
        model = onnx.load(self.folder / self.model("(float[1] x) => (float[] y) { y = Add(x, w) }"))
        weight = np.ones(2**23, np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
        onnx.save(model, self.folder / "model.onnx")
        for _ in range(20):  # It may finish between two looks.
            (self.out / "m.fb").write_text("old")
            process = self.start(self.folder / "model.onnx")
            while process.poll() is None:
                if self.is_writing(process):
                    process.send_signal(signal.SIGSTOP)
                    os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
                    if self.is_writing(process):
                        return process
                    process.send_signal(signal.SIGCONT)
        self.skipTest("no conversion was caught while writing")

    def is_writing(self, process):
        with contextlib.suppress(OSError):
            return any(
                file.readlink().parent == self.out.resolve()
                and (file.stat().st_size < 2**25 or file.stat().st_nlink == 0)
                for file in Path(f"/proc/{process.pid}/fd").iterdir()
            )
        return False

    def test_killed(self):
        try:
            os.close(os.open(self.out, os.O_TMPFILE | os.O_WRONLY))
        except OSError:
            self.skipTest("this file system has no unnamed files")
        process = self.stopped_while_writing()
        process.kill()
        self.assertEqual(process.wait(), -signal.SIGKILL)
        self.assert_only_the_old_output()
