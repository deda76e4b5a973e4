"""A Llama through npu-generate, beside PyTorch: a prompt, decoding, and many conversations."""

import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from transformers import LlamaForCausalLM as Llama
from transformers import StaticCache

from bench.lib import programs
from bench.lib.generator_ctypes import Generator
from bench.lib.table import number, percent, print_cells, print_header, ratio
from bench.models import gpu_llamas

PROMPT = 2048
TOKENS = 256
CONVERSATIONS = 16
ROUNDS = 3
SETTINGS = {"device": "cuda", "precision": "f16", "strict": "true"}
# How far float16's rounding may put another token ahead, in deviations of the logits.
MAX_SHORTFALL = 0.05


def random_prompt(seed: int) -> list[int]:
    return np.random.default_rng(seed).integers(0, len(gpu_llamas.LETTERS), PROMPT).tolist()


def seconds_of(work: Callable[[], object]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    work()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def read_bandwidth() -> float:
    """In bytes a second, of a sum over 4 GiB."""
    numbers = torch.rand(1 << 30, device="cuda")
    return numbers.nbytes / min(seconds_of(numbers.sum) for _ in range(10))


class Peer:
    """Eager for the prompt, and torch.compile with a static cache for each token and its choice."""

    def __init__(self, model: Llama, prompt: list[int]) -> None:
        self._model = model
        self._prompt = torch.tensor([prompt], device="cuda")
        self._cache = StaticCache(model.config, max_cache_len=PROMPT + TOKENS)
        self._step = torch.compile(self._next_token, mode="reduce-overhead", fullgraph=True)
        self.rates()

    def _next_token(self, tokens: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        result = self._model(
            tokens, position_ids=positions, past_key_values=self._cache, logits_to_keep=1
        )
        return result.logits.argmax(-1)

    def rates(self) -> tuple[float, float]:
        """The prompt's and decoding's, in tokens a second. No token waits for the host."""
        prompt = min(
            seconds_of(lambda: self._model(self._prompt, logits_to_keep=1)) for _ in range(3)
        )
        self._cache.reset()
        positions = torch.arange(PROMPT + TOKENS, device="cuda")[None]
        first = self._next_token(self._prompt, positions[:, :PROMPT])

        def decode() -> None:
            token, position = first, positions[:, PROMPT : PROMPT + 1].clone()
            for _ in range(TOKENS - 1):
                token = self._step(token, position).clone()
                position += 1

        return PROMPT / prompt, (TOKENS - 1) / seconds_of(decode)


def generate(build: Path, model: Path, prompt: list[int]) -> tuple[float, float, list[int]]:
    """The two rates and the tokens, from a process of its own."""
    text = "".join(gpu_llamas.LETTERS[token] for token in prompt)
    flags = ["--raw", "-p", text, "--max-tokens", TOKENS, "--temperature", 0, "--json"]
    flags += ["--device", "cuda", "--precision", "f16", "--strict", "--no-verify"]
    report = json.loads(programs.run(build / "bin/npu-generate", model, *flags))
    return report["prompt_tokens_per_s"], report["tokens_per_s"], report["tokens"]


def check_greedy(model: Llama, prompt: list[int], tokens: list[int]) -> None:
    """Each token must be one that PyTorch finds about the likeliest after the ones before."""
    text = torch.tensor([prompt + tokens[:-1]], device="cuda")
    logits = model(text, logits_to_keep=len(tokens)).logits[0].float()
    chosen = logits[range(len(tokens)), tokens]
    shortfall = float(((logits.amax(-1) - chosen) / logits.std(-1)).max())
    if shortfall > MAX_SHORTFALL:
        raise ValueError(f"a token's logit falls {shortfall:.2f} deviations short of the greatest")


def rate_together(generator: Generator, count: int) -> float:
    """Of all conversations, once their prompts are done."""
    chats = [generator.start(random_prompt(seed + 1), 2 * TOKENS) for seed in range(count)]
    while generator.reply(chats[-1], advances=True).token_count < 4:
        pass
    before = generator.reply(chats[-1]).token_count
    start = time.perf_counter()
    while (last := generator.reply(chats[-1], advances=True)).token_count < TOKENS:
        pass
    seconds = time.perf_counter() - start
    # Each step of a batch gives every conversation a token.
    if count > 1 and last.batched_token_count < TOKENS - before:
        raise ValueError("the conversations were not decoded together")
    tokens = count * (last.token_count - before)
    for chat in chats:
        generator.cancel(chat)
    return tokens / seconds


def read_bytes(model: Llama, file: Path) -> float:
    """What a token reads: the weights but for a table of its own, and the cache."""
    table = model.model.embed_tokens.weight
    weights = sum(parameter.nbytes for parameter in model.parameters())
    unread = 0 if model.config.tie_word_embeddings else table.nbytes
    if file.is_file():
        # Such a table has 8.5 bits a weight.
        weights, unread = file.stat().st_size, unread * 8.5 / 16
    return weights - unread + gpu_llamas.cache_bytes(model, PROMPT + TOKENS / 2)


@torch.no_grad()
def measure(build: Path, scratch: Path, name: str, *, has_peer: bool) -> None:
    """Prints a table. The programs take turns, and a figure is the median of the rounds."""
    model = gpu_llamas.build(name)
    files = {"f16": scratch / name}
    gpu_llamas.save(model, files["f16"])
    if has_peer:
        files["int4"] = programs.converted(build, files["f16"], scratch, "--weights", "int4")
    prompt = random_prompt(0)
    runs = {label: lambda file=file: generate(build, file, prompt) for label, file in files.items()}
    peer = Peer(model, prompt) if has_peer else None
    rounds: dict[str, list[tuple[float, float]]] = {}
    for _ in range(ROUNDS if has_peer else 1):
        if peer:
            rounds.setdefault("PyTorch", []).append(peer.rates())
        for label, run in runs.items():
            prompt_rate, rate, tokens = run()
            rounds.setdefault(label, []).append((prompt_rate, rate))
            if label == "f16":
                check_greedy(model, prompt, tokens)
    rates = {
        label: [statistics.median(column) for column in zip(*rows, strict=True)]
        for label, rows in rounds.items()
    }

    bandwidth = read_bandwidth()
    print(f"\nLlama {name} on {torch.cuda.get_device_name()}, at {bandwidth / 1e12:.2f} TB/s\n")
    titles = "Prompt, tokens/s", "Ratio", "Decoding, tokens/s", "Ratio", "Of memory's speed"
    print_header("", *titles, f"{CONVERSATIONS} together, tokens/s", "Times one")
    for label, own in rates.items():
        file = files.get(label, files["f16"])
        cells = [
            cell
            for column, rate in enumerate(own)
            for cell in (number(rate), ratio(rate / rates["PyTorch"][column] if peer else None))
        ]
        cells.append(percent(read_bytes(model, file) * own[1] / bandwidth))
        if label in files:
            generator = Generator(build, file, SETTINGS)
            one, together = (rate_together(generator, count) for count in (1, CONVERSATIONS))
            cells += [number(together), f"{together / one:.1f}"]
        print_cells(label, *cells)
