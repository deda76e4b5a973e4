"""Files that are given as models, and that npurt names in place of calling them damaged."""

import gzip
import io
import pickle
import tarfile
import zipfile

from harness import DIGIT, DIGITS, CommandTest, np, onnx
from PIL import Image


def field(number, *parts):
    """Of a protobuf message: bytes, or a small number."""
    is_number = isinstance(parts[0], int)
    key, body = number << 3 | (0 if is_number else 2), b"" if is_number else b"".join(parts)
    head = bytes([key]) if key < 128 else bytes([key & 127 | 128, key >> 7])
    return head + bytes([parts[0] if is_number else len(body)]) + body


def written(write):
    write(file := io.BytesIO())
    return file.getvalue()


def zipped(*names, contents=b"anything"):
    def write(file):
        with zipfile.ZipFile(file, "w") as archive:
            for name in names:
                archive.writestr(name, contents)

    return written(write)


def tarred(file):
    with tarfile.open(fileobj=file, mode="w") as archive:
        archive.add(DIGITS, "model.onnx")


# With 60 bytes, the node's length reads as '<'.
GRAPH_DEF = field(1, field(1, b"input>".ljust(45, b"_")), field(2, b"Placeholder"))
TINY = onnx.helper.make_model(onnx.helper.make_graph([], "g", [], []))
FILES = [
    ("a .pt2 file.*Python package", zipped("m/archive_format", "m/models/model.json")),
    ("a .pt2 file", zipped("serialized_exported_program.json")),
    ("AOTInductor", zipped("m/archive_format", "m/data/aotinductor/model/x.so")),
    ("TorchScript.*torch.export.save", zipped("m/data.pkl", "m/constants.pkl")),
    ("PyTorch checkpoint", zipped("m/data.pkl", "m/data/0")),
    ("PyTorch checkpoint", pickle.dumps(0x1950A86A20F9469CFC6C, 2)),
    ("Python pickle", pickle.dumps({"forest": []})),
    ("Keras model", zipped("metadata.json", "config.json", "model.weights.h5")),
    ("Keras .h5", b"\x89HDF\r\n\x1a\n\0\0"),
    ("MediaPipe.*unzip", b"\0\0" + zipped("face_detector.tflite")),
    ("NumPy .npz", written(lambda file: np.savez(file, w=[1]))),
    ("a ZIP archive; unpack", zipped("model.onnx", contents=b"m/data.pkl")),
    ("ZIP archive.*cut short", zipped("m/data.pkl")[:-9]),
    ("archive; unpack", gzip.compress(b"model")),
    ("archive; unpack", written(tarred)),
    (r"\.ort format", b"\x14\0\0\0ORTM\0\0"),
    ("ExecuTorch", b"\x14\0\0\0ET12\0\0"),
    ("from before GGUF", b"tjgg\3\0\0\0\0\0"),
    ("safetensors", (640).to_bytes(8, "little") + b"{}".ljust(640)),
    ("ncnn", b"7767517\n75 83\n"),
    *(
        ("ONNX model written as text", written(lambda f, form=form: onnx.save(TINY, f, form)))
        for form in ("onnxtxt", "textproto", "json")
    ),
    ("OpenVINO", b'<?xml version="1.0"?>\n<net name="m" version="11">'),
    ("HTML", b"\xef\xbb\xbf\r\n<!DOCTYPE html><html>"),
    ("Git LFS.*git lfs pull", b"version https://git-lfs.github.com/spec/v1\n"),
    ("JSON", b'{\n  "architectures": []}'),
    ("a picture.*-i", written(lambda file: Image.new("L", (2, 2)).save(file, "jpeg"))),
    ("NumPy array", DIGIT.read_bytes()),
    ("frozen TensorFlow", GRAPH_DEF),
    ("SavedModel", field(1, 1) + field(2, field(2, GRAPH_DEF))),
    ("Core ML", field(1, 4) + field(2, field(1, b"in")) + field(500, b"layers")),
    ("PaddlePaddle", field(1, field(1, 0), field(2, 0), field(4, b"op"))),
    ("Caffe", field(1, b"net") + field(100, field(1, b"conv1"), field(2, b"Convolution"))),
    ("an empty file", b""),
]


class ForeignFileTest(CommandTest):
    def test_each_is_named(self):
        for message, contents in FILES:
            with self.subTest(message):
                (self.folder / "model.onnx").write_bytes(contents)
                self.assert_refused(f"'model.onnx'.* is .*{message}", "npu-run", "model.onnx")

    def test_raw_weights_are_not_named_by_their_first_bytes(self):
        for start in (b"{", b"<", b"\x80\4", b"\x1f\x8b"):
            (self.folder / "m.bin").write_bytes(start + bytes(range(256)))
            self.assert_refused("not in ONNX's format", "npu-run", "m.bin")

    def test_every_way_in_names_them(self):
        (self.folder / "m").write_bytes(FILES[0][1])
        self.assert_refused("a .pt2 file", "npu-inspect", "m")
        self.assert_refused("a .pt2 file", "npu-convert", "m", "-o", "m.fb")
        self.assertIn("a .pt2 file", self.call("classify", "m", DIGIT, status=1).stderr)

    def test_folders(self):
        self.assert_refused("a folder without a config.json", "npu-run", ".")
        for name, message in ("config.json", "Hugging Face"), ("saved_model.pb", "SavedModel"):
            (self.folder / name).touch()
            self.assert_refused(message, "npu-run", ".")

    def test_no_onnx_file_is_mistaken(self):
        model = onnx.load(DIGITS)
        # The producer's name starts at byte 4, where FlatBuffers have their identifiers.
        marks = ["ORTM", "TFL3", "ET12", "\0\0\0\0{", "_" * 252 + "ustar"]
        files = []
        for model.producer_name in marks:
            files.append(model.SerializeToString())
        # Fields may come in any order, and unknown ones are skipped.
        files += [field(15, mark) + DIGITS.read_bytes() for mark in (b"<net >", b"__ORTM")]
        files += [field(100, field(2, b"a")) + DIGITS.read_bytes()]
        for contents in files:
            (self.folder / "m").write_bytes(contents)
            self.assertIn("argmax 7", self.call("npu-run", "m", "-i", DIGIT).stdout)
