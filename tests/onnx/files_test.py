"""How model files are read: their forms, external data, and what is said about bad ones."""

import unittest

import commands
from model_case import ModelCase, floats, giving, ints, np, onnx, parse, write_data_set

ADD_WEIGHT = "g (float[4] x) => (float[4] y) { y = Add(x, w) }"


class Forms(ModelCase):
    def test_unsorted_nodes_unused_parts_and_future_stamps(self):
        model = parse(
            """g (float[4] x) => (float[4] y) <string[1] unused = {"text"}> {
                y = Sub(b, a)  dead = other.Unknown(x)  b = Exp(a)  a = Neg(x) }""",
            opset=99,
            domains=', "other": 3',
        )
        model.ir_version = 99
        self.assert_agrees(model, [floats(4)], oracle=giving(np.exp(-floats(4)) + floats(4)))

    def test_a_long_chain_written_backward(self):
        count = 30000
        lines = " ".join(f"t{i + 1} = Neg(t{i})" for i in reversed(range(count)))
        folder = self.save(parse(f"g (float[n] t0) => (float[n] t{count}) {{ {lines} }}"))
        write_data_set(folder / "test_data_set_0", [floats(3)], [floats(3)])
        self.assertEqual(commands.check_folder(folder, "reference"), "")

    def test_an_initializer_that_is_listed_as_an_input(self):
        model = parse("g (float[2] x, float[2] w = {1, 2}) => (float[2] y) { y = Add(x, w) }")
        self.assert_agrees(model, [floats(2)])

    def test_sparse_initializers(self):
        from_array = onnx.numpy_helper.from_array
        for indices in [[1, 2], [[0, 1], [1, 0]]]:
            model = parse("g (float[2, 2] x) => (float[2, 2] y) { y = Add(x, w) }")
            values = from_array(np.float32([5, 7]), "w")
            sparse = onnx.helper.make_sparse_tensor(values, from_array(ints(indices)), [2, 2])
            model.graph.sparse_initializer.append(sparse)
            self.assert_agrees(model, [floats(2, 2)])

    def test_typed_fields_of_every_dtype(self):
        for name, number in onnx.TensorProto.DataType.items():
            if name.startswith(("UNDEFINED", "STRING", "COMPLEX", "FLOAT6E")):
                continue
            with self.subTest(dtype=name):
                numbers = [1, 1, 0, 1, 0] if name != "FLOAT8E8M0" else [1, 2, 4, 1, 8]
                if name.startswith(("INT", "FLOAT", "DOUBLE")) and name != "FLOAT8E8M0":
                    numbers[1] = -2
                model = parse("g () => (double[5] y) { y = Cast<to = 11>(w) }")
                model.graph.initializer.append(onnx.helper.make_tensor("w", number, [5], numbers))
                self.assert_agrees(model, [], oracle=giving(np.float64(numbers)))

    def test_fixed_input_shapes(self):
        model = parse(
            """g (float[n, 2] x) => (float[] y)
            <float[1, 1, 6] q = {1, 2, 3, 4, 5, 6}, int64[1] i = {1}> {
            table = Transpose(x)  y = com.microsoft.RotaryEmbedding(q, i, table, table) }""",
            domains=', "com.microsoft": 1',
        )
        self.assert_refused(model, "RotaryEmbedding", "--shape")
        self.assert_agrees(model, [floats(3, 2)], flags=["--shape", "x=3,2"])
        self.assert_refused(model, "[3,5]", "[n,2]", flags=["--shape", "x=3,5"])
        self.assert_refused(model, "'z'", "'x'", flags=["--shape", "z=3,2"])


class ExternalData(ModelCase):
    def model_folder(self, **entries):
        model = parse(ADD_WEIGHT)
        weight = model.graph.initializer.add(name="w", data_type=onnx.TensorProto.FLOAT, dims=[4])
        weight.data_location = onnx.TensorProto.EXTERNAL
        for key, value in entries.items():
            weight.external_data.add(key=key, value=str(value))
        folder = self.save(model)
        write_data_set(folder / "test_data_set_0", [floats(4)], [2 * floats(4)])
        return folder

    def test_unaligned_and_beyond_4_gib(self):
        for offset in [0, 3, 2**32 + 64]:
            folder = self.model_folder(location="data/w.bin", offset=offset)
            (folder / "data").mkdir()
            with (folder / "data" / "w.bin").open("wb") as file:
                file.seek(offset)  # Leaves a hole, which takes no disk space.
                file.write(floats(4).tobytes())
            self.assert_passes(folder)

    def test_links_as_in_the_hugging_face_cache_from_any_working_directory(self):
        folder = self.model_folder(location="w.bin", length=16)
        blobs = self.scratch / "blobs"
        blobs.mkdir()
        (blobs / "1").write_bytes(floats(4).tobytes())
        (folder / "model.onnx").rename(blobs / "2")
        (folder / "w.bin").symlink_to("../blobs/1")
        (folder / "model.onnx").symlink_to("../blobs/2")
        for cwd, path in [(folder, "model.onnx"), (blobs, f"../{folder.name}/model.onnx")]:
            done = commands.run("npu-run", path, "--check", folder, cwd=cwd)
            self.assertEqual(done.returncode, 0, done.stderr)

    def test_a_link_to_the_model_alone(self):
        folder = self.model_folder(location="w.bin")
        (folder / "w.bin").write_bytes(floats(4).tobytes())
        (self.scratch / "latest.onnx").symlink_to(folder / "model.onnx")
        done = commands.run("npu-run", self.scratch / "latest.onnx", "--check", folder)
        self.assertEqual(done.returncode, 0, done.stderr)

    def test_locations_outside_the_folder_are_refused(self):
        outside = self.scratch / "w.bin"
        outside.write_bytes(floats(4).tobytes())
        for location in [outside, "../w.bin", "a/../../w.bin", ""]:
            self.assert_refused(self.model_folder(location=location), "not inside", "'w'")

    def test_links_that_leave_the_folder_are_refused(self):
        outside = self.scratch / "private"
        outside.mkdir()
        (outside / "w.bin").write_bytes(floats(4).tobytes())
        for location, link, target in [
            ("w.bin", "w.bin", outside / "w.bin"),
            ("a/w.bin", "a", outside),
        ]:
            folder = self.model_folder(location=location)
            (folder / link).symlink_to(target)
            self.assert_refused(folder, "outside the model's folder", "'w'")

    def test_missing_short_and_misdescribed_data(self):
        self.assert_refused(self.model_folder(location="w.bin"), "w.bin", "missing")
        for entries, words in [
            ({"offset": 8}, "cut short"),
            ({"offset": 2**64 - 1}, "cut short"),
            ({"offset": -1}, "no count of bytes"),
            ({"length": 12}, "takes 16 bytes"),
        ]:
            folder = self.model_folder(location="w.bin", **entries)
            (folder / "w.bin").write_bytes(bytes(20))
            self.assert_refused(folder, words)


class Refusals(ModelCase):
    def test_one_report_lists_every_blocker(self):
        model = parse(
            """g (float[2] x, bool c, string[1] words) => (float[2] y, seq(float[2]) list)
                <float[2] a> {
                [first] a = other.Warp(x)  [second] b = other.Warp(a)
                [bend] d = Gelu<approximate = "cubic">(a)  [act] e = Relu<slope = 2, leak = 1>(b)
                y = If(c) <then_branch = t () => (float[2] p) { [inner] p = Frobnicate(e) },
                           else_branch = f () => (float[2] q) { q = Identity(d) }>
                list = SequenceConstruct(x) }""",
            domains=', "other": 3',
        )
        message = self.assert_refused(
            model,
            "7 blockers",
            "other.Warp (opset 3)\n    'first', 'second': the op is not supported",
            "Gelu (opset 21)\n    'bend': there is no approximation 'cubic'",
            "Relu (opset 21)\n    'act': the attributes 'slope', 'leak' are",
            "Frobnicate (opset 21)\n    'inner'",
            "'words': strings",
            "'list': it is a sequence",
            "docs/operators.md",
        )
        self.assertNotIn("If (opset", message)

    def test_the_report_counts_nodes_that_could_not_be_tried(self):
        graph = "g (float[2] x) => (float[2] y) { a = other.Warp(x)  b = Neg(a)  y = Abs(b) }"
        model = parse(graph, domains=', "other": 3')
        self.assert_refused(model, "1 blocker\n", "2 node(s) behind these")

    def test_contradictory_graphs(self):
        for body, words in [
            ("y = Add(x, nowhere)", ["nothing defines", "'nowhere'"]),
            ("y = Add(x, a)  a = Neg(y)", ["depends on itself"]),
            ("y = Neg(x)  y = Abs(x)", ["'y' is written twice"]),
            ("y = Neg(x)  x = Constant<value_float = 1.0>()", ["overwrites", "'x'"]),
            ("y = Shape(x)", ["declared as float32", "int64"]),
            ("a, y = Neg(x)", ["no output for 'y'"]),
            ("y = Flatten<axis = 1.0>(x)", ["'axis' must be an integer"]),
            ("t = Transpose(x)  [sum] y = Add(x, t)", ["'sum'", "[2,3]", "[3,2]"]),
        ]:
            with self.subTest(body=body):
                model = parse(f"g (float[2, 3] x) => (float[] y) {{ {body} }}")
                self.assert_refused(model, *words)

    def test_a_meaning_from_before_opset_7(self):
        text = "g (float[2, 2] x, float[2] b) => (float[] y) { y = Add<broadcast=1, axis=0>(x, b) }"
        self.assert_refused(parse(text, 6), "opset 6", "version_converter")

    def test_nesting_is_bounded(self):
        recursive = """g (float[1] x) => (float[1] y) { y = my.F(x) }
            <domain: "my", opset_import: ["": 21, "my": 1]>
            F (a) => (d) { b = my.F(a)  c = my.F(a)  d = Add(b, c) }"""
        self.assert_refused(parse(recursive, domains=', "my": 1'), "nest more than")

        def field(number, payload):
            # Protobuf libraries refuse to nest this deep. The length is a varint padded to 3 bytes.
            size = len(payload)
            return (
                bytes([number << 3 | 2, size & 127 | 128, size >> 7 & 127 | 128, size >> 14])
                + payload
            )

        graph = b""
        for _ in range(5000):
            graph = field(1, field(5, field(6, graph)))
        self.assert_refused(field(7, graph), "nest more than")

    def test_files_that_are_cut_short_or_no_models(self):
        model = parse("g (float[4] x) => (float[4] y) <float[4] w = {1,2,3,4}> { y = Add(x, w) }")
        data = model.SerializeToString()
        for length in range(len(data)):
            self.assert_refused(data[:length], "cut short")
        self.assert_refused(b"<!DOCTYPE html><html>Not found</html>", "an HTML or XML page")
        self.assert_refused(b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull")
        self.assert_refused(self.scratch / "absent", "model.onnx")

    def test_damaged_files_never_crash(self):
        model = parse("""g (float[2, 3] x, bool c) => (float[] y) <int64[2] s = {3, -1}> {
            r = Reshape(x, s)  a, b = Split<axis = 1, num_outputs = 2>(r)
            y = If(c) <then_branch = t () => (float[] p) { p = Transpose<perm = [1, 0]>(a) },
                       else_branch = e () => (float[] q) { q = Gather(b, s) }> }""")
        random = np.random.default_rng(0)
        for _ in range(200):
            data = bytearray(model.SerializeToString())
            data[random.integers(len(data))] = random.integers(256)
            done = commands.run("npu-run", self.save(bytes(data)) / "model.onnx")
            self.assertIn(done.returncode, (0, 1), done.stderr)


if __name__ == "__main__":
    unittest.main()
