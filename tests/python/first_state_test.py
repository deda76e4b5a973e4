"""How states start, and what an empty output means for them."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from onnx_text import loaded

import npurt

BOUNDS = """<int64[1] last = {-4}, int64[1] end = {4611686018427387904}, int64[1] one = {1},
    int64[1] two = {2}, int64[1] zero = {0}>"""
SLICED = "kept = Slice(past, last, end, one) seen = Concat<axis = 1>(kept, x)"
WINDOWS = {
    "sliced first": SLICED,
    "cast": """p = Cast<to = 11>(past) k = Slice(p, last, end, one) d = Cast<to = 11>(x)
        j = Concat<axis = -2>(k, d) seen = Cast<to = 1>(j)""",
    "transposed": """p = Transpose<perm = [0, 2, 1]>(past) t = Transpose<perm = [0, 2, 1]>(x)
        k = Slice(p, last, end, two) j = Concat<axis = 2>(k, t)
        seen = Transpose<perm = [0, 2, 1]>(j)""",
    "flattened": """p = Flatten<axis = 0>(past) f = Flatten<axis = 0>(x) j = Concat<axis = 1>(p, f)
        sizes = Constant<value_ints = [1, -1, 2]>() seen = Reshape(j, sizes)""",
    "in a branch": f"""m = ReduceMin<keepdims = 0>(x) c = Cast<to = 9>(m) seen = If(c) <
        then_branch = a () => (j) {{ {SLICED.replace("seen", "j")} }},
        else_branch = b () => (q) {{ q = Identity(x) }}>""",
}


def entries(first, count):
    return np.arange(first, first + count, dtype=np.float32).repeat(2).reshape(1, count, 2)


def session_of(past, nodes):
    graph = f"(float[b,seq,2] x, float{past} past) => (seen, present) {BOUNDS} {{ {nodes} }}"
    return loaded(graph, state={"past": "present"}).session()


@pytest.mark.parametrize("past", ["[b,seq,2]", "[b,held,2]", "[?,?,2]"])
@pytest.mark.parametrize("window", WINDOWS)
def test_a_window_starts_empty(window, past):
    session = session_of(past, WINDOWS[window] + " present = Slice(seen, last, end, one)")
    for count in (4, 1):
        assert_array_equal(session.run(entries(1, count))[0], entries(1, count))
        assert_array_equal(session.run(entries(1 + count, 2))[0], entries(1, count + 2))
        session.reset_state()


@pytest.mark.parametrize("past", ["[b,seq,2]", "[b,held,2]"])
def test_a_delay_line_is_as_long_as_its_first_value(past):
    session = session_of(past, "seen = Concat<axis = 1>(past, x) n = Shape<start = 1, end = 2>(x)"
                         " present = Slice(seen, n, end, one)")  # fmt: skip
    assert_array_equal(session.run(entries(1, 1))[0], entries(1, 1))
    session.set_state("past", entries(1, 3))
    session.run(entries(4, 1))
    assert_array_equal(session.get_state("past"), entries(2, 3))


def test_states_that_are_stacked_on_their_batch_axis_start_as_zeros():
    graph = f"""(float[b,2] x, float[b,2] h, float[b,2] c) => (y, h2, c2) {BOUNDS} {{
        p = Neg(h) q = Neg(c) y = Concat<axis = 0>(p, q) h2 = Add(h, x) c2 = Sub(c, x) }}"""
    session = loaded(graph, state={"h": "h2", "c": "c2"}).session()
    assert_array_equal(session.run(np.ones((3, 2), np.float32))[0], np.zeros((6, 2)))


@pytest.mark.parametrize(
    ("stacked", "next_value"), [("t", "Add(h, x)"), ("h", "Add(h, x)"), ("t", "Abs(x)")]
)
def test_a_state_that_is_stacked_on_an_input_keeps_its_named_size(stacked, next_value):
    graph = f"""(float[b,2] x, float[b,2] h) => (y, h2) {{
        t = Tanh(h) y = Concat<axis = 0>({stacked}, x) h2 = {next_value} }}"""
    x = np.ones((3, 2), np.float32)
    assert_array_equal(loaded(graph, state={"h": "h2"}).session().run(x)[0], np.vstack([0 * x, x]))


def merged_decoder(encoder, placeholder):
    """As Optimum writes it: the first run projects the encoder's output for the later ones."""
    graph = f"""(float[b,1,2] x, float[b,source,2] memory, bool[1] cached,
                 float[b,held,2] past_decoder, float{encoder} past_encoder)
        => (y, present_decoder, present_encoder) {BOUNDS} {{
        y, present_decoder, present_encoder = If(cached) <
            then_branch = later () => (y1, d1, e1) {{
                d1 = Concat<axis = 1>(past_decoder, x) y1 = Concat<axis = 1>(past_encoder, d1)
                e1 = Constant<value = float{placeholder} {{}}>() }},
            else_branch = first () => (y2, d2, e2) {{
                d2 = Identity(x) e2 = Neg(memory) y2 = Concat<axis = 1>(e2, x) }}> }}"""
    return loaded(graph, state={"past_*": "present_*"})


@pytest.mark.parametrize(
    ("encoder", "placeholder"),
    [("[b,projected,2]", "[0,1,2]"), ("[b,source,2]", "[0,1,2]"), ("[1,3,2]", "[0]")],
)
def test_a_placeholder_keeps_the_state(encoder, placeholder):
    model, memory = merged_decoder(encoder, placeholder), entries(10, 3)
    session = model.session()
    for step in range(4):
        (y,) = session.run(entries(step, 1), memory, [step > 0])
        assert_array_equal(y, np.concatenate([-memory, entries(0, step + 1)], 1))
        assert_array_equal(session.get_state("past_encoder"), -memory)
        saved, session = session.save_state(), model.session()
        session.restore_state(saved)


def test_a_placeholder_is_no_first_value():
    session = merged_decoder("[b,projected,2]", "[0,1,2]").session()
    with pytest.raises(npurt.Error, match="needs the state 'past_encoder'"):
        session.run(entries(0, 1), entries(10, 3), [True])


def test_a_window_that_the_model_flushes_is_empty():
    session = session_of("[1,held,2]", """m = ReduceMin<keepdims = 0>(x) c = Cast<to = 9>(m)
        seen, present = If(c) <
            then_branch = a () => (j, p) {
                j = Concat<axis = 1>(past, x) p = Slice(j, last, end, one) },
            else_branch = b () => (k, e) { k = Neg(past) e = Constant<value = float[1,0,2] {}>() }>
        """)  # fmt: skip
    session.run(entries(1, 2))
    assert_array_equal(session.run(entries(0, 1))[0], -entries(1, 2))
    assert_array_equal(session.run(entries(5, 1))[0], entries(5, 1))
