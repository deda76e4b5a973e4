"""Folders and GGUF files as people have them, whole and damaged, and their conversion."""

import json
import resource

import ml_dtypes
import numpy as np
import onnx
import pytest
from hub_files import (
    LLAMA,
    Blocks,
    command,
    feed,
    gguf,
    gguf_parts,
    llama_tensors,
    logits_of,
    quantized,
    relative_error,
    safetensors,
    write_folder,
)

import npurt

TENSORS = llama_tensors(LLAMA)
TOKENS = list(range(3, 40))
UP = "model.layers.1.mlp.up_proj.weight"
INDEX = "model.safetensors.index.json"


@pytest.fixture(scope="module")
def wanted(tmp_path_factory):
    folder = write_folder(tmp_path_factory.mktemp("plain"), LLAMA, TENSORS)
    return logits_of(npurt.load(folder), TOKENS)


def assert_refused(path, message, **options):
    with pytest.raises(npurt.Error, match=message):
        npurt.load(path, **options)


def convert(source, *flags, **options):
    result = command(
        "npu-convert", source, "-o", out := source.parent / "out.fb", *flags, **options
    )
    assert result.returncode == 0, result.stderr
    return out


def test_shards_linked_as_in_the_hubs_cache(tmp_path, wanted):
    blobs = write_folder(tmp_path / "blobs", LLAMA, TENSORS, shards=3)
    (snapshot := tmp_path / "snapshots/main").mkdir(parents=True)
    for file in blobs.iterdir():
        (snapshot / file.name).symlink_to(f"../../blobs/{file.name}")
    np.testing.assert_array_equal(logits_of(npurt.load(snapshot), TOKENS), wanted)
    assert_refused(tmp_path, "folders in its 'snapshots'")
    (blobs / "model-1.safetensors").unlink()
    assert_refused(snapshot, "model-1.safetensors': No such file")


def test_damaged_shards(tmp_path):
    shard = write_folder(tmp_path, LLAMA, TENSORS, shards=2) / "model-1.safetensors"
    whole = shard.read_bytes()
    for length in (0, 5, 100, len(whole) - 1):
        shard.write_bytes(whole[:length])
        assert_refused(tmp_path, "model-1.safetensors is cut short")
    shard.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\n")
    assert_refused(tmp_path, "model-1.safetensors is a Git LFS pointer")
    shard.write_bytes((tmp_path / "model-0.safetensors").read_bytes())
    assert_refused(tmp_path, "two tensors named")
    shard.unlink()
    assert_refused(tmp_path, "the shard model-1.safetensors, .* is missing")


def test_an_index_stays_in_its_folder(tmp_path):
    outside = write_folder(tmp_path, LLAMA, TENSORS) / "model.safetensors"
    folder = write_folder(tmp_path / "inner", LLAMA, TENSORS, shards=2)
    for name in ("../model.safetensors", str(outside), "a/../../model.safetensors", "", 7):
        (folder / INDEX).write_text(json.dumps({"weight_map": dict.fromkeys(TENSORS, name)}))
        assert_refused(folder, "not a path within the model's folder")


@pytest.mark.parametrize(
    ("message", "change"),
    [
        (f"lacks the tensor '{UP}'", lambda header: header.pop(UP)),
        (r"is \[32,64\], but .* \[64,32\]", lambda header: header[UP].update(shape=[32, 64])),
        ("but has 8192 bytes", lambda header: header[UP].update(shape=[64, 33])),
        ("no valid dtype, shape", lambda header: header[UP].update(shape=[-64, -32])),
        ("overlaps", lambda header: header[UP].update(data_offsets=[4, 8196])),
        ("has the type 'I32'", lambda header: header[UP].update(dtype="I32")),
        (
            "up_proj.bias', for which",
            lambda header: header.update(
                {UP[:-6] + "bias": {"dtype": "F32", "shape": [0], "data_offsets": [0, 0]}}
            ),
        ),
    ],
)
def test_faulty_tensors(tmp_path, message, change):
    file = write_folder(tmp_path, LLAMA, {}) / "model.safetensors"
    file.write_bytes(safetensors(TENSORS, change))
    assert_refused(tmp_path, message)


@pytest.mark.parametrize(
    ("message", "settings"),
    [
        ('model_type = "mamba" is not supported.*llama', {"model_type": "mamba"}),
        ("lacks model_type", {"model_type": None}),
        ('hidden_act = "xielu" is not supported', {"hidden_act": "xielu"}),
        ('rope_scaling.type = "mrope"', {"rope_scaling": {"type": "mrope"}}),
        ("rope_parameters.alpha = 2", {"rope_parameters": {"rope_type": "default", "alpha": 2}}),
        ("lacks rope_scaling.factor", {"rope_scaling": {"type": "linear"}}),
        ("partial_rotary_factor = 0.5", {"partial_rotary_factor": 0.5}),
        ("attn_logit_softcapping = 50", {"attn_logit_softcapping": 50.0}),
        ("sliding_window = 8 is not", {"sliding_window": 8}),
        ("is_causal = false is not", {"is_causal": False}),
        ("quantization_config", {"quantization_config": {"quant_method": "awq"}}),
        ("architectures", {"architectures": ["LlamaForSequenceClassification"]}),
        ("num_key_value_heads = 3 must be a divisor", {"num_key_value_heads": 3}),
        ('hidden_size = "32" must be a whole number', {"hidden_size": "32"}),
        ("num_hidden_layers = 100000 is not", {"num_hidden_layers": 100000}),
        ("model.layers.1.*no place", {"num_hidden_layers": 1}),
        ("lacks the tensor 'lm_head.weight'", {"tie_word_embeddings": False}),
    ],
)
def test_settings_are_refused_by_name(tmp_path, message, settings):
    assert_refused(write_folder(tmp_path, LLAMA | settings, TENSORS), message)


def test_settings_that_change_nothing(tmp_path, wanted):
    idle = {"pretraining_tp": 2, "_name_or_path": "x", "rope_interleaved": False, "other": None}
    file = write_folder(tmp_path, LLAMA, TENSORS) / "config.json"
    file.write_text(json.dumps(LLAMA | idle, indent=1), "utf-8-sig", newline="\r\n")
    np.testing.assert_array_equal(logits_of(npurt.load(tmp_path), TOKENS), wanted)
    for text, message in [("", "not valid JSON"), ("[]", "JSON object"), ("[" * 99, "nests")]:
        file.write_text(text)
        assert_refused(tmp_path, f"config.json .*{message}")


def test_folders_without_safetensors(tmp_path):
    (write_folder(tmp_path, LLAMA, TENSORS) / "model.safetensors").rename(moved := tmp_path / "w")
    assert_refused(moved, "give the folder that holds it")
    assert_refused(tmp_path, "lacks the weights")
    (tmp_path / "pytorch_model.bin").touch()
    assert_refused(tmp_path, "pytorch_model.bin, a pickle")


def test_an_adapter_is_not_passed_over(tmp_path):
    (write_folder(tmp_path, LLAMA, TENSORS) / "adapter_config.json").write_text("{}")
    assert_refused(tmp_path, "PEFT adapter")


def test_inputs_out_of_range(tmp_path):
    settings = LLAMA | {"rope_scaling": {"type": "dynamic", "factor": 2}}
    model = npurt.load(write_folder(tmp_path, settings, TENSORS))
    for arguments in [([64],), ([-1],), ([1], 0, [1]), ([1], 512)]:
        with pytest.raises(npurt.Error, match=r"range|dynamic rotary"):
            feed(model, model.session(), *arguments)


def test_task_files_travel_in_the_model(tmp_path):
    folder = write_folder(tmp_path / "model", LLAMA, TENSORS)
    (folder / "tokenizer.json").write_text(tokenizer := json.dumps({"vocab": "é" * 10**6}))
    templates = [{"name": "tools", "template": "no"}, {"name": "default", "template": "{{ x }}"}]
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": templates}))
    metadata = npurt.load(out := convert(folder)).metadata
    assert metadata["npurt.files.tokenizer.json"] == tokenizer
    assert metadata["npurt.files.chat_template.jinja"] == "{{ x }}"
    assert metadata["npurt.context_length"] == "512"
    assert len(command("npu-inspect", out).stdout) < 5000
    assert "is the input" in command("npu-convert", folder, "-o", folder / "config.json").stderr


def test_task_files_from_beside_an_onnx_decoder(tmp_path):
    (tmp_path / "tokenizer.json").write_text("{}")
    (path := tmp_path / "onnx/model.onnx").parent.mkdir()
    for name, kept in [("past_key_values.0.key", "{}"), ("x", None)]:
        text = f"""<ir_version: 8, opset_import: ["": 17]>
            g (int64[1] input_ids, float[1] "{name}") => (float[1] y) {{ y = Neg("{name}") }}"""
        onnx.save(onnx.parser.parse_model(text), path)
        assert npurt.load(convert(path)).metadata.get("npurt.files.tokenizer.json") == kept


WIDER = LLAMA | {"vocab_size": 4096, "hidden_size": 128, "intermediate_size": 256}


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_weights_keep_their_size_unless_asked(tmp_path, dtype):
    tensors = llama_tensors(WIDER, dtype)
    count = sum(array.size for array in tensors.values())
    folder = write_folder(tmp_path / "model", WIDER, tensors)
    wanted = logits_of(npurt.load(folder), TOKENS)
    # Rounding moves a weight by 0.55% in int8, as it does a product's input, and by 9% in int4.
    # These random layers make the logits' error about four times that. An int4 table takes int8.
    for flags, bytes_each, cache, error in [
        ([], np.dtype(dtype).itemsize, "float32", 0),
        (["--weights", "f32"], 4, "float32", 1e-5),
        (["--weights", "f16", "--cache-type", "f16"], 2, "float16", 0.003),
        (["--weights", "int8"], 1.07, "float16", 0.04),
        (["--weights", "int8", "--cache-type", "int8"], 1.07, "int8", 0.04),
        (["--weights", "int4"], 0.88, "float16", 0.4),
    ]:
        model = npurt.load(out := convert(folder, *flags))
        assert out.stat().st_size / count == pytest.approx(bytes_each, abs=0.08), flags
        assert model.states[0].dtype == cache
        assert relative_error(logits_of(model, TOKENS), wanted) <= error, flags
    assert_refused(out, "cache's type built in", cache_type="f16")
    assert_refused(folder, "'cache_type' cannot be 'f8'", cache_type="f8")
    assert npurt.load(folder, cache_type="f16").states[0].dtype == "float16"


def test_every_layer_is_quantized_also_in_two_steps(tmp_path):
    folder = write_folder(tmp_path / "model", WIDER, llama_tensors(WIDER, ml_dtypes.bfloat16))
    for source in (folder, convert(folder)):
        report = npurt.convert(source, tmp_path / "int8.fb", weights="int8")
        assert [layer["stored"] for layer in report["layers"]] == ["int8 in groups of 32"] * 10
    report = npurt.convert(folder, tmp_path / "int8.fb", weights="int8", cache_type="int8")
    stored = [layer["stored"] for layer in report["layers"] if "rotation" not in layer["reason"]]
    assert stored == ["int8 in groups of 32"] * 10


def test_conversion_needs_less_private_memory_than_the_model(tmp_path):
    config = LLAMA | {"hidden_size": 512, "intermediate_size": 1536, "num_hidden_layers": 16}
    folder = write_folder(tmp_path / "model", config, llama_tensors(config, np.float32))
    limit = (folder / "model.safetensors").stat().st_size // 3
    convert(folder, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (limit, limit)))
    assert sorted(file.name for file in tmp_path.iterdir()) == ["model", "out.fb"]


KEY_VALUES, GGUF_TENSORS = gguf_parts(LLAMA, TENSORS)


def test_gguf_from_memory_and_in_parts(tmp_path, wanted):
    whole = gguf(KEY_VALUES | {"general.alignment": 8}, GGUF_TENSORS)
    assert relative_error(logits_of(npurt.load(whole), TOKENS), wanted) < 1e-5
    paths = [tmp_path / f"m-0000{part}-of-00002.gguf" for part in (1, 2)]
    for part, path in enumerate(paths):
        settings = (KEY_VALUES if part == 0 else {}) | {"split.no": part, "split.count": 2}
        path.write_bytes(gguf(settings, dict(list(GGUF_TENSORS.items())[part::2])))
    assert relative_error(logits_of(npurt.load(paths[0]), TOKENS), wanted) < 1e-5
    assert_refused(paths[1], "give the first")
    paths[1].unlink()
    assert_refused(paths[0], "m-00002-of-00002.gguf': No such file")


def test_blocks_stay_while_floats_are_quantized(tmp_path):
    table, _ = quantized(GGUF_TENSORS["token_embd.weight"], "Q8_0")
    (path := tmp_path / "m.gguf").write_bytes(
        gguf(KEY_VALUES, GGUF_TENSORS | {"token_embd.weight": table})
    )
    wanted = logits_of(npurt.load(path), TOKENS)
    for source in (path, convert(path).rename(tmp_path / "blocks.fb")):
        model = npurt.load(convert(source, "--weights", "int8"))
        assert 0 < relative_error(logits_of(model, TOKENS), wanted) < 0.04


def test_gguf_cut_short():
    whole = gguf(KEY_VALUES, GGUF_TENSORS)
    for length in [*range(8, 2000, 37), len(whole) - 1]:
        assert_refused(whole[:length], "cut short")
    assert_refused(b"GGUF\1\0\0\0" + whole[8:], "version 1")
    assert_refused(b"GGUF\0\0\0\3" + whole[8:], "big-endian")


@pytest.mark.parametrize(
    ("message", "settings", "tensors"),
    [
        ('architecture = "rwkv7" is not supported', {"general.architecture": "rwkv7"}, {}),
        ("llama.expert_count = 8", {"llama.expert_count": 8}, {}),
        ("llama.attention.clamp_kqv = 8", {"llama.attention.clamp_kqv": 8.0}, {}),
        ("llama.rope.dimension_count = 4", {"llama.rope.dimension_count": 4}, {}),
        ("must be a whole number", {"llama.feed_forward_length": [64, 32]}, {}),
        ("lacks the tensor 'blk.2.attn_norm.weight'", {"llama.block_count": 3}, {}),
        ("'blk.0.attn_sinks', for which", {}, {"blk.0.attn_sinks": np.ones(4, np.float32)}),
        ("output.weight.*(?i:iq4_nl)", {}, {"output.weight": Blocks(20, (64, 32), bytes(64 * 18))}),
        (
            'tokenizer.ggml.pre = "viking" is not supported',
            {
                "tokenizer.ggml.model": "gpt2",
                "tokenizer.ggml.pre": "viking",
                "tokenizer.ggml.tokens": ["a"],
            },
            {},
        ),
    ],
)
def test_gguf_is_refused_by_name(message, settings, tensors):
    assert_refused(gguf(KEY_VALUES | settings, GGUF_TENSORS | tensors), message)
