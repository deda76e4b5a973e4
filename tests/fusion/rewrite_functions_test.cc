#include <doctest/doctest.h>

#include "fusion/rewrite_case.h"

namespace npurt {
namespace {

struct FunctionCase : RewriteCase {
  FunctionCase() {
    poke(x, 0, kInfinity);
    poke(x, 20, -kInfinity);
    poke(x, 40, kNaN);
  }

  ValueId x = input({-5, 4, 4});

  ValueId mul(ValueId a, ValueId b) { return op("Mul", {a, b}); }
  ValueId one_plus(ValueId y) { return op("Add", {y, number(1)}); }
  ValueId pow(ValueId y, double exponent) { return op("Pow", {y, number(exponent)}); }
  ValueId reduce(std::string_view how, ValueId y, const Shape& axes, int64_t keepdims = 1) {
    return op(how, {y, ints(axes)}, {{"keepdims", keepdims}});
  }
  ValueId centred(const Shape& axes) { return op("Sub", {x, reduce("ReduceMean", x, axes)}); }
  ValueId radicand(ValueId d, const Shape& axes) {
    return op("Add", {reduce("ReduceMean", pow(d, 2), axes), number(0.01)});
  }
  ValueId normalised(ValueId d, const Shape& axes) { return op("Div", {d, op("Sqrt", {radicand(d, axes)})}); }

  bool becomes(std::string_view name, const std::vector<ValueId>& outputs) {
    return rewritten_ops(outputs).find(name) != std::string::npos;
  }
};

TEST_CASE_FIXTURE(FunctionCase, "norms are recognised") {
  SUBCASE("layer") {
    CHECK(rewritten_ops({mul(normalised(centred({-1}), {2}), weights({4}))}) == "LayerNorm Mul");
  }
  SUBCASE("over two axes") { CHECK(rewritten_ops({normalised(centred({1, 2}), {1, 2})}) == "LayerNorm"); }
  SUBCASE("centred twice") {
    CHECK(rewritten_ops({op("Div", {centred({2}), op("Sqrt", {radicand(centred({2}), {2})})})}) ==
          "LayerNorm");
  }
  SUBCASE("rms") { CHECK(rewritten_ops({normalised(x, {-1})}) == "RmsNorm"); }
  SUBCASE("one over the root") {
    CHECK(rewritten_ops({mul(x, op("Div", {number(1), op("Sqrt", {radicand(x, {2})})}))}) == "RmsNorm");
  }
  SUBCASE("a power") { CHECK(rewritten_ops({mul(pow(radicand(x, {2}), -0.5), x)}) == "RmsNorm"); }
  SUBCASE("a reciprocal") {
    const ValueId sum = op("Add", {number(1e-3), reduce("ReduceMean", mul(x, x), {2})});
    CHECK(rewritten_ops({mul(x, op("Reciprocal", {op("Sqrt", {sum})}))}) == "RmsNorm");
  }
}

TEST_CASE_FIXTURE(FunctionCase, "hard-swish loses its division") {
  const ValueId ramp = op("Min", {op("Max", {op("Add", {x, number(3)}), number(0)}), number(6)});
  const auto sixth = [&](ValueId y) { return op("Div", {y, number(6)}); };
  SUBCASE("at the end") { CHECK(rewritten_ops({sixth(mul(x, ramp))}) == "Mul Add Max Min Mul"); }
  SUBCASE("of the ramp") { CHECK(rewritten_ops({mul(sixth(ramp), x)}) == "Mul Add Max Min Mul"); }
  SUBCASE("but not a gate on another tensor") { CHECK(becomes("Div", {sixth(mul(op("Neg", {x}), ramp))})); }
  SUBCASE("nor where the ramp is an output") { CHECK(becomes("Div", {sixth(mul(x, ramp)), ramp})); }
}

TEST_CASE_FIXTURE(FunctionCase, "the sign of integers is a clamp") {
  const auto sign = [&](DType dtype, double negative) {
    const ValueId y = cast(mul(x, number(4)), dtype);
    const auto where = [&](std::string_view test, double then, ValueId otherwise) {
      return op("Where", {op(test, {y, builder.scalar(dtype, 0)}), builder.scalar(dtype, then), otherwise});
    };
    return where("Greater", 1, where("Less", negative, y));
  };
  SUBCASE("signed") { CHECK(rewritten_ops({sign(DType::kI8, -1)}) == "Mul Cast Max Min"); }
  SUBCASE("unsigned") { CHECK(rewritten_ops({sign(DType::kU16, -1)}) == "Mul Cast Min"); }
  SUBCASE("not with another number") { CHECK(becomes("Where", {sign(DType::kI8, -2)})); }
  SUBCASE("not of floats") { CHECK(becomes("Where", {sign(DType::kF32, -1)})); }
}

TEST_CASE_FIXTURE(FunctionCase, "near misses of norms stay") {
  SUBCASE("a middle axis") { CHECK_FALSE(becomes("Norm", {normalised(centred({1}), {1})})); }
  SUBCASE("a mean along another axis") { CHECK_FALSE(becomes("LayerNorm", {normalised(centred({1}), {2})})); }
  SUBCASE("another tensor's root") {
    CHECK_FALSE(becomes("Norm", {op("Div", {x, op("Sqrt", {radicand(centred({2}), {2})})})}));
  }
  SUBCASE("the root is an output") {
    const ValueId root = op("Sqrt", {radicand(x, {2})});
    CHECK_FALSE(becomes("Norm", {root, op("Div", {x, root})}));
  }
  SUBCASE("a dropped axis") {
    const ValueId square = input({4, 4});
    const ValueId sum = op("Add", {reduce("ReduceMean", pow(square, 2), {1}, 0), number(0.01)});
    CHECK_FALSE(becomes("Norm", {op("Div", {square, op("Sqrt", {sum})})}));
  }
}

TEST_CASE_FIXTURE(FunctionCase, "softmax is recognised") {
  const ValueId e = op("Exp", {op("Sub", {x, reduce("ReduceMax", x, {1})})});
  const auto share = [&](ValueId of, int64_t axis) {
    return op("Div", {of, reduce("ReduceSum", of, {axis})});
  };
  SUBCASE("along any axis") { CHECK(rewritten_ops({share(e, -2)}) == "Softmax"); }
  SUBCASE("not along two") { CHECK_FALSE(becomes("Softmax", {share(e, 2)})); }
  SUBCASE("not without the maximum") { CHECK_FALSE(becomes("Softmax", {share(op("Exp", {x}), 1)})); }
  SUBCASE("not where Exp is needed") { CHECK_FALSE(becomes("Softmax", {share(e, 1), e})); }
  const ValueId halves = input({4, 4}, DType::kF16);
  const ValueId widened = op("Softmax", {cast(op("MatMul", {halves, halves}), DType::kF32)});
  SUBCASE("between casts") { CHECK(rewritten_ops({cast(widened, DType::kF16)}) == "MatMul Softmax"); }
  SUBCASE("not between other casts") {
    CHECK(rewritten_ops({cast(widened, DType::kBF16)}) == "MatMul Cast Softmax Cast");
  }
}

TEST_CASE_FIXTURE(FunctionCase, "Gelu is recognised") {
  const ValueId half = number(0.5);
  const ValueId erf = op("Erf", {op("Div", {x, number(1.4142135)})});
  const ValueId gate = one_plus(erf);
  SUBCASE("halved last") { CHECK(rewritten_ops({mul(mul(x, gate), half)}) == "Gelu"); }
  SUBCASE("halved first") { CHECK(rewritten_ops({mul(mul(half, x), gate)}) == "Gelu"); }
  SUBCASE("with a halved gate") {
    CHECK(rewritten_ops({mul(x, mul(half, one_plus(op("Erf", {mul(x, number(0.70710678))}))))}) == "Gelu");
  }
  SUBCASE("not with another factor") { CHECK_FALSE(becomes("Gelu", {mul(mul(x, gate), number(0.6))})); }
  SUBCASE("not of another tensor") { CHECK_FALSE(becomes("Gelu", {mul(mul(op("Neg", {x}), gate), half)})); }
  SUBCASE("not where Erf is needed") { CHECK_FALSE(becomes("Gelu", {mul(mul(x, gate), half), erf})); }
  SUBCASE("not with a rough root") {
    CHECK_FALSE(becomes("Gelu", {mul(mul(x, half), one_plus(op("Erf", {op("Div", {x, number(1.41)})})))}));
  }
}

TEST_CASE_FIXTURE(FunctionCase, "GeluTanh is recognised") {
  const ValueId root = number(0.7978845608);
  const ValueId weight = number(0.044715);
  const auto gelu = [&](ValueId argument) {
    return mul(mul(x, number(0.5)), one_plus(op("Tanh", {argument})));
  };
  const auto with_cubic = [&](ValueId cubic) { return gelu(mul(op("Add", {x, cubic}), root)); };
  SUBCASE("with Pow") { CHECK(rewritten_ops({with_cubic(mul(pow(x, 3), weight))}) == "GeluTanh"); }
  SUBCASE("with Muls") { CHECK(rewritten_ops({with_cubic(mul(mul(mul(weight, x), x), x))}) == "GeluTanh"); }
  SUBCASE("factored") {
    CHECK(rewritten_ops({gelu(mul(mul(x, root), one_plus(mul(mul(weight, x), x))))}) == "GeluTanh");
  }
  SUBCASE("not with a square") { CHECK_FALSE(becomes("Gelu", {with_cubic(mul(mul(x, x), weight))})); }
  SUBCASE("not with another weight") {
    CHECK_FALSE(becomes("Gelu", {with_cubic(mul(pow(x, 3), number(0.045)))}));
  }
}

TEST_CASE_FIXTURE(FunctionCase, "Silu is recognised") {
  const ValueId gate = op("Sigmoid", {x});
  const ValueId divisor = one_plus(op("Exp", {op("Neg", {x})}));
  SUBCASE("as a product") { CHECK(rewritten_ops({mul(gate, x)}) == "Silu"); }
  SUBCASE("as a quotient") { CHECK(rewritten_ops({op("Div", {x, divisor})}) == "Silu"); }
  SUBCASE("not upside down") { CHECK_FALSE(becomes("Silu", {op("Div", {divisor, x})})); }
  SUBCASE("not where the gate is needed") { CHECK(rewritten_ops({mul(x, gate), gate}) == "Sigmoid Mul"); }
  SUBCASE("not with a steeper gate") {
    CHECK_FALSE(becomes("Silu", {mul(x, op("Sigmoid", {mul(x, number(1.702))}))}));
  }
}

}  // namespace
}  // namespace npurt
