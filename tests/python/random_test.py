"""Random ops and their seeds."""

import os

import numpy as np
import pytest
from onnx_text import loaded

import npurt

OPS = {
    "normal": "y = RandomNormalLike(x)",
    "uniform": "y = RandomUniform<shape = [1, 64]>()",
    "bernoulli": "y = Bernoulli(x)",
    "multinomial": "y = Multinomial<sample_size = 64>(x)",
    "dropout": "y = Dropout(x, half, yes)",
    "in a branch": """c = Less(half, one_of) y = If(c) <
        then_branch = a () => (p) { p = RandomUniformLike(x) },
        else_branch = b () => (q) { q = Neg(x) }>""",
    "in a loop": """y = Loop(two, yes) <body = b (int64 i, bool c) => (bool d, r) {
        d = Identity(c) r = RandomNormal<shape = [32]>() }>""",
}
X = np.full((1, 64), 0.5, np.float32)


def model_of(nodes, **options):
    constants = "<float half = {0.5}, bool yes = {1}, int64 two = {2}>"
    first = "total = ReduceSum<keepdims = 0>(x) one_of = Abs(total)"
    return loaded(f"(float[1,64] x) => (y) {constants} {{ {first} {nodes} }}", **options)


def draws(runner):
    return [runner.run(X)[0].tobytes() for _ in range(3)]


@pytest.mark.parametrize("op", OPS)
def test_without_a_seed_every_run_and_session_differs(op, tmp_path):
    model_of(OPS[op]).save(tmp_path / "m.fb")
    model = npurt.load(tmp_path / "m.fb")
    assert len({*draws(model), *draws(model.session()), *draws(model.session())}) == 9


@pytest.mark.parametrize("op", OPS)
def test_the_option_repeats_a_sequence_of_runs(op):
    first = draws(model_of(OPS[op], seed=2**64 - 1))
    assert len(set(first)) == 3
    assert draws(model_of(OPS[op], seed=1).session(seed=2**64 - 1)) == first
    assert draws(model_of(OPS[op], seed=2**64 - 1, fusion=False, threads=1).session()) == first
    assert not set(draws(model_of(OPS[op], seed=2**32 - 1))) & set(first)


def test_the_sessions_behind_run_do_not_repeat_one_another():
    model = model_of(OPS["normal"], seed=1)
    first = draws(model)
    model.trim()
    assert not set(draws(model)) & set(first)


def test_a_seed_of_the_op_decides_alone():
    seeded = "y = RandomUniformLike<seed = 3.0>(x)"
    wanted = np.random.RandomState(3).rand(1, 64).astype(np.float32).tobytes()
    assert {*draws(model_of(seeded)), *draws(model_of(seeded, seed=9))} == {wanted}


def test_two_nodes_are_independent_and_have_their_distributions():
    nodes = "a = RandomNormal<shape = [9999]>() b = RandomNormal<shape = [9999]>()"
    a, b = loaded(f"() => (a, b) {{ {nodes} }}", seed=1).run()
    assert abs(a.mean()) < 0.04 and abs(a.std() - 1) < 0.04 and abs(np.corrcoef(a, b)[0, 1]) < 0.04


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_draws_other_numbers():
    session = model_of(OPS["normal"], threads=1).session()
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        os._exit(os.write(writing, session.run(X)[0].tobytes()) == 0)
    assert os.waitpid(child, 0)[1] == 0
    assert os.read(reading, X.nbytes) != session.run(X)[0].tobytes()
