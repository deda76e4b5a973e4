// Products with int32 sums, and the other ops of a QDQ model. Their results are exact.
#include <doctest/doctest.h>

#include <string>

#include "backends/byte_case.h"
#include "device/exact_check.h"

namespace npurt {
namespace {

// The device "test" has none of these kernels.
const auto kNeedsKernels = doctest::skip(tested_device() == "test");

struct Layer {
  Shape image;
  Shape filters;
  int64_t groups = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
};

TEST_CASE("integer convolutions with zero points, groups and ragged sizes" * kNeedsKernels) {
  const Layer layers[] = {{{1, 32, 6, 7}, {40, 32, 3, 3}},
                          {{2, 3, 11, 9}, {19, 3, 5, 5}, 1, 2},
                          {{1, 24, 5, 5}, {16, 24, 1, 1}},
                          {{1, 40, 9}, {18, 20, 3}, 2, 1, 2},
                          {{1, 16, 3, 4, 5}, {8, 16, 2, 3, 2}},
                          {{2, 21, 7, 19}, {21, 1, 3, 3}, 21, 2},
                          {{1, 6, 3, 5, 11}, {12, 2, 2, 2, 3}, 3, 1, 2}};
  for (const Layer& layer : layers) {
    for (const DType dtype : {DType::kU8, DType::kI8}) {
      INFO(shape_text(layer.image), " by ", shape_text(layer.filters), " in ",
           std::string(dtype_name(dtype)));
      ByteCase c;
      const size_t axes = layer.image.size() - 2;
      Shape pads(2 * axes, 1);
      pads[0] = 2;
      const Attributes window{{"group", layer.groups},
                              {"pads", pads},
                              {"strides", Shape(axes, layer.stride)},
                              {"dilations", Shape(axes, layer.dilation)}};
      const Shape columns{layer.filters[0]};
      quantized::IntegerOperands operands{c.bytes(layer.image, dtype), c.int8_weights(layer.filters)};
      const ValueId bare = c.integer_conv(operands, window);
      operands.a_zero_point = c.bytes({}, dtype);
      operands.b_zero_point = c.constant(DType::kI8, columns, -128, 127);
      operands.bias = c.constant(DType::kI32, columns, -9999, 9999);
      operands.scale = c.weights(columns);
      check_exactly(c, {bare, c.integer_conv(operands, window)});
    }
  }
}

TEST_CASE("integer matrix products broadcast, and wrap" * kNeedsKernels) {
  const Shape cases[][2] = {{{1, 1040}, {1040, 50}}, {{2, 35, 37}, {37, 9}}, {{2, 1, 5, 20}, {3, 20, 8}}};
  for (const auto& sizes : cases) {
    INFO(shape_text(sizes[0]), " by ", shape_text(sizes[1]));
    ByteCase c;
    const ValueId a = c.bytes(sizes[0]);
    const ValueId wrapped = c.integer_matmul({.a = a,
                                              .b = c.bytes(sizes[1], DType::kI8),
                                              .b_zero_point = c.bytes({}, DType::kI8),
                                              .bias = c.constant(DType::kI32, {}, 0x7ffffff0, 0x7ffffff0)});
    const ValueId scaled = c.integer_matmul({.a = a,
                                             .b = c.int8_weights(sizes[1]),
                                             .scale = c.input({}),
                                             .a_zero_point = c.bytes({}),
                                             .bias = c.weights({sizes[1].back()})});
    check_exactly(c, {wrapped, scaled, c.op("Abs", {scaled})});
  }
}

TEST_CASE("a QDQ block with a residual and pools stays on the device" * kNeedsKernels) {
  for (const DType dtype : {DType::kU8, DType::kI8}) {
    ByteCase c;
    const auto requantized = [&](ValueId x, double scale) {
      return c.dequantized(c.quantized(x, scale, 7, dtype), scale, 7);
    };
    const ValueId stem = c.quantized_conv(c.dequantized(c.bytes({1, 3, 8, 8}, dtype), 0.25, 3), 24, 3);
    const ValueId pooled =
        requantized(c.op("MaxPool", {requantized(c.op("Max", {stem, c.number(0)}), 0.5)},
                         {{"kernel_shape", Shape{3, 3}}, {"strides", Shape{2, 2}}, {"pads", Shape(4, 1)}}),
                    0.5);
    const ValueId inner = requantized(c.op("Min", {c.quantized_conv(pooled, 16), c.number(6)}), 0.25);
    const ValueId sum = c.op("Add", {requantized(c.quantized_conv(inner, 24, 3), 1), pooled});
    const ValueId mean = c.op("ReduceMean", {requantized(sum, 2), c.ints({2, 3})});
    check_exactly(c, {c.quantized(mean, 0.5, 1, dtype)});
  }
}

TEST_CASE("a max pool of bytes gives the lowest where a window has only padding" * kNeedsKernels) {
  for (const DType dtype : {DType::kU8, DType::kI8}) {
    ByteCase c;
    check_exactly(c,
                  {c.op("MaxPool", {c.bytes({2, 11, 2, 9}, dtype)},
                        {{"kernel_shape", Shape{2, 3}}, {"dilations", Shape{3, 1}}, {"pads", Shape(4, 1)}})});
  }
}

}  // namespace
}  // namespace npurt
