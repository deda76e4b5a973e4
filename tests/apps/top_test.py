"""npu-run's --top and --labels."""

from harness import CommandTest, np

LABELS = ["tench", "café au lait", "猫, cat"]


class TopTest(CommandTest):
    def command(self, scores, labels=None):
        model = self.model("(float[] x) => (float[] y) { y = Identity(x) }")
        if labels is None:
            return ["npu-run", model, "-i", self.array("x.npy", scores)]
        (self.folder / "labels.txt").write_bytes(labels)
        return [*self.command(scores), "--labels", "labels.txt"]

    def top(self, key, *command):
        return [
            [entry[key] for entry in row] for row in self.json_of(*command)["outputs"][0]["top"]
        ]

    def test_ranking(self):
        for scores, expected in (
            ([1, 3, 2], [[1, 2]]),
            ([[np.nan, -np.inf, 5], [4, 4, 4]], [[2, 1], [0, 1]]),
            (np.reshape([1, 3, 2], (1, 3, 1, 1)), [[1, 2]]),
            ([[1], [2]], [[0], [0]]),
            (7, [[0]]),
            (np.zeros((2, 0)), []),
        ):
            with self.subTest(scores):
                self.assertEqual(self.top("index", *self.command(scores), "--top", 2), expected)

    def test_labels_as_people_save_them(self):
        for text, encoding in (
            ("\n".join(LABELS), "utf-8"),
            ("\r\n".join(LABELS) + "\r\n\r\n", "utf-8-sig"),
            (" \r".join(LABELS), "utf-8"),
            ("\ufeff" + "\r\n".join(LABELS), "utf-16-le"),
            ("\ufeff" + "\n\n".join(LABELS), "utf-16-be"),
        ):
            with self.subTest(text=text, encoding=encoding):
                command = self.command([3, 2, 1], text.encode(encoding))
                self.assertEqual(self.top("label", *command), [LABELS])
        self.assertRegex(self.call(*command, "--top", 1).stdout, r"\n +0 +3  tench\n\Z")

    def test_labels_that_cannot_be_right(self):
        for message, labels in (
            ("4 label.*3 classes", b"background\na\nb\nc\n"),
            ("0 label", b""),
            ("line 2.*UTF-8", "a\ncafé\nc".encode("cp1252")),
            ("line 1.*UTF-8", "a\nb\nc".encode("utf-16-le")),
        ):
            self.assert_refused(message, *self.command([3, 2, 1], labels))
