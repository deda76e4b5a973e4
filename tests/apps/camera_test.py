"""npu-convert --image-input, against ONNX Runtime on frames that NumPy has normalised."""

import onnxruntime
from harness import np, onnx
from PIL import Image
from weights_harness import ConversionTest, normal, relative_error

MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
IMAGENET = ["--image-input", "x", "--mean", "0.485,0.456,0.406", "--std", "0.229,0.224,0.225"]
STEM = "y = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(x, w)"
FROM_LAST = "t = Transpose<perm = [0, 3, 1, 2]>(x) " + STEM.replace("(x", "(t")
NET = """(float[n, 3, h, w] x) => (float[n, 10] y) {
    [stem] a = Conv<pads = [1, 1, 1, 1]>(x, w) b = Relu(a)
    [body] c = Conv<pads = [1, 1, 1, 1]>(b, v) d = GlobalMaxPool(c) e = Flatten(d)
    [head] y = MatMul(e, u) }"""
NET_WEIGHTS = {"w": normal(32, 3, 3, 3), "v": normal(32, 32, 3, 3), "u": normal(32, 10)}


def frames(*sizes):
    return np.random.default_rng(sizes).integers(0, 256, sizes, np.uint8)


def planes(pixels):
    return pixels.transpose(0, 3, 1, 2)


def imagenet(pixels):
    return (pixels / 255 - MEAN) / STD


class CameraTest(ConversionTest):
    def original(self, x, dtype=np.float32):
        session = onnxruntime.InferenceSession(self.folder / "model.onnx")
        return session.run(None, {"x": x.astype(dtype)})[0]

    def assert_gives(self, expected, pixels, bound=1e-5):
        for device in ("cpu", "reference"):
            got = self.result(pixels, "--device", device).astype(float)
            self.assertEqual(got.shape, expected.shape)
            np.testing.assert_allclose(got, expected, rtol=0, atol=bound * np.abs(expected).max())

    def run_kernels(self):
        plan = self.json_of("npu-inspect", "m.fb", "--plan")["plan"]
        return [kernel["kernel"] for kernel in plan["kernels"] if not kernel["at_bind"]]

    def test_the_first_convolution_reads_the_frame(self):
        pixels, patches = frames(2, 24, 40, 3), "y = Conv<strides = [8, 8]>(x, w)"
        own = "s = Sub(x, half) t = Div(s, half) " + STEM.replace("(x", "(t")
        for port, nodes, size, arrange in (
            ("2, 3, 24, 40", STEM, 3, planes),
            ("n, 3, h, w", STEM, 3, planes),
            ("n, c, h, w", STEM, 3, planes),
            ("n, 3, h, w", patches, 8, planes),
            ("n, 3, h, w", own, 3, planes),
            ("n, h, w, 3", FROM_LAST, 3, np.asarray),
            ("n, h, w, c", FROM_LAST, 3, np.asarray),
        ):
            for flags, order in ([], [0, 1, 2]), (["--bgr"], [2, 1, 0]):
                with self.subTest(port=port, nodes=nodes, flags=flags):
                    weights = {"w_": normal(16, 3, size, size), "half": np.float32(0.5)}
                    text = f"(float[{port}] x) => (float[] y) {{ {nodes.replace('w)', 'w_)')} }}"
                    self.convert(text, weights, *IMAGENET, *flags)
                    self.assert_gives(self.original(arrange(imagenet(pixels[..., order]))), pixels)
                    self.assertEqual(self.run_kernels(), ["vector+conv"])

    def test_the_port_keeps_its_name_and_sizes(self):
        self.convert(NET, NET_WEIGHTS, *IMAGENET)
        (port,) = self.json_of("npu-inspect", "m.fb")["inputs"]
        self.assertEqual((port["name"], port["dtype"]), ("x", "uint8"))
        self.assertEqual(port["sizes"], [-1, -1, -1, 3])
        self.assertEqual(port["size_names"][:3], ["n", "h", "w"])

    def test_every_arrangement_and_dtype(self):
        flags = ["--image-input", "x", "--pixel-max", 255, "--mean", 100, "--std", 50, "--bgr"]
        for port, channels, arrange, bound in (
            ("float[1, 4, 5, 7]", 4, lambda x: planes(x[..., [2, 1, 0, 3]]), 1e-6),
            ("float[n, 1, 5, 7]", 1, planes, 1e-6),
            ("float[1, 5, 7, 1]", 1, np.asarray, 1e-6),
            ("float[3, h, w]", 3, lambda x: planes(x)[0, ::-1], 1e-6),
            ("float[5, 7, 3]", 3, lambda x: x[0, ..., ::-1], 1e-6),
            ("float[n, 5, 7]", 1, lambda x: x[..., 0], 1e-6),
            ("float[5, 7]", 1, lambda x: x[0, ..., 0], 1e-6),
            ("double[1, 3, 5, 7]", 3, lambda x: planes(x)[:, ::-1], 1e-14),
            ("float16[1, 3, 5, 7]", 3, lambda x: planes(x)[:, ::-1], 1e-3),
        ):
            with self.subTest(port):
                pixels = frames(1, 5, 7, channels)
                self.convert(f"({port} x) => ({port} y) {{ y = Identity(x) }}", {}, *flags)
                self.assert_gives(arrange((pixels - 100.0) / 50), pixels, bound)

    def test_grey_and_float16_stems(self):
        for dtype, name, channels, bound in (
            (np.float32, "float", 1, 1e-5),
            (np.half, "float16", 3, 2e-3),
        ):
            with self.subTest(name):
                pixels, w = frames(1, 20, 30, channels), normal(16, channels, 3, 3).astype(dtype)
                text = f"({name}[1, {channels}, 20, 30] x) => ({name}[] y) {{ {STEM} }}"
                self.convert(text, {"w": w}, "--image-input", "x", "--mean", 0.5)
                self.assert_gives(self.original(planes(pixels / 255 - 0.5), dtype), pixels, bound)
                self.assertEqual(self.run_kernels(), ["vector+conv"])

    def test_inputs_of_bytes(self):
        pixels, text = frames(1, 5, 7, 3), "({}[1, 3, 5, 7] x) => (float[] y) {{ {} }}"
        self.convert(text.format("uint8", "y = Cast<to = 1>(x)"), {}, "--image-input", "x")
        self.assert_gives(planes(pixels), pixels, 0)
        command = ["npu-convert", "model.onnx", "-o", "m.fb", *IMAGENET]
        self.assert_refused("no scale tells what its bytes stand for", *command)
        for dtype, zero in ("int8", -3), ("uint8", 120):
            grid = {"scale": np.float32(0.025), "zero": np.array(zero, dtype)}
            self.convert(
                text.format(dtype, "y = DequantizeLinear(x, scale, zero)"), grid, *IMAGENET
            )
            self.assert_gives(planes(np.rint(imagenet(pixels) / 0.025) * 0.025), pixels)
            grid = {"scale": np.float32(1 / 255), "zero": np.array(np.iinfo(dtype).min, dtype)}
            model = text.format(dtype, "y = DequantizeLinear(x, scale, zero)")
            self.convert(model, grid, "--image-input", "x", "--pixel-max", 1)
            self.assert_gives(planes(pixels / 255), pixels)

    def test_levels_in_other_units_than_the_bytes_are_refused(self):
        text = "(int8[1, 5, 7, 3] x) => (float[] y) { y = DequantizeLinear(x, scale, zero) }"
        for scale, right, wrong, message in (
            (1, 255, 1, "stand for 0 to 255, but the pixels would run from 0 to 1;"),
            (1 / 255, 1, 255, "stand for 0 to 1, but the pixels would run from 0 to 255;"),
        ):
            grid, pixels = {"scale": np.float32(scale), "zero": np.int8(-128)}, frames(1, 5, 7, 3)
            flags = ["--image-input", "x", "--pixel-max"]
            self.convert(text, grid, *flags, right)
            self.assert_gives(pixels * float(scale), pixels)
            self.assert_refused(message, "npu-convert", "model.onnx", "-o", "m.fb", *flags, wrong)

    def test_a_file_for_frames_is_tried_on_pixels_of_all_levels(self):
        # A flat, black frame gives zeros, in which no rounding shows.
        text = """(float[1, 32, 32, 3] x) => (float[] y) {
            r = Relu(x) f = Reshape(r, rows) y = MatMul(f, w) }"""
        self.convert(text, {"w": normal(96, 64), "rows": np.array([32, 96])}, *IMAGENET)
        report = self.json_of("npu-convert", "m.fb", "-o", "q.fb", "--weights", "int4")
        (self.folder / "q.fb").replace(self.folder / "m.fb")
        pixels = frames(1, 32, 32, 3)
        error = relative_error(self.result(pixels), self.original(imagenet(pixels)))
        (output,) = report["output_error"]["outputs"]
        self.assertAlmostEqual(output["relative"] / error, 1, delta=0.2)

    def test_samples_may_be_bytes_for_the_original_input(self):
        (self.folder / "samples").mkdir()
        pixels = frames(1, 20, 24, 3)
        np.save(self.folder / "samples/0.npy", planes(pixels))
        text = NET.replace("float[n, 3", "uint8[n, 3").replace("(x, w)", "(f, w)")
        flags = ["--image-input", "x", "--weights", "int8", "--calibrate", "samples"]
        self.convert(text.replace("[stem]", "f = Cast<to = 1>(x) [stem]"), NET_WEIGHTS, *flags)
        expected = self.original(planes(pixels), np.uint8)
        self.assertLess(relative_error(self.result(pixels), expected), 0.04)

    def test_a_picture_is_normalised_once(self):
        Image.fromarray(frames(30, 40, 3)).save(self.folder / "a.png")
        self.convert(NET, NET_WEIGHTS, *IMAGENET, "--bgr")
        self.call("npu-run", "model.onnx", "-i", "a.png", *IMAGENET[2:], "--bgr", "-o", "out")
        expected = self.output()
        self.call("npu-run", "m.fb", "-i", "a.png", "-o", "out")
        self.assertLess(relative_error(self.output(), expected), 1e-6)
        self.assert_refused("builds that in", "npu-run", "m.fb", "-i", "a.png", *IMAGENET[2:])
        self.assert_refused("bytes", "npu-convert", "m.fb", "-o", "twice.fb", *IMAGENET)

    def test_a_converted_file_takes_it_too(self):
        pixels = frames(1, 20, 20, 3)
        self.convert(NET, NET_WEIGHTS)
        (self.folder / "m.fb").rename(self.folder / "float.fb")
        self.call("npu-convert", "float.fb", "-o", "m.fb", *IMAGENET)
        self.assert_gives(self.original(planes(imagenet(pixels))), pixels)

    def test_it_goes_with_quantisation(self):
        pixels = frames(4, 1, 20, 24, 3)
        for kind in ("pictures", "bytes", "floats"):
            (self.folder / kind).mkdir()
        for index, frame in enumerate(pixels):
            Image.fromarray(frame[0]).save(self.folder / f"pictures/{index}.png")
            np.save(self.folder / f"bytes/{index}.npy", frame)
            np.save(self.folder / f"floats/{index}.npy", planes(imagenet(frame)))
        for kind in ("pictures", "bytes", "floats", None):
            with self.subTest(kind):
                flags = ["--weights", "int8", *(["--calibrate", kind] if kind else [])]
                report = self.convert(NET, NET_WEIGHTS, *IMAGENET, *flags)
                self.assertEqual("static" in str(self.layers(report)["body"]), kind is not None)
                expected = self.original(planes(imagenet(pixels[0])))
                self.assertTrue(1e-4 < relative_error(self.result(pixels[0]), expected) < 0.04)
                self.assertLess(report["output_error"]["outputs"][0]["relative"], 0.04)
                self.assertEqual(self.run_kernels()[0], "vector+conv")

    def test_refusals(self):
        for message, port, flags, status in (
            ("names 'z', but the model's inputs are 'x'", "float[5, 7]", ["--image-input=z"], 1),
            ("not an image with 1, 3 or 4", "float[1, 5, 6, 7]", [], 1),
            ("not an image of floats or bytes", "int64[1, 3, 6, 7]", [], 1),
            ("which axis has its channels", "float[n, c, h, w]", [], 1),
            ("each of its 1 ", "float[1, 1, 6, 7]", ["--mean", "0,0,0"], 1),
            ("beyond float32", "float[1, 3, 6, 7]", ["--std", 1e-60], 1),
            ("is a state", "float[1, 3, 6, 7]", ["--state", "x=y"], 1),
            ("--pixel-max 255", "float[1, 3, 6, 7]", ["--mean", 127], 2),
            ("--resize is for", "float[1, 3, 6, 7]", ["--resize", 6], 2),
        ):
            with self.subTest(message):
                model = self.model(f"({port} x) => ({port} y) {{ y = Neg(x) }}")
                command = ["npu-convert", model, "-o", "m.fb", "--image-input", "x", *flags]
                self.assert_refused(message, *command, status=status)
                self.assertFalse((self.folder / "m.fb").exists())
        self.assert_refused("without --image-input", *command[:4], "--bgr", status=2)
        unranked = onnx.load(self.folder / model)
        unranked.graph.input[0].type.tensor_type.ClearField("shape")
        onnx.save(unranked, self.folder / model)
        self.assert_refused("rank is open.*--shape", *command[:6])
