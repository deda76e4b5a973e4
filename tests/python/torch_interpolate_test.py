"""F.interpolate against eager PyTorch, where a scale and the size that it rounds to disagree."""

import itertools

import pytest

pytest.importorskip("torch")

import torch
from torch.nn import functional
from torch_agreement import Function, assert_agrees

import npurt

# The axes, the mode, align_corners and antialias.
FORMS = [
    *itertools.product((1, 2, 3), ("nearest", "nearest-exact"), [None], [False]),
    *itertools.product([1], ["linear"], (False, True), [False]),
    *itertools.product([2], ("bilinear", "bicubic"), (False, True), [False]),
    *itertools.product([2], ("bilinear", "bicubic"), [False], [True]),
    (3, "trilinear", False, False),
]
SCALES = 1.1, 2.1, 0.55


@pytest.fixture(autouse=True)
def fresh_start():
    torch._dynamo.reset()
    torch.manual_seed(0)


def resize(x, scale, form, recompute=None):
    return functional.interpolate(x, None, scale, form[1], form[2], recompute, form[3])


def strictly(function, **settings):
    return torch.compile(function, backend="npurt", options={"strict": True}, **settings)


@pytest.mark.parametrize("axes", [1, 2, 3])
def test_fixed_sizes(axes):
    # Eager chooses its kernel by the result's size and the input's layout.
    small, large = (torch.randn(1, 4, *[5, side, 8][-axes:]) for side in (7, 120))
    images = small, large, large.movedim(1, -1).contiguous().movedim(-1, 1)
    forms = [form for form in FORMS if form[0] == axes]

    def function(*images):
        return [
            resize(x, scale, form)
            for form, scale in itertools.product(forms, SCALES)
            for x in (images if form[1] == "nearest" else images[:1])
        ] + [resize(images[0], 1.1, form, recompute=True) for form in forms]

    expected = function(*images)
    assert_agrees(strictly(function)(*images), expected)
    model = npurt.from_torch(torch.export.export(Function(function), images))
    assert_agrees(model.run(*(x.numpy() for x in images)), expected)


def test_dynamic_sizes():
    forms = (2, "nearest", None, False), (2, "bilinear", False, False), (2, "bicubic", False, True)

    def function(x):
        return [resize(x, (1.125, 2.125), form) for form in forms]

    auto = torch.export.Dim.AUTO
    program = torch.export.export(
        Function(function), (torch.randn(1, 2, 9, 11),), dynamic_shapes=(({2: auto, 3: auto},),)
    )
    model = npurt.from_torch(program)
    for sizes in (9, 11), (7, 6), (7, 70), (120, 7):
        x = torch.randn(1, 2, *sizes)
        assert_agrees(model.run(x.numpy()), function(x))


def test_bytes():
    x = torch.randint(256, (1, 3, 7, 8), dtype=torch.uint8)

    def function(x):
        return [functional.interpolate(x, scale_factor=scale) for scale in (*SCALES, 2)]

    assert_agrees(strictly(function)(x), function(x))


@pytest.mark.filterwarnings("ignore:npurt. gradients")
def test_gradients():
    def function(images):
        return [resize(images[form[0] - 1], 2.1, form) for form in FORMS]

    images = [torch.randn(1, 2, *[6] * axes, requires_grad=True) for axes in (1, 2, 3)]
    results = []
    for each in strictly(function), function:
        ys = each(images)
        results.append((ys, torch.autograd.grad(sum(y.square().sum() for y in ys), images)))
    assert_agrees(*results)
