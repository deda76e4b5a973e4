"""If, Loop and sizes that depend on data: ONNX Runtime's results, in memory that stays bounded."""

import itertools

import numpy as np
import onnxruntime
import pytest
from onnx_text import loaded, parsed

import npurt

DEVICES = ["cpu", "reference", "test"]


def peer(graph):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(parsed(graph).SerializeToString(), options)


def check_runs(graph, feeds, device):
    session, oracle = loaded(graph, device=device).session(), peer(graph)
    for feed in feeds:
        for got, wanted in zip(session.run(**feed), oracle.run(None, feed), strict=True):
            np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-4, strict=True)


class RandomProgram:
    """Nested branches and loops over matrices [n, 4], whose numbers of rows depend on the data."""

    def __init__(self, seed):
        self.rng, self.numbers = np.random.default_rng(seed), itertools.count()

    def block(self, outer, depth, length):
        values, lines = list(outer), []
        for _ in range(length):
            name = f"v{next(self.numbers)}"
            lines.append(self.statement(name, values, depth))
            values.append(name)
        return " ".join(lines), values

    def subgraph(self, values, depth, inputs="", before="", extra=("", "")):
        text, inner = self.block(values, depth - 1, self.rng.integers(3))
        name = f"r{next(self.numbers)}"
        result = self.rng.choice(inner[-3:])
        outputs = f"{before} float[?,4] {name} {extra[0]}"
        return (
            f"g{name} ({inputs}) => ({outputs}) {{ {text} {name} = Identity({result}) {extra[1]} }}"
        )

    def statement(self, v, values, depth):
        a, b = self.rng.choice(values, 2)
        kind = self.rng.integers(8 if depth else 5)
        if kind == 0:
            return f"{v}m = MatMul({a}, w) {v} = Sin({v}m)"
        if kind == 1:
            return f"{v}s = ReduceSum({b}, zero) {v}t = Add({a}, {v}s) {v} = Cos({v}t)"
        if kind == 2:
            return f"{v}c = Concat<axis = 0>({a}, {b}) {v} = Slice({v}c, zero, five)"
        if kind == 3:
            return f"""{v}f = Gather<axis = 1>({a}, first) {v}p = Greater({v}f, level)
                {v}n = NonZero({v}p) {v}i = Gather({v}n, first) {v} = Gather({a}, {v}i)"""
        if kind == 4:
            return f"{v}z = Shape({a}) {v}e = Expand(level, {v}z) {v} = Sub({v}e, {a})"
        if kind < 7:
            return f"""{v}k = Constant<value_int = {self.rng.integers(6)}>() {v}c = Gather(k, {v}k)
                {v} = If({v}c) <then_branch = {self.subgraph(values, depth)},
                                else_branch = {self.subgraph(values, depth)}>"""
        inputs = f"int64 {v}i, bool {v}c, float[?,4] {v}a"
        extra = f", float[1,4] {v}o", f"{v}d = Identity({v}c) {v}o = ReduceSum({v}a, zero)"
        body = self.subgraph([*values, f"{v}a"], depth, inputs, f"bool {v}d,", extra)
        return f"""{v}l, {v}s = Loop(trips, yes, {a}) <body = {body}>
            {v}t = ReduceSum<keepdims = 0>({v}s, zero) {v} = Add({v}l, {v}t)"""

    def graph(self):
        text, values = self.block(["x"], 2, 8)
        outputs = ", ".join(f"float[?,4] {name}" for name in (values[4], *values[-2:]))
        weights = ", ".join(f"{w:.3f}" for w in self.rng.standard_normal(16))
        return f"""(float[n,4] x, bool[6] k, int64 trips) => ({outputs})
            <float[4,4] w = {{{weights}}}, int64[1] zero = {{0}}, int64[1] five = {{5}},
             int64 first = {{0}}, float level = {{0.1}}, bool yes = {{1}}> {{ {text} }}"""

    def feeds(self):
        for rows in (3, 1, 5, 3, 2, 3):
            yield {
                "x": self.rng.standard_normal((rows, 4), np.float32),
                "k": self.rng.random(6) < 0.5,
                "trips": np.array(self.rng.integers(1, 4)),
            }


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("seed", range(40))
def test_random_programs(seed, device):
    program = RandomProgram(seed)
    check_runs(program.graph(), program.feeds(), device)


@pytest.mark.parametrize("device", DEVICES)
def test_carried_values_that_swap_and_a_counter_that_is_carried(device):
    graph = """(int64 n, float[3] x, float[3] y)
            => (float[3] a, float[3] b, int64 last, int64 before)
        <bool yes = {1}, int64 none = {-1}> {
        a, b, last, before = Loop(n, yes, x, y, none, none) <body = g (
            int64 i, bool c, float[3] p, float[3] q, int64 l, int64 m
        ) => (bool c2, float[3] p2, float[3] q2, int64 l2, int64 m2) {
            c2 = Identity(c) p2 = Identity(q) e = Exp(x) q2 = Add(p, e)
            l2 = Identity(i) m2 = Identity(l) }> }"""
    session = loaded(graph, device=device).session()
    x, y = np.float32([1, 2, 3]), np.float32([4, 5, 6])
    for trips in (0, 1, 2, 5):
        a, b = x, y
        for _ in range(trips):
            a, b = b, a + np.exp(x)
        results = session.run(np.array(trips), x, y)
        np.testing.assert_allclose(results[:2], [a, b], rtol=1e-6)
        assert [int(n) for n in results[2:]] == [trips - 1, max(trips - 2, -1)]


@pytest.mark.parametrize("device", DEVICES)
def test_values_that_grow_from_one_start_do_not_overwrite_each_other(device):
    graph = """(int64 n, float[k,2] x)
            => (float[?,2] a, float[?,2] b, float[?,2] kept, float[?,2] z)
        <bool yes = {1}, int64[1] zero = {0}> {
        a, b, kept = Loop(n, yes, x, x, x)
            <body = g (int64 i, bool c, float[?,2] p, float[?,2] q, float[?,2] r)
            => (bool c2, float[?,2] p2, float[?,2] q2, float[?,2] r2) {
            c2 = Identity(c) s = ReduceSum(q, zero) t = Sin(s) u = Cos(s)
            both = Concat<axis = 0>(t, u)
            p2 = Concat<axis = 0>(p, both) q2 = Concat<axis = 0>(p, u) r2 = Identity(p) }>
        z = Loop(n, yes, kept) <body = h (int64 j, bool d, float[?,2] e)
            => (bool d2, float[?,2] e2) {
            d2 = Identity(d) e2 = Concat<axis = 0>(e, e) }> }"""
    x = np.float32([[1, 2], [3, 4]])
    check_runs(graph, [{"n": np.array(n), "x": x[:k]} for n in (1, 2, 9) for k in (1, 2)], device)


def test_a_sequence_that_a_loop_builds_and_another_reads():
    graph = """(int64 n, float[3] x) => (float[?] all, float[?] y) <bool yes = {1}> {
        none = SequenceEmpty()
        q = Loop(n, yes, none) <body = g (int64 i, bool c, seq(float[?]) p)
            => (bool c2, seq(float[?]) p2) {
            c2 = Identity(c) f = Cast<to = 1>(i) e = Mul(x, f) p2 = SequenceInsert(p, e) }>
        all = ConcatFromSequence<axis = 0>(q)
        y = Loop(n, yes, x) <body = h (int64 j, bool d, float[?] a) => (bool d2, float[?] a2) {
            d2 = Identity(d) v = SequenceAt(q, j) a2 = Sub(v, a) }> }"""
    check_runs(graph, [{"n": np.array(n), "x": np.float32([1, 2, 3])} for n in (1, 70)], "cpu")


def branches(count, width=16):
    steps = "".join(
        f"""i{i} = Constant<value_int = {i}>() c{i} = Gather(k, i{i}) v{i + 1} = If(c{i}) <
            then_branch = t () => (s{i}) {{ s{i} = Sin(v{i}) }},
            else_branch = e () => (o{i}) {{ o{i} = Cos(v{i}) }}>"""
        for i in range(count)
    )
    return f"(float[b,{width}] v0, bool[{count}] k) => (v{count}) {{ {steps} }}"


def test_all_paths_share_their_plans():
    session, x = loaded(branches(24)).session(), np.ones((2, 16), np.float32)
    for taken in (False, True):
        session.run(x, np.full(24, taken))
    held = session.memory.held
    for choices in np.random.default_rng(0).random((200, 24)) < 0.5:
        session.run(x, choices)
    assert session.memory.held == held
    session.trim()
    assert session.memory.held == 0


def test_memory_grows_in_step_with_the_branches():
    def held(count):
        session = loaded(branches(count)).session()
        session.run(np.ones((2, 16), np.float32), np.ones(count, bool))
        return session.memory.held

    assert 1.8 < held(3000) / held(1500) < 2.2


def test_what_passes_through_many_branches_takes_turns_in_two_blocks():
    session, x = loaded(branches(50, 1 << 18)).session(), np.ones((1, 1 << 18), np.float32)
    session.run(x, np.ones(50, bool))
    assert session.memory.peak < 5 * x.nbytes


def test_a_loop_does_not_copy_what_it_passes_on():
    graph = """(int64 n, float[m] z) => (float[1] y) <bool yes = {1}> {
        a = Loop(n, yes, z) <body = g (int64 i, bool c, float[m] p) => (bool d, float[m] q) {
            d = Identity(c) q = Identity(p) }>
        y = ReduceSum(a) }"""
    session, z = loaded(graph).session(), np.ones(1 << 20, np.float32)
    assert session.run(np.array(10), z)[0] == z.size
    assert session.memory.peak < z.nbytes / 4


RESIZED = '(float[8,16] x, float[2] s) => (y) { r = Resize<mode = "linear">(x, , s) y = Tanh(r) }'


def resize_by_many_scales(session):
    for step in range(400):
        session.run(np.ones((8, 16), np.float32), np.float32([1 + step / 4000, 1]))


def test_plans_for_ever_new_data_stay_within_the_budget():
    session = loaded(RESIZED).session()
    resize_by_many_scales(session)
    assert session.memory.peak < 2 << 20


def test_plans_give_way_to_the_memory_limit():
    session = loaded(RESIZED).session(memory_limit=200_000)
    resize_by_many_scales(session)
    assert 100_000 < session.memory.peak <= 200_000
    with pytest.raises(npurt.Error, match="memory_limit"):
        loaded(branches(500)).session(memory_limit=200_000).run(
            np.ones((2, 16), np.float32), np.ones(500, bool)
        )
