"""Whole TFLite files: public ones, signatures, buffers behind the FlatBuffer, and bad ones."""

import json
import os
import re
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from tflite_case import (
    OPTIMIZED,
    REFERENCE,
    ROOT,
    XNNPACK,
    Model,
    assert_close,
    by_litert,
    by_npurt,
    command,
    floats,
    i32,
    refusal,
    succeed,
    whole,
)

FIELD = Path(os.environ.get("NPURT_SHARED", ROOT.parent / "shared")) / "field"


@pytest.mark.parametrize("name", ["anomaly_int8", "keywords_int8", "person_float", "person_int8"])
def test_public_models(name):
    """A quantized one is as near to one of LiteRT's sets of kernels as they are to each other."""
    if not (path := FIELD / name / "model.tflite").exists():
        pytest.skip(f"there are no cases in {FIELD}; set NPURT_SHARED")
    content = path.read_bytes()
    (port,) = Interpreter(model_content=content).get_input_details()
    for seed in range(3):
        is_float = port["dtype"] == np.float32
        runs = [
            [
                floats(*port["shape"], seed=seed)
                if is_float
                else whole(port["dtype"], *port["shape"], seed=seed)
            ]
        ]
        own = by_npurt(content, runs)[0][0]
        theirs = np.array(
            [by_litert(content, runs, kernels)[0][0] for kernels in (REFERENCE, OPTIMIZED, XNNPACK)]
        )
        if is_float:
            assert_close(own, theirs[0])
        else:
            distances = np.abs(theirs.astype(int) - own).reshape(3, -1).max(1)
            assert distances.min() <= max(1, np.ptp(theirs.astype(int), 0).max())


def doubler():
    model = Model()
    return model.gives(model.op("MUL", [model.input(floats(2, 3)), floats(2, 3, seed=1)], "Mul"))


def test_a_signature_chooses_a_subgraph_and_names_its_ports(tmp_path):
    model = doubler()
    other = model.subgraph()
    other.gives(other.op("NEG", [other.input(floats(4))]))
    ports = [[schema.TensorMapT(name, index)] for name, index in [("audio", 0), ("inverted", 1)]]
    model.model.signatureDefs = [schema.SignatureDefT(*ports, "invert", subgraphIndex=1)]
    content = model.serialized()
    assert_close(by_npurt(content, [[floats(4)]], ["--signature", "invert"])[0][0], -floats(4))
    (tmp_path / "m").write_bytes(content)
    succeed("npu-convert", tmp_path / "m", "-o", tmp_path / "m.fb", "--signature", "invert")
    report = json.loads(succeed("npu-inspect", tmp_path / "m.fb", "--json"))
    assert [port["name"] for port in report["inputs"] + report["outputs"]] == ["audio", "inverted"]
    assert "no signature 'x', only 'invert'" in refusal(content, "--signature", "x")


def test_a_buffer_may_lie_behind_the_flatbuffer():
    model = doubler()
    weights, offset = model.model.buffers[1].data.tobytes(), 4099
    model.model.buffers[1] = schema.BufferT(offset=offset, size=len(weights))
    content = model.serialized().ljust(offset, b"\0") + weights
    assert_close(by_npurt(content, [model.arrays])[0][0], floats(2, 3) * floats(2, 3, seed=1))
    assert "cut short" in refusal(content[:-1])


def test_layers_have_no_transposition_between_them(tmp_path):
    model = Model()
    x = model.input(floats(1, 8, 8, 16))
    for _ in range(3):
        padded = model.op("PAD", [x, i32([[0, 0], [1, 1], [1, 1], [0, 0]])])
        y = model.op(
            "CONV_2D",
            [padded, floats(16, 3, 3, 16), floats(16)],
            "Conv2D",
            padding=1,
            strideH=1,
            strideW=1,
        )
        x = model.op("ADD", [model.op("PRELU", [y, floats(1, 1, 16)]), y], "Add")
    (tmp_path / "m").write_bytes(model.gives(x).serialized())
    plan = json.loads(succeed("npu-inspect", tmp_path / "m", "--plan", "--json"))["plan"]
    kinds = [kernel["kernel"] for kernel in plan["kernels"]]
    assert re.fullmatch(r"(\w+ )?conv conv conv( \w+)?", " ".join(kinds)), kinds


def test_one_report_names_all_blockers():
    model = Model()
    first = model.op(
        "Frobnicate", [model.input(floats(4))], outputs=[model.tensor(shape=[4])], custom=b"\0"
    )
    second = model.op("LSH_PROJECTION", [first], outputs=[model.tensor(shape=[4])])
    report = refusal(model.gives(model.op("RESHAPE", [second, i32([3])])).serialized())
    assert all(word in report for word in ["3 blockers", "Frobnicate", "LSH_PROJECTION", "RESHAPE"])


def test_subgraphs_that_call_themselves_are_refused():
    model = Model()
    x = model.input(floats(2))
    for _ in range(2):
        x = model.op("IF", [np.array([True]), x], "If")
    assert "repeats its parts" in refusal(model.gives(x).serialized())


def test_damaged_files_are_refused_or_run(tmp_path):
    content = doubler().serialized()
    assert "damaged or cut short" in refusal(content[: len(content) // 2])
    random = np.random.default_rng(0)
    for place in random.integers(8, len(content), 150):
        damaged = bytearray(content)
        damaged[place] = random.choice([0, 1, 2, 127, 255])
        (tmp_path / "m").write_bytes(damaged)
        assert command("npu-convert", tmp_path / "m", "-o", tmp_path / "m.fb").returncode in (0, 1)


def test_every_listed_op_has_a_test():
    tests = " ".join(path.read_text() for path in Path(__file__).parent.glob("*_test.py"))
    listed = re.findall(
        r"^\| (?:CUSTOM )?([A-Z]\w+) \|", (ROOT / "docs/tflite.md").read_text(), re.MULTILINE
    )
    assert len(listed) > 100
    assert [op for op in listed[1:] if op not in tests and not op.startswith("UNSORTED_")] == []
