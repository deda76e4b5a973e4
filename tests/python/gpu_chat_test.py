"""Replies on the emulated GPU, which hands the host only the likeliest tokens' logits."""

import json
import sys

import numpy as np
import pytest
from onnx_text import ROOT

import npurt

sys.path.append(str(ROOT / "tests/hub"))
from hub_files import LLAMA, llama_tensors, write_folder

if "emulated" not in npurt.devices():
    pytest.skip("this build has no emulated GPU", allow_module_level=True)

CONFIG = {**LLAMA, "vocab_size": 400, "max_position_embeddings": 64, "tie_word_embeddings": False}
PROMPTS = [np.random.default_rng(count).integers(0, 400, count).tolist() for count in (3, 20, 9)]
TOKENS = 8


@pytest.fixture(scope="module")
def generators(tmp_path_factory):
    folder = write_folder(tmp_path_factory.mktemp("llama"), CONFIG, llama_tensors(CONFIG))
    vocabulary = {f"<{number}>": number for number in range(CONFIG["vocab_size"])}
    tokenizer = {"model": {"type": "BPE", "vocab": vocabulary, "merges": []}}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NPURT_CUDA_SPECIALISE", "never")
        yield [npurt.Generator(folder, device=name, strict=True) for name in ("emulated", "cpu")]


def tokens_of(reply):
    reply.read()
    return reply.tokens


@pytest.mark.parametrize(
    "sampling",
    [
        {"temperature": 0},
        {"temperature": 0, "repetition_penalty": 1.5},
        {"temperature": 0, "repetition_penalty": 0.05},
        {"temperature": 1.5, "top_k": 40, "top_p": 0.9},
        {"temperature": 1.5, "top_k": 127, "repetition_penalty": 3},
        {"temperature": 1.5, "top_k": 300},
        {"temperature": 1.5, "top_k": 0, "min_p": 0.01},
    ],
)
def test_a_seed_gives_the_cpus_tokens(generators, sampling):
    on_gpu, on_cpu = (
        tokens_of(generator.complete(PROMPTS[1], max_tokens=TOKENS, seed=5, **sampling))
        for generator in generators
    )
    assert len(on_gpu) == TOKENS
    assert on_gpu == on_cpu


def test_replies_join_and_leave_a_batch_with_the_tokens_that_they_have_alone(generators):
    gpu, cpu = generators
    jobs = list(zip(PROMPTS, (TOKENS, 2 * TOKENS, TOKENS + 3), strict=True))
    replies = [gpu.complete(prompt, max_tokens=count) for prompt, count in jobs]
    together = [tokens_of(reply) for reply in replies]
    assert together == [tokens_of(cpu.complete(prompt, max_tokens=count)) for prompt, count in jobs]
    assert all(reply.batched_tokens > 3 for reply in replies)
