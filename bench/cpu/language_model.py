#!/usr/bin/env python3
"""Compares SmolLM2-135M-Instruct in each weight type with llama.cpp, and prints Markdown tables.

Speed is in tokens a second: the median of rounds in which the two take turns. Decoding runs from an
empty cache. llama.cpp gets the better of its two forms of attention, and computes a prompt's logits
for the last token only, where npurt's model computes them for all.

Perplexity is llama-perplexity's: windows of 512 tokens, of which the second half is scored. Both
sides get llama.cpp's tokens, and the f32 row shows that they measure the same thing.

Exit status: 0 if every row was measured, 1 if not, 2 on wrong usage.
"""

import argparse
import json
import math
import os
import re
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
from bench import ROOT
from bench.lib import programs
from bench.lib.cases import EXPORTED, positive
from bench.lib.decoding import DECODED_TOKENS, PROMPT_TOKENS, Decoder
from bench.lib.table import FailedRows, megabytes, number, print_cells, print_header, ratio, verdict

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
WEIGHTS = ("f32", "f16", "bf16", "int8", "int4", "mxfp8", "mxfp4")
PEERS = {"f32": "F32", "int8": "Q8_0", "int4": "Q4_0"}
TARGETED = ("int8", "int4")
MAX_PERPLEXITY_RATIO = 1.02
WINDOW = 512


@dataclass(frozen=True)
class Speed:
    decoding: float
    prompt: float


def median_speed(speeds: list[Speed]) -> Speed:
    return Speed(
        statistics.median(speed.decoding for speed in speeds),
        statistics.median(speed.prompt for speed in speeds),
    )


@dataclass(frozen=True)
class LlamaCpp:
    programs: Path
    cache: Path

    def model(self, kind: str) -> Path:
        path = self.cache / f"{kind}.gguf"
        if not path.exists():
            unfinished = path.with_suffix(".part")
            if kind == "F32":
                # Its packages are needed only once.
                from bench.models.gguf_file import write_gguf

                write_gguf(REPOSITORY, "smollm", unfinished)
            else:
                programs.run(self.programs / "llama-quantize", self.model("F32"), unfinished, kind)
            unfinished.rename(path)
        return path

    def tokens(self, text: Path) -> list[int]:
        flags = "-m", self.model("F32"), "-f", text, "--ids", "--no-escape", "--no-parse-special"
        return list(json.loads(programs.run(self.programs / "llama-tokenize", *flags)))

    def speed(self, kind: str, threads: int) -> Speed:
        flags = "-p", PROMPT_TOKENS, "-n", DECODED_TOKENS, "-t", threads, "-r", 1, "-fa", "0,1"
        program = self.programs / "llama-bench"
        # A build with BLAS gives it the prompt's products, and it has threads of its own.
        os.environ["MKL_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = str(threads)
        tests = json.loads(programs.run(program, "-m", self.model(kind), *flags, "-o", "json"))
        return Speed(*(max(t["avg_ts"] for t in tests if t[key]) for key in ("n_gen", "n_prompt")))

    def perplexity(self, kind: str, text: Path, windows: int) -> float:
        flags = "-f", text, "--no-escape", "-c", WINDOW, "-b", WINDOW, "--chunks", windows
        words = self.programs / "llama-perplexity", "-m", self.model(kind), *flags
        done = subprocess.run(list(map(str, words)), capture_output=True, text=True)
        if not (found := re.search(r"Final estimate: PPL = ([\d.]+)", done.stderr + done.stdout)):
            raise RuntimeError(f"llama-perplexity failed: {done.stderr[-1000:]}")
        return float(found[1])


@dataclass(frozen=True)
class Npurt:
    build: Path
    onnx: Path
    cache: Path

    def model(self, weights: str) -> Path:
        return programs.converted(self.build, self.onnx, self.cache, "--weights", weights)

    def decoder(self, weights: str, threads: int) -> Decoder:
        return Decoder(self.build / "lib/libnpurt.so", self.model(weights), threads=str(threads))

    def speed(self, weights: str, threads: int, tokens: list[int]) -> Speed:
        """It warms up with a prompt and a few tokens."""
        decoder = self.decoder(weights, threads)

        def rate(steps: list[list[int]]) -> float:
            seconds = 0.0
            for step in steps:
                decoder.step(step)
                seconds += decoder.seconds
            decoder.rewind()
            return sum(map(len, steps)) / seconds

        prompt = [tokens[:PROMPT_TOKENS]]
        singly = [[token] for token in tokens[:DECODED_TOKENS]]
        rate(prompt)
        prompt_rate = rate(prompt)
        rate(singly[:8])
        return Speed(rate(singly), prompt_rate)

    def perplexity(self, weights: str, tokens: list[int], windows: int) -> float:
        decoder = self.decoder(weights, 0)
        losses = []
        for window in np.reshape(tokens[: windows * WINDOW], (windows, WINDOW)):
            logits = decoder.step(window.tolist())[WINDOW // 2 : -1]
            decoder.rewind()
            logits = logits - logits.max(1, keepdims=True)
            chosen = np.take_along_axis(logits, window[WINDOW // 2 + 1 :, None], 1)[:, 0]
            losses.append(np.log(np.exp(logits).sum(1, np.float64)) - chosen)
        return math.exp(np.mean(losses))


def speed_cells(
    ours: Npurt, peer: LlamaCpp, weights: str, threads: int, rounds: int, tokens: list[int]
) -> list[str]:
    if weights not in TARGETED:
        speed = ours.speed(weights, threads, tokens)
        return [number(speed.decoding, 3), "-", "-", "-", number(speed.prompt, 3), "-"]
    turns = [
        (ours.speed(weights, threads, tokens), peer.speed(PEERS[weights], threads))
        for _ in range(rounds)
    ]
    speed, theirs = (median_speed(list(side)) for side in zip(*turns, strict=True))
    factor = speed.decoding / theirs.decoding
    decoding = number(speed.decoding, 3), number(theirs.decoding, 3), ratio(factor)
    return [*decoding, verdict(factor >= 1), number(speed.prompt, 3), number(theirs.prompt, 3)]


def perplexity_cells(
    ours: Npurt, peer: LlamaCpp, weights: str, text: Path, windows: int, tokens: list[int]
) -> list[str]:
    perplexity = ours.perplexity(weights, tokens, windows)
    cells = [megabytes(ours.model(weights).stat().st_size), number(perplexity)]
    if weights not in PEERS:
        return [*cells, *"-----"]
    kind = PEERS[weights]
    theirs = peer.perplexity(kind, text, windows)
    passed = verdict(perplexity / theirs <= MAX_PERPLEXITY_RATIO) if weights in TARGETED else "-"
    size = megabytes(peer.model(kind).stat().st_size)
    return [*cells, kind, size, number(theirs), f"{perplexity / theirs:.3f}", passed]


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--llama-cpp", type=Path, required=True, help="the folder with llama.cpp's programs")
    add("--text", type=Path, required=True, help="plain text, such as a book")
    add("--model", type=Path, default=EXPORTED / "smollm2/model.onnx")
    add("--build", type=Path, default=ROOT / "build")
    add("--cache", type=Path, default=Path(tempfile.gettempdir(), "npurt-language-model"))
    add("--weights", nargs="+", choices=WEIGHTS, default=WEIGHTS)
    add("--threads", nargs="*", type=positive, default=[1, 2], help="none skips the speeds")
    add("--rounds", type=positive, default=3, help="default: 3")
    add("--windows", type=int, default=8, help="0 skips the perplexities; default: 8")
    return parser.parse_args()


def main() -> int:
    args = parse()
    args.cache.mkdir(parents=True, exist_ok=True)
    ours = Npurt(args.build.resolve(), args.model, args.cache)
    peer = LlamaCpp(args.llama_cpp, args.cache)
    # Tokens are far shorter than 16 characters, so this much is enough.
    text = args.cache / "text.txt"
    text.write_text(args.text.read_text()[: 16 * WINDOW * max(args.windows, 1)])
    tokens = peer.tokens(text)
    failures = FailedRows()
    if args.threads:
        decoding = "Decoding", "llama.cpp", "Ratio", "At least 1"
        print_header("Weights", "Threads", *decoding, f"Prompt of {PROMPT_TOKENS}", "llama.cpp")
    for threads in args.threads:
        for weights in args.weights:
            with failures.row(weights, threads):
                cells = speed_cells(ours, peer, weights, threads, args.rounds, tokens)
                print_cells(weights, threads, *cells)
    if args.windows > 0:
        print()
        theirs = "llama.cpp", "MB", "Perplexity", "Ratio", f"At most {MAX_PERPLEXITY_RATIO}"
        print_header("Weights", "MB", "Perplexity", *theirs)
        for weights in args.weights:
            with failures.row(weights):
                print_cells(
                    weights, *perplexity_cells(ours, peer, weights, text, args.windows, tokens)
                )
    return failures.exit_status


if __name__ == "__main__":
    sys.exit(main())
