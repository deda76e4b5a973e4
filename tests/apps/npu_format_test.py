"""npu-format, and through it the reading and writing of .npy files."""

import itertools

from harness import CommandTest, np


class FormatTest(CommandTest):
    def convert(self, name, *arguments):
        self.call("npu-format", name, *arguments, "-o", "out.npy")
        return np.load(self.folder / "out.npy")

    def refused(self, message, *arguments, status=1):
        self.assert_refused(message, "npu-format", *arguments, "-o", "out.npy", status=status)
        self.assertFalse((self.folder / "out.npy").exists())

    def test_nz_is_a_pad_a_split_and_a_transposition(self):
        plain = np.arange(1, 2001).reshape(40, 50)
        for dtype, flags, c0 in (("f2", [], 16), ("i1", [], 32), ("i4", ["--c0", 8], 8)):
            padded = np.pad(plain.astype(dtype), ((0, 8), (0, -50 % c0)))
            expected = padded.reshape(3, 16, -1, c0).transpose(2, 0, 1, 3)
            blocked = self.convert(self.array("in.npy", plain, dtype), "--to", "FRACTAL_NZ", *flags)
            np.testing.assert_array_equal(blocked, expected, strict=True)
            back = self.convert("out.npy", "--from", 29, "--base-sizes", "40,50", *flags)
            np.testing.assert_array_equal(back, plain.astype(dtype), strict=True)

    def test_a_scalar_goes_there_and_back(self):
        blocked = self.convert(self.array("in.npy", 7), "--to", "nc1hwc0")
        self.assertEqual(blocked.tolist(), [[[[[7] + [0] * 15]]]])
        back = self.convert("out.npy", "--from", "NC1HWC0", "--base-sizes", "scalar")
        self.assertEqual(back.tolist(), 7)

    def test_every_kind_of_npy_file_is_read(self):
        dtypes = ["?", "i1", "u1", ">i2", "u2", "i4", ">u4", ">i8", "u8", ">f2", "f4", ">f8"]
        shapes = [(2, 3, 4), (), (5,), (3, 0), (17, 33)]
        for number, (dtype, order) in enumerate(itertools.product(dtypes, "CF")):
            values = np.random.default_rng(number).integers(0, 100, shapes[number % 5])
            array = np.array(values, dtype, order=order)
            with (self.folder / "in.npy").open("wb") as file:
                np.lib.format.write_array(file, array, version=(1 + number % 3, 0))
            expected = array.astype(array.dtype.newbyteorder("="))
            result = self.convert("in.npy", "--to", "ND")
            np.testing.assert_array_equal(result, expected, strict=True)

    def test_any_byte_but_zero_is_true(self):
        np.save(self.folder / "in.npy", np.uint8([0, 255, 2]).view(bool))
        self.assertEqual(self.convert("in.npy", "--to", "ND").view(np.uint8).tolist(), [0, 1, 1])

    def test_bad_files_are_refused(self):
        whole = (self.folder / self.array("in.npy", np.zeros((2, 3)))).read_bytes()
        for message, damaged in (
            ("not a .npy file", b""),
            ("inside its header", whole[:40]),
            ("cut short.*takes 24 bytes, but 23", whole[:-1]),
            ("more than one array", whole * 2),
            ("npz", b"PK" + whole),
            ("version is 9", whole[:6] + b"\x09" + whole[7:]),
            ("dtype is '<c8'", whole.replace(b"<f4", b"<c8")),
            ("negative", whole.replace(b"(2, 3)", b"(2,-3)")),
            ("malformed", whole.replace(b"(2, 3)", b"(2, x)")),
            ("no 'shape'", whole.replace(b"shape", b"sizes")),
        ):
            (self.folder / "bad.npy").write_bytes(damaged)
            self.refused(f"bad.npy.*{message}", "bad.npy", "--to", "ND")

    def test_sizes_that_do_not_fit_are_refused(self):
        name = self.array("in.npy", np.zeros((2, 1, 16, 16)))
        self.refused("has rank 4", name, "--to", "NDC1HWC0")
        self.refused("takes no C0", name, "--to", "NHWC", "--c0", 8)
        self.refused(r"has the sizes \[4,3,16,16\]", name, "--from", "NZ", "--base-sizes", "40,50")
        self.refused("overflows", name, "--from", "NZ", "--base-sizes", f"{2**40},{2**40}")

    def test_wrong_usage_is_status_2(self):
        for flags in (
            [],
            ["--to", "NZ", "--from", "NZ"],
            ["--to", "ZN"],
            ["--to", "NZ", "--c0", 0],
            ["--to", "NZ", "--base-sizes", "4,4"],
            ["--from", "NZ"],
            ["--from", "NZ", "--base-sizes", "4,x"],
            ["--from", "NZ", "--base-sizes", "4,4,"],
            ["--from", "NZ", "--base-sizes", ""],
        ):
            with self.subTest(flags):
                self.refused("--help", "in.npy", *flags, status=2)
