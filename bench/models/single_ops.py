"""Ops that select, gather and scatter, at the sizes that real models give them."""

import numpy as np

from bench.lib.single_op import Operand, SingleOp, integers, normal


def mask(share: float, *shape: int) -> Operand:
    return lambda rng: rng.random(shape) < share


def tuples(sizes: tuple[int, ...], count: int) -> Operand:
    """Coordinates of `count` different places among `sizes`."""

    def draw(rng: np.random.Generator) -> np.ndarray:
        places = rng.choice(int(np.prod(sizes)), count, replace=False)
        return np.stack(np.unravel_index(places, sizes), -1)

    return draw


def rows(end: int, count: int, width: int) -> Operand:
    """Indices of whole rows, spelled out for each element as torch.gather wants them."""
    return lambda rng: rng.integers(end, size=(1, count, 1)).repeat(width, 2)


def top_k(label: str, x: Operand, k: int, axis: int = -1) -> SingleOp:
    return SingleOp("TopK", label, [x, np.array([k])], {"axis": axis}, outputs=2)


def nms(count: int, classes: int, limit: int, least_score: float | None) -> SingleOp:
    """Boxes crowd around 50 objects, and few scores are high."""

    def boxes(rng: np.random.Generator) -> np.ndarray:
        objects = rng.uniform((0, 0, 20, 20), (640, 640, 200, 200), (50, 4))
        found = rng.choice(objects, (1, count)) + rng.normal(0, 10, (1, count, 4))
        centres, halves = found[..., :2], np.abs(found[..., 2:]) / 2
        return np.concatenate([centres - halves, centres + halves], -1).astype(np.float32)

    def scores(rng: np.random.Generator) -> np.ndarray:
        return 1 / (1 + np.exp(5 - 2 * rng.standard_normal((1, classes, count), np.float32)))

    least = None if least_score is None else np.array([least_score], np.float32)
    return SingleOp(
        "NonMaxSuppression",
        f"{classes} x {count} boxes, {limit} kept, scores over {least_score or 0}",
        [boxes, scores, np.array([limit]), np.array([0.5], np.float32), least],
    )


CASES = [
    top_k("300 of 8400", normal(1, 8400), 300),
    top_k("300 of 24000", normal(1, 24000), 300),
    top_k("1000 of 300000", normal(1, 300000), 1000),
    top_k("all of 5000", normal(1, 5000), 5000),
    top_k("50 of a vocabulary of 151936", normal(1, 151936), 50),
    top_k("100 of 3234, 90 rows", normal(90, 3234), 100),
    top_k("5 of 1000 classes, 64 rows", normal(64, 1000), 5),
    top_k("20 of 100, 1024 rows", normal(1024, 100), 20),
    top_k("20 of 1024 neighbours, 1024 rows", normal(1024, 1024), 20),
    top_k("8 of 64 experts, 512 rows", normal(512, 64), 8),
    top_k("2 of 8 experts, 512 rows", normal(512, 8), 2),
    top_k("5 of 80 channels, 8400 places", normal(1, 80, 8400), 5, axis=1),
    top_k("int64, 100 of 20000", integers(10**6, 1, 20000), 100),
    SingleOp("ArgMax", "a vocabulary of 151936", [normal(1, 151936)], {"axis": -1}),
    SingleOp("ArgMax", "6625 characters, 80 rows", [normal(80, 6625)], {"axis": -1}),
    SingleOp("ArgMax", "80 classes, 8400 rows", [normal(8400, 80)], {"axis": -1}),
    SingleOp("ArgMax", "2 classes, 65536 rows", [normal(65536, 2)], {"axis": -1}),
    SingleOp("ArgMax", "21 channels of 512 x 512", [normal(1, 21, 512, 512)], {"axis": 1}),
    SingleOp(
        "ArgMax",
        "uint8, 21 channels last",
        [integers(256, 257, 257, 21, dtype=np.uint8)],
        {"axis": -1},
    ),
    SingleOp(
        "ArgMax",
        "int32, 77 tokens, 64 rows",
        [integers(49408, 64, 77, dtype=np.int32)],
        {"axis": -1},
    ),
    SingleOp("ArgMax", "6 classes, 20000 rows", [normal(20000, 6)], {"axis": -1}),
    SingleOp("ArgMax", "384 tokens of 2, 32 rows", [normal(32, 384, 2)], {"axis": 1}),
    SingleOp("ArgMin", "1024 codes, 750 rows", [normal(750, 1024)], {"axis": -1}),
    nms(8400, 80, 100, 0.25),
    nms(8400, 80, 100, 0.9),
    nms(3234, 90, 200, 0.001),
    nms(5000, 1, 5000, None),
    SingleOp("NonZero", "bool, 1% of 480 x 640", [mask(0.01, 1, 480, 640)]),
    SingleOp("NonZero", "bool, half of 300000", [mask(0.5, 300000)]),
    SingleOp("NonZero", "float32, all of 256 x 256", [normal(256, 256)]),
    SingleOp("Gather", "100000 of 300000 elements", [normal(300000), integers(300000, 100000)]),
    SingleOp(
        "Gather", "int64, 5000 of 20000 elements", [integers(80, 20000), integers(20000, 5000)]
    ),
    SingleOp("Gather", "5000 of 25200 boxes", [normal(25200, 4), integers(25200, 5000)]),
    SingleOp(
        "Gather",
        "300 of 8400 columns, 84 rows",
        [normal(84, 8400), integers(8400, 300)],
        {"axis": 1},
    ),
    SingleOp(
        "Gather", "3 of 4 columns, 25200 rows", [normal(25200, 4), integers(4, 3)], {"axis": 1}
    ),
    SingleOp(
        "Gather",
        "uint8, a table of 256",
        [integers(256, 256, dtype=np.uint8), integers(256, 512, 512)],
    ),
    SingleOp("Gather", "512 embeddings of 768", [normal(8000, 768), integers(8000, 512)]),
    SingleOp(
        "GatherElements",
        "300 of 8400 rows of 256",
        [normal(1, 8400, 256), rows(8400, 300, 256)],
        {"axis": 1},
    ),
    SingleOp(
        "GatherElements",
        "relative positions, 12 x 128 x 128",
        [normal(12, 128, 512), integers(512, 12, 128, 128)],
        {"axis": -1},
    ),
    SingleOp(
        "GatherElements",
        "8 of 64 experts, 512 rows",
        [normal(512, 64), integers(64, 512, 8)],
        {"axis": 1},
    ),
    SingleOp("GatherND", "20000 pixels", [normal(480, 640), tuples((480, 640), 20000)]),
    SingleOp("GatherND", "2048 descriptors of 64", [normal(60, 80, 64), tuples((60, 80), 2048)]),
    SingleOp(
        "ScatterND", "20000 pixels", [normal(480, 640), tuples((480, 640), 20000), normal(20000)]
    ),
    SingleOp(
        "ScatterND",
        "256 of 1024 rows of 768",
        [normal(1024, 768), tuples((1024,), 256), normal(256, 768)],
    ),
    SingleOp(
        "ScatterND",
        "add, 256 of 1024 rows of 768",
        [normal(1024, 768), tuples((1024,), 256), normal(256, 768)],
        {"reduction": "add"},
    ),
    SingleOp(
        "ScatterElements",
        "8 of 64 experts, 512 rows",
        [normal(512, 64), integers(64, 512, 8), normal(512, 8)],
        {"axis": 1},
    ),
    SingleOp(
        "ScatterElements",
        "add, 10000 edges of 64",
        [normal(1, 2708, 64), rows(2708, 10000, 64), normal(1, 10000, 64)],
        {"axis": 1, "reduction": "add"},
    ),
    SingleOp(
        "ScatterElements",
        "max, 100000 into 5000",
        [normal(5000), integers(5000, 100000), normal(100000)],
        {"reduction": "max"},
    ),
    SingleOp("CumSum", "a vocabulary of 151936", [normal(1, 151936), np.array(1)]),
    SingleOp("CumSum", "int64, 512 tokens, 32 rows", [integers(2, 32, 512), np.array(1)]),
    SingleOp("CumSum", "1024 samples, 256 rows", [normal(256, 1024), np.array(1)]),
    SingleOp("CumSum", "48000 samples of 9 harmonics", [normal(1, 48000, 9), np.array(1)]),
    SingleOp("CumSum", "down 512 x 512", [normal(512, 512), np.array(0)]),
]
