"""The ops of torchvision's detectors. Registering them by name does not need torchvision."""

import torch

from npurt._torch.graph import Graph, Value
from npurt._torch.registry import Rule, lowers


@lowers("torchvision:nms", dtypes=[torch.float32])
def suppress(g: Graph, boxes: Value, scores: Value, threshold: float) -> Value:
    operands = (boxes.unsqueeze([0]), scores.unsqueeze([0, 1]), g.integers([boxes.size(0)]))
    rows, count = g.add_multi("NonMaxSuppression", 2, *operands, g.reals([threshold]))
    return rows.slice(0, 0, count.reshape([])).slice(1, 2, 3).squeeze([1])


@lowers("torchvision:roi_align", Rule.WIDEN, [torch.float32])
def roi_align(
    g: Graph,
    x: Value,
    regions: Value,
    scale: float,
    height: int,
    width: int,
    samples: int,
    aligned: bool,
) -> Value:
    return x.apply(
        "RoiAlign",
        regions.slice(1, 1),
        regions.slice(1, 0, 1).squeeze([1]).to(torch.int64),
        coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
        output_height=height,
        output_width=width,
        sampling_ratio=max(samples, 0),
        spatial_scale=scale,
    )
