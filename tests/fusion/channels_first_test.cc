// Models that keep their channels last lose the Transposes between their layers.
#include <doctest/doctest.h>

#include <algorithm>

#include "fusion/rewrite_case.h"
#include "graph/op_def.h"

namespace npurt {
namespace {

// As tf2onnx writes it.
ValueId channels_last_layer(RewriteCase& c, ValueId x, int64_t from, int64_t to) {
  const ValueId y = c.op("Conv", {c.transpose(x, {0, 3, 1, 2}), c.weights({to, from, 1, 1})});
  return c.op("Add", {c.transpose(y, {0, 2, 3, 1}), c.weights({to})});
}

TEST_CASE("the Transposes between channels-last layers cancel, and their biases fold") {
  RewriteCase c;
  const ValueId x = channels_last_layer(c, c.input({-2, 5, 6, 3}), 3, 4);
  const ValueId y = channels_last_layer(c, c.op("Max", {x, c.number(0)}), 4, 4);
  CHECK(c.rewritten_ops({channels_last_layer(c, c.op("Add", {x, y}), 4, 2)}) ==
        "Transpose Conv Max Conv Add Conv Transpose Add");
}

TEST_CASE("joins, slices, pads, means and gates move to channels first") {
  for (const int64_t keeps : {0, 1}) {
    RewriteCase c;
    const ValueId x = channels_last_layer(c, c.input({2, 5, 6, 3}), 3, 4);
    const ValueId mean = c.op("ReduceMean", {x, c.ints({1, -2})}, {{"keepdims", keeps}});
    const ValueId gated = c.op("Mul", {c.op("Mul", {x, c.reshape(mean, {2, 1, 1, 4})}), c.input({6, 1})});
    const ValueId joined = c.op("Concat", {x, gated}, {{"axis", int64_t{-1}}});
    const ValueId rows = c.op("Slice", {joined, c.ints({0, 1}), c.ints({2, 4})});
    const ValueId channels = c.op("Slice", {rows, c.ints({1}), c.ints({7}), c.ints({-1})});
    const ValueId padded = c.op("Pad", {channels, c.ints({0, 1, 0, 2, 0, 0, 3, 0}), c.number(0.5)});
    c.rewritten_ops({channels_last_layer(c, padded, 8, 2)});
    CHECK(c.node("Concat").attributes.integer("axis") == 1);
    const Uses uses(c.rewritten);
    CHECK(c.rewritten.nodes[uses.consumers[c.node("Pad").outputs[0]][0]].op->name == "Conv");
  }
}

TEST_CASE("ops beside a product over the channels keep them last") {
  RewriteCase c;
  const ValueId x = channels_last_layer(c, c.input({1, 5, 6, 3}), 3, 4);
  const ValueId y = c.op("Mul", {c.op("MatMul", {x, c.weights({4, 4})}), c.weights({4})});
  CHECK(c.rewritten_ops({channels_last_layer(c, y, 4, 2)}) ==
        "Transpose Conv Transpose Add MatMul Mul Transpose Conv Transpose Add");
}

}  // namespace
}  // namespace npurt
