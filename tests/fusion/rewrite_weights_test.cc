#include <doctest/doctest.h>
#include <fmt/format.h>

#include "backends/cpu/pack_weights.h"
#include "formats/element.h"
#include "fusion/rewrite_case.h"

namespace npurt {
namespace {

struct ConvCase : RewriteCase {
  ValueId image = input({-2, 4, -5, 6});

  ValueId conv(ValueId x, Attributes attributes = {}) {
    return op("Conv", {x, weights({4, 4, 3, 3})}, std::move(attributes));
  }
  ValueId batch_norm(ValueId x, int64_t channels) {
    return op("Add", {op("Mul", {weights({1, channels, 1, 1}), x}), weights({channels, 1, 1})});
  }
  ValueId padded(const Shape& pads, ValueId fill = kNoValue) { return op("Pad", {image, ints(pads), fill}); }
};

TEST_CASE_FIXTURE(ConvCase, "batch norm folds into a convolution") {
  const Attributes grouped = {{"group", int64_t{2}}};
  SUBCASE("without a bias, under the original names") {
    builder.set_origin("conv1");
    const ValueId raw = conv(image);
    builder.set_origin("bn1");
    const ValueId y = batch_norm(raw, 4);
    graph.values[raw].name = "raw";
    graph.values[y].name = "normalised";
    CHECK(rewritten_ops({y}) == "Conv");
    CHECK(node("Conv").name == "conv1");
    CHECK(rewritten.values[node("Conv").outputs[0]].name == "normalised");
  }
  SUBCASE("grouped, with a bias") {
    CHECK(rewritten_ops({batch_norm(op("Conv", {image, weights({6, 2, 3, 1}), weights({6})}, grouped), 6)}) ==
          "Conv");
  }
  SUBCASE("transposed") {
    const ValueId raw = op("ConvTranspose", {image, weights({4, 3, 2, 2}), weights({6})}, grouped);
    CHECK(rewritten_ops({batch_norm(raw, 6)}) == "ConvTranspose");
  }
  SUBCASE("as Sub and Div") {
    CHECK(rewritten_ops({op("Div", {op("Sub", {conv(image), weights({4, 1, 1})}), number(3)})}) == "Conv");
  }
  SUBCASE("with a Shape looking on") {
    const ValueId raw = conv(image);
    const ValueId shape = op("Shape", {raw});
    CHECK(rewritten_ops({shape, batch_norm(raw, 4)}) == "Conv Shape");
  }
}

TEST_CASE_FIXTURE(ConvCase, "what is no batch norm stays out of a convolution") {
  const ValueId raw = conv(image);
  SUBCASE("the raw result is an output") {
    CHECK(rewritten_ops({raw, batch_norm(raw, 4)}) == "Conv Mul Add");
  }
  SUBCASE("along the width") { CHECK(rewritten_ops({op("Mul", {raw, weights({4})})}) == "Conv Mul"); }
  SUBCASE("with another axis") {
    CHECK(rewritten_ops({op("Add", {raw, weights({1, 1, 4, 1, 1})})}) == "Conv Add");
  }
  SUBCASE("subtracted from") { CHECK(rewritten_ops({op("Sub", {weights({4, 1, 1}), raw})}) == "Conv Sub"); }
  SUBCASE("infinite") { CHECK(rewritten_ops({op("Mul", {raw, number(kInfinity)})}) == "Conv Mul"); }
  SUBCASE("divided by zero") { CHECK(rewritten_ops({op("Div", {raw, number(0)})}) == "Conv Div"); }
  SUBCASE("one channel widened") {
    CHECK(rewritten_ops({batch_norm(op("Conv", {image, weights({1, 4, 1, 1})}), 3)}) == "Conv Mul Add");
  }
}

TEST_CASE_FIXTURE(ConvCase, "zeros around the image join a convolution's padding") {
  const Shape around = {0, 0, 1, 0, 0, 0, 2, 3};
  SUBCASE("alone") { CHECK(rewritten_ops({conv(padded(around))}) == "Conv"); }
  SUBCASE("added") {
    CHECK(rewritten_ops({conv(padded(around, number(0)), {{"pads", Shape{1, 2, 0, 1}}})}) == "Conv");
  }
  SUBCASE("not ones") { CHECK(rewritten_ops({conv(padded(around, number(1)))}) == "Pad Conv"); }
  SUBCASE("not a crop") { CHECK(rewritten_ops({conv(padded({0, 0, -1, 0, 0, 0, 1, 1}))}) == "Pad Conv"); }
  SUBCASE("not the batch") { CHECK(rewritten_ops({conv(padded({1, 0, 1, 1, 0, 0, 1, 1}))}) == "Pad Conv"); }
  SUBCASE("not automatic") {
    CHECK(rewritten_ops({conv(padded(around), {{"auto_pad", "SAME_UPPER"}})}) == "Pad Conv");
  }
  SUBCASE("not reflected") {
    CHECK(rewritten_ops({conv(op("Pad", {image, ints(around)}, {{"mode", "reflect"}}))}) == "Pad Conv");
  }
}

TEST_CASE("a convolution keeps its results without the taps that meet only padding") {
  int trimmed = 0;
  for (const int64_t size : {1, 2, 5}) {
    for (const int64_t dilation : {1, 3, 6}) {
      for (const int64_t stride : {1, 2, 4}) {
        for (const int64_t extra : {0, 1, 7}) {
          RewriteCase c;
          const ValueId y = c.op("Conv", {c.input({-2, 3, size, 4}), c.weights({2, 3, 3, 3})},
                                 {{"dilations", Shape{dilation, 1}},
                                  {"strides", Shape{stride, 1}},
                                  {"pads", Shape{dilation + extra, 1, dilation, 1}}});
          REQUIRE(c.rewritten_ops({y}) == "Conv");
          const int64_t taps =
              c.rewritten.values[c.rewritten.nodes[0].inputs[1]].constant->desc.base_sizes[2];
          if (extra == 0 && dilation >= size && stride == 1) CHECK(taps == 1);
          trimmed += taps < 3 ? 1 : 0;
        }
      }
    }
  }
  CHECK(trimmed > 20);
}

TEST_CASE_FIXTURE(RewriteCase, "products of one input merge") {
  const ValueId x = input({-2, -3, 5});
  const auto product = [&](int64_t columns) { return op("MatMul", {x, weights({5, columns})}); };
  SUBCASE("with the biases that there are") {
    const ValueId q = op("Add", {weights({4}), product(4)});
    const ValueId k = product(2);
    const ValueId v = op("Add", {product(3), weights({1, 3})});
    graph.values[v].name = "values";
    CHECK(rewritten_ops({q, k, v}) == "MatMul Add Slice Slice Slice");
    CHECK(rewritten.values[rewritten.outputs[2].value].name == "values");
  }
  SUBCASE("whichever of the matrices are transposed") {
    const auto linear = [&](int64_t columns) {
      return op("MatMul", {x, transpose(weights({columns, 5}), {1, 0})});
    };
    SUBCASE("all") { CHECK(rewritten_ops({linear(70), linear(1), linear(3)}) == "MatMul Slice Slice Slice"); }
    SUBCASE("the first") { CHECK(rewritten_ops({linear(4), product(70)}) == "MatMul Slice Slice"); }
    SUBCASE("the last") { CHECK(rewritten_ops({product(4), linear(70)}) == "MatMul Slice Slice"); }
  }
  SUBCASE("whatever earlier rewrites have removed") {
    ValueId y = x;
    std::string expected;
    for (int layer = 0; layer < 8; ++layer) {
      const ValueId gate = op("Mul", {y, op("Sigmoid", {y})});
      const auto project = [&] { return op("Add", {op("MatMul", {gate, weights({5, 5})}), weights({5})}); };
      y = op("Max", {project(), project()});
      expected += std::string(layer > 0 ? " " : "") + "Silu MatMul Add Slice Slice Max";
    }
    CHECK(rewritten_ops({y}) == expected);
  }
  SUBCASE("without a bias whose product is needed") {
    const ValueId q = product(4);
    CHECK(rewritten_ops({q, op("Add", {q, weights({4})}), product(2)}) == "MatMul Slice Slice Add");
  }
  SUBCASE("without an addend that is no bias") {
    CHECK(rewritten_ops({op("Add", {product(1), weights({3})}), product(2)}) == "MatMul Slice Slice Add");
  }
  SUBCASE("with a Shape looking on") {
    const ValueId k = product(2);
    const ValueId q = product(4);
    CHECK(rewritten_ops({k, op("Shape", {q}), op("Add", {q, weights({4})})}) ==
          "MatMul Add Slice Slice Shape");
  }
  SUBCASE("unless the matrix varies") {
    CHECK(rewritten_ops({product(4), op("MatMul", {x, input({5, 4})})}) == "MatMul MatMul");
  }
  SUBCASE("unless the matrices are a batch") {
    CHECK(rewritten_ops({product(4), op("MatMul", {x, weights({2, 5, 4})})}) == "MatMul MatMul");
  }
}

TEST_CASE_FIXTURE(RewriteCase, "a transposed matrix moves only when it is packed") {
  const ValueId x = input({20, 20});
  const ValueId w = weights({20, 20});
  const auto turned = [&] { return transpose(w, {1, 0}); };
  const std::byte* elements = graph.values[w].constant->data;
  REQUIRE(rewritten_ops({op("MatMul", {x, turned()}), op("Sub", {x, turned()}), op("Mul", {x, w}),
                         op("Max", {x, transpose(turned(), {1, 0})})}) == "MatMul Sub Mul Max");
  const auto operand = [&](std::string_view name) { return rewritten.values[node(name).inputs[1]].constant; };
  CHECK(operand("MatMul")->data == elements);
  CHECK(operand("Max") == operand("Mul"));

  pack_weights(rewritten);
  CHECK(operand("MatMul")->desc.format == Format::kFractalNZ);
  CHECK(operand("Sub")->desc == describe(DType::kF32, {20, 20}));
  CHECK(operand("Mul")->data == elements);
  const std::vector<double> original = to_doubles(to_plain(*graph.values[w].constant));
  std::vector<double> expected(original.size());
  for (size_t i = 0; i < expected.size(); ++i) expected[i] = original[i % 20 * 20 + i / 20];
  CHECK(to_doubles(to_plain(*operand("MatMul"))) == expected);
  CHECK(to_doubles(to_plain(*operand("Sub"))) == expected);
}

TEST_CASE_FIXTURE(RewriteCase, "views of one matrix are packed once for each way that they read it") {
  const ValueId x = input({3, 20});
  const ValueId w = weights({20, 20});
  const auto product = [&](const StoredTensor& view) {
    graph.values.push_back(graph.values[w]);
    graph.values.back().constant = std::make_shared<const StoredTensor>(view);
    builder.output(fmt::format("y{}", graph.outputs.size()),
                   op("MatMul", {x, static_cast<ValueId>(graph.values.size()) - 1}));
  };
  const StoredTensor matrix = *graph.values[w].constant;
  for (const StoredTensor& view : {transposed(matrix), transposed(matrix), matrix}) product(view);
  pack_weights(graph);
  const auto elements = [&](int node) { return graph.values[graph.nodes[node].inputs[1]].constant->data; };
  CHECK(elements(0) == elements(1));
  CHECK(elements(0) != elements(2));
}

}  // namespace
}  // namespace npurt
