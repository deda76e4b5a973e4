#include <doctest/doctest.h>

#include "formats/element.h"
#include "fusion/rewrite_case.h"
#include "fusion/rewrites/rewrite.h"

namespace npurt {
namespace {

constexpr int64_t kEnd = std::numeric_limits<int64_t>::max();

// x -> op(x * (1 * 1) + (2 + 3))
std::shared_ptr<const Graph> branch(std::string_view op) {
  RewriteCase c;
  const ValueId x = c.input({-3});
  const ValueId same = c.op("Mul", {x, c.op("Mul", {c.number(1), c.number(1)})});
  c.builder.output("y", c.op(op, {c.op("Add", {same, c.op("Add", {c.number(2), c.number(3)})})}));
  return std::make_shared<const Graph>(c.graph);
}

ValueId exp_or_neg(RewriteCase& c, ValueId condition, ValueId x) {
  return c.op("If", {condition, x}, {{"then_branch", branch("Exp")}, {"else_branch", branch("Neg")}});
}

TEST_CASE_FIXTURE(RewriteCase, "constants fold, and dead nodes and weights go") {
  const ValueId x = input({-2, 3});
  op("Tanh", {op("Mul", {x, weights({3})})});
  const ValueId folded = op("Exp", {transpose(weights({3, 2}), {1, 0})});
  graph.values[folded].name = "table";
  CHECK(rewritten_ops({op("Add", {x, folded}), folded}) == "Add");
  CHECK(rewritten.values.size() == 3);
  CHECK(rewritten.values[rewritten.outputs[1].value].name == "table");
}

TEST_CASE_FIXTURE(RewriteCase, "a static size folds out of an open shape") {
  const ValueId x = input({-2, 16});
  const auto size = [&](int64_t axis) {
    return cast(op("Gather", {op("Shape", {x}), ints({axis})}), DType::kF32);
  };
  SUBCASE("static") { CHECK(rewritten_ops({op("Div", {x, op("Sqrt", {size(1)})})}) == "Div"); }
  SUBCASE("open") { CHECK(rewritten_ops({size(0)}) == "Shape Gather Cast"); }
}

TEST_CASE_FIXTURE(RewriteCase, "nothing is folded that is untrue of an empty input") {
  const ValueId x = input({-1});
  inputs[0] = Tensor::allocate(DType::kF32, {0});
  const ValueId length = op("Shape", {x});
  SUBCASE("comparison") { CHECK(rewritten_ops({op("Greater", {length, ints({0})})}) == "Shape Greater"); }
  SUBCASE("slice") {
    CHECK(rewritten_ops({op("Shape", {op("Slice", {x, ints({0}), ints({1})})})}) == "Slice Shape");
  }
  SUBCASE("true at every size") { CHECK(rewritten_ops({op("Equal", {length, ints({-1})})}).empty()); }
}

TEST_CASE_FIXTURE(RewriteCase, "a large broadcast is not stored") {
  CHECK(rewritten_ops({op("Expand", {number(2), ints({300, 300})}), op("Expand", {number(2), ints({3})})}) ==
        "Expand");
}

TEST_CASE_FIXTURE(RewriteCase, "a node whose folding fails is left for run time") {
  builder.output(
      "y", op("Gather", {weights({3}), builder.constant(from_ints(DType::kI64, {100}, Shape(100, 7)))}));
  CHECK(rewrite(graph).nodes.size() == 1);
}

TEST_CASE_FIXTURE(RewriteCase, "equal nodes and equal small constants are shared") {
  const ValueId x = input({-2, 3});
  const auto scaled = [&](double factor) { return op("Exp", {op("Mul", {x, number(factor)})}); };
  const auto softmax = [&](int64_t axis) { return op("Softmax", {x}, {{"axis", axis}}); };
  SUBCASE("equal") { CHECK(rewritten_ops({scaled(2), scaled(2)}) == "Mul Exp"); }
  SUBCASE("zeros of two signs") { CHECK(rewritten_ops({scaled(0.0), scaled(-0.0)}) == "Mul Exp Mul Exp"); }
  SUBCASE("other attributes") { CHECK(rewritten_ops({softmax(0), softmax(1)}) == "Softmax Softmax"); }
}

TEST_CASE_FIXTURE(RewriteCase, "no-ops go") {
  const ValueId x = input({-2, 3});
  ValueId y = transpose(cast(op("Identity", {x}), DType::kF32), {0, 1});
  y = op("Expand", {op("Reshape", {y, op("Shape", {x})}), ints({1, 3})});
  y = op("Slice", {op("Mul", {number(1), y}), ints({0}), ints({kEnd})});
  y = op("Squeeze", {op("Unsqueeze", {op("Pad", {y, ints({0, 0, 0, 0})}), ints({1})}), ints({1})});
  CHECK(rewritten_ops({join({y})}).empty());
}

TEST_CASE_FIXTURE(RewriteCase, "what only looks like a no-op stays") {
  const ValueId x = input({-3, 3});
  SUBCASE("reversal") {
    CHECK(rewritten_ops({op("Slice", {x, ints({-1}), ints({-kEnd}), ints({1}), ints({-1})})}) == "Slice");
  }
  SUBCASE("an open axis cut") { CHECK(rewritten_ops({op("Slice", {x, ints({0}), ints({512})})}) == "Slice"); }
  SUBCASE("a shift") { CHECK(rewritten_ops({op("Pad", {x, ints({0, 1, 0, -1})})}) == "Pad"); }
  SUBCASE("a one that adds an axis") {
    CHECK(rewritten_ops({op("Mul", {x, builder.constant(from_doubles(DType::kF32, {1, 1, 1}, {1}))})}) ==
          "Mul");
  }
  SUBCASE("one over x") { CHECK(rewritten_ops({op("Div", {number(1), x})}) == "Div"); }
  SUBCASE("adding 0 to -0") { CHECK(rewritten_ops({op("Add", {x, number(0)})}) == "Add"); }
  SUBCASE("rounding") { CHECK(rewritten_ops({cast(cast(x, DType::kF16), DType::kF32)}) == "Cast Cast"); }
}

TEST_CASE_FIXTURE(RewriteCase, "transposes merge") {
  const ValueId x = input({-2, 3, 4, 5});
  const auto through_3d = [&](const Shape& flat, const Shape& back) {
    return rewritten_ops({reshape(transpose(reshape(x, flat), {0, 2, 1}), back)});
  };
  SUBCASE("into one") {
    CHECK(rewritten_ops({transpose(transpose(x, {1, 2, 0, 3}), {0, 3, 1, 2})}) == "Transpose");
  }
  SUBCASE("into none") {
    CHECK(rewritten_ops({transpose(transpose(x, {1, 2, 0, 3}), {2, 0, 1, 3})}).empty());
  }
  SUBCASE("through three axes") { CHECK(through_3d({-1, 4, 5}, {-1, 3, 5, 4}) == "Transpose"); }
  SUBCASE("other matrices") { CHECK(through_3d({-1, 5, 4}, {-1, 3, 5, 4}) == "Reshape Transpose Reshape"); }
  SUBCASE("another result") { CHECK(through_3d({-1, 4, 5}, {3, -1, 5, 4}) == "Reshape Transpose Reshape"); }
}

TEST_CASE_FIXTURE(RewriteCase, "an If on a static size is inlined") {
  const ValueId x = input({3});
  const auto has_length = [&](int64_t length) { return op("Equal", {op("Shape", {x}), ints({length})}); };
  SUBCASE("then") { CHECK(rewritten_ops({exp_or_neg(*this, has_length(3), x)}) == "Add Exp"); }
  SUBCASE("else") { CHECK(rewritten_ops({exp_or_neg(*this, has_length(4), x)}) == "Add Neg"); }
}

TEST_CASE_FIXTURE(RewriteCase, "the branches of any other If are rewritten") {
  const ValueId condition = input({}, DType::kBool);
  CHECK(rewritten_ops({exp_or_neg(*this, condition, input({3}))}) == "If");
  CHECK(node("If").attributes.graph("then_branch").nodes.size() == 2);
  CHECK(node("If").attributes.graph("else_branch").nodes.size() == 2);
}

TEST_CASE_FIXTURE(RewriteCase, "a long chain of no-ops and dead nodes needs no deep stack") {
  ValueId y = input({2});
  for (int i = 0; i < 20000; ++i) y = op(i % 2 == 0 ? "Neg" : "Identity", {y});
  CHECK(rewritten_ops({op("Shape", {y})}).empty());
}

}  // namespace
}  // namespace npurt
