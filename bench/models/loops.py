"""Loops that carry a value as large as their trip count, and touch little of it in each trip."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx.parser

CONSTANTS = """bool yes = {1}, int64[1] zero = {0}, int64[1] one = {1},
    int64[2] pair = {1, 1}, int64[4] heads = {2, 4, 1, 32}, int64[2] column = {256, 1}"""
# Each trip has the counter i as the lists k and at, and the row r of the input x [n, 256].
PREFIX = "d = Identity(c) k = Reshape(i, one) at = Reshape(i, pair) r = Gather(x, k)"


@dataclass(frozen=True)
class LoopCase:
    """In ONNX's text syntax. The Loop carries `start` to `end`, and `step` makes q of p."""

    name: str
    before: str
    carried: str
    step: str
    after: str = "y = Identity(end)"
    scanned: bool = False  # The results of `step` include s, whose stack is `end`.

    def write(self, path: Path, trips: int) -> dict[str, np.ndarray]:
        """Saves the model, and returns its inputs."""
        outputs, results = ("kept, end", "q, s") if self.scanned else ("end", "q")
        text = f"""<ir_version: 9, opset_import: ["": 20]>
            loop (int64 n, float[rows,256] x) => (y) <{CONSTANTS}> {{
                {self.before}
                {outputs} = Loop(n, yes, start) <body = g (int64 i, bool c, {self.carried} p)
                    => (bool d, {results}) {{ {PREFIX} {self.step} }}>
                {self.after} }}"""
        onnx.save(onnx.parser.parse_model(text), path)
        x = np.random.default_rng(0).standard_normal((trips, 256), np.float32)
        return {"n": np.array(trips), "x": x}


WHOLE = "start = Neg(x)"
FIRST_ROW = "start = Gather(x, zero)"

CASES = [
    LoopCase("Passed on", WHOLE, "float[?,256]", "q = Identity(p)"),
    LoopCase(
        "ScatterND, with a Gather",
        WHOLE,
        "float[?,256]",
        "j = Sub(k, one) o = Gather(p, j) u = Max(o, r) q = ScatterND(p, at, u)",
    ),
    LoopCase(
        "ScatterND, with a Slice",
        WHOLE,
        "float[?,256]",
        "j = Add(k, one) o = Slice(p, k, j) u = Max(o, r) q = ScatterND(p, at, u)",
    ),
    LoopCase(
        "ScatterElements, adding",
        WHOLE,
        "float[?,256]",
        'z = Shape(r) e = Expand(i, z) q = ScatterElements<reduction = "add">(p, e, r)',
    ),
    LoopCase("Concat on axis 0", FIRST_ROW, "float[?,256]", "q = Concat<axis = 0>(p, r)"),
    LoopCase(
        "Concat of tokens, [256, n]",
        "row = Gather(x, zero) turned = Reshape(row, column) start = Cast<to = 7>(turned)",
        "int64[256,?]",
        """o = Gather<axis = 1>(p, k) v = Reshape(r, column) w = Cast<to = 7>(v) u = Add(o, w)
        q = Concat<axis = 1>(p, u)""",
    ),
    LoopCase(
        "Concat of keys, [2, 4, n, 32]",
        "row = Gather(x, zero) start = Reshape(row, heads)",
        "float[2,4,?,32]",
        "u = Reshape(r, heads) q = Concat<axis = 2>(p, u)",
    ),
    LoopCase(
        "SequenceInsert",
        "start = SequenceEmpty()",
        "seq(float[1,256])",
        "q = SequenceInsert(p, r)",
        "y = ConcatFromSequence<axis = 0>(end)",
    ),
    LoopCase("Scan output", FIRST_ROW, "float[1,256]", "q = Max(p, r) s = Neg(q)", scanned=True),
]
