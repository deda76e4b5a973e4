// Rewrites that count readers, after earlier ones have removed values and so renumbered the rest.
#include <doctest/doctest.h>

#include "fusion/rewrite_case.h"

namespace npurt {
namespace {

TEST_CASE("merged products keep a bias from the other readers of a product, whatever was removed before") {
  for (int silus = 0; silus < 4; ++silus) {
    for (int position = 0; position < 3; ++position) {
      INFO(silus, " SiLUs, then ", position, " other ops");
      RewriteCase c;
      ValueId x = c.input({3, 8});
      for (int i = 0; i < silus; ++i) x = c.op("Mul", {x, c.op("Sigmoid", {x})});
      for (int i = 0; i < position; ++i) x = c.op("Tanh", {x});
      const ValueId product = c.op("MatMul", {x, c.weights({8, 5})});
      const ValueId biased = c.op("Add", {product, c.weights({5})});
      const std::string ops =
          c.rewritten_ops({biased, c.op("Exp", {product}), c.op("MatMul", {x, c.weights({8, 4})})});
      CHECK(ops.find("MatMul") == ops.rfind("MatMul"));
    }
  }
}

}  // namespace
}  // namespace npurt
