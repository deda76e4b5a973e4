"""Images as inputs, against Pillow."""

import struct
import zlib

from harness import DIGITS, CommandTest, np
from PIL import Image, ImageOps

RGBA = np.random.default_rng(0).integers(0, 256, (21, 30, 4), np.uint8)
COLOUR = Image.fromarray(RGBA[..., :3])


def chunk(kind, data):
    return len(data).to_bytes(4) + kind + data + zlib.crc32(kind + data).to_bytes(4)


def png_of(samples, is_interlaced, before=b"", after=b""):
    """Pillow writes neither interlaced files nor colour in 16 bits."""
    height, width, channels = samples.shape
    adam7 = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2)]
    passes = [*adam7, (1, 0, 2, 1)] if is_interlaced else [(0, 0, 1, 1)]
    stored = samples.astype(samples.dtype.newbyteorder(">"))
    rows = (b"\0" + row.tobytes() for y, x, dy, dx in passes for row in stored[y::dy, x::dx])
    kind = [0, 4, 2, 6][channels - 1]
    header = struct.pack(">IIBBxxB", width, height, 8 * samples.itemsize, kind, is_interlaced)
    pixels = chunk(b"IDAT", zlib.compress(b"".join(rows)))
    parts = chunk(b"IHDR", header), before, pixels, after, chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + b"".join(parts)


class ImageTest(CommandTest):
    def identity(self, port):
        return self.model(f"({port} x) => ({port} y) {{ y = Identity(x) }}")

    def save(self, image, name="image.png", **options):
        image.save(self.folder / name, **options)
        return name

    def write(self, contents):
        (self.folder / "image").write_bytes(contents)
        return "image"

    def assert_reads(self, expected, port, name, *flags, atol=1e-6):
        self.call("npu-run", self.identity(port), "-i", name, *flags, "-o", "out")
        self.assertEqual(self.output().shape, np.shape(expected))
        np.testing.assert_allclose(self.output().astype(float), expected, rtol=0, atol=atol)

    def test_arrangements(self):
        rgb, name = RGBA[..., :3], self.save(Image.fromarray(RGBA))
        planes, grey = rgb.transpose(2, 0, 1) / 255, np.asarray(COLOUR.convert("F")) / 255
        for port, expected in (
            ("float[n,3,21,30]", planes[None]),
            ("float[n,c,h,w]", planes[None]),
            ("double[3,h,w]", planes),
            ("float[1,h,w,3]", rgb[None] / 255),
            ("uint8[21,30,3]", rgb),
            ("uint8[1,4,h,w]", RGBA.transpose(2, 0, 1)[None]),
            ("float[1,1,21,30]", grey[None, None]),
            ("float[n,21,30]", grey[None]),
            ("float[21,30]", grey),
        ):
            with self.subTest(port):
                self.assert_reads(expected, port, name)
        narrow = self.save(Image.fromarray(rgb[:, :3]))
        self.assert_reads(rgb[None, :, :3], "uint8[1,h,w,3]", narrow)

    def test_kinds_of_file(self):
        for suffix, mode, options in (
            *(("png", mode, {}) for mode in ("1", "L", "LA", "P", "RGBA")),
            ("png", "P", {"transparency": 3}),
            ("png", "P", {"bits": 4}),
            *(("jpg", mode, {}) for mode in ("L", "RGB", "CMYK")),
            ("jpg", "RGB", {"progressive": True, "subsampling": 0}),
            ("jpg", "RGB", {"progressive": True}),
            ("jpg", "RGB", {"keep_rgb": True}),
            ("jpg", "RGB", {"restart_marker_blocks": 1}),
        ):
            with self.subTest(suffix=suffix, mode=mode, options=options):
                image = Image.fromarray(RGBA).convert(mode)
                if "bits" in options:
                    image = COLOUR.quantize(16)
                name = self.save(image, f"image.{suffix}", **options)
                expected = Image.open(self.folder / name).convert("RGBA")
                self.assert_reads(expected, "uint8[h,w,4]", name, atol=suffix == "jpg")
        deep = RGBA.view(np.uint16)[..., 0]
        self.assert_reads(deep / 65535, "float[h,w]", self.save(Image.fromarray(deep)))

    def test_interlaced_and_deep_files(self):
        deep = np.random.default_rng(1).integers(0, 2**16, RGBA.shape, np.uint16)
        for samples in (RGBA, deep):
            for channels, sources in enumerate(([0, 0, 0], [0, 0, 0, 1], [0, 1, 2], range(4)), 1):
                expected = np.ones(RGBA.shape)
                expected[..., : len(sources)] = samples[..., sources] / np.iinfo(samples.dtype).max
                for is_interlaced in (False, True):
                    with self.subTest(f"{channels} of {samples.dtype}", interlaced=is_interlaced):
                        name = self.write(png_of(samples[..., :channels], is_interlaced))
                        self.assert_reads(expected, "float[h,w,4]", name)

    def test_a_png_that_understates_its_window(self):
        pixels = np.tile(RGBA, (2, 1, 1))
        file = png_of(pixels, False)
        start = file.index(b"IDAT") + 4
        # RFC 1950: the header 08 1d declares a window of 256 bytes.
        name = self.write(
            file[: start - 8] + chunk(b"IDAT", b"\x08\x1d" + file[start + 2 : -16]) + file[-12:]
        )
        self.assert_reads(Image.open(self.folder / name), "uint8[h,w,4]", name)

    def test_odd_exif_blocks(self):
        turned, tiff = RGBA[::-1, ::-1], b"II*\0\x08\0\0\0\1\0\x12\1"
        short, long = (tiff + struct.pack("<HIII", kind, 1, 3, 0) for kind in (3, 4))
        for expected, place, block in (
            (turned, "after", short),
            (turned, "before", long),
            (turned, "before", b"Exif\0\0" + short),
            (RGBA, "before", short[:14]),
            (RGBA, "before", b""),
        ):
            with self.subTest(place=place, block=block):
                name = self.write(png_of(RGBA, False, **{place: chunk(b"eXIf", block)}))
                self.assert_reads(expected, "uint8[h,w,4]", name)

    def test_exif_orientation(self):
        for orientation in range(10):
            for name, endian, atol in (("image.png", "<", 0), ("image.jpg", ">", 3)):
                with self.subTest(orientation=orientation, name=name):
                    exif = Image.Exif()
                    exif.endian = endian
                    exif.update({0x10F: "maker", 0x112: orientation})
                    self.save(COLOUR, name, exif=exif, subsampling=0)
                    upright = ImageOps.exif_transpose(Image.open(self.folder / name))
                    self.assert_reads(upright, "uint8[h,w,3]", name, atol=atol)

    def test_resize(self):
        def scaled(height, width):
            size, bilinear = (width, height), Image.Resampling.BILINEAR
            return np.stack([p.convert("F").resize(size, bilinear) for p in COLOUR.split()]) / 255

        name = self.save(COLOUR)
        for port, sizes, expected in (
            ("float[3,5,7]", "5,7", scaled(5, 7)),
            ("float[3,h,w]", "50,4", scaled(50, 4)),
            ("float[3,h,w]", "10", scaled(10, 14)),
            ("float[3,8,8]", "10", scaled(10, 14)[:, 1:9, 3:11]),
            ("float[3,31,32]", "32", scaled(32, 45)[:, :31, 6:38]),
        ):
            with self.subTest(port=port, sizes=sizes):
                self.assert_reads(expected, port, name, "--resize", sizes)

    def test_normalising(self):
        rgb, name, port = RGBA[..., :3], self.save(COLOUR), "float[h,w,3]"
        flags = ["--mean", "0.485, 0.456, 0.406", "--std", "0.5"]
        self.assert_reads((rgb / 255 - [0.485, 0.456, 0.406]) / 0.5, port, name, *flags)
        flags = ["--bgr", "--pixel-max", 255, "--mean", "104,117,123"]
        self.assert_reads(rgb[..., ::-1] - [104, 117, 123], port, name, *flags)

    def test_calibration_takes_the_same_flags(self):
        (self.folder / "photos").mkdir()
        self.save(COLOUR, "photos/a.png")
        (self.folder / "photos/._a.png").write_bytes(b"\0\5\x16\7")
        command = ["npu-convert", DIGITS, "-o", "m.fb", "--weights=int8", "--calibrate=photos"]
        self.assert_refused("--resize 8,8", *command)
        report = self.json_of(*command, "--resize", 8, "--mean", 0.1)
        self.assertEqual(report["output_error"]["inputs"], "samples")

    def test_refusals(self):
        name = self.save(COLOUR)
        for message, port, flags, status in (
            ("21 pixels high and 30 wide; --resize 8,9 ", "float[1,3,8,9]", [], 1),
            ("4 pixels high and 5 wide after", "float[1,3,8,9]", ["--resize", 4], 1),
            ("not one image", "float[2,3,h,w]", [], 1),
            ("not one image", "int64[1,3,h,w]", [], 1),
            ("larger than", "float[1,3,h,w]", ["--resize", 100000], 1),
            ("cannot be normalised", "uint8[h,w,3]", ["--std", 2], 1),
            ("each of its 3", "float[h,w,3]", ["--mean", "0,0"], 1),
            ("--pixel-max 255", "float[h,w,3]", ["--mean", 127.5], 2),
            ("above 0", "float[h,w,3]", ["--std", 0], 2),
            ("not a number", "float[h,w,3]", ["--std", "nan"], 2),
            ("a height and a width", "float[h,w,3]", ["--resize", 0], 2),
        ):
            with self.subTest(port=port, flags=flags):
                model = self.identity(port)
                self.assert_refused(message, "npu-run", model, "-i", name, *flags, status=status)
        array = self.array("x.npy", np.zeros((2, 2, 3)))
        self.assert_refused("would do nothing", "npu-run", model, "-i", array, "--bgr")
        self.assert_refused("need -i", "npu-run", model, "--bgr", status=2)

    def test_damaged_files(self):
        model = self.identity("uint8[h,w,3]")
        png, jpeg = ((self.folder / self.save(COLOUR, n)).read_bytes() for n in ("a.png", "a.jpg"))
        vast = b"IHDR" + (2**14).to_bytes(4) * 2 + png[24:29]
        sizes = jpeg.index(b"\xff\xc0") + 5
        progressive = (self.folder / self.save(COLOUR, "b.jpg", progressive=True)).read_bytes()
        scan = progressive.index(b"\xff\xda")
        first_scan = progressive[scan : progressive.index(b"\xff\xc4", scan)]
        # It has all bits of its coefficients, so it may come again.
        first_scan = first_scan[:13] + b"\0" + first_scan[14:]
        for message, damaged in (
            *(("cut short", whole[:end]) for whole in (png, jpeg) for end in (20, 900, -1)),
            ("cut short", progressive[: progressive.rindex(b"\xff\xda")]),
            ("damaged", png[:900] + bytes([png[900] ^ 1]) + png[901:]),
            ("damaged", png_of(RGBA, False, chunk(b"tEXt", b"a\0b").replace(b"a\0b", b"a\0c"))),
            ("damaged", jpeg[:700] + jpeg[-2:]),
            ("limit", png[:12] + vast + zlib.crc32(vast).to_bytes(4) + png[33:]),
            ("limit", jpeg[:sizes] + (2**14).to_bytes(2) * 2 + jpeg[sizes + 4 :]),
            ("scans", progressive[:scan] + first_scan * 501 + jpeg[-2:]),
            ("not supported", jpeg.replace(b"\xff\xc0", b"\xff\xc5", 1)),
        ):
            (self.folder / "bad").write_bytes(damaged)
            self.assert_refused(f"cannot decode 'bad'.*{message}", "npu-run", model, "-i", "bad")
