// Steps that share a kernel still compute on their own buffers, and steps that differ in any way share none.
#include "runtime/plans/shared_kernels.h"

#include <doctest/doctest.h>

#include <algorithm>

#include "runtime/model_case.h"
#include "runtime/plans/planner.h"

namespace npurt {
namespace {

int64_t count_shared(const Model& model) {
  const std::vector<SharedKernel>& shared = model.planner().planned_ahead()->shared;
  return std::ranges::count_if(shared, [](const SharedKernel& step) { return step.original >= 0; });
}

ValueId layer(ModelCase& c, ValueId x, double slope = 0.5) {
  const ValueId product = c.op("MatMul", {x, c.scaled_weights({32, 32}, 32)});
  return c.op("Softmax", {c.op("Add", {c.op("Mul", {product, c.number(slope)}), x})});
}

TEST_CASE("repeated layers share their kernels at every size") {
  ModelCase c;
  c.set_outputs({layer(c, layer(c, layer(c, c.input({-5, 32}))))});
  CHECK(count_shared(*c.model()) == 4);
  Session session(c.model(), 2);
  for (const int64_t rows : {5, 9, 2, 70, 31, 8, 5})
    c.check_run(session, std::vector{random_floats({rows, 32})});
}

TEST_CASE("a constant in the bytecode, an attribute or a repeated operand tells steps apart") {
  ModelCase c;
  SUBCASE("constant") {
    c.check_tuned({layer(c, layer(c, c.input({5, 32}), 0.5), 0.25)});
    CHECK(count_shared(*c.model()) == 1);
  }
  SUBCASE("attribute") {
    const auto pool = [&](ValueId x, int64_t counts_padding) {
      return c.op("AveragePool", {x},
                  {{"kernel_shape", Shape{3, 3}},
                   {"pads", Shape{1, 1, 1, 1}},
                   {"count_include_pad", counts_padding}});
    };
    c.check_tuned({pool(pool(pool(c.input({1, 16, 4, 4}), 0), 1), 0)});
  }
  SUBCASE("operand") {
    const ValueId x = c.input({8, 8});
    c.check_tuned({c.op("MatMul", {c.op("MatMul", {x, x}), x})});
    CHECK(count_shared(*c.model()) == 0);
  }
}

}  // namespace
}  // namespace npurt
