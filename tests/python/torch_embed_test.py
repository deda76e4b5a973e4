"""Embeddings of tiny random encoders, against transformers and sentence-transformers' formulas."""

import json
import os
import random
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

pytest.importorskip("torch")
pytest.importorskip("transformers")

import tokenizers
import torch
import transformers
from safetensors.torch import save_file

import npurt

COMMAND = Path(os.environ["NPURT_BUILD"], "bin/npu-embed")
WIDTH, POSITIONS = 48, 150
WORDS = [f"w{number}" for number in range(60)]
SIZES = {
    "vocab_size": 4 + len(WORDS),
    "hidden_size": WIDTH,
    "num_attention_heads": 3,
    "num_hidden_layers": 2,
    "intermediate_size": 80,
    "max_position_embeddings": POSITIONS,
    "pad_token_id": 1,
}
ARCHITECTURES = {
    "bert": (transformers.BertModel, {}),
    "bert with a head": (transformers.BertForMaskedLM, {"hidden_act": "relu"}),
    "roberta": (transformers.RobertaModel, {"type_vocab_size": 1, "layer_norm_eps": 1e-2}),
    "xlm-roberta": (transformers.XLMRobertaForMaskedLM, {"hidden_act": "gelu_new"}),
    "mpnet": (transformers.MPNetModel, {}),
}
# The longest reach MPNet's last bucket, and a padding token shifts RoBERTa's positions.
LENGTHS = [0, 1, 2, 3, 5, 8, 13, 14, 14, 15, 22, 23, 31, 47, 70, 140, 146, 149, 400]
TEXTS = [" ".join(random.Random(length).choices(WORDS, k=length)) for length in LENGTHS]
TEXTS += ["w3 <pad> w4 W5 unknown"]
random.Random(0).shuffle(TEXTS)


class Encoder:
    def __init__(self, folder, name, dtype=torch.float32):
        kind, settings = ARCHITECTURES[name]
        torch.manual_seed(0)
        model = kind(kind.config_class(**SIZES, **settings)).eval()
        for key, parameter in model.named_parameters():
            parameter.data.normal_(1 if key.endswith("LayerNorm.weight") else 0, 0.2)
        model.to(dtype).save_pretrained(folder)
        self.folder, self.model = folder, model.float().base_model
        self.most = POSITIONS if name.startswith("bert") else POSITIONS - 2

        specials = ["<s>", "<pad>", "</s>", "<unk>"]
        ids = {token: index for index, token in enumerate(specials + WORDS)}
        self.tokenizer = tokenizers.Tokenizer(tokenizers.models.WordPiece(ids, unk_token="<unk>"))
        self.tokenizer.add_special_tokens(specials)
        self.tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
        self.tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
            single="<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 2)]
        )
        self.tokenizer.enable_truncation(7)  # sentence-transformers overrides it.
        self.tokenizer.save(str(folder / "tokenizer.json"))

    def states(self, texts, most=None):
        self.tokenizer.enable_truncation(most or self.most)
        with torch.no_grad():
            ids = (torch.tensor([self.tokenizer.encode(text).ids]) for text in texts)
            return [self.model(row).last_hidden_state[0].numpy() for row in ids]


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return Encoder(tmp_path_factory.mktemp("bert"), "bert")


def with_modules(encoder, folder, later=(), files=None, **pooling):
    shutil.copytree(encoder.folder, folder, dirs_exist_ok=True)
    modules = [
        {
            "idx": index,
            "name": str(index),
            "path": f"{index}_{kind}" if index else "",
            "type": f"sentence_transformers.models.{kind}",
        }
        for index, kind in enumerate(["Transformer", "Pooling", *later])
    ]
    pooling["word_embedding_dimension"] = WIDTH
    everything = {"modules.json": modules, "1_Pooling/config.json": pooling, **(files or {})}
    for name, contents in everything.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(contents))
    return folder


POOLS = {
    "cls": lambda rows: rows[0],
    "max": lambda rows: rows.max(0),
    "mean": lambda rows: rows.mean(0),
    "mean_sqrt_len_tokens": lambda rows: rows.sum(0) / np.sqrt(len(rows)),
    "weightedmean": lambda rows: np.average(rows, 0, np.arange(1, len(rows) + 1)),
    "lasttoken": lambda rows: rows[-1],
}


def pooled(states, *modes):
    return np.array([np.concatenate([POOLS[mode](rows) for mode in modes]) for rows in states])


def assert_embeds(folder, expected, **options):
    assert_allclose(npurt.Embedder(folder).embed(TEXTS, **options), expected, rtol=1e-5, atol=2e-5)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_an_encoder_gives_the_mean_of_transformers_states_whatever_its_neighbours(tmp_path, name):
    encoder = Encoder(tmp_path, name)
    assert_embeds(tmp_path, pooled(encoder.states(TEXTS), "mean"))
    together = npurt.Embedder(tmp_path, threads=2).embed(TEXTS * 3)
    alone = npurt.Embedder(tmp_path, threads=1)
    assert (alone.width, alone.max_tokens) == (WIDTH, encoder.most)
    assert_array_equal(together, [alone.embed(text) for text in TEXTS] * 3)
    assert alone.embed([]).shape == (0, WIDTH)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_weights_keep_their_values(tmp_path, dtype):
    assert_embeds(tmp_path, pooled(Encoder(tmp_path, "mpnet", dtype).states(TEXTS), "mean"))


@pytest.mark.parametrize("modes", ["cls", "lasttoken", list(reversed(POOLS))])
def test_pooling_modes(bert, tmp_path, modes):
    expected = pooled(bert.states(TEXTS), *([modes] if isinstance(modes, str) else modes))
    assert_embeds(with_modules(bert, tmp_path, pooling_mode=modes), expected)


def test_older_flags_dense_layers_and_normalization(bert, tmp_path):
    def dense(inputs, outputs, activation, **settings):
        function = f"torch.nn.modules.{activation}"
        sizes = {"in_features": inputs, "out_features": outputs}
        return sizes | {"activation_function": function} | settings

    files = {
        "2_Dense/config.json": dense(2 * WIDTH, 20, "activation.Tanh", bias=True),
        "3_Dense/config.json": dense(20, 9, "linear.Identity", bias=False, use_residual=True),
    }
    flags = {"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": True}
    with_modules(bert, tmp_path, ["Dense", "Dense", "Normalize"], files, **flags)
    first = {"linear.weight": torch.randn(20, 2 * WIDTH) / 10, "linear.bias": torch.randn(20)}
    second = {"linear.weight": torch.randn(9, 20), "residual.weight": torch.randn(9, 20)}
    save_file(first, tmp_path / "2_Dense/model.safetensors")
    save_file(second, tmp_path / "3_Dense/model.safetensors")

    rows = torch.tensor(pooled(bert.states(TEXTS), "cls", "mean"))
    rows = torch.tanh(rows @ first["linear.weight"].T + first["linear.bias"])
    assert_embeds(tmp_path, torch.nn.functional.normalize(rows @ sum(second.values()).T))


@pytest.mark.parametrize("includes", [True, False])
def test_prompts_lower_case_and_the_longest_length(bert, tmp_path, includes):
    prompts = {"query": "w1 w2 ", "document": ""}
    files = {
        "config_sentence_transformers.json": {"prompts": prompts, "default_prompt_name": "query"},
        "sentence_bert_config.json": {"max_seq_length": 20, "do_lower_case": True},
    }
    with_modules(bert, tmp_path, files=files, include_prompt=includes)
    for options, prompt in [
        ({}, "w1 w2 "),
        ({"prompt_name": "document"}, ""),
        ({"prompt": "W7 "}, "W7 "),
    ]:
        states = bert.states([(prompt + text).lower() for text in TEXTS], 20)
        skipped = 0 if includes or not prompt else 1 + len(prompt.split())
        assert_embeds(tmp_path, pooled([rows[skipped:] for rows in states], "mean"), **options)
    with pytest.raises(npurt.Error, match="no prompt named 'passage'; it has 'document', 'query'"):
        npurt.Embedder(tmp_path).embed(TEXTS, prompt_name="passage")


@pytest.mark.parametrize(
    ("later", "name", "settings", "message"),
    [
        (["LSTM"], "unread.json", {}, "LSTM"),
        (["Dense"], "unread.json", {}, "2_Dense/config.json"),
        ([], "1_Pooling/config.json", {"pooling_mode": "median"}, "median"),
        ([], "1_Pooling/config.json", {"pooling_mode_new": True}, "pooling_mode_new"),
        ([], "sentence_bert_config.json", {"query_length": 32}, "query_length"),
        ([], "sentence_bert_config.json", {"model_args": {"pruned": 1}}, "pruned"),
        ([], "config_sentence_transformers.json", {"model_type": "CrossEncoder"}, "CrossEncoder"),
        ([], "config.json", {"is_decoder": True}, "is_decoder"),
        ([], "config.json", {"position_embedding_type": "relative_key"}, "relative_key"),
        ([], "config.json", {"num_hidden_layers": 1}, "encoder.layer.1"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(bert, tmp_path, later, name, settings, message):
    if name == "config.json":
        settings = json.loads((bert.folder / name).read_text()) | settings
    with pytest.raises(npurt.Error, match=message):
        npurt.Embedder(with_modules(bert, tmp_path, later, {name: settings}))


@pytest.mark.parametrize("key", ["do_lower_case", "strip_accents", "tokenize_chinese_chars"])
def test_a_config_that_contradicts_the_tokenizer_is_refused(bert, tmp_path, key):
    with_modules(bert, tmp_path, files={"tokenizer_config.json": {key: True}})
    tokenizer = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    tokenizer.normalizer = tokenizers.normalizers.BertNormalizer()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    assert npurt.Embedder(tmp_path).width == WIDTH
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({key: False}))
    with pytest.raises(npurt.Error, match=f"'{key}' in tokenizer_config.json contradicts"):
        npurt.Embedder(tmp_path)


def test_an_error_names_the_texts_index_in_the_callers_list(bert, tmp_path):
    with_modules(bert, tmp_path)
    tokenizer = json.loads((tmp_path / "tokenizer.json").read_text())
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer | {"post_processor": None}))
    embedder = npurt.Embedder(tmp_path)
    for index in 0, 1023, 1024, 2050:
        with pytest.raises(npurt.Error, match=rf"^texts\[{index}\]: it leaves no token to pool$"):
            embedder.embed(["w1"] * index + ["", "w2"])


def run_command(model, folder, contents, *flags):
    (folder / "lines.txt").write_bytes(contents)
    arguments = [COMMAND, model, "-i", folder / "lines.txt", "-o", folder / "out.npy", *flags]
    return subprocess.run(arguments, capture_output=True, text=True)


def test_the_command_reads_lines_as_people_save_them(bert, tmp_path):
    npurt.convert(bert.folder, tmp_path / "bert.fb")
    lines = ["w1 w2", "", "w3 " * 200, "w4"]
    expected = pooled(bert.states(lines), "mean")
    for text in "\n".join(lines) + "\n", "\ufeff" + "\r\n".join(lines), "\r".join(lines):
        result = run_command(tmp_path / "bert.fb", tmp_path, text.encode())
        assert "empty lines, which have rows too: 1" in result.stderr
        assert f"lines cut to the model's {POSITIONS} tokens: 1" in result.stderr
        assert_allclose(np.load(tmp_path / "out.npy"), expected, atol=2e-5)
    assert run_command(bert.folder, tmp_path, text.encode(), "--weights", "int8").returncode == 0
    error = np.linalg.norm(np.load(tmp_path / "out.npy") - expected) / np.linalg.norm(expected)
    assert 0 < error < 0.04
    assert run_command(bert.folder, tmp_path, b"").returncode == 0
    assert np.load(tmp_path / "out.npy").shape == (0, WIDTH)


def test_invalid_text_is_named_and_nothing_is_written(bert, tmp_path):
    result = run_command(bert.folder, tmp_path, b"w1\ncaf\xe9\n")
    assert result.returncode == 1
    assert "UTF-8" in result.stderr
    assert "offset 6" in result.stderr
    assert "UTF-16" in run_command(bert.folder, tmp_path, "w1\r\n".encode("utf-16-le")).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["lines.txt"]
    with pytest.raises(npurt.Error, match="task 'embed'"):
        npurt.Transcriber(bert.folder)
