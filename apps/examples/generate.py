#!/usr/bin/env python3
"""Answers a prompt with a language model. It only tokenises: generate.cc runs the model."""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from transformers import AutoTokenizer, TextStreamer

BUILT = Path(__file__).resolve().parents[2] / "build/bin/generate"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a .fb or ONNX file")
    parser.add_argument("prompt")
    parser.add_argument("--tokenizer", help="a folder or a hub name; by default the model's folder")
    parser.add_argument("--tokens", type=int, default=200, help="the most to generate")
    parser.add_argument("--program", type=Path, default=BUILT, help="generate.cc, compiled")
    args = parser.parse_args()
    if not args.model.is_file():
        parser.error(f"there is no model file {args.model}")
    if not shutil.which(args.program):
        parser.error(f"there is no program {args.program}; build it, or pass --program")

    tokenizer = AutoTokenizer.from_pretrained(args.tokenizer or args.model.parent)
    if tokenizer.chat_template:
        chat = [{"role": "user", "content": args.prompt}]
        prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
    else:
        prompt = tokenizer.encode(args.prompt)

    printer = TextStreamer(tokenizer)
    command = [args.program, args.model, *map(str, [args.tokens, *prompt])]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as program:
        for token in map(int, program.stdout or ()):
            if token == tokenizer.eos_token_id:
                program.terminate()
                printer.end()
                return 0
            printer.put(np.array([token]))
    printer.end()
    return program.returncode


if __name__ == "__main__":
    sys.exit(main())
