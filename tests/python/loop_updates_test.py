"""Values that a Loop lengthens or scatters into: ONNX Runtime's results, without copies."""

import itertools
import json
import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from control_flow_test import DEVICES, check_runs, peer
from onnx_text import loaded, parsed

import npurt

CONSTANTS = """bool yes = {1}, int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2},
    int64[1] three = {3}, int64[2] pair = {1, 1}, int64 first = {0}, int64 second = {1},
    int64 last = {-1}, int64 period = {3}, float half = {0.5}"""


def loop(sizes, step, scanned="", after="y = Identity(l)", outputs="y"):
    """`step` makes q of the carried p and the counter i. The Loop takes x to l, and stacks s."""
    return f"""(int64 n, float[{sizes}] x) => ({outputs}) <{CONSTANTS}> {{
        l {", stack" if scanned else ""} = Loop(n, yes, x) <body = g (
            int64 i, bool c, float[{sizes}] p) => (bool d, q {scanned and ", " + scanned}) {{
            d = Identity(c) {step} }}> {after} }}"""


def feeds(*shapes, trips=(0, 1, 2, 7, 3)):
    rng = np.random.default_rng(0)
    return [
        {"n": np.array(n), "x": rng.standard_normal(shape, np.float32)}
        for shape, n in itertools.product(shapes, trips)
    ]


def check(graph, runs, device):
    """The inputs must also stay as they are."""
    check_runs(graph, runs, device)
    session = loaded(graph, device=device).session()
    for feed in runs:
        own = {name: value.copy() for name, value in feed.items()}
        session.run(**own)
        np.testing.assert_equal(own, feed)


AT = "at = Reshape(i, pair) k = Reshape(i, one)"
ROW = f"{AT} r = Gather(p, k) u = Sin(r)"
SCATTERS = {
    "replace": f"{ROW} q = ScatterND(p, at, u)",
    "add": f'{ROW} q = ScatterND<reduction = "add">(p, at, u)',
    "max": f'{ROW} q = ScatterND<reduction = "max">(p, at, u)',
    "elements": f"{ROW} z = Shape(u) e = Expand(i, z) q = ScatterElements(p, e, u)",
    "twice": f"""{ROW} m = ScatterND(p, at, u) v = Slice(m, zero, one) w = Cos(v)
        next = Add(at, one) q = ScatterND<reduction = "add">(m, next, w)""",
    "its own rows": f"""{AT} v = Slice(p, zero, two) next = Add(at, one)
        both = Concat<axis = 0>(next, at) q = ScatterND(p, both, v)""",
    "old row after the new": f"""{ROW} m = ScatterND(p, at, u) new = Gather(m, k)
        old = Slice(p, one, two) e = Add(new, old) next = Add(at, one) q = ScatterND(m, next, e)""",
    "old row gathered later": f"""{AT} u = Slice(x, one, two) m = ScatterND(p, at, u)
        old = Gather(p, k) next = Add(at, one) q = ScatterND(m, next, old)""",
    "after a cut": f"""{AT} end = Add(k, one) r = Slice(p, k, end) u = Sin(r)
        q = ScatterND(p, at, u)""",
    "in a branch": f"""{ROW} j = Mod(i, period) takes = Equal(j, second) q = If(takes) <
        then_branch = t () => (a) {{ a = Identity(p) }},
        else_branch = e () => (b) {{ b = ScatterND(p, at, u) }}>""",
    "range of rows": """k = Reshape(i, one) end = Add(k, two) r = Slice(p, k, end) u = Sin(r)
        sizes = Shape(p) rows = Gather(sizes, first) top = Sub(rows, second)
        down = Range(top, last, last) part = Slice(down, k, end) at = Unsqueeze(part, one)
        q = ScatterND(p, at, u)""",
    "column": f"""{AT} r = Gather<axis = 1>(p, k) v = Sin(r) u = Transpose<perm = [1, 0]>(v)
        t = Transpose<perm = [1, 0]>(p) m = ScatterND(t, at, u) q = Transpose<perm = [1, 0]>(m)""",
    "inner loop": """q = Loop(two, yes, p)
        <body = h (int64 j, bool e, float[?,?] a) => (bool f, b) {
        f = Identity(e) sum = Add(i, j) at = Reshape(sum, pair) k = Reshape(i, one)
        r = Gather(a, k) u = Sin(r) b = ScatterND<reduction = "add">(a, at, u) }>""",
}
# These need the old value after the new one is made.
COPYING_SCATTERS = {
    "difference": f"{ROW} m = ScatterND(p, at, u) h = Mul(p, half) e = Sub(m, h) q = Sub(e, p)",
    "two of one": f"{ROW} a = ScatterND(p, at, u) b = ScatterND(p, at, r) q = Sub(a, b)",
    "by the new value": f"""{ROW} q = ScatterND(p, at, u) v = Gather(q, i)
        best = ArgMax(v) s = Gather<axis = 1>(p, best)""",
    "old after a cut": f"""{ROW} q = ScatterND(p, at, u) end = Add(k, one) v = Slice(q, k, end)
        w = Slice(p, k, end) s = Sub(v, w)""",
    "old scanned": f"{ROW} q = ScatterND(p, at, u) s = Identity(p)",
    "new scanned": f"{ROW} q = ScatterND(p, at, u) s = Identity(q)",
    "row scanned": f"{ROW} q = ScatterND(p, at, u) s = Slice(p, one, two)",
    "captured": f"{AT} r = Gather(x, zero) u = Cos(r) q = ScatterND(p, at, u) s = ReduceSum(x)",
    "captured by an inner loop": f"""{ROW} m = ScatterND(p, at, u)
        q = Loop(two, yes, m) <body = h (int64 j, bool e, float[?,?] a) => (bool f, b) {{
            f = Identity(e) v = Gather(m, k) w = Cos(v) b = ScatterND(a, at, w) }}>""",
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", SCATTERS | COPYING_SCATTERS)
def test_scatters(name, device):
    step = (SCATTERS | COPYING_SCATTERS)[name]
    if " s = " in step:
        graph = loop("?,?", step, "s", outputs="y, stack")
        check(graph, feeds((9, 8), trips=(1, 2, 7)), device)
    else:
        check(loop("?,?", step), feeds((9, 8), (8, 40)), device)


@pytest.mark.parametrize("device", ["cpu", "test"])
@pytest.mark.parametrize("name", SCATTERS)
def test_a_scatter_needs_no_second_block(name, device):
    graph = loop("?,?", SCATTERS[name], after="y = Gather(l, one)")
    [feed] = feeds((1024, 1024), trips=[6])
    session = loaded(graph, device=device).session()
    np.testing.assert_allclose(session.run(**feed)[0], peer(graph).run(None, feed)[0], atol=1e-4)
    # A device's plan has a block for the last Gather's input, and that makes a column dense first.
    blocks = 1 + (device == "test") + (name == "column")
    assert session.memory.peak < (blocks + 0.5) * feed["x"].nbytes


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("start", ["x", "computed", "table"])
def test_one_tensor_carried_twice_and_used_afterwards(start, device):
    numbers = ", ".join(map(str, range(16)))
    graph = f"""(int64 n, float[8,2] x) => (a, b, before, y)
        <{CONSTANTS}, float[8,2] table = {{{numbers}}}> {{
        computed = Cos(x)
        a, b, before = Loop(n, yes, {start}, {start}, {start}) <body = g (
            int64 i, bool c, float[8,2] p, float[8,2] o, float[8,2] e) => (bool d, q, o2, e2) {{
            d = Identity(c) {ROW} q = ScatterND(p, at, u) e2 = Identity(p)
            o2 = ScatterND<reduction = "add">(o, at, r) }}>
        y = Add({start}, a) }}"""
    check(graph, feeds((8, 2)), device)


@pytest.mark.parametrize("device", DEVICES)
def test_a_loop_that_fails_leaves_its_state(device):
    graph = loop("4,2", SCATTERS["add"], outputs="float[4,2] y")
    session = loaded(graph, device=device, state="x=y").session()
    [feed] = feeds((4, 2), trips=[3])
    session.set_state("x", feed["x"])
    with pytest.raises(npurt.Error, match="the index 4 is out of range"):
        session.run(np.array(5))
    np.testing.assert_array_equal(session.get_state("x"), feed["x"])
    session.run(feed["n"])
    np.testing.assert_allclose(session.get_state("x"), peer(graph).run(None, feed)[0], atol=1e-5)


def growths(axis):
    """Steps that lengthen p, of rank 3, along `axis`."""
    axes = f"axes = Constant<value_ints = [{axis}]>()"
    entry = f"{axes} k = Reshape(i, one) r = Gather<axis = {axis}>(p, k) u = Sin(r)"
    join = f"Concat<axis = {axis}>"
    return {
        "one part": f"{entry} q = {join}(p, u)",
        "two parts": f"{entry} q = {join}(p, u, r)",
        "one after the other": f"{entry} m = {join}(p, u) q = {join}(m, r)",
        "last entry": f"""{axes} r = Gather<axis = {axis}>(p, last) v = Cos(r)
            u = Unsqueeze(v, axes) q = {join}(p, u)""",
        "after a cut": f"""{axes} k = Reshape(i, one) end = Add(k, one) r = Slice(p, k, end, axes)
            u = Sin(r) q = {join}(p, u)""",
        "in a branch": f"""{entry.replace("(p, k)", "(p, zero)")} j = Mod(i, period)
            skips = Equal(j, second) q = If(skips) <
            then_branch = t () => (a) {{ a = Identity(p) }},
            else_branch = e () => (b) {{ b = {join}(p, u) }}>""",
        "inner loop": f"""q = Loop(two, yes, p)
            <body = h (int64 j, bool e, float[?,?,?] a) => (bool f, b) {{
            f = Identity(e) {entry.replace("(p, k)", "(a, k)")} b = {join}(a, u) }}>""",
    }


COPYING_GROWTHS = {
    "itself": "q = Concat<axis = 1>(p, p)",
    "in front": "r = Slice(p, zero, one, one) u = Sin(r) q = Concat<axis = 1>(u, p)",
    "two axes": """r = Slice(p, zero, one, one) m = Concat<axis = 1>(p, r)
        v = Slice(m, zero, one, two) q = Concat<axis = 2>(m, v)""",
    "and scattered": """r = Slice(p, zero, one, one) m = Concat<axis = 1>(p, r)
        v = Slice(m, zero, one) u = Sin(v) at = Reshape(second, pair) q = ScatterND(m, at, u)""",
    "read on the host": """a = Atan(p) r = ReduceMean(a, one) t = Transpose<perm = [0, 2, 1]>(p)
        m = MatMul(t, p) v = MatMul(r, m) u = Sin(v) q = Concat<axis = 1>(p, u)""",
    "beside a value of lower rank": """takes = Equal(i, second) v = If(takes) <
        then_branch = t () => (a) { a = Identity(p) },
        else_branch = e () => (b) { b = ReduceSum<keepdims = 0>(p) }>
        k = Reshape(i, one) end = Add(k, one) r = Slice(p, k, end, one)
        z = ReduceMean<keepdims = 0>(v) w = Add(r, z) u = Sin(w) q = Concat<axis = 1>(p, u)""",
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("axis", [0, 1, 2, -2])
@pytest.mark.parametrize("name", growths(0))
def test_growth(name, axis, device):
    check(loop("?,?,?", growths(axis)[name]), feeds((1, 1, 1), (2, 3, 5)), device)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", COPYING_GROWTHS)
def test_growth_that_needs_copies(name, device):
    check(loop("?,?,?", COPYING_GROWTHS[name]), feeds((2, 3, 4)), device)


@pytest.mark.parametrize("device", DEVICES)
def test_values_that_grow_from_one_start_on_a_later_axis(device):
    graph = f"""(int64 n, float[2,k,2] x) => (a, b, before, sums, y) <{CONSTANTS}> {{
        start = Cos(x)
        a, b, before, sums = Loop(n, yes, start, start, start) <body = g (int64 i, bool c,
            float[2,?,2] p, float[2,?,2] o, float[2,?,2] e)
            => (bool d, q, o2, e2, float[2,1,2] s) {{
            d = Identity(c) r = ReduceSum(o, one) u = Sin(r) v = Cos(r)
            q = Concat<axis = 1>(p, u) o2 = Concat<axis = 1>(o, v, start) e2 = Identity(p)
            s = ReduceSum(q, one) }}>
        y = Neg(start) }}"""
    check(graph, feeds((2, 1, 2), (2, 3, 2), trips=(1, 2, 9)), device)


class RandomUpdates:
    """Loops over three matrices, which are read, scattered into and lengthened along one axis."""

    def __init__(self, seed):
        self.rng, self.numbers, self.axis = np.random.default_rng(seed), itertools.count(), seed % 2
        self.grows = seed % 3 == 0

    def name(self):
        return f"v{next(self.numbers)}"

    def block(self, wholes, entries, depth):
        """Returns its text and three results, most of which come from the same of `wholes`."""
        latest, every, entries, lines = list(wholes), list(wholes), list(entries), []
        for _ in range(self.rng.integers(2, 9)):
            v, slot = self.name(), self.rng.integers(3)
            whole = latest[slot] if self.rng.random() < 0.8 else self.rng.choice(every)
            kind = self.rng.integers(10 if depth else 8)
            if kind < 4:
                lines.append(self.read(kind, v, self.rng.choice(every), entries))
                entries.append(v)
                continue
            if kind < 8:
                lines.append(self.write(kind, v, whole, self.rng.choice(entries[-3:])))
                latest[slot] = v
            else:
                results = [v + letter for letter in "abc"]
                control = self.branch if kind == 8 else self.loop
                lines.append(f"{', '.join(results)} = {control(latest, entries, depth - 1)}")
                latest = results
            every += latest
        chosen = [each if self.rng.random() < 0.85 else self.rng.choice(every) for each in latest]
        results = [self.name() for _ in chosen]
        lines += [f"{to} = Identity({old})" for to, old in zip(results, chosen, strict=True)]
        return " ".join(lines), ", ".join(results), entries[-1]

    def read(self, kind, v, whole, entries):
        return [
            f"{v} = Gather<axis = {self.axis}>({whole}, k)",
            f"{v} = Slice({whole}, one, two, axes)",
            f"{v}e = Add(k, one) {v} = Slice({whole}, k, {v}e, axes)",
            f"{v}s = Add({entries[-1]}, {self.rng.choice(entries)}) {v} = Sin({v}s)",
        ][kind]

    def write(self, kind, v, whole, entry):
        if self.grows and kind < 7:
            return f"{v} = Concat<axis = {self.axis}>({whole}, {entry})"
        reduction = f'reduction = "{self.rng.choice(["none", "add"])}"'
        if kind == 4:
            return f"""{v}z = Shape({entry}) {v}i = Expand(k, {v}z)
                {v} = ScatterElements<axis = {self.axis}, {reduction}>({whole}, {v}i, {entry})"""
        turn = f"Transpose<perm = [{self.axis}, {1 - self.axis}]>"
        return f"""{v}t = {turn}({whole}) {v}u = {turn}({entry}) {v}i = Reshape(k, pair)
            {v}s = ScatterND<{reduction}>({v}t, {v}i, {v}u) {v} = {turn}({v}s)"""

    def branch(self, wholes, entries, depth):
        blocks = [self.block(wholes, entries, depth) for _ in range(2)]
        a, b = (f"g () => ({results}) {{ {text} }}" for text, results, _ in blocks)
        return f"If(takes) <then_branch = {a}, else_branch = {b}>"

    def loop(self, wholes, entries, depth, is_outer=False):
        v = self.name()
        carried = [v + letter for letter in "pqr"]
        text, results, entry = self.block(carried, entries, depth)
        inputs = ", ".join(f"float[?,?] {each}" for each in carried)
        if is_outer:
            results += ", s"
            text = f"""j = Mod({v}i, period) k = Reshape(j, one) takes = Equal(j, second)
                {text} s = Identity({entry})"""
        return f"""Loop({"n" if is_outer else "two"}, yes, {", ".join(wholes)})
            <body = g (int64 {v}i, bool {v}c, {inputs}) => (bool {v}d, {results}) {{
            {v}d = Identity({v}c) {text} }}>"""

    def graph(self):
        starts = self.rng.choice(["x", "y", "z"], 3)
        return f"""(int64 n, float[?,?] x) => (a, b, c, stack, w)
            <{CONSTANTS}, int64[1] axes = {{{self.axis}}}> {{
            y = Cos(x) z = Neg(x) e = Slice(x, zero, one, axes)
            a, b, c, stack = {self.loop(starts, ["e"], 2, is_outer=True)} w = Neg(y) }}"""


@pytest.mark.parametrize("device", ["cpu", "test"])
@pytest.mark.parametrize("seed", range(60))
def test_random_updates(seed, device):
    check_runs(RandomUpdates(seed).graph(), feeds((3, 4), (64, 64), trips=(1, 5)), device)


def generation(width):
    weights = ", ".join(f"{w:.3f}" for w in np.random.default_rng(0).normal(0, 0.3, width * width))
    return f"""(int64 n, float[2,2,1,{width}] x, int64[2,t] prompt) => (keys, tokens)
        <{CONSTANTS}, float[{width},{width}] w = {{{weights}}}> {{
        none = Slice(x, zero, zero, two)
        h, keys, tokens = Loop(n, yes, x, none, prompt) <body = g (int64 i, bool c,
            float[2,2,1,{width}] a, float[2,2,?,{width}] past, int64[2,?] p)
            => (bool d, b, all, q) {{
            d = Identity(c) key = MatMul(a, w) all = Concat<axis = 2>(past, key)
            t = Transpose<perm = [0, 1, 3, 2]>(all) scores = MatMul(a, t) shares = Softmax(scores)
            mixed = MatMul(shares, all) b = Cos(mixed)
            sum = ReduceSum<keepdims = 0>(b, one) best = ArgMax<axis = 2, keepdims = 0>(sum)
            before = Gather<axis = 1>(p, i) column = Unsqueeze(before, one)
            token = Add(best, column) q = Concat<axis = 1>(p, token) }}> }}"""


def generation_feeds(width, trips):
    prompt = np.array([[1, 2], [3, 4]])
    return [feed | {"prompt": prompt} for feed in feeds((2, 2, 1, width), trips=trips)]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("width", [3, 16])
def test_generation_with_keys_that_start_empty(width, device):
    check(generation(width), generation_feeds(width, (0, 1, 2, 40)), device)


def profile(graph, feed, device, folder):
    onnx.save(parsed(graph), folder / "model.onnx")
    command = [Path(os.environ["NPURT_BUILD"], "bin", "npu-run"), folder / "model.onnx"]
    for name, value in feed.items():
        np.save(folder / f"{name}.npy", value)
        command += ["-i", folder / f"{name}.npy"]
    command += ["--device", device, "--profile", folder / "trace.json"]
    subprocess.run(command, check=True, capture_output=True)
    return json.loads((folder / "trace.json").read_text())["traceEvents"]


def test_a_range_is_computed_only_where_it_is_sliced(tmp_path):
    [feed] = feeds((100, 4), trips=[5])
    events = profile(loop("?,?", SCATTERS["range of rows"]), feed, "cpu", tmp_path)
    ranges = {event["args"]["outputs"][0] for event in events if "Range" in event["args"]["ops"]}
    assert ranges == {"part: int64 [2] ND"}


def copies_per_trip(graph, feed, device, folder):
    """The Copy ops of one more trip, and the bytes that it uploads and downloads."""
    totals = []
    for trips in (12, 13):
        events = profile(graph, feed | {"n": np.array(trips)}, device, folder)
        copies = sum(event["args"]["ops"].count("Copy") for event in events)
        crossed = sum(e["args"]["bytes"] for e in events if e["cat"] in ("upload", "download"))
        totals.append((copies, crossed))
    return np.subtract(totals[1], totals[0])


@pytest.mark.parametrize("device", ["cpu", "test"])
@pytest.mark.parametrize("axis", [0, 1, 2])
# Beside the entries, a trip copies the index that crosses a cut, or an inner Loop's two constants.
@pytest.mark.parametrize(
    ("name", "count"), [("one part", 1), ("last entry", 1), ("after a cut", 2), ("inner loop", 4)]
)
def test_growth_copies_the_new_entries_alone(name, count, axis, device, tmp_path):
    [feed] = feeds((3, 3, 3), trips=[0])
    copies, crossed = copies_per_trip(loop("?,?,?", growths(axis)[name]), feed, device, tmp_path)
    assert (copies, crossed) == (count, 0)


@pytest.mark.parametrize("device", ["cpu", "test"])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_trip_that_appends_nothing_copies_nothing(axis, device, tmp_path):
    step = f"u = Slice(x, zero, zero, {['zero', 'one'][axis]}) q = Concat<axis = {axis}>(p, u)"
    [feed] = feeds((3, 3, 3), trips=[0])
    check(loop("?,?,?", step), feeds((3, 3, 3)), device)
    assert copies_per_trip(loop("?,?,?", step), feed, device, tmp_path).tolist() == [0, 0]


@pytest.mark.parametrize("device", ["cpu", "test"])
@pytest.mark.parametrize("width", [3, 16])
def test_generation_copies_the_new_keys_and_tokens_alone(width, device, tmp_path):
    [feed] = generation_feeds(width, [0])
    copies, crossed = copies_per_trip(generation(width), feed, device, tmp_path)
    assert copies == 2
    assert crossed <= feed["x"].nbytes


@pytest.mark.parametrize("device", ["cpu", "test"])
def test_a_sequence_copies_the_new_element_and_its_sizes_alone(device, tmp_path):
    graph = """(int64 n, float[2,3] x) => (y) <bool yes = {1}> {
        none = SequenceEmpty()
        all = Loop(n, yes, none) <body = g (int64 i, bool c, seq(float[?,?]) p) => (bool d, q) {
            d = Identity(c) q = SequenceInsert(p, x) }>
        y = ConcatFromSequence<axis = 0>(all) }"""
    runs = feeds((2, 3), trips=(1, 2, 40))
    check(graph, runs, device)
    assert copies_per_trip(graph, runs[0], device, tmp_path).tolist() == [2, 0]


def growing_sequence(step, start="SequenceConstruct(x)"):
    """`step` makes q of the sequence p, with the element v, whose length changes in each trip."""
    return f"""(int64 n, float[?,?] x) => (y, z) <{CONSTANTS}> {{
        start = {start}
        all = Loop(n, yes, start) <body = g (int64 i, bool c, seq(float[?,?]) p) => (bool d, q) {{
            d = Identity(c) j = Mod(i, period) k = Reshape(j, one) v = Slice(x, zero, k) {step} }}>
        y = ConcatFromSequence<axis = 0>(all) z = SequenceAt(all, last) }}"""


def extended(position, sequence="p"):
    """Makes u of v and an element."""
    return f"e = SequenceAt({sequence}, {position}) s = ReduceSum(e) w = Sin(s) u = Add(v, w)"


def branches(taken, other):
    return f"""takes = Equal(j, second) q = If(takes) <
        then_branch = t () => (a) {{ {taken} }}, else_branch = o () => (b) {{ {other} }}>"""


READ_SEQUENCES = {
    "by the counter": f"{extended('i')} q = SequenceInsert(p, u)",
    "the last": f"{extended('last')} q = SequenceInsert(p, u)",
    "between two": f"m = SequenceInsert(p, x) {extended('i', 'm')} q = SequenceInsert(m, u)",
    "in a branch": branches("a = Identity(p)", f"{extended('last')} b = SequenceInsert(p, u)"),
    "inner loop": f"""{extended("i")} count = Add(j, second) q = Loop(count, yes, p)
        <body = h (int64 r, bool f, seq(float[?,?]) a) => (bool f2, b) {{
        f2 = Identity(f) b = SequenceInsert(a, u) }}>""",
}
REPLACED_SEQUENCES = {
    "by a list": branches(
        "a = SequenceConstruct(v, x)", f"{extended('last')} b = SequenceInsert(p, u)"
    ),
    "by a split": f"{extended('last')} m = Concat<axis = 0>(u, x) q = SplitToSequence(m)",
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", READ_SEQUENCES | REPLACED_SEQUENCES)
def test_a_sequence_is_read_as_it_grows(name, device):
    step = (READ_SEQUENCES | REPLACED_SEQUENCES)[name]
    check(growing_sequence(step), feeds((2, 3), trips=(0, 1, 2, 11)), device)


@pytest.mark.parametrize("device", DEVICES)
def test_a_sequence_that_starts_empty_is_read_as_it_grows(device):
    graph = growing_sequence(READ_SEQUENCES["between two"], "SequenceEmpty()")
    check(graph, feeds((2, 3), trips=(1, 2, 11)), device)


@pytest.mark.parametrize("name", READ_SEQUENCES)
def test_no_trip_adds_up_the_sizes_of_a_growing_sequence(name, tmp_path):
    sums = []
    for feed in feeds((2, 3), trips=(6, 12)):
        events = profile(growing_sequence(READ_SEQUENCES[name]), feed, "cpu", tmp_path)
        sums.append(sum(op in ("CumSum", "ReduceProd") for e in events for op in e["args"]["ops"]))
    assert sums[0] == sums[1]


@pytest.mark.parametrize("device", ["cpu", "test"])
def test_a_sequence_that_is_read_also_copies_the_new_start(device, tmp_path):
    graph = growing_sequence("e = SequenceAt(p, i) u = Sin(e) q = SequenceInsert(p, u)")
    [feed] = feeds((20, 30), trips=[0])
    copies, crossed = copies_per_trip(graph, feed, device, tmp_path)
    assert copies == 3
    # Only the new element's two sizes and its length cross. A profile counts reads and writes.
    assert crossed == (0 if device == "cpu" else 2 * 3 * 8)


@pytest.mark.parametrize("device", DEVICES)
def test_a_state_grows_by_several_parts_as_a_carried_value_does(device):
    graph = """(float[2,past,32] a, float[2,1,32] x) => (float[2,all,32] b, y) {
        n = Neg(x) m = Concat<axis = 1>(a, x, n) b = Concat<axis = 1>(m, x) y = Abs(b) }"""
    session = loaded(graph, device=device, state="a=b").session()
    cache = np.zeros((2, 0, 32), np.float32)
    for x in np.random.default_rng(0).standard_normal((9, 2, 1, 32), np.float32):
        cache = np.concatenate([cache, x, -x, x], 1)
        np.testing.assert_array_equal(session.run(x)[0], abs(cache))
    np.testing.assert_array_equal(session.get_state("a"), cache)
