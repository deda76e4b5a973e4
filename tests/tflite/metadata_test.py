"""Labels in the zip archive at a file's end, and the rest of TFLITE_METADATA."""

import io
import json
import zipfile

import flatbuffers
import numpy as np
import pytest
from tflite_case import Model, by_npurt, f32, schema, succeed

DESCRIPTIONS, AXIS_LABELS, VALUE_LABELS = 1, 2, 3
LABELS = ["cat", "", 'naïve "dog"', "\x1b[2J"]


def table(builder, fields):
    """By their numbers in metadata_schema.fbs: a byte, a text, or a list of tables."""
    offsets = {}
    for number, value in fields.items():
        if isinstance(value, str):
            offsets[number] = builder.CreateString(value)
        elif isinstance(value, list):
            items = [table(builder, item) for item in value]
            builder.StartVector(4, len(items), 4)
            for item in reversed(items):
                builder.PrependUOffsetTRelative(item)
            offsets[number] = builder.EndVector()
    builder.StartObject(8)
    for number, value in fields.items():
        if number in offsets:
            builder.PrependUOffsetTRelativeSlot(number, offsets[number], 0)
        else:
            builder.PrependInt8Slot(number, value, 0)
    return builder.EndObject()


def labelled(files, method=zipfile.ZIP_STORED, kind=AXIS_LABELS, damage=lambda buffer: buffer):
    """The second of its two outputs, t2, has labels.txt."""
    model = Model()
    x = model.input(f32([[4, 3, 2, 1]]))
    model.gives(model.op("NEG", [x]), model.op("ABS", [x]))
    listed = [{0: "notes.txt", 2: DESCRIPTIONS}, {0: "labels.txt", 2: kind}, {0: "de.txt", 2: kind}]
    builder = flatbuffers.Builder()
    root = {0: "Pets", 3: [{3: [{0: "other"}, {6: listed}]}], 5: "CC0"}
    builder.Finish(table(builder, root), b"M001")
    buffer = np.frombuffer(damage(bytes(builder.Output())), np.uint8)
    model.model.buffers.append(schema.BufferT(data=buffer))
    model.model.metadata = [
        schema.MetadataT("min_runtime_version", 0),
        schema.MetadataT("TFLITE_METADATA", len(model.model.buffers) - 1),
    ]
    content = io.BytesIO(model.serialized())
    with zipfile.ZipFile(content, "a", method) as archive:
        for name, data in {"de.txt": b"Katze", **files}.items():
            archive.writestr(name, data)
    return content.getvalue()


@pytest.fixture
def read(tmp_path):
    def metadata_and_top(content):
        (tmp_path / "m.tflite").write_bytes(content)
        np.save(tmp_path / "x.npy", f32([[4, 3, 2, 1]]))
        succeed("npu-convert", tmp_path / "m.tflite", "-o", tmp_path / "m.fb")
        report = succeed(
            "npu-run", tmp_path / "m.fb", "-i", tmp_path / "x.npy", "--top", "4", "--json"
        )
        top = [[entry["label"] for entry in o["top"][0]] for o in json.loads(report)["outputs"]]
        return json.loads(succeed("npu-inspect", tmp_path / "m.fb", "--json"))["metadata"], top

    return metadata_and_top


@pytest.mark.parametrize(
    ("method", "encoding", "newline", "end"),
    [
        (zipfile.ZIP_STORED, "utf-8", "\n", ""),
        (zipfile.ZIP_DEFLATED, "utf-8-sig", "\r\n", "\r\n\r\n"),
        (zipfile.ZIP_DEFLATED, "utf-16", "\r", " \r"),
    ],
)
def test_labels_reach_their_output(read, method, encoding, newline, end):
    metadata, top = read(
        labelled({"labels.txt": (newline.join(LABELS) + end).encode(encoding)}, method)
    )
    assert json.loads(metadata.pop("npurt.labels.t2")) == LABELS
    assert metadata == {"npurt.tflite.name": "Pets", "npurt.tflite.license": "CC0"}
    assert top == [[None] * 4, [label or None for label in LABELS]]


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_they_change_no_result(method):
    content = labelled({"labels.txt": b"cat\ndog\n" * 2}, method)
    (results,) = by_npurt(content, [[f32([[4, -3, 2, 1]])]])
    assert [result.tolist() for result in results] == [[[-4, 3, -2, -1]], [[4, 3, 2, 1]]]


def test_a_bad_byte_spoils_only_its_label(read):
    _, top = read(labelled({"labels.txt": b"\xef\xbb\xbfa\ncaf\xe9\nn\0l\nd"}))
    assert top[1] == ["a", "caf\ufffd", "n\0l", "d"]


def test_labels_of_values_do_not_name_positions(read):
    metadata, top = read(labelled({"labels.txt": b"a\nb\nc\nd"}, kind=VALUE_LABELS))
    assert metadata["npurt.form.t2"] == "label"
    assert json.loads(metadata["npurt.labels.t2"]) == list("abcd")
    assert top[1] == [None] * 4


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: labelled({}), "lacks 'labels.txt'"),
        (lambda: labelled({"labels.txt": b"cat"})[:-30], "missing or damaged"),
        (lambda: labelled({"labels.txt": b"cat"}).replace(b"cat", b"cut"), "damaged"),
        (lambda: labelled({"labels.txt": b"cat"}, zipfile.ZIP_LZMA), "nor deflated"),
        (lambda: labelled({"labels.txt": b"cat"}, zipfile.ZIP_BZIP2), "nor deflated"),
        (lambda: labelled({"labels.txt": b"a\n" * 2**22}, zipfile.ZIP_DEFLATED), "over 4194304"),
        (lambda: labelled({}, damage=lambda buffer: buffer[:40]), "TFLITE_METADATA is damaged"),
    ],
)
def test_a_model_runs_without_labels_that_cannot_be_read(read, make, reason):
    metadata, top = read(make())
    assert reason in metadata["npurt.tflite.unread"]
    assert "npurt.labels.t2" not in metadata
    assert top == [[None] * 4] * 2
