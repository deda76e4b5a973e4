"""The models that the tests share."""

from pathlib import Path

import onnx.parser

import npurt

ROOT = Path(__file__).resolve().parents[2]
DIGITS = ROOT / "models/sample/digits.onnx"
DIGIT = ROOT / "models/sample/digit.npy"

# With `rows` tied to `joined`, it gives the sum of all the rows so far, and their doubles.
CACHE = """(float[1,past,2] rows, float[1,n,2] x)
    => (float[1,all,2] joined, float[1,2] sum, float[1,all,2] twice)
    <int64[1] axis = {1}> {
        joined = Concat<axis = 1>(rows, x)
        sum = ReduceSum<keepdims = 0>(joined, axis)
        twice = Add(joined, joined)
    }"""


def parsed(graph):
    """From ONNX's text syntax."""
    return onnx.parser.parse_model(f'<ir_version: 11, opset_import: ["": 23]> model {graph}')


def loaded(graph, **options):
    return npurt.load(parsed(graph).SerializeToString(), **options)
