// What the rules of the neural-network ops prove and refuse, and the parts of their meaning that no ONNX
// model reaches.
#include <doctest/doctest.h>

#include <cmath>
#include <limits>

#include "formats/element.h"
#include "formats/refusal.h"
#include "graph/builder.h"
#include "graph/evaluate.h"
#include "graph/ops/nn/window.h"

namespace npurt {
namespace {

constexpr int64_t kOpen = -1;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

struct Proof {
  ValueId input(const Shape& sizes, DType dtype = DType::kF32) {
    std::vector<DeclaredDim> dims;
    for (const int64_t size : sizes) dims.push_back({size});
    return builder.input("x", dtype, dims);
  }
  Dims infer(std::string_view op, std::vector<ValueId> inputs, Attributes attributes = {}) {
    return graph.dims(builder.add(op, std::move(inputs), std::move(attributes)));
  }

  Graph graph;
  ShapeEnv env{ShapeEnv::Mode::kProve};
  GraphBuilder builder{graph, env};
};

void check_rule_refuses(const std::string& reason, std::string_view op, const std::vector<Shape>& operands,
                        const Attributes& attributes = {}) {
  Proof proof;
  std::vector<ValueId> inputs;
  for (const Shape& sizes : operands) inputs.push_back(proof.input(sizes));
  check_refused(reason, [&] { proof.builder.add_multi(op, inputs, attributes, find_op(op)->outputs); });
}

Tensor run(std::string_view op, const std::vector<Tensor>& inputs, Attributes attributes = {}) {
  return evaluate_node({.op = find_op(op), .outputs = {0}, .attributes = std::move(attributes)}, inputs)[0];
}

Tensor doubles(Shape sizes, const std::vector<double>& values) {
  return from_doubles(DType::kF64, std::move(sizes), values);
}

// Counts the windows one by one, as ONNX words it.
int64_t count_windows(int64_t padded, int64_t trailing_pad, int64_t extent, int64_t stride, bool ceil_mode) {
  int64_t count = 0;
  for (int64_t start = 0;; start += stride, ++count) {
    const bool exists = ceil_mode ? start - stride + extent < padded && start < padded - trailing_pad
                                  : start + extent <= padded;
    if (!exists) return count;
  }
}

TEST_CASE("a pool's size is one formula for every image that holds a window") {
  for (int setting = 0; setting < 2 * 3 * 3 * 3 * 2; ++setting) {
    const int64_t ceil_mode = setting % 2;
    const int64_t stride = setting / 2 % 3 + 1;
    const Shape pads{setting / 6 % 3, setting / 18 % 3};
    const int64_t dilation = setting / 54 + 1;
    Proof proof;
    const ValueId five_or_more = proof.builder.add(
        "Concat", {proof.input({1, 1, kOpen}), proof.input({1, 1, 4})}, {{"axis", int64_t{2}}});
    const Dim size = proof.infer("MaxPool", {five_or_more},
                                 {{"ceil_mode", ceil_mode},
                                  {"dilations", Shape{dilation}},
                                  {"kernel_shape", Shape{3}},
                                  {"pads", pads},
                                  {"strides", Shape{stride}}})[2];
    for (int64_t image = 5; image < 12; ++image) {
      CHECK(size.evaluate(Shape{image - 4}) ==
            count_windows(image + pads[0] + pads[1], pads[1], 2 * dilation + 1, stride, ceil_mode != 0));
    }
  }
}

TEST_CASE("SAME padding is symbolic and never negative") {
  for (const int64_t kernel : {1, 2, 5}) {
    Proof proof;
    proof.infer("Conv", {proof.input({1, 1, kOpen}), proof.input({1, 1, kernel})},
                {{"auto_pad", "SAME_LOWER"}, {"strides", Shape{4}}});
    for (int64_t image = 1; image < 10; ++image) {
      const Window window = read_window(proof.graph.nodes.back().parameters, Shape{image});
      const int64_t total = std::max<int64_t>((image - 1) / 4 * 4 + kernel - image, 0);
      CHECK(window.pads_begin == Shape{total - total / 2});
      CHECK(window.pads_end == Shape{total / 2});
    }
  }
}

TEST_CASE_FIXTURE(Proof, "a weight gives the rank and the channels of an input that has no rank") {
  const ValueId x = builder.input("x", DType::kF32, std::nullopt);
  const Dims conv = infer("Conv", {x, input({6, 2, 3, 3})}, {{"group", int64_t{2}}});
  CHECK((conv.size() == 4 && conv[1] == 6));
  const Dims transposed = infer("ConvTranspose", {x, input({6, 2, 3})}, {{"group", int64_t{2}}});
  CHECK((transposed.size() == 3 && transposed[1] == 4));
}

TEST_CASE_FIXTURE(Proof, "Resize by whole numbers and halves keeps sizes symbolic") {
  const ValueId x = input({kOpen, kOpen});
  const Dims sizes = graph.dims(x);
  const ValueId scales = builder.constant(from_doubles(DType::kF32, {2}, {3, 0.5}));
  CHECK(infer("Resize", {x, kNoValue, scales}) == Dims{sizes[0] * 3, floor_div(sizes[1], 2)});
}

TEST_CASE("rules refuse operands that their references could not read") {
  const Shape image{1, 4, 5, 5};
  const Shape weight{6, 4, 3, 3};
  check_rule_refuses("do not match", "MatMul", {{2, 3}, {4, 2}});
  check_rule_refuses("scalar", "MatMul", {{}, {1}});
  check_rule_refuses("do not broadcast", "MatMul", {{2, 1, 1}, {3, 1, 1}});
  check_rule_refuses("the input must be [1,8,5,5]", "Conv", {image, weight}, {{"group", int64_t{2}}});
  check_rule_refuses("0 groups", "Conv", {image, weight}, {{"group", int64_t{0}}});
  check_rule_refuses("the bias must be [6]", "Conv", {image, weight, {4}});
  check_rule_refuses("must have rank 4", "Conv", {{1, 4, 5}, weight});
  check_rule_refuses("kernel_shape", "Conv", {image, weight}, {{"kernel_shape", Shape{2, 2}}});
  check_rule_refuses("strides", "Conv", {image, weight}, {{"strides", Shape{0, 1}}});
  check_rule_refuses("pads", "Conv", {image, weight}, {{"pads", Shape{1, 1}}});
  check_rule_refuses("larger than the padded input", "Conv", {image, weight}, {{"dilations", Shape{3, 1}}});
  check_rule_refuses("the input must be [1,6,5,5]", "ConvTranspose", {image, weight});
  check_rule_refuses("the offsets must be [1,18,3,3]", "DeformConv", {image, weight, {6}, image});
  check_rule_refuses("spatial axis", "MaxPool", {image});
  check_rule_refuses("out of range", "Softmax", {image}, {{"axis", int64_t{4}}});
  check_rule_refuses("either scales or sizes", "Resize", {image});
  check_rule_refuses("must divide", "Attention", {image, {1, 3, 5, 5}, {1, 3, 5, 5}});
  check_rule_refuses("head size", "Attention", {image, {1, 4, 5, 6}, image});
  check_rule_refuses("differ in length", "Attention", {image, image, {1, 4, 6, 5}});
  check_rule_refuses("the projected input must be [2,1,12]", "Lstm", {{2, 1, 9}, {12, 3}});
  check_rule_refuses("the initial state", "Gru", {{2, 1, 9}, {9, 3}, {2, 3}});
  check_rule_refuses("the grid must be [1,5,5,2]", "GridSample", {image, {1, 5, 5, 3}});
  check_rule_refuses("the regions", "MaxRoiPool", {image, {2, 4}}, {{"pooled_shape", Shape{1, 1}}});
  check_rule_refuses("the boxes", "NonMaxSuppression", {{1, 4, 4}, {1, 2, 5}});
  check_rule_refuses("the last axis", "DFT", {{1, 8, 3}});
  check_rule_refuses("square", "Det", {{2, 3}});
}

TEST_CASE_FIXTURE(Proof, "a convolution of mixed dtypes names both") {
  check_refused("input 0 is float32, but input 1 is float16", [&] {
    infer("Conv", {input({1, 1, 3}), input({1, 1, 1}, DType::kF16)});
  });
}

TEST_CASE("MaxPool propagates NaN, and padding is no candidate") {
  const std::vector<double> y = to_doubles(run("MaxPool", {doubles({1, 1, 4}, {-3, NAN, -1, -2})},
                                               {{"kernel_shape", Shape{2}}, {"pads", Shape{1, 1}}}));
  CHECK((y[0] == -3 && std::isnan(y[1]) && std::isnan(y[2]) && y[3] == -1 && y[4] == -2));
}

TEST_CASE("Attention's mask may widen the scores") {
  const Tensor zero = doubles({1, 1, 1, 1}, {0});
  const Tensor values = doubles({1, 1, 2, 1}, {10, 20});
  const Tensor mask = doubles({2, 1, 2, 2}, {0, 0, 0, -kInfinity, -kInfinity, 0, -kInfinity, -kInfinity});
  const Tensor y = run("Attention", {zero, zero, values, mask}, {{"zero_empty_rows", int64_t{1}}});
  CHECK(y.shape == Shape{2, 1, 2, 1});
  CHECK(to_doubles(y) == std::vector<double>{15, 10, 20, 0});
  CHECK(std::isnan(to_doubles(run("Attention", {zero, zero, values, mask}))[3]));
}

TEST_CASE("a causal offset moves the diagonal either way") {
  const Tensor zeros = doubles({1, 1, 2, 1}, {0, 0});
  const auto attend = [&](int64_t offset) {
    return to_doubles(
        run("Attention", {zeros, zeros, doubles({1, 1, 2, 1}, {10, 20})},
            {{"causal", int64_t{1}}, {"causal_offset", offset}, {"zero_empty_rows", int64_t{1}}}));
  };
  CHECK(attend(-1) == std::vector<double>{0, 10});
  CHECK(attend(0) == std::vector<double>{10, 15});
  CHECK(attend(1) == std::vector<double>{15, 15});
}

}  // namespace
}  // namespace npurt
