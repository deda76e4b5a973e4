#include <doctest/doctest.h>

#include "formats/element.h"
#include "fusion/rewrite_case.h"

namespace npurt {
namespace {

// An open batch of 2, with 4 heads, 3 queries, 5 keys and a head size of 6.
struct AttentionCase : RewriteCase {
  ValueId q = input({-2, 4, 3, 6});
  ValueId k = input({-2, 4, 5, 6});
  ValueId v = input({-2, 4, 5, 7});

  ValueId times(ValueId x, double factor) { return op("Mul", {x, number(factor)}); }
  ValueId plus(ValueId a, ValueId b) { return op("Add", {a, b}); }
  ValueId swapped(ValueId x) {
    const size_t rank = graph.dims(x).size();
    return transpose(x, rank == 4 ? Shape{0, 1, 3, 2} : (rank == 3 ? Shape{0, 2, 1} : Shape{1, 0}));
  }
  ValueId scores() { return op("MatMul", {q, swapped(k)}); }
  ValueId softmax(ValueId x, int64_t axis = -1) { return op("Softmax", {x}, {{"axis", axis}}); }
  ValueId attend(ValueId x) { return op("MatMul", {softmax(x), v}); }
  ValueId guarded(ValueId p, double fill) { return op("Where", {op("IsNaN", {p}), number(fill), p}); }

  ValueId repeated(ValueId x, int64_t axis, const Shape& expanded) {
    const ValueId copies = op("Expand", {op("Unsqueeze", {x, ints({axis})}), ints(expanded)});
    return reshape(copies, {-1, 4, 5, expanded.back()});
  }
  ValueId band(int64_t lowest, int64_t highest) {
    Shape seen;
    for (int64_t at = 0; at < 15; ++at)
      seen.push_back(at % 5 - at / 5 >= lowest && at % 5 - at / 5 <= highest);
    return builder.constant(from_ints(DType::kBool, {3, 5}, seen));
  }

  bool is_recognised(const std::vector<ValueId>& outputs) {
    const std::string ops = rewritten_ops(outputs);
    const bool recognised = ops.find("Attention") != std::string::npos;
    CHECK(recognised == (ops.find("MatMul") == std::string::npos));
    return recognised;
  }
};

TEST_CASE_FIXTURE(AttentionCase, "attention takes its scale from anywhere") {
  ValueId x = kNoValue;
  SUBCASE("q") { x = op("MatMul", {times(q, 0.25), swapped(k)}); }
  SUBCASE("k") { x = op("MatMul", {q, swapped(times(k, 0.25))}); }
  SUBCASE("both") { x = op("MatMul", {times(q, 0.5), times(swapped(k), 0.5)}); }
  SUBCASE("the scores") { x = op("Div", {scores(), number(4)}); }
  CHECK(rewritten_ops({attend(x)}) == "Attention");
  CHECK(node("Attention").attributes.real("scale") == 0.25);
}

TEST_CASE_FIXTURE(AttentionCase, "attention sees through the views of q and k") {
  SUBCASE("heads split after scaling") {
    q = transpose(reshape(times(input({-2, 3, 24}), 0.5), {0, 0, 4, 6}), {0, 2, 1, 3});
    const ValueId turned = transpose(input({-2, 5, 4, 6}), {0, 2, 3, 1});
    CHECK(rewritten_ops({attend(op("MatMul", {q, turned}))}) == "Reshape Transpose Transpose Attention");
  }
  SUBCASE("k transposed in three dimensions, by its own sizes") {
    k = input({-2, 4, -5, 6});
    const ValueId flat = op("Reshape", {k, join({ints({-1}), sizes(k, 2, 4)})});
    const ValueId turned =
        op("Reshape", {swapped(flat), join({sizes(k, 0, 2), sizes(k, 3, 4), sizes(k, 2, 3)})});
    CHECK(rewritten_ops({attend(op("MatMul", {q, times(turned, 0.5)}))}) == "Attention");
  }
}

TEST_CASE_FIXTURE(AttentionCase, "attention takes additive masks") {
  const ValueId mask = input({-2, 1, -3, -5});
  for (int key = 0; key < 5; ++key) poke(mask, key, -kInfinity);
  const auto with_guard = [&](double fill) {
    return op("MatMul", {guarded(softmax(plus(scores(), mask)), fill), v});
  };
  SUBCASE("one") { CHECK(rewritten_ops({attend(plus(mask, times(scores(), 0.5)))}) == "Attention"); }
  SUBCASE("two") {
    CHECK(rewritten_ops({attend(plus(plus(scores(), weights({4, 3, 5})), mask))}) == "Add Attention");
  }
  SUBCASE("one that widens the batch") {
    q = input({1, 4, 3, 6});
    k = input({1, 1, 5, 6});
    CHECK(rewritten_ops({attend(plus(scores(), mask))}) == "Attention");
  }
  SUBCASE("with the guard for empty rows") { CHECK(rewritten_ops({with_guard(0)}) == "Attention"); }
  SUBCASE("not with another guard") { CHECK_FALSE(is_recognised({with_guard(1)})); }
  SUBCASE("not one that is scaled too") {
    CHECK_FALSE(is_recognised({attend(times(plus(scores(), mask), 0.5))}));
  }
  SUBCASE("not one of five axes") {
    CHECK_FALSE(is_recognised({attend(plus(scores(), weights({2, 1, 1, 1, 5})))}));
  }
}

TEST_CASE_FIXTURE(AttentionCase, "attention takes a Where that it can express on any scores") {
  poke(k, 4 * 6, kNaN);  // The last key of the first head.
  const ValueId keys = input({-2, 1, 1, 5}, DType::kBool);
  const ValueId never = number(-kInfinity);
  SUBCASE("keys kept") {
    poke(keys, 4, 0);
    CHECK(is_recognised({attend(op("Where", {keys, plus(scores(), weights({3, 5})), never}))}));
  }
  SUBCASE("keys hidden") {
    poke(keys, 4, 1);
    CHECK(is_recognised({attend(op("Where", {keys, never, scores()}))}));
  }
  SUBCASE("causal") {
    CHECK(rewritten_ops({attend(op("Where", {band(-9, 2), scores(), never}))}) == "Attention");
  }
  SUBCASE("causal, negated") { CHECK(is_recognised({attend(op("Where", {band(0, 9), never, scores()}))})); }
  SUBCASE("not a window") {
    CHECK_FALSE(is_recognised({attend(op("Where", {band(0, 2), scores(), never}))}));
  }
  SUBCASE("not a finite fill") {
    CHECK_FALSE(is_recognised({attend(op("Where", {keys, scores(), number(-9)}))}));
  }
}

TEST_CASE_FIXTURE(AttentionCase, "attention is recognised with fewer axes") {
  SUBCASE("two") {
    q = input({-3, 6});
    k = input({-5, 6});
    v = input({-5, 7});
    CHECK(is_recognised({attend(scores())}));
  }
  SUBCASE("batch times heads") {
    q = reshape(q, {-1, 3, 6});
    k = op("Reshape", {k, join({sizes(q, 0, 1), ints({5, 6})})});
    v = op("Reshape", {v, join({sizes(q, 0, 1), ints({5, 7})})});
    SUBCASE("with a flat mask") { CHECK(is_recognised({attend(plus(scores(), input({-8, 1, 5})))})); }
    SUBCASE("with a mask for each batch item") {
      const ValueId masked = plus(reshape(scores(), {-1, 4, 3, 5}), input({-2, 1, 3, 5}));
      CHECK(is_recognised({attend(op("Reshape", {masked, join({sizes(q, 0, 1), ints({3, 5})})}))}));
      CHECK(node("Attention").inputs[3] == rewritten.inputs.back().value);
    }
  }
}

TEST_CASE_FIXTURE(AttentionCase, "attention takes a mask that is added to regrouped scores") {
  q = reshape(input({-2, 3, 4, 3, 6}), {-1, 4, 3, 6});
  k = op("Reshape", {input({-6, 4, 5, 6}), join({sizes(q, 0, 1), ints({4, 5, 6})})});
  v = input({-6, 4, 5, 7});
  const ValueId biased = plus(scores(), weights({1, 4, 3, 5}));
  const auto by_window = [&](const Shape& grouped, const Shape& mask) {
    return attend(reshape(plus(reshape(biased, grouped), weights(mask)), {-1, 4, 3, 5}));
  };
  SUBCASE("by window") { CHECK(is_recognised({by_window({-1, 3, 4, 3, 5}, {1, 3, 1, 3, 5})})); }
  SUBCASE("not with other matrices") { CHECK_FALSE(is_recognised({by_window({-1, 3, 4, 5, 3}, {5, 3})})); }
}

TEST_CASE_FIXTURE(AttentionCase, "repeated heads become grouped heads") {
  k = input({-2, 2, 5, 6});
  v = input({-2, 2, 5, 7});
  SUBCASE("neighbours share a head") {
    k = repeated(k, 2, {1, 2, 2, 5, 6});
    v = repeated(v, 2, {1, 2, 2, 5, 7});
    CHECK(rewritten_ops({attend(scores())}) == "Attention");
  }
  SUBCASE("with sizes that only the run settles") {
    const ValueId batch = sizes(input({-2}), 0, 1);
    const auto repeat = [&](int64_t width) {
      const ValueId copies =
          op("Expand", {input({-2, -2, 1, -5, width}), join({batch, ints({2, 2, 5, width})})});
      return op("Reshape", {copies, join({batch, ints({4, 5, width})})});
    };
    q = input({-2, -1, 3, 6});  // One head, which broadcasts against all four.
    k = repeat(6);
    v = repeat(7);
    CHECK(is_recognised({attend(scores())}));
    CHECK(rewritten.dims(node("Attention").inputs[1])[1].text() == "2");
  }
  SUBCASE("not where the heads alternate") {
    k = repeated(k, 1, {1, 2, 2, 5, 6});
    v = repeated(v, 1, {1, 2, 2, 5, 7});
    CHECK(rewritten_ops({attend(scores())}) == "Unsqueeze Expand Reshape Unsqueeze Expand Reshape Attention");
  }
}

TEST_CASE_FIXTURE(AttentionCase, "near misses of attention stay") {
  const ValueId x = scores();
  const ValueId p = softmax(x);
  SUBCASE("the scores are an output") { CHECK_FALSE(is_recognised({op("MatMul", {p, v}), x})); }
  SUBCASE("the probabilities are an output") { CHECK_FALSE(is_recognised({op("MatMul", {p, v}), p})); }
  SUBCASE("over the queries") { CHECK_FALSE(is_recognised({op("MatMul", {softmax(x, 2), v})})); }
  SUBCASE("a divisor") { CHECK_FALSE(is_recognised({attend(op("Div", {number(0.1), x}))})); }
  SUBCASE("a scale for each head") {
    CHECK_FALSE(is_recognised({attend(op("Mul", {x, weights({4, 1, 1})}))}));
  }
}

}  // namespace
}  // namespace npurt
