#!/usr/bin/env python3
"""Exports test models, each to its own folder in ONNX's test layout."""

import argparse
import logging
import shutil
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch

import decoders
import speech
import text
import vision
from data_sets import EXPORTED, MODEL_FILE, Tensors, write_data_sets
from exporters import download, dynamo, torchscript

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
DISTILBERT = "distilbert/distilbert-base-uncased"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
WHISPER = "openai/whisper-tiny"
PIPER_VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"

Exporter = Callable[[Any, Path], Sequence[Tensors]]
random_weights = vision.torchvision_random
torchscript_decoder = partial(decoders.export, torchscript)
dynamo_decoder = partial(decoders.export, dynamo)

# Folder name: how the file is written, and what it is written from.
MODELS: dict[str, tuple[Exporter, Callable[[], object]]] = {
    # Pretrained.
    "resnet18": (torchscript, partial(vision.timm_pretrained, "resnet18.a1_in1k")),
    "resnet18_dynamo": (dynamo, partial(vision.timm_pretrained, "resnet18.a1_in1k")),
    "minilm": (torchscript, partial(text.encoder, MINILM)),
    "minilm_dynamo": (dynamo, partial(text.encoder, MINILM)),
    "minilm_hub": (download, partial(text.ready_made_encoder, "Xenova/all-MiniLM-L6-v2", MINILM)),
    "resnet50": (dynamo, partial(vision.timm_pretrained, "resnet50.a1_in1k")),
    "vit_base": (
        torchscript,
        partial(vision.transformer_classifier, "google/vit-base-patch16-224"),
    ),
    "dinov2_small": (dynamo, partial(vision.transformer_backbone, "facebook/dinov2-small")),
    "detr": (torchscript, partial(vision.detector, "facebook/detr-resnet-50")),
    "bert_base": (torchscript, partial(text.encoder, "google-bert/bert-base-uncased")),
    "distilbert": (dynamo, partial(text.encoder, DISTILBERT, text.MASKED_TOKENS)),
    "gpt2": (dynamo, partial(text.decoder, "openai-community/gpt2")),
    "smollm2": (torchscript_decoder, partial(decoders.pretrained, SMOLLM2)),
    "t5_small": (torchscript, partial(text.encoder_decoder, "google-t5/t5-small")),
    "whisper_tiny_encoder": (torchscript, partial(speech.whisper_encoder, WHISPER)),
    "whisper_tiny_decoder": (dynamo, partial(speech.whisper_decoder, WHISPER)),
    "wav2vec2_base": (torchscript, partial(speech.wav2vec2, "facebook/wav2vec2-base-960h")),
    "piper": (download, partial(speech.piper, "rhasspy/piper-voices", PIPER_VOICE)),
    # Random weights.
    "mobilenet_v2": (torchscript, partial(random_weights, "mobilenet_v2")),
    "alexnet": (dynamo, partial(random_weights, "alexnet")),
    "convnext_tiny": (dynamo, partial(random_weights, "convnext_tiny")),
    "densenet121": (torchscript, partial(random_weights, "densenet121")),
    "efficientnet_b0": (torchscript, partial(random_weights, "efficientnet_b0")),
    "googlenet": (torchscript, partial(random_weights, "googlenet", init_weights=False)),
    "inception_v3": (torchscript, partial(random_weights, "inception_v3", 299, init_weights=False)),
    "lraspp": (torchscript, partial(vision.segmenter_random, "lraspp_mobilenet_v3_large")),
    "mnasnet": (dynamo, partial(random_weights, "mnasnet1_0")),
    "mobilenet_v3_small": (dynamo, partial(random_weights, "mobilenet_v3_small")),
    "regnet_y_400mf": (dynamo, partial(random_weights, "regnet_y_400mf")),
    "resnext50": (torchscript, partial(random_weights, "resnext50_32x4d")),
    "shufflenet_v2": (torchscript, partial(random_weights, "shufflenet_v2_x1_0")),
    "squeezenet": (dynamo, partial(random_weights, "squeezenet1_1")),
    "swin_tiny": (torchscript, partial(random_weights, "swin_t")),
    "vgg16": (torchscript, partial(random_weights, "vgg16")),
    "vit_small": (dynamo, partial(vision.timm_random, "vit_small_patch16_224")),
    "tiny_llama": (torchscript_decoder, partial(decoders.tiny, "llama")),
    "tiny_llama_dynamo": (dynamo_decoder, partial(decoders.tiny, "llama")),
    "tiny_gpt2": (torchscript_decoder, partial(decoders.tiny, "gpt2")),
    "tiny_gpt2_dynamo": (dynamo_decoder, partial(decoders.tiny, "gpt2")),
}


def export(name: str, folder: Path, threads: int) -> None:
    """Writes one model's folder, which appears only once it is complete."""
    exporter, load = MODELS[name]
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as scratch:
        staged = Path(scratch, name)
        staged.mkdir()
        write_data_sets(staged, exporter(load(), staged / MODEL_FILE), threads)
        if folder.exists():
            shutil.rmtree(folder)
        staged.rename(folder)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Models: {', '.join(MODELS)}.")
    parser.add_argument("names", nargs="+", choices=[*MODELS, "all"], metavar="NAME", help="or all")
    parser.add_argument("-o", "--output", type=Path, default=EXPORTED, help="the parent folder")
    parser.add_argument("--force", action="store_true", help="replace folders that exist")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    args = parser.parse_args()

    torch.set_num_threads(args.threads)
    args.output.mkdir(parents=True, exist_ok=True)
    failed = []
    for name in MODELS if "all" in args.names else args.names:
        folder = args.output / name
        if folder.exists() and not args.force:
            print(f"{name}: exists", flush=True)
            continue
        try:
            export(name, folder, args.threads)
        except Exception:
            logging.exception("%s failed", name)
            failed.append(name)
        else:
            print(f"{name}: exported", flush=True)
    if failed:
        print(f"Failed: {' '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
