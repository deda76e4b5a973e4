"""The least time that a step could take, and the time beyond it, summed by pattern."""

import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import onnx

from bench.lib.programs import Step
from bench.lib.table import number, percent, print_cells, print_header

# Their operations are multiply-adds, which count twice. Any other fills an instruction alone.
PRODUCT_KERNELS = ("conv", "depthwise", "matmul", "attention", "recurrence")
# Views move no data, and would split one pattern into many.
VIEWS = ("Reshape", "Squeeze", "Unsqueeze", "Flatten", "Identity")
# A block of the CPU's layout. A convolution with fewer channels to a group leaves lanes idle.
BLOCK_CHANNELS = 16
LISTED_OPS = 6
LISTED_MODELS = 3


class Level(NamedTuple):
    size: float
    bytes_per_second: float


def _cache_sizes() -> list[int]:
    caches = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*")
    return sorted(
        1024 * int((cache / "size").read_text().strip().removesuffix("K"))
        for cache in caches
        if (cache / "type").read_text().strip() != "Instruction"
    )


def _copy_speed(touched: int) -> float:
    """Bytes read and written in a second, by copies that touch this many: the best of ten."""
    # Half a page lies between the two: copies between like offsets in a page are far slower.
    buffer = memoryview(bytearray(b"\1") * (touched + 2048))
    source, target = buffer[: touched // 2], buffer[-touched // 2 :]
    repeats, best = max(1, 2**26 // touched), 0.0
    for _ in range(10):
        start = time.perf_counter()
        for _ in range(repeats):
            target[:] = source
        best = max(best, repeats * touched / (time.perf_counter() - start))
    return best


def measure_levels() -> list[Level]:
    """Returns one core's speed in each cache, and then in memory."""
    sizes = _cache_sizes()
    caches = [Level(size, _copy_speed(size // 2)) for size in sizes]
    return [*caches, Level(float("inf"), _copy_speed(max([2**27, *(4 * size for size in sizes)])))]


@dataclass(frozen=True)
class Machine:
    """`gflops` is for all the threads, which are each taken to get a level's whole speed."""

    threads: int
    gflops: float
    int8_factor: float
    levels: list[Level]

    def floor_microseconds(self, step: Step) -> float:
        peak = self.gflops * (self.int8_factor if step.kernel.startswith("int8_") else 1)
        if not any(name in step.kernel for name in PRODUCT_KERNELS):
            peak /= 2
        # Not simply the first that holds them: a call's overhead slows the copies in the smallest.
        speed = max(level.bytes_per_second for level in self.levels if step.bytes <= level.size)
        moving = step.bytes / (self.threads * speed)
        return 1e6 * max(step.flops / peak / 1e9, moving)


def convolution_kinds(model: Path) -> dict[str, str]:
    """Describes each Conv node, by its name: a trace does not say what decides its speed."""
    graph = onnx.load(model, load_external_data=False).graph
    sizes = {weight.name: list(weight.dims) for weight in graph.initializer}
    kinds = {}
    for node in graph.node:
        attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
        if node.op_type == "Constant" and "value" in attributes:
            sizes[node.output[0]] = list(attributes["value"].dims)
        elif node.op_type in ("DequantizeLinear", "Cast", "Identity") and node.input[0] in sizes:
            sizes[node.output[0]] = sizes[node.input[0]]
        elif node.op_type in ("Conv", "ConvInteger") and node.input[1] in sizes:
            filters, depth, *window = sizes[node.input[1]]
            groups = attributes.get("group", 1)
            words = ["x".join(map(str, window)) if len(window) == 2 else f"{len(window)}-D"]
            if max(attributes.get("dilations", [1])) > 1:
                words.append("dilated")
            if groups > 1:
                words.append("depthwise" if depth == 1 else "grouped")
            if (groups == 1 or depth > 1) and min(filters // groups, depth) < BLOCK_CHANNELS:
                words.append("few channels")
            kinds[node.name] = ", ".join(words)
    return kinds


@dataclass(frozen=True)
class Cost:
    """A step's time and floor, with the two names that they are summed under."""

    kernel: str
    pattern: str
    microseconds: float
    floor: float

    @property
    def excess(self) -> float:
        # Winograd does less arithmetic than is counted, and a slice reads less than its buffer.
        return max(0, self.microseconds - self.floor)


def cost_of(step: Step, machine: Machine, convolutions: Mapping[str, str]) -> Cost:
    kernel = "reference" if step.is_reference else step.kernel
    ops = list(dict.fromkeys(op for op in step.ops if op not in VIEWS))
    pattern = f"{kernel}: {' '.join(ops[:LISTED_OPS] + ['...'] * (len(ops) > LISTED_OPS))}"
    kinds = [convolutions[node] for node in step.nodes if node in convolutions]
    if kinds and any(op.endswith("Conv") for op in ops):
        kernel += f" ({' + '.join(kinds)})"
    return Cost(kernel, pattern, step.microseconds, machine.floor_microseconds(step))


@dataclass
class Total:
    """Shares of a model's time, each summed over the models."""

    name: str
    time: float = 0
    floor: float = 0
    excess_by_model: dict[str, float] = field(default_factory=lambda: defaultdict(float))

    @property
    def excess(self) -> float:
        return sum(self.excess_by_model.values())


def ranked(models: Mapping[str, Sequence[Cost]], key: Callable[[Cost], str]) -> list[Total]:
    """Sums the steps that share a key, the greatest excess first. Each model weighs the same."""
    totals: dict[str, Total] = {}
    for model, costs in models.items():
        whole = sum(cost.microseconds for cost in costs)
        for cost in costs:
            total = totals.setdefault(key(cost), Total(key(cost)))
            total.time += cost.microseconds / whole
            total.floor += cost.floor / whole
            total.excess_by_model[model] += cost.excess / whole
    return sorted(totals.values(), key=lambda total: total.excess, reverse=True)


def print_excess(models: Mapping[str, Sequence[Cost]], key: str, count: int) -> None:
    """`key` is "kernel" or "pattern"."""
    print_header(key.title(), "Mean excess", "Mean time", "Over floor", "Models", "Most in")
    for total in ranked(models, attrgetter(key))[:count]:
        worst = sorted(total.excess_by_model.items(), key=lambda item: -item[1])[:LISTED_MODELS]
        print_cells(
            total.name,
            *(percent(share / len(models), 1) for share in (total.excess, total.time)),
            number(total.time / total.floor if total.floor else None, 2),
            len(total.excess_by_model),
            ", ".join(f"{model} {percent(share)}" for model, share in worst),
        )
