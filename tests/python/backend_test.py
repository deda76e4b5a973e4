"""npurt.backend, driven by ONNX's own test runner."""

import re
import sys
import unittest
from pathlib import Path

import numpy as np
import onnx.backend.test
import pytest
from numpy.testing import assert_array_equal
from onnx import helper
from onnx_text import parsed

import npurt.backend

sys.path.insert(0, str(Path(__file__).parents[1] / "onnx"))
import node_tests

DATA = Path(onnx.backend.test.__file__).parent / "data"
# These pass in node_tests.py, but miss the finer tolerances of ONNX's runner.
NOISY = re.compile(
    # They expect 1.9e-7 where the exact result is 0, and the runner allows 1e-7.
    "test_dft_inverse(_opset19)?"
    # They expect three digits of log(1 + x) where the sum rounds x away.
    "|test_logsoftmax_small_log_probability_.*|test_sce_small_loss_.*"
    # It expects the last place of a float16 after a chain of roundings.
    "|test_attention_4d_causal_fp16_expanded"
)


def outcomes(suite, names):
    """The names that pass, and what became of the others."""
    passed, others = set(), {}
    for name in names:
        result = unittest.TestResult()
        suite(f"{name}_cpu").run(result)
        if problems := result.errors + result.failures + result.skipped:
            others[name] = problems[0][1]
        else:
            passed.add(name)
    return passed, others


@pytest.fixture(scope="module")
def suites():
    return onnx.backend.test.BackendTest(npurt.backend, __name__).test_cases


def test_the_node_tests(suites):
    names = [case.name for case in node_tests.selected_cases()]
    passed, others = outcomes(suites["OnnxBackendNodeModelTest"], names)
    known = node_tests.known_failures()
    assert len(passed) + len(others) == node_tests.SELECTED
    failures = {name for name in others if not NOISY.fullmatch(name) or name in known}
    assert failures == known.keys()


def test_the_model_tests_pass_or_are_declared_incompatible(suites):
    names = [path.name for path in (DATA / "simple").iterdir()]
    passed, others = outcomes(suites["OnnxBackendSimpleModelTest"], names)
    assert len(passed) >= 15
    assert set(others.values()) <= {"Not compatible with backend"}


def test_inputs_and_outputs_go_by_name_too():
    model = parsed("(float[2] a, float[2] b) => (float[2] y) { y = Sub(a, b) }")
    results = npurt.backend.run_model(model, {"b": [1, 1], "a": [5, 7]}, threads=1)
    assert_array_equal(results["y"], [4, 6])


def test_a_single_node_runs():
    node = helper.make_node("Clip", ["x", "", "high"], ["y"])
    (y,) = npurt.backend.run_node(node, [np.arange(4), np.array(2)])
    assert_array_equal(y, np.array([0, 1, 2, 2]), strict=True)
    node = helper.make_node("Unsqueeze", ["x"], ["y"], axes=[0])
    assert npurt.backend.run_node(node, np.ones(3), opset_version=11).y.shape == (1, 3)


def test_what_is_missing_is_told():
    assert npurt.backend.supports_device("CPU")
    assert not npurt.backend.supports_device("TPU")
    assert not npurt.backend.is_compatible(
        parsed("(string[1] x) => (string[1] y) { y = Identity(x) }")
    )
