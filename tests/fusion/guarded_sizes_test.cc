// Sizes that are equal only by a guard, or only by chance.
#include <doctest/doctest.h>

#include "runtime/model_case.h"

namespace npurt {
namespace {

TEST_CASE("a flattened view meets an operand whose size equals its own only by a guard") {
  for (const bool view_first : {false, true}) {
    ModelCase c;
    const ValueId view = c.reshape(c.transpose(c.input({-3, -4}), {1, 0}), {-1});
    const ValueId other = c.weights({12});
    c.set_outputs({view_first ? c.op("Add", {view, other}) : c.op("Add", {other, view}),
                   c.op("Expand", {view, c.ints({2, 12})})});
    c.check_on_every_isa();
  }
}

TEST_CASE("an image is added to its own pixel shuffle") {
  ModelCase c;
  const ValueId x = c.input({1, 1, -8, -6});
  const ValueId coarse = c.op("Conv", {x, c.weights({4, 1, 1, 1})}, {{"strides", Shape{2, 2}}});
  const ValueId image = c.sizes(coarse, 2, 4);
  const ValueId split = c.op("Reshape", {coarse, c.join({c.ints({2, 2}), image})});
  const ValueId doubled = c.op("Mul", {image, c.ints({2})});
  c.check_tuned({c.op("Add", {x, c.op("Reshape", {c.transpose(split, {2, 0, 3, 1}), doubled})})});
}

TEST_CASE("a chain is one kernel though two of its axes have the same size") {
  ModelCase c;
  const auto last_axis = [&](const char* op, ValueId x, int64_t keep) {
    return c.op(op, {x, c.ints({-1})}, {{"keepdims", keep}});
  };
  const ValueId sums = last_axis("ReduceSum", c.input({3, 8, 8}), 0);
  const ValueId centred = c.op("Sub", {sums, last_axis("ReduceMax", sums, 1)});
  const ValueId spread = c.op("Mul", {last_axis("ReduceMin", centred, 1), c.input({3, 8})});
  c.check_tuned({c.op("Add", {spread, centred})});
  CHECK(c.kernels().size() == 1);
}

}  // namespace
}  // namespace npurt
