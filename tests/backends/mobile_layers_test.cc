// What small networks on NHWC images ask of the convolutions, against the reference device.
#include <doctest/doctest.h>

#include "backends/byte_case.h"

namespace npurt {
namespace {

ValueId conv_of(ByteCase& c, ValueId x, int64_t filters, int64_t side, Attributes attributes = {}) {
  const int64_t groups = attributes.find("group") != nullptr ? attributes.integer("group") : 1;
  const int64_t depth = c.graph.dims(x)[1].constant() / groups;
  return c.op("Conv",
              {x, c.scaled_weights({filters, depth, side, side}, depth * side * side), c.weights({filters})},
              std::move(attributes));
}

ValueId depthwise_of(ByteCase& c, ValueId x, int64_t side, int64_t stride, Shape pads) {
  const int64_t channels = c.graph.dims(x)[1].constant();
  return conv_of(c, x, channels, side,
                 {{"group", channels}, {"pads", std::move(pads)}, {"strides", Shape{stride, stride}}});
}

TEST_CASE("a depthwise convolution feeds a pointwise one band by band") {
  struct Pair {
    Shape image;
    int64_t side;
    int64_t stride;
    int64_t filters;
  };
  for (const Pair& pair : std::vector<Pair>{{{1, 8, 61, 47}, 3, 1, 8},
                                            {{3, 24, 23, 30}, 5, 2, 37},
                                            {{1, 130, 9, 7}, 3, 1, 150},
                                            {{1, 19, 7, 1350}, 7, 1, 16},
                                            {{2, 33, 40, 2}, 3, 1, 20}}) {
    for (const bool is_clamped : {true, false}) {
      INFO(shape_text(pair.image), " under ", pair.side);
      ByteCase c;
      const ValueId x = c.input(pair.image);
      if (is_clamped) c.poison(x);
      const ValueId mixed = depthwise_of(c, x, pair.side, pair.stride, Shape(4, pair.side / 2));
      const ValueId active = is_clamped
                                 ? c.op("Max", {mixed, c.number(0)})
                                 : c.op("Silu", {c.op("Mul", {mixed, c.weights({pair.image[1], 1, 1})})});
      const ValueId y = conv_of(c, active, pair.filters, 1);
      c.check_tuned({pair.filters == pair.image[1] ? c.op("Add", {y, x}) : y});
      CHECK(c.kernel_names().starts_with("depthwise+conv"));
    }
  }
}

TEST_CASE("depthwise convolution takes short rows, and blocks that are half full") {
  for (int64_t width = 1; width <= 13; ++width) {
    for (const int64_t side : {3, 5}) {
      INFO(width, " under ", side);
      ByteCase c;
      const ValueId x = c.input({1, 16 + width, 4, width});
      c.poison(x);
      c.check_tuned({depthwise_of(c, x, side, 1, Shape(4, side / 2)),
                     depthwise_of(c, x, side, 2, Shape(4, side / 2)),
                     depthwise_of(c, x, side, 2, {0, side / 2, 1, side / 2})});
    }
  }
}

TEST_CASE("a last layer of one or two filters takes half a block of channels") {
  for (const int64_t channels : {5, 8}) {
    ByteCase c;
    const ValueId x = conv_of(c, c.input({2, 3, 9, 21}), channels, 1);
    c.check_tuned({conv_of(c, x, channels / 4, 3, {{"pads", Shape(4, 1)}})});
    CHECK(c.kernel_names().starts_with("conv few_filter_conv"));
  }
}

TEST_CASE("a pad of whole blocks of channels leaves the residual addition to the convolution") {
  ByteCase c;
  const ValueId x = conv_of(c, c.input({2, 3, 6, 8}), 16, 1);
  const Shape two{2, 2};
  const ValueId y = conv_of(c, x, 48, 2, {{"strides", two}});
  const ValueId pooled = c.op("MaxPool", {x}, {{"kernel_shape", two}, {"strides", two}});
  c.check_tuned({c.op("Add", {y, c.op("Pad", {pooled, c.ints({0, 0, 0, 0, 0, 32, 0, 0})})})});
  CHECK(c.kernel_names().find("pick_channels") == std::string::npos);
}

TEST_CASE("a first layer of bytes reads its pixels where they lie") {
  for (const int64_t channels : {1, 2, 3, 4}) {
    for (const Shape& image : std::vector<Shape>{{2, 5, 3}, {1, 67, 70}}) {
      INFO(shape_text(image), " of ", channels);
      ByteCase c;
      const DType dtype = image[0] == 1 ? DType::kI8 : DType::kU8;
      const ValueId pixels = c.bytes({image[0], image[1], image[2], channels}, dtype);
      const ValueId x = c.transpose(pixels, {0, 3, 1, 2});
      const auto layer = [&](const Attributes& attributes) {
        const ValueId sums = c.integer_conv({.a = x,
                                             .b = c.int8_weights({16, channels, 3, 3}),
                                             .a_zero_point = c.builder.scalar(dtype, 9),
                                             .b_zero_point = c.builder.scalar(DType::kI8, -5)},
                                            attributes);
        return c.transpose(sums, {0, 2, 3, 1});
      };
      c.check_tuned({layer({}), layer({{"pads", Shape{0, 1, 2, 1}}, {"strides", Shape{2, 2}}})},
                    Accuracy::kExact);
      for (const KernelReport& kernel : c.kernels()) CHECK(kernel.kernel == "int8_conv");
    }
  }
}

}  // namespace
}  // namespace npurt
