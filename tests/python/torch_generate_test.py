"""Generation from a Hugging Face folder, against transformers."""

import copy
import sys
from pathlib import Path

import pytest
from onnx_text import ROOT

import npurt

sys.path.append(str(ROOT / "tests/apps"))
from chat_models import LETTERS, write_json, write_tokenizer

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


def generated(model, prompt, **settings):
    ids = torch.tensor([prompt])
    whole = model.generate(ids, attention_mask=torch.ones_like(ids), **settings)
    return whole[0, len(prompt) :].tolist()


def read(reply):
    reply.read()
    return reply


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 96, "vocab_size": 64, "num_hidden_layers": 2}
    config = transformers.LlamaConfig(
        **sizes, num_attention_heads=4, num_key_value_heads=2, initializer_range=0.2
    )
    model, folder = transformers.LlamaForCausalLM(config).eval(), tmp_path_factory.mktemp("llama")
    model.save_pretrained(folder)
    write_tokenizer(folder, LETTERS)
    return model, folder


@pytest.mark.parametrize(
    "settings",
    [
        {"repetition_penalty": 1.4},
        {"no_repeat_ngram_size": 1},
        {"no_repeat_ngram_size": 2},
        {"suppress_tokens": list(range(0, 64, 2)), "begin_suppress_tokens": list(range(60))},
        {"eos_token_id": list(range(40)), "min_new_tokens": 9},
        {"eos_token_id": list(range(40)), "min_length": 30},
        {"max_new_tokens": None, "max_length": 33},
    ],
    ids=lambda settings: ",".join(settings),
)
def test_the_generation_config_means_what_it_does_in_transformers(llama, settings):
    model, folder = llama
    settings = {"max_new_tokens": 40, "eos_token_id": None, **settings}
    write_json(folder / "generation_config.json", settings)
    model.generation_config = transformers.GenerationConfig(**settings, pad_token_id=0)
    prompt = [5, 9, 5, 9, 33, 12, 60, 7, 5, 41, 41]
    assert read(npurt.Generator(folder).complete(prompt)).tokens == generated(model, prompt)


@pytest.mark.parametrize(
    "options",
    [{}, {"weights": "int8"}, {"weights": "int4", "cache_type": "int8"}, {"cache_type": "f16"}],
    ids=str,
)
def test_tokens_depend_neither_on_the_cut_nor_on_the_batch(llama, options):
    folder = llama[1]
    write_json(folder / "generation_config.json", {"eos_token_id": None, "do_sample": True})
    prompt = torch.randint(2, 64, [700], generator=torch.manual_seed(1)).tolist()
    settings = {"max_tokens": 150, "seed": 3}
    wanted = read(npurt.Generator(folder, **options).complete(prompt, **settings)).tokens
    generator = npurt.Generator(folder, **options)
    replies = [generator.complete(prompt[:cut], **settings) for cut in (1, 2, 131, 517, 700, 700)]
    assert [read(reply).tokens for reply in replies[-2:]] == [wanted] * 2
    assert replies[-2].reused_tokens >= 517
    assert replies[-1].batched_tokens > 100


def test_convert_keeps_stored_weights_and_takes_the_caches_type(llama, tmp_path):
    folder, target = tmp_path / "half", tmp_path / "model.fb"
    copy.deepcopy(llama[0]).bfloat16().save_pretrained(folder)
    widened = npurt.convert(folder, target, weights="f32")["weight_bytes"]
    assert {port.dtype for port in npurt.load(target).states} == {"float32"}
    assert npurt.convert(folder, target, cache_type="f16")["weight_bytes"] < 0.6 * widened
    assert {port.dtype for port in npurt.load(target).states} == {"float16"}


def test_smollm2_gives_transformers_prompt_and_tokens():
    from huggingface_hub import hf_hub_download

    names = ["config", "generation_config", "tokenizer", "tokenizer_config"]
    try:
        for name in [*(f"{name}.json" for name in names), "model.safetensors"]:
            folder = Path(hf_hub_download(SMOLLM2, name)).parent
    except Exception as error:  # Each of the client's HTTP libraries has its own.
        pytest.skip(f"{SMOLLM2} cannot be downloaded: {type(error).__name__}")
    question = "Tell me a story about a lighthouse keeper."
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    messages = [{"role": "user", "content": question}]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    reply = read(npurt.Generator(folder).chat().send(question, max_tokens=64))
    assert reply.prompt_tokens == prompt
    # One run over all of them checks each greedy choice, in a fraction of the time.
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    with torch.no_grad():
        logits = model(torch.tensor([prompt + reply.tokens])).logits[0, len(prompt) - 1 : -1]
    assert len(reply.tokens) == 64
    assert reply.tokens == logits.argmax(1).tolist()
    assert reply.text == tokenizer.decode(reply.tokens)
