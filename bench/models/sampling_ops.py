"""Ops that sample images, and Sin, Cos and Pow, at the sizes that real models give them."""

import numpy as np

from bench.lib.single_op import Operand, SingleOp, integers, normal, uniform


def flow(height: int, width: int) -> Operand:
    """A grid that moves each pixel a little, as optical flow does."""

    def draw(rng: np.random.Generator) -> np.ndarray:
        grid = np.stack(np.meshgrid(np.linspace(-1, 1, width), np.linspace(-1, 1, height)), -1)
        return (grid + rng.normal(0, 0.01, (1, height, width, 2))).astype(np.float32)

    return draw


def grid_sample(label: str, x: Operand, grid: Operand, **attributes: str | int) -> SingleOp:
    return SingleOp("GridSample", label, [x, grid], attributes)


def roi_align(image: tuple[int, int, int], count: int, bins: int, ratio: int) -> SingleOp:
    """Regions of 7 to 28 pixels, as a feature pyramid gives each of its levels."""
    channels, height, width = image

    def boxes(rng: np.random.Generator) -> np.ndarray:
        corners = rng.uniform(0, (width - 14, height - 14), (count, 2))
        return np.hstack([corners, corners + rng.uniform(7, 28, (count, 2))]).astype(np.float32)

    return SingleOp(
        "RoiAlign",
        f"{count} regions of {channels} x {height} x {width} to {bins} x {bins}, ratio {ratio}",
        [normal(1, *image), boxes, integers(1, count)],
        {"output_height": bins, "output_width": bins, "sampling_ratio": ratio},
    )


def resize(label: str, x: Operand, scales: tuple[float, ...], mode: str) -> SingleOp:
    operands = [x, None, np.array(scales, np.float32)]
    return SingleOp("Resize", f"{mode}, {label}", operands, {"mode": mode})


def pixels(*shape: int) -> Operand:
    """Multiples of 16, whose blends are whole: ONNX Runtime truncates where ONNX rounds."""
    return lambda rng: 16 * rng.integers(16, size=shape, dtype=np.uint8)


CASES = [
    SingleOp("Sin", "a Snake activation, 128 x 4096", [normal(1, 128, 4096)]),
    SingleOp("Sin", "phases of 9 harmonics", [uniform(0, 1e5, 1, 48000, 9)]),
    SingleOp("Cos", "rotary angles, 2048 x 128", [uniform(0, 2048, 2048, 128)]),
    SingleOp("Pow", "a spectrum to 0.3", [uniform(0, 10, 257, 1000), np.array(0.3, np.float32)]),
    SingleOp("Pow", "signed, to 4", [normal(256, 1024), np.array(4, np.float32)]),
    SingleOp("Pow", "of two tensors", [uniform(0, 10, 256, 1024), normal(256, 1024)]),
    grid_sample("deformable attention", normal(8, 32, 80, 80), uniform(-1.1, 1.1, 8, 300, 4, 2)),
    grid_sample(
        "a correlation lookup",
        normal(2852, 1, 23, 31),
        uniform(-1.2, 1.2, 2852, 9, 9, 2),
        align_corners=1,
    ),
    grid_sample("warped features", normal(1, 64, 128, 128), flow(128, 128)),
    grid_sample("a warped frame", normal(1, 3, 480, 640), flow(480, 640), padding_mode="border"),
    grid_sample("reflected", normal(1, 3, 256, 256), flow(256, 256), padding_mode="reflection"),
    grid_sample("nearest", normal(1, 16, 256, 256), flow(256, 256), mode="nearest"),
    roi_align((256, 50, 68), 300, 7, 2),
    roi_align((256, 200, 272), 300, 7, 2),
    roi_align((256, 100, 136), 50, 14, 0),
    roi_align((3, 480, 640), 100, 28, 2),
    resize("NHWC features", normal(1, 64, 64, 64), (1, 2, 2, 1), "linear"),
    resize("NHWC features", normal(1, 40, 40, 128), (1, 2, 2, 1), "nearest"),
    resize("an NHWC class map", normal(1, 64, 64, 21), (1, 4, 4, 1), "linear"),
    resize("an NHWC frame", normal(1, 720, 1280, 3), (1, 0.5, 0.5, 1), "linear"),
    resize("a uint8 NHWC frame", pixels(1, 720, 1280, 3), (1, 0.5, 0.5, 1), "linear"),
    resize("a uint8 NHWC frame", pixels(1, 720, 1280, 3), (1, 0.5, 0.5, 1), "nearest"),
    resize("uint8 NHWC features", pixels(1, 64, 64, 64), (1, 2, 2, 1), "linear"),
    resize("uint8 NCHW features", pixels(1, 64, 64, 64), (1, 1, 2, 2), "linear"),
    resize("uint8 NCHW features", pixels(1, 128, 40, 40), (1, 1, 2, 2), "nearest"),
]
