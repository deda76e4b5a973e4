// The tensor ops' rules on open sizes. Their results on numbers are tested against ONNX, in tests/onnx.
#include <doctest/doctest.h>

#include "../formats/refusal.h"
#include "formats/element.h"
#include "graph/builder.h"

namespace npurt {
namespace {

constexpr int64_t kEnd = std::numeric_limits<int64_t>::max();

// x is float32 [b,s,384]. When assuming, b is 2 and s is 7.
struct OpenGraph {
  explicit OpenGraph(ShapeEnv::Mode mode = ShapeEnv::Mode::kProve) : env(mode) {
    graph.values[x].dims = Dims{b, s, 384};
  }

  ValueId list(const Shape& numbers) { return builder.integers(numbers); }
  ValueId sizes(int64_t start, int64_t end) {
    return builder.add("Shape", {x}, {{"start", start}, {"end", end}});
  }
  ValueId slice(ValueId of, int64_t axis, ValueId start, ValueId end, int64_t step = 1) {
    return builder.add("Slice", {of, start, end, list({axis}), list({step})});
  }
  std::string text(ValueId value) const { return dims_text(graph.dims(value), env.names()); }

  Graph graph;
  ShapeEnv env;
  GraphBuilder builder{graph, env};
  Dim b = env.new_symbol("b", 2);
  Dim s = env.new_symbol("s", 7);
  ValueId x = builder.input("x", DType::kF32, std::nullopt);
};

TEST_CASE("a transformer's shape arithmetic needs no guard") {
  for (const ShapeEnv::Mode mode : {ShapeEnv::Mode::kProve, ShapeEnv::Mode::kAssume}) {
    OpenGraph g(mode);
    const ValueId target = g.builder.add("Concat", {g.sizes(0, 2), g.list({-1, 32})});
    CHECK(g.text(g.builder.add("Reshape", {g.x, target})) == "[b,s,12,32]");
    CHECK(g.text(g.builder.add("Reshape", {g.x, g.list({0, -1, 128})})) == "[b,3*s,128]");

    // PyTorch's expand() replaces each -1 by 1.
    const ValueId is_open = g.builder.add("Equal", {target, g.list({-1})});
    const ValueId wanted = g.builder.add("Where", {is_open, g.list({1}), target});
    CHECK(g.text(g.builder.add("Expand", {g.builder.scalar(DType::kF32, 0), wanted})) == "[b,s,1,32]");

    const ValueId count = g.builder.add("ReduceProd", {g.sizes(0, 2)}, {{"keepdims", int64_t{0}}});
    const ValueId one = g.builder.scalar(DType::kI64, 1);
    const ValueId range = g.builder.add("Range", {one, g.builder.add("Add", {count, one}), one});
    CHECK(g.graph.dims(range) == Dims{g.b * g.s});

    CHECK(g.graph.dims(g.slice(g.x, 1, g.list({0}), g.list({kEnd}), 2))[1] == ceil_div(g.s, 2));
    CHECK(g.env.guards().empty());
  }
}

TEST_CASE("a slice that an empty axis would change is open when proving, and needs no guard when assuming") {
  OpenGraph proved;
  CHECK(proved.text(proved.slice(proved.x, 1, proved.list({-1}), proved.list({kEnd}))) == "[b,?,384]");

  OpenGraph g(ShapeEnv::Mode::kAssume);
  CHECK(g.text(g.slice(g.x, 1, g.list({-1}), g.list({kEnd}))) == "[b,1,384]");
  CHECK(g.graph.nodes.back().parameters.equals(Slicing{{0, g.s - 1, 0}, {1, 1, 1}}));
  CHECK(g.text(g.slice(g.x, 1, g.list({-1}), g.list({-kEnd}), -1)) == "[b,s,384]");
  CHECK(g.env.guards().empty());
}

TEST_CASE("a slice of the position table is open when proving, and guarded when assuming") {
  const auto positions = [](OpenGraph& g) {
    const ValueId table = g.builder.constant(Tensor::allocate(DType::kF32, {3, 512}));
    return g.slice(table, 1, g.list({0}), g.sizes(1, 2));
  };
  OpenGraph proving;
  CHECK(proving.text(positions(proving)) == "[3,?]");
  OpenGraph assuming(ShapeEnv::Mode::kAssume);
  CHECK(assuming.text(positions(assuming)) == "[3,s]");
  REQUIRE(assuming.env.guards().size() == 1);
  CHECK(assuming.env.guards()[0].holds(Shape{1, 512}));
  CHECK_FALSE(assuming.env.guards()[0].holds(Shape{1, 513}));
}

TEST_CASE("run-time operands leave the other axes their sizes") {
  OpenGraph g;
  const ValueId one = g.builder.input("one", DType::kI64, {{{1}}});
  const ValueId two = g.builder.input("two", DType::kI64, {{{2}}});
  CHECK(g.text(g.slice(g.x, 1, one, one)) == "[b,?,384]");
  CHECK(g.text(g.builder.add("Pad", {g.x, two, kNoValue, g.list({0})})) == "[?,s,384]");
  CHECK(g.text(g.builder.add_multi("TopK", {g.x, one}, {}, 2)[1]) == "[b,s,?]");
  CHECK(g.text(g.builder.add("Reshape", {g.x, two})) == "[?,?]");
}

TEST_CASE("no size is proved to differ from zero") {
  OpenGraph g;
  CHECK_FALSE(g.graph.values[g.builder.add("Equal", {g.sizes(0, 1), g.list({0})})].contents);
  CHECK_FALSE(g.graph.values[g.builder.add("Greater", {g.sizes(0, 1), g.list({0})})].contents);
}

TEST_CASE("tracked contents wrap as the reference does") {
  OpenGraph g;
  const ValueId sum = g.builder.add("Add", {g.list({kEnd}), g.list({1})});
  CHECK(g.graph.values[sum].contents == Dims{-kEnd - 1});
  const ValueId narrow = g.builder.add("Cast", {g.list({kEnd})}, {{"to", static_cast<int64_t>(DType::kI32)}});
  CHECK(g.graph.values[narrow].contents == Dims{-1});
}

TEST_CASE("rules refuse what a reference could not survive") {
  OpenGraph g(ShapeEnv::Mode::kAssume);
  const auto refuses = [&](const char* reason, const char* op, std::vector<ValueId> inputs,
                           Attributes attributes = {}) {
    check_refused(reason, [&] { g.builder.add(op, inputs, attributes); });
  };
  refuses("do not fit", "Reshape", {g.x, g.list({5, -1})});
  refuses("more than one -1", "Reshape", {g.x, g.list({-1, -1})});
  refuses("listed twice", "Transpose", {g.x}, {{"perm", Shape{0, 1, 1}}});
  refuses("not of size 1", "Squeeze", {g.x, g.list({2})});
  refuses("a step is 0", "Slice", {g.x, g.list({0}), g.list({1}), g.list({0}), g.list({0})});
  refuses("differ in length", "Slice", {g.x, g.list({0}), g.list({1, 1})});
  refuses("the result would be", "Pad", {g.x, g.list({0, 0, -400, 0, 0, 0})});
  refuses("negative", "Tile", {g.x, g.list({1, -1, 1})});
  refuses("one dtype", "Add", {g.x, g.list({1})});
  refuses("does not take int64", "Exp", {g.list({1})});
  refuses("longer than", "GatherND", {g.x, g.list({0, 0, 0, 0})});
  refuses("the updates must be", "ScatterND", {g.x, g.list({0}), g.x});
}

}  // namespace
}  // namespace npurt
