"""Ops that join, repeat, reverse or pad whole axes."""

from npurt._torch.graph import TO_END, Graph, Size, Value
from npurt._torch.registry import Rule, lowers


@lowers("cat", Rule.RESULT)
def cat(g: Graph, parts: list[Value], dim: int) -> Value:
    # An empty vector may be joined to a tensor of any rank.
    return g.concat([part for part in parts if part.fixed_sizes != (0,)] or parts[:1], dim)


@lowers("repeat")
def repeat(g: Graph, x: Value, counts: list[Size]) -> Value:
    return x.unsqueeze(range(len(counts) - x.rank)).apply("Tile", g.integers(counts))


@lowers("flip")
def flip(g: Graph, x: Value, dims: list[int]) -> Value:
    for dim in dims if x.rank else []:
        x = x.slice(dim, -1, -TO_END, -1)
    return x


@lowers("roll")
def roll(g: Graph, x: Value, shifts: list[Size], dims: list[int]) -> Value:
    if not dims:
        return roll(g, x.flatten(), shifts, [0]).reshape(x.sizes())
    for shift, dim in zip(shifts, dims, strict=True):
        size = x.size(dim)
        if size != 0:
            cut = -shift % size
            x = g.concat([x.slice(dim, cut), x.slice(dim, 0, cut)], dim)
    return x


def _pads(x: Value, pairs: list[Size]) -> Value:
    """PyTorch lists a pair for each axis from the last; Pad takes all starts and then all ends."""
    untouched = [0] * (x.rank - len(pairs) // 2)
    return x.graph.integers([*untouched, *pairs[-2::-2], *untouched, *pairs[::-2]])


@lowers("constant_pad_nd", Rule.RESULT)
def pad_with_constant(g: Graph, x: Value, pairs: list[Size], filler: Value) -> Value:
    return x.apply("Pad", _pads(x, pairs), filler)


@lowers("replication_pad1d replication_pad2d replication_pad3d")
def pad_with_edge(g: Graph, x: Value, pairs: list[Size]) -> Value:
    return _pad_from_inside(x, pairs, "edge")


@lowers("reflection_pad1d reflection_pad2d reflection_pad3d")
def pad_with_reflection(g: Graph, x: Value, pairs: list[Size]) -> Value:
    return _pad_from_inside(x, pairs, "reflect")


def _pad_from_inside(x: Value, pairs: list[Size], mode: str) -> Value:
    # PyTorch crops after it has padded, so what is cropped may still be copied.
    crops: list[Size] = [min(pad, 0) if isinstance(pad, int) else pad.minimum(0) for pad in pairs]
    grown = [pad - crop for pad, crop in zip(pairs, crops, strict=True)]
    return x.apply("Pad", _pads(x, grown), mode=mode).apply("Pad", _pads(x, crops))
