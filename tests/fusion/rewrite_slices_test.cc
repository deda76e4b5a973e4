#include <doctest/doctest.h>

#include "fusion/rewrite_case.h"

namespace npurt {
namespace {

// The end of a transformer's layer, with a table of positions added on the way.
struct LastLayer : RewriteCase {
  explicit LastLayer(int64_t tokens = 5) : x(input({-2, tokens, 8})) {
    ValueId projected = op("MatMul", {x, weights({8, 8})});
    if (tokens > 0) projected = op("Add", {projected, weights({tokens, 8})});
    residual = op("Add", {x, projected});
    const ValueId hidden = op("Gelu", {op("MatMul", {op("LayerNorm", {residual}), weights({8, 12})})});
    y = op("Add", {op("Add", {op("MatMul", {hidden, weights({12, 8})}), weights({8})}), residual});
  }

  ValueId token(int64_t index) {
    return op("Gather", {y, builder.scalar(DType::kI64, static_cast<double>(index))}, {{"axis", int64_t{1}}});
  }

  ValueId x;
  ValueId residual;
  ValueId y;
};

TEST_CASE("a slice of tokens moves up through the layers before it") {
  const std::string layers = "LayerNorm MatMul Gelu MatMul Add Add";
  for (const int64_t index : {0, 3, -1}) {
    LastLayer fixed;
    CHECK(fixed.rewritten_ops({fixed.token(index)}) == "Gather MatMul Add Add " + layers + " Gather");
    LastLayer open(-5);
    CHECK(open.rewritten_ops({open.token(index)}) == "Gather MatMul Add " + layers + " Gather");
  }
  LastLayer c(-5);
  CHECK(c.rewritten_ops({c.op("Slice", {c.y, c.ints({-2}), c.ints({99}), c.ints({1})})}) ==
        "Slice MatMul Add " + layers);
}

TEST_CASE("a slice stops below what is needed whole") {
  LastLayer c;
  SUBCASE("by another output") {
    CHECK(c.rewritten_ops({c.token(0), c.residual}) ==
          "MatMul Add Add Gather LayerNorm MatMul Gelu MatMul Add Add Gather");
  }
  SUBCASE("along the depth of a product") {
    CHECK(c.rewritten_ops({c.op("Slice", {c.y, c.ints({0}), c.ints({3}), c.ints({2})})})
              .ends_with("Add Add Slice"));
  }
  SUBCASE("by a norm over the tokens") {
    c.y = c.op("MatMul", {c.op("LayerNorm", {c.y}, {{"axis", int64_t{1}}}), c.weights({8, 4})});
    CHECK(c.rewritten_ops({c.token(1)}).ends_with("LayerNorm Gather MatMul Gather"));
  }
}

}  // namespace
}  // namespace npurt
