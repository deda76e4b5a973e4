"""Whole models through both routes, with nothing left in PyTorch.

They are small ones, unless NPURT_TEST_THOROUGH is set.
"""

import os
import sys
from pathlib import Path

import pytest

pytest.importorskip("torch")
pytest.importorskip("torchvision")
pytest.importorskip("transformers")

sys.path.append(str(Path(__file__).parents[2]))

import torch
from torch_agreement import assert_agrees

import npurt
from bench.models import torch_models

SMALL = "NPURT_TEST_THOROUGH" not in os.environ


@pytest.fixture(scope="module", params=torch_models.MODELS)
def example(request):
    model, inputs = torch_models.make(request.param, SMALL)
    if "attention_mask" in inputs:
        inputs["attention_mask"][:, -3:] = 0
    with torch.no_grad():
        return model, inputs, model(**inputs)


def test_export(example):
    model, inputs, expected = example
    assert_agrees(npurt.from_torch(torch.export.export(model, (), inputs)).run(**inputs), expected)


@torch.no_grad()
def test_compile(example):
    model, inputs, expected = example
    torch._dynamo.reset()
    run = torch.compile(model, backend="npurt", fullgraph=True, options={"strict": True})
    assert_agrees(run(**inputs), expected)
