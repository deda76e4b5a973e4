"""The calls on which each registered op is compared with eager PyTorch.

A case takes a maker of tensors `t`, and gives the op's arguments; a last dict holds the keywords.
`t.n` is a size that is 0 in some runs. Calls that PyTorch refuses for a dtype are left out.
"""

import math

import torch

CASES = {}


def cases(names, *calls):
    for name in names.split():
        full = name.replace(":", ".") if ":" in name else f"aten.{name}"
        CASES.setdefault(full, []).extend(calls)


def overloads(names, overload):
    return " ".join(f"{name}.{overload}" for name in names.split())


def group_ends(*ends):
    return torch.tensor(ends, dtype=torch.int32)


UNARY = """abs acos asin atan ceil cos cosh erf exp expm1 floor frac log log10 log1p log2 neg
    reciprocal round rsqrt sigmoid sign sin sinh sqrt tan tanh trunc"""
cases(
    f"""{UNARY} acosh asinh atanh exp2 silu relu gelu elu leaky_relu hardtanh hardsigmoid hardswish
    isnan isinf isfinite signbit logical_not bitwise_not clone alias detach lift_fresh_copy""",
    lambda t: (t(t.n, 5),),
    lambda t: (t.special(),),
    lambda t: (t(),),
)
cases("expm1 log1p", lambda t: (t(7) * 1e-6,))
cases("log2 log10", lambda t: (t.of([8, 64, 100, 1000, 8192]),))
cases("round", lambda t: (t.of([0.5, 1.5, 2.5, -0.5, -3.5]),))
cases("round.decimals", *(lambda t, d=d: (t(t.n, 5) * 40, {"decimals": d}) for d in (-1, 0, 2)))
cases("gelu", lambda t: (t(t.n, 5), {"approximate": "tanh"}))
cases("elu", lambda t: (t(t.n, 5), 1.5, 0.7, 2.0))
cases("leaky_relu", lambda t: (t(t.n, 5), 0.3))
cases("hardtanh", lambda t: (t(t.n, 5), 0, 2))
cases("_prelu_kernel", lambda t: (t(t.n, 4, 2), t(1, 4, 1)))

# Two operands, with broadcasting and each kind of promotion.
COMPARISONS = "lt le gt ge eq ne"
BY_TENSOR_OR_SCALAR = f"add sub rsub mul div remainder fmod {COMPARISONS}"
BITWISE = "bitwise_and bitwise_or bitwise_xor"
cases(
    overloads(f"{BY_TENSOR_OR_SCALAR} {BITWISE} clamp_min clamp_max copysign", "Tensor")
    + " fmax fmin hypot"
    + " pow.Tensor_Tensor maximum minimum floor_divide atan2 logical_and logical_or logical_xor",
    lambda t: (t(t.n, 1, 4), t.nonzero(2, 4)),
    lambda t: (t.special()[:, None], t.special() if t.is_float else t.nonzero(3)),
    lambda t: (t(t.n, 4), t.as_(torch.int32).nonzero(4)),
    lambda t: (t(t.n, 4), t.as_(torch.float16).nonzero(4)),
    lambda t: (t(t.n, 4), t.as_(torch.float64).nonzero()),
    lambda t: (t(t.n, 4), t.as_(torch.int64).nonzero()),
)
SCALARS = [lambda t, s=s: (t(t.n, 4), s) for s in (2, -3, 0.5, 2.5, True)]
cases(overloads(f"{BY_TENSOR_OR_SCALAR} {BITWISE} copysign", "Scalar"), *SCALARS)
cases("hypot", lambda t: (t.of([3e30, 3e-30]), t.of([4e30, 4e-30])))
cases(f"{overloads('add sub mul div', 'Tensor')} clamp_min clamp_max pow.Tensor_Scalar", *SCALARS)
cases(overloads(COMPARISONS, "Scalar"), lambda t: (t(9), 300), lambda t: (t.of([0.1, 1]), 0.1))
cases("mul.Tensor", lambda t: (t(4) / 100, 1e5))
cases("add.Tensor", lambda t: (t.of([1, 2]), 2**53 + 2))
cases("pow.Tensor_Scalar", *(lambda t, s=s: (t.special(), s) for s in (0, 0.5, -0.5, -1, 2, 3)))
cases("pow.Scalar remainder.Scalar_Tensor", lambda t: (2, t.nonzero(t.n, 4)), lambda t: (2.5, t(4)))
cases(
    overloads("add sub rsub", "Tensor"),
    *(lambda t, a=a: (t(t.n, 4), t(4), {"alpha": a}) for a in (3, -0.5, 0, False)),
)
cases(overloads("add sub rsub", "Scalar"), lambda t: (t(t.n, 4), 2, 3))
for mode in (None, "trunc", "floor"):
    keywords = {"rounding_mode": mode}
    cases(
        "div.Tensor_mode",
        lambda t, k=keywords: (t(t.n, 4), t.nonzero(4), k),
        lambda t, k=keywords: (t.of([1, -1, 7]), t.of([0.1, 0.1, -0.7] if t.is_float else [3]), k),
    )
    cases("div.Scalar_mode", *(lambda t, k=keywords, s=s: (t(t.n, 4), s, k) for s in (2, -1.5)))
for side in ("left", "right"):
    shift = f"bitwise_{side}_shift"
    cases(f"{shift}.Tensor __{side[0]}shift__.Tensor", lambda t: (t(t.n, 3), t.of([0, 1, 5])))
    cases(f"{shift}.Tensor_Scalar __{side[0]}shift__.Scalar", lambda t: (t(t.n, 3), 2))

cases(
    "clamp",
    lambda t: (t(t.n, 4), 1, 2.5),
    lambda t: (t.special(), None, 1),
    lambda t: (t(5), 3, 1),
    lambda t: (t(5), math.nan),
    lambda t: (t.special(), -300, 300),
    lambda t: (t.special(), -(2**33) + 2, 2**33 + 1),
)
cases("clamp_min", lambda t: (t.special(), -254))
cases("clamp_max", lambda t: (t.special(), 257))
cases("clamp.Tensor", lambda t: (t(t.n, 4), t(4), t(1, 4)), lambda t: (t(t.n, 4), None, t(4)))
cases("addcmul addcdiv", lambda t: (t(t.n, 4), t(4), t.nonzero(1, 4), {"value": 2}))
cases("lerp.Scalar", lambda t: (t(t.n, 4), t(4), 0.3), lambda t: (t(4), t(4), 1))
cases("lerp.Tensor", lambda t: (t(t.n, 4), t(4), t(1, 4)))
cases(
    "where.self",
    lambda t: (t.mask(t.n, 1), t(4), t(t.n, 4)),
    lambda t: (t.mask(4), t(4), t.as_(torch.float32)()),
)
cases("masked_fill.Scalar", *(lambda t, s=s: (t(t.n, 4), t.mask(4), s) for s in (2, -math.inf)))
cases("masked_fill.Tensor", lambda t: (t(t.n, 4), t.mask(4), t()))

# Making and converting.
for target in (torch.bool, torch.int8, torch.int64, torch.bfloat16, torch.float32, torch.float64):
    cases("_to_copy", lambda t, d=target: (t(t.n, 4), {"dtype": d}))
    cases("prims:convert_element_type", lambda t, d=target: (t(t.n, 4), d))
cases("copy", lambda t: (t(t.n, 4), t.as_(torch.int32)(4)), lambda t: (t(3), t(3)))
cases("scalar_tensor", lambda t: (3, {"dtype": t.dtype}), lambda t: (2.5,))
cases("full", lambda t: ([t.n, 2], 3.5, {"dtype": t.dtype}), lambda t: ([], 2**60 + 1))
cases("full_like fill.Scalar", lambda t: (t(t.n, 2), 3))
cases("full_like", lambda t: (t(2), 0.5, {"dtype": torch.float64}))
cases("fill.Tensor", lambda t: (t(t.n, 2), t()))
cases("empty.memory_format", lambda t: ([0, 2], {"dtype": t.dtype}))
cases("empty_strided empty_permuted", lambda t: ([2, 0], [1, 0], {"dtype": t.dtype}))
for bounds in (0, 0, 1), (1, 11, 3), (9, 2, -2):
    cases("arange.start_step", lambda t, b=bounds: (*b, {"dtype": t.dtype}))
cases("arange.start_step", lambda t: (0.0, 1e19, 4e18))
cases("arange.start_step", lambda t: (0.5, 3, 0.3, {"dtype": t.dtype if t.is_float else None}))

# Views and rearrangements.
cases("view reshape _unsafe_view", lambda t: (t(t.n, 6), [-1, 2, 3]), lambda t: (t(1), []))
cases("expand", lambda t: (t(t.n, 1), [2, -1, 3]), lambda t: (t(1), [t.n]))
cases("permute", lambda t: (t(t.n, 2, 4), [-1, 0, 1]), lambda t: (t(), []))
cases("t", lambda t: (t(t.n, 2),), lambda t: (t(2),))
cases("transpose.int", lambda t: (t(t.n, 2, 4), -1, 0), lambda t: (t(), 0, -1))
cases("unsqueeze", lambda t: (t(t.n, 2), -1), lambda t: (t(), 0))
cases("squeeze", lambda t: (t(1, t.n, 1),))
cases("squeeze.dim", lambda t: (t(t.n, 1), -1), lambda t: (t(t.n, 1), 0), lambda t: (t(), 0))
cases("squeeze.dims", lambda t: (t(1, t.n, 1), [0, 1]))
for bounds in (1, 5, 2), (None, -2, 1), (-99, 99, 3), (5, 2, 1):
    cases("slice.Tensor", lambda t, b=bounds: (t(t.n, 7), -1, *b))
    cases(
        "slice_scatter",
        lambda t, b=bounds: (t(t.n, 7), t(t.n, len(range(7)[slice(*b)])), -1, *b),
    )
cases("select.int", *(lambda t, i=i: (t(t.n, 4), 1, i) for i in (0, 3, -1, -4)))
cases("unbind.int", lambda t: (t(t.n, 2), -1))
cases("split.Tensor", lambda t: (t(t.n, 7), 3, 1))
cases("split_with_sizes", lambda t: (t(t.n, 7), [2, 0, 5], -1))
cases("unfold", lambda t: (t(8, t.n), 0, 3, 2), lambda t: (t(), 0, 1, 1))
cases("diagonal", *(lambda t, o=o: (t(4, t.n, 5), o, 0, -1) for o in (0, 2, -1, 9)))
cases(
    "as_strided",
    lambda t: (t.fixed(t(t.n, 1, 4).contiguous()), [t.n, 4, 1], [4, 1, 4]),
    lambda t: (t.fixed(t(4, 3).contiguous()), [3, 3], [1, 2]),
)
cases("cat", lambda t: ([t(t.n, 2), t(0), t.as_(torch.int32)(t.n, 3)], -1), lambda t: ([t(0)],))
cases("repeat", lambda t: (t(t.n, 2), [2, 1, 3]))
cases("flip", lambda t: (t(t.n, 4), [0, -1]), lambda t: (t(), [0]))
cases("roll", lambda t: (t(t.n, 4), [-1, 9], [0, 1]), lambda t: (t(t.n, 4), [2]))
cases("constant_pad_nd", lambda t: (t(t.n, 4), [1, -1, 0, 2], 3), lambda t: (t(4), []))
for axes in (1, 2, 3):
    cases(
        f"reflection_pad{axes}d replication_pad{axes}d",
        lambda t, k=axes: (t(t.n, 2, *[4] * k), [2, 1, 0, 3, 1, 1][: 2 * k]),
        lambda t, k=axes: (t(2, *[4] * k), [-1, 3] * k),
    )

# Gathers and scatters.
cases("embedding", lambda t: (t(5, 4), t.index(5, t.n, 2)), lambda t: (t(5, 4), t.index(5).int()))
cases("index_select", lambda t: (t(2, 5), -1, t.index(5, t.n)), lambda t: (t(5, 2), 0, t.index(5)))
cases("gather", lambda t: (t(t.n, 5, 4), 1, t.index(5, t.n, 7, 2)), lambda t: (t(), 0, t.index(1)))
cases("nonzero", lambda t: (t(t.n, 4) * t.mask(4),), lambda t: (t.nonzero(),))
cases(
    "index.Tensor _unsafe_index.Tensor",
    lambda t: (t(2, 5), [None, t.index(5, t.n, 2) - 5]),
    lambda t: (t(2, 5, 4, 3), [None, t.index(5, t.n, 1), t.index(4, 2)]),
    lambda t: (t(2, 5, 3, 4), [None, t.index(5, t.n, 1), None, t.index(4, 2).int()]),
)
cases("index.Tensor", lambda t: (t(2, t.n, 4), [None, t.mask(t.n, 4)]))
cases(
    "index_put",
    lambda t: (t(t.n, 5), [None, torch.tensor([-1, 2])], t(2)),
    lambda t: (t(2, 5, 3, 4), [None, t.index(5, t.n, 1), None, t.index(4, 2)], t(2, 3), True),
    lambda t: (t(2, 5, 4), [None, torch.tensor([3, 1]), torch.tensor([0, 2])], t(1, 2, 2)),
    lambda t: (t(t.n, 4, 2), [t.mask(t.n, 4)], t()),
    lambda t: (t(t.n, 4, 2), [t.mask(t.n, 4)], t(2)),
)
cases("masked_select", lambda t: (t(t.n, 1), t.mask(4)), lambda t: (t(), t.mask()))
cases(
    "diagonal_scatter",
    lambda t: (t(4, t.n, 5), t(t.n, 3), 2, 0, -1),
    lambda t: (t(3, 3), t(2), -1),
)
cases("masked_scatter", lambda t: (t(t.n, 4), t.mask(4), t(t.n, 5)))
cases("scatter.src scatter_add", lambda t: (t(t.n, 5), -1, t.index(5, t.n, 1), t(t.n, 4)))
cases("scatter.value", lambda t: (t(t.n, 5), 1, t.index(5, t.n, 3), 2))
for kind in ("sum", "prod", "mean", "amax", "amin"):
    for own in (True, False):
        cases(
            "scatter_reduce.two",
            lambda t, k=kind, o=own: (
                (t(t.n, 4), 1, t.index(4, t.n, 3), t(t.n, 3), k, {"include_self": o})
            ),
        )

# Reductions.
cases("sum prod mean max min any all", lambda t: (t(t.n, 3),), lambda t: (t(),))
cases("sum", lambda t: (t.of(0.5), {"dtype": torch.bool}))
cases("sum mean max min any all argmax argmin", lambda t: (t.special(),))
cases(
    "sum.dim_IntList mean.dim amax amin any.dims all.dims",
    lambda t: (t(t.n, 2, 4), [0, -1]),
    lambda t: (t(t.n, 2, 4), [1], True),
    lambda t: (t(2, 4), []),
    lambda t: (t(), [-1]),
)
cases(
    "prod.dim_int any.dim all.dim argmax argmin max.dim min.dim cumsum cumprod",
    lambda t: (t(t.n, 4), 0),
    lambda t: (t(t.n, 4), -1),
    lambda t: (t(), 0),
)
cases("any.dim argmax max.dim min.dim", lambda t: (t(t.n, 4), 1, True))
cases("argmin", lambda t: (t(3, 4), None, True))
for target in (torch.float64, torch.int32, torch.float16):
    cases("sum prod mean", lambda t, d=target: (t(t.n, 2), {"dtype": d}))
    cases("sum.dim_IntList mean.dim", lambda t, d=target: (t(t.n, 4), [1], {"dtype": d}))
    cases("cumsum", lambda t, d=target: (t(t.n, 4), 1, {"dtype": d}))
cases(
    "var.correction var_mean.correction",
    lambda t: (t(t.n, 4),),
    lambda t: (t(t.n, 4, 2), [0, 1], {"correction": 0, "keepdim": True}),
    lambda t: (t(t.n, 4), [1], {"correction": 1.5}),
)
cases("topk", lambda t: (t.distinct(t.n, 6), 2), lambda t: (t.distinct(4, 2), 3, 0, False))
cases(
    "histc",
    lambda t: (t(t.n, 40), 7, -3, 2.5),
    lambda t: (t.special(), 4, -1, 1),
    *(lambda t, n=n: (t.distinct(n + 1), n, 0, n - 1) for n in (2, 60, 384)),
)
cases("sort", lambda t: (t.distinct(t.n, 6), 0, True))
cases("sort.stable", lambda t: (t(t.n, 9), {"stable": True, "descending": True}))
cases("_softmax _log_softmax", lambda t: (t(t.n, 4, 2), 1, False), lambda t: (t(), 0, False))
cases("_safe_softmax", lambda t: (t(t.n, 4) + t.of([[-math.inf], [0], [0]])[: t.n], -1))

# Products.
cases("mm matmul", lambda t: (t(t.n, 5), t(5, 4)), lambda t: (t(2, t.n), t(t.n, 4)))
cases("bmm matmul", lambda t: (t(t.n, 2, 5), t(t.n, 5, 4)), lambda t: (t(2, 4, 1), t(2, 1, 4)))
cases(
    "_grouped_mm transformers:grouped_mm_fallback",
    lambda t: (t(2 * t.n, 8).contiguous(), t(3, 8, 24).contiguous(), group_ends(t.n, t.n, 2 * t.n)),
    lambda t: (t(5, 8).contiguous(), t(2, 16, 8).contiguous().mT, group_ends(0, 5)),
)
cases("transformers:grouped_mm_fallback", lambda t: (t(7, 5), t(2, 5, 3), group_ends(1, 4)))
cases("mv matmul", lambda t: (t(t.n, 5), t(5)))
cases("dot matmul", lambda t: (t(t.n), t(t.n)))
cases("matmul", lambda t: (t(t.n, 1, 2, 5), t(4, 5, 3)))
cases("linear", lambda t: (t(2, t.n, 5), t(4, 5), t(4)), lambda t: (t(5), t(4, 5)))
for keywords in {}, {"alpha": 2, "beta": 3}, {"alpha": 0.5, "beta": -1.5}:
    cases("addmm", lambda t, k=keywords: (t(4), t(t.n, 5), t(5, 4), k))
    cases("baddbmm", lambda t, k=keywords: (t(2, 1), t(t.n, 2, 5), t(t.n, 5, 4), k))
    cases("addmv", lambda t, k=keywords: (t(t.n), t(t.n, 5), t(5), k))
cases("addmm", lambda t: (t(4) * math.nan, t(t.n, 5), t(5, 4), {"beta": 0}))
cases("baddbmm", lambda t: (t(4) * math.nan, t(t.n, 2, 5), t(t.n, 5, 4), {"beta": 0}))


def heads(t, *batch):
    return t(*batch, 4, 8) / 2, t(*batch, 6, 8) / 2, t(*batch, 6, 8)


cases(
    "scaled_dot_product_attention",
    lambda t: heads(t, t.n, 2),
    lambda t: (*heads(t, t.n), t.mask(4, 6) & t.mask(4, 1)),
    lambda t: (t(4, 8) * math.nan, *heads(t)[1:], t(4, 6)),
    lambda t: (*heads(t), None, 0.0, True, {"scale": 0.2}),
    lambda t: (*heads(t, t.n, 2, 2), t(2, 1, 4, 6)),
    lambda t: (t(t.n, 4, 5, 8), *heads(t, t.n, 2)[1:], {"enable_gqa": True}),
)
cases(
    "_scaled_dot_product_flash_attention_for_cpu",
    lambda t: (*(x.contiguous() for x in heads(t, t.n, 2)), 0.0, True),
    lambda t: (*(x.contiguous() for x in heads(t, 2, 2)), {"attn_mask": t(4, 6), "scale": 0.2}),
)

# Layers.
cases(
    "native_layer_norm",
    lambda t: (t(t.n, 2, 5), [2, 5], t(2, 5), t(2, 5), 1e-3),
    lambda t: (t(t.n, 5), [5], None, None, 1e-5),
)
cases("rms_norm", lambda t: (t(t.n, 2, 5), [2, 5], t(2, 5), 0.1), lambda t: (t(t.n, 5), [5]))
# PyTorch 2.13 reads all three as if they were dense.
cases(
    "native_group_norm",
    lambda t: (*(x.contiguous() for x in (t(t.n, 6, 4), t(6), t(6))), t.n, 6, 4, 2, 1e-3),
)
cases(
    "_native_batch_norm_legit_no_training",
    lambda t: (t(t.n, 4, 2), t(4), t(4), t(4), t(4).abs(), 0.1, 0.5),
    lambda t: (t(2, 4), None, None, t(4), t(4).abs(), 0.1, 0.5),
)
cases(
    "convolution",
    lambda t: (t(t.n, 4, 7, 6), t(6, 2, 3, 2), t(6), [2, 1], [1, 0], [1, 2], False, [0, 0], 2),
    lambda t: (t(t.n, 2, 7), t(3, 2, 3), None, [1], [2], [1], False, [0], 1),
    lambda t: (t(t.n, 4, 3, 4), t(4, 3, 3, 2), t(6), [2], [1], [1], True, [1, 0], 2),
)
for axes in (2, 3):

    def image(t, k=axes):
        return t(t.n, 2, *[7, 6, 4][:k])

    cases(
        f"max_pool{axes}d_with_indices",
        lambda t, x=image: (x(t), [2]),
        lambda t, x=image: (x(t), [3], [2], [1], [1], True),
        lambda t, k=axes: (t(2, *[7] * k), [2], [1], [0], [2]),
    )
    cases(
        f"avg_pool{axes}d",
        lambda t, x=image: (x(t), [2]),
        lambda t, x=image: (x(t), [3], [2], [1], True, True),
        lambda t, x=image: (x(t), [3], [2], [1], True, False),
        lambda t, x=image: (x(t), [3], [2], [1], False, True, 5),
    )
    for sizes in [1, 1, 1], [7, 3, 2], [3, 4, 9]:
        cases(
            f"_adaptive_avg_pool{axes}d adaptive_max_pool{axes}d",
            lambda t, x=image, s=sizes[:axes]: (x(t), s),
        )
    for mode, padding in (0, 0), (1, 1), (4 - axes, 2):
        cases(
            f"grid_sampler_{axes}d",
            lambda t, x=image, k=axes, m=mode, p=padding: (
                (x(t), t(t.n, *[3] * k, k) * 0.37, m, p, p == 1)
            ),
        )
cases("col2im", lambda t: (t(t.n, 8, 12), [4, 5], [2, 2], [1, 1], [0, 0], [1, 1]))

LINEAR = ["upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"]
for axes in (1, 2, 3):
    for sizes, scales in ([46, 12, 3], None), (None, [2.0] * 3), (None, [1.7, 0.6, 1.3]):
        shape = [14, 6, 4][:axes]
        sizes, scales = sizes and sizes[:axes], scales and scales[:axes]
        cases(
            f"upsample_nearest{axes}d.vec _upsample_nearest_exact{axes}d.vec",
            lambda t, x=shape, a=sizes, b=scales: (t(t.n, 2, *x), a, b),
        )
        cases(
            "npurt:interpolate",
            lambda t, x=shape, a=sizes, b=scales: (t(t.n, 2, *x), a, b, "nearest", None, False),
        )
        aligning = LINEAR[axes - 1] + " upsample_bicubic2d" * (axes == 2)
        antialiased = "_upsample_bilinear2d_aa _upsample_bicubic2d_aa" * (axes == 2)
        for names, aligned in (aligning, True), (f"{aligning} {antialiased}", False):
            cases(
                overloads(names, "vec"),
                lambda t, x=shape, a=sizes, b=scales, c=aligned: (t(t.n, 2, *x), a, c, b),
            )
# PyTorch only copies an axis that is too short to grow, which npurt follows at fixed sizes.
cases("upsample_trilinear3d.vec", lambda t: (t.fixed(t(t.n, 2, 5, 6, 4)), None, False, [1.1] * 3))


def recurrent(t, gates, states, layers, directions, biases, batch_first):
    weights = []
    for layer in range(layers * directions):
        width = 5 if layer < directions else 4 * directions
        weights += [t(gates * 4, width) / 8, t(gates * 4, 4) / 8]
        weights += [t(gates * 4) / 8, t(gates * 4) / 8] if biases else []
    initial = [t(layers * directions, t.n, 4) / 4 for _ in range(states)]
    x = t(t.n, 6, 5) if batch_first else t(6, t.n, 5)
    settings = (biases, layers, 0.0, False, directions == 2, batch_first)
    return x, initial if states == 2 else initial[0], weights, *settings


for name, cell in {"lstm": (4, 2), "gru": (3, 1), "rnn_tanh": (1, 1), "rnn_relu": (1, 1)}.items():
    cases(
        f"{name}.input",
        lambda t, c=cell: recurrent(t, *c, 2, 2, True, True),
        lambda t, c=cell: recurrent(t, *c, 1, 1, False, False),
    )


def boxes(t, count):
    corners = t(count, 2).abs()
    return torch.cat([corners, corners + t(count, 2).abs() + 1], 1)


def regions(t):
    return torch.cat([t.index(2, t.n, 1), boxes(t, t.n)], 1)


cases("torchvision:nms", lambda t: (boxes(t, t.n * 6), t(t.n * 6), 0.2))
cases(
    "torchvision:roi_align",
    lambda t: (t(2, 3, 7, 8), regions(t), 0.9, 2, 3, 2, True),
    lambda t: (t(2, 3, 7, 8), regions(t), 1.0, 2, 2, -1, False),
)


# Lists of tensors.
def tensors(t):
    return [t.nonzero(t.n, 4), t.nonzero(7), t.nonzero()]


def foreach(names, overload, *calls):
    cases(" ".join(f"_foreach_{name}{overload}" for name in names.split()), *calls)


BINARY = "add sub mul div pow maximum minimum clamp_min clamp_max"
foreach(UNARY, "", lambda t: (tensors(t),))
foreach(BINARY, ".List", lambda t: (tensors(t), tensors(t)))
foreach(BINARY, ".Scalar", lambda t: (tensors(t), 2), lambda t: (tensors(t), 1.5))
foreach(BINARY, ".ScalarList", lambda t: (tensors(t), [2, 0.5, 3]))
foreach("add sub", ".List", lambda t: (tensors(t), [t(4), t(1), t()], {"alpha": 2}))
foreach("add mul div", ".Tensor", lambda t: (tensors(t), t.nonzero()))
foreach("pow", ".ScalarAndTensor", lambda t: (2, tensors(t)))
foreach("copy", "", lambda t: (tensors(t), tensors(t.as_(torch.int32))))
foreach("lerp", ".List", lambda t: (tensors(t), tensors(t), tensors(t)))
for overload, factors in (".Scalar", 2), (".ScalarList", [2, 1, 3]):
    foreach("lerp", overload, lambda t, f=factors: (tensors(t), tensors(t), f))
    foreach("addcmul addcdiv", overload, lambda t, f=factors: (*map(tensors, [t] * 3), f))
foreach("addcmul addcdiv", ".Tensor", lambda t: (*map(tensors, [t] * 3), t.of([2, 1, 3])))

# Numbers. These are inputs of the model, so nothing is folded.
cases("sym_size.int", lambda t: (t(2, t.n), -1))
cases("sym_numel", lambda t: (t(2, t.n),))
cases("_local_scalar_dense", lambda t: (t(1),))
NUMBER_CASES = {
    f"operator.{name}": [(7, 2), (-7, 2), (7, -7), (2.5, 2), (3, 0.5)]
    for name in f"add sub mul truediv {COMPARISONS}".split()
} | {
    "operator.floordiv": [(7, 2), (-7, 2), (7, -2)],
    "operator.mod": [(7, 2), (-7, 2)],
    "operator.pow": [(2.5, 2.0), (3, 2)],
    "operator.neg": [(3,), (2.5,)],
    "operator.abs": [(-3,), (-2.5,)],
    "operator.and_": [(True, False), (6, 3)],
    "operator.or_": [(True, False), (6, 3)],
    "builtins.round": [(2.5,), (-3.5,)],
    "math.ceil": [(2.5,), (-2.5,)],
    "math.floor": [(2.5,), (-2.5,)],
    "math.trunc": [(2.5,), (-2.5,)],
    "torch.sym_int": [(2.5,), (-2.5,)],
    "torch.sym_float": [(3,)],
    "torch.sym_not": [(True,), (False,)],
    "torch.sym_max": [(3, 5), (2.5, 1.0)],
    "torch.sym_min": [(3, 5), (2.5, 1.0)],
    "torch.sym_ite": [(True, 3, 5), (False, 3, 5)],
    "torch.sym_sum": [([3, 5, 9],)],
    "torch._sym_sqrt": [(6.25,)],
}
ASSERTIONS = {
    "aten._assert_scalar": lambda holds: (holds, "the message"),
    "aten._assert_async.msg": lambda holds: (torch.tensor(holds), "the message"),
}
HINTS = {
    "aten._assert_tensor_metadata": (torch.ones(2), [2]),
    "aten.sym_constrain_range_for_size": (3,),
}
