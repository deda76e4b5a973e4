// The quick ways to int8 sums, at the limits that keep them exact: outliers' splitting, and Winograd.
#include <doctest/doctest.h>

#include "backends/byte_case.h"

namespace npurt {
namespace {

// Bytes within `spread` of their zero point, but for runs of `large` around every `gap`-th.
Tensor with_outliers(ByteCase& c, DType dtype, const Shape& sizes, int zero, int spread, int large,
                     int64_t gap) {
  const Tensor x = c.levels(DType::kU8, sizes, std::max(zero - spread, 0), zero + spread);
  const int64_t inner = element_count(std::span(sizes).subspan(2));
  for (int64_t i = 0; i < x.count(); i += gap) {
    // A run goes along the channels.
    for (int64_t k = 0; k <= i / gap % 8 && i + k * inner < x.count(); ++k)
      x.as<uint8_t>()[i + k * inner] = large;
  }
  std::vector<int64_t> numbers(x.as<uint8_t>(), x.as<uint8_t>() + x.count());
  for (int64_t& number : numbers) number -= dtype == DType::kI8 ? 128 : 0;
  return from_ints(dtype, sizes, numbers);
}

// Of the full range. The first filters are all -128, and all 127.
ValueId extreme_filters(ByteCase& c, const Shape& sizes) {
  const Tensor w = c.levels(DType::kI8, sizes, -128, 127);
  const int64_t each = w.count() / sizes[0];
  std::fill_n(w.as<int8_t>(), each, -128);
  std::fill_n(w.as<int8_t>() + each, each, 127);
  return c.builder.constant(w);
}

ValueId zero_point_of(ByteCase& c, DType dtype, int zero) {
  return c.builder.scalar(dtype, zero - (dtype == DType::kI8 ? 128 : 0));
}

TEST_CASE("large activations do not saturate the quick forms, on either side of each limit") {
  struct Levels {
    int zero;
    int spread;
    std::vector<int> large;
  };
  // For sums of four and of two, from 0 and around the zero point.
  const Levels all_levels[] = {{0, 64, {65, 128, 129, 255}}, {50, 78, {129, 255}},
                               {64, 63, {0, 128, 129, 255}}, {192, 63, {0, 127, 128}},
                               {130, 63, {0, 65, 195, 255}}, {64, 31, {0, 96, 97, 255}},
                               {192, 31, {0, 159, 160}}};
  for (const Levels& levels : all_levels) {
    INFO("zero point ", levels.zero);
    ByteCase c;
    std::vector<ValueId> results;
    for (const int large : levels.large) {
      const DType dtype = large % 2 == 0 ? DType::kU8 : DType::kI8;
      const int64_t channels = 37 + large % 16;
      const Tensor x = with_outliers(c, dtype, {2, channels, 5, 7}, levels.zero, levels.spread, large, 211);
      results.push_back(c.integer_conv({.a = c.input_of(x),
                                        .b = extreme_filters(c, {83, channels, 1, 1}),
                                        .a_zero_point = zero_point_of(c, dtype, levels.zero),
                                        .bias = c.constant(DType::kI32, {83}, -999, 999)},
                                       {}));
    }
    c.check_tuned(results, Accuracy::kExact);
  }
}

TEST_CASE("the limits on activations follow the largest weights that each depth meets") {
  for (const int zero : {0, 40, 100, 150}) {
    INFO("zero point ", zero);
    ByteCase c;
    // Some columns hold each depth's largest magnitude, with either sign, and the rows bring every level to
    // them.
    constexpr int64_t kDepth = 94;
    constexpr int64_t kColumns = 300;
    const Tensor b = c.levels(DType::kI8, {kDepth, kColumns}, -9, 9);
    for (int64_t k = 0; k < kDepth; ++k) {
      for (int64_t column = k / 8; column < kColumns; column += 15)
        b.as<int8_t>()[k * kColumns + column] =
            static_cast<int8_t>((65 + (k / 8 * 17 + column / 128 * 29) % 63) * (column % 2 * 2 - 1));
    }
    const Tensor a = c.levels(DType::kU8, {768, kDepth}, zero, zero + 9);
    for (int64_t row = 0; row < 768; ++row)
      std::fill_n(a.as<uint8_t>() + row * kDepth + row % 11 * 8, Shape{1, 2, 6}[row % 3], row / 3);
    c.check_tuned({c.integer_matmul({.a = c.input_of(a),
                                     .b = c.builder.constant(b),
                                     .a_zero_point = zero_point_of(c, DType::kU8, zero)})},
                  Accuracy::kExact);
  }
}

TEST_CASE("rows are split for taps, groups, several blocks of the depth, and products") {
  for (const int zero : {3, 120}) {
    INFO("zero point ", zero);
    ByteCase c;
    const auto operands = [&](const Shape& x, ValueId w, int64_t gap) -> quantized::IntegerOperands {
      return {.a = c.input_of(with_outliers(c, DType::kU8, x, zero, 30, 255, gap)),
              .b = w,
              .a_zero_point = zero_point_of(c, DType::kU8, zero)};
    };
    quantized::IntegerOperands asymmetric = operands({2, 40, 19}, extreme_filters(c, {96, 20, 3}), 307);
    asymmetric.b_zero_point = c.bytes({96}, DType::kI8);
    // The last block of the depth has too many outliers to be split.
    const auto deep_asymmetric = [&](int64_t depth) {
      quantized::IntegerOperands deep = operands({11, depth}, c.int8_weights({depth, 90}), 257);
      for (int64_t i = 0; i < 11 * 300; ++i)
        c.inputs.back().as<uint8_t>()[(i / 300 + 1) * depth - 1 - i % 300] = 255;
      deep.b_zero_point = c.bytes({90}, DType::kI8);
      return c.integer_matmul(deep);
    };
    c.check_tuned(
        {c.integer_conv(operands({1, 24, 9, 12}, extreme_filters(c, {48, 24, 3, 3}), 301),
                        {{"strides", Shape{2, 2}}, {"pads", Shape{1, 1, 1, 1}}}),
         c.integer_conv(operands({1, 150, 9, 7}, extreme_filters(c, {64, 150, 3, 3}), 409),
                        {{"strides", Shape{2, 1}}}),
         deep_asymmetric(1204), deep_asymmetric(1202), c.integer_conv(asymmetric, {{"group", int64_t{2}}}),
         c.integer_matmul(operands({151, 70}, c.int8_weights({70, 150}), 257)),
         c.integer_matmul(operands({9, 1203}, c.int8_weights({1203, 70}), 257)),
         c.integer_matmul(operands({10, 2403}, c.int8_weights({2403, 130}), 257)),
         c.integer_matmul(operands({30, 64}, c.int8_weights({64, 70}), 9))},
        Accuracy::kExact);
  }
}

TEST_CASE("int8 Winograd gives the direct sums, at any size and padding") {
  struct Layer {
    Shape x;
    int64_t filters;
    Shape pads;
  };
  const Layer layers[] = {{{2, 21, 14, 15}, 35, {1, 1, 1, 1}},
                          {{1, 16, 37, 34}, 16, {0, 0, 0, 0}},
                          {{1, 18, 6, 243}, 17, {0, 2, 1, 0}},
                          {{1, 16, 10, 9}, 32, {7, 8, 7, 9}},
                          {{1, 131, 11, 12}, 20, {1, 1, 1, 1}}};
  DType dtype = DType::kU8;
  for (const Layer& layer : layers) {
    INFO(shape_text(layer.x));
    ByteCase c;
    quantized::IntegerOperands operands{.a = c.bytes(layer.x, dtype),
                                        .b = c.int8_weights({layer.filters, layer.x[1], 3, 3}),
                                        .a_zero_point = c.bytes({}, dtype),
                                        .bias = c.constant(DType::kI32, {layer.filters}, -999, 999)};
    const ValueId sums = c.integer_conv(operands, {{"pads", layer.pads}});
    operands.scale = c.number(0x1p-12);
    c.check_tuned({sums, c.quantized(c.integer_conv(operands, {{"pads", layer.pads}}), 1, 100, dtype)},
                  Accuracy::kExact);
    dtype = dtype == DType::kU8 ? DType::kI8 : DType::kU8;
  }
}

TEST_CASE("int8 Winograd holds the largest sums and transforms") {
  ByteCase c;
  const Shape sizes{1, 224, 12, 12};
  const ValueId w = extreme_filters(c, {16, sizes[1], 3, 3});
  // These signs are those of the window's largest transform.
  const Tensor checkered = Tensor::allocate(DType::kU8, sizes);
  for (int64_t i = 0; i < checkered.count(); ++i)
    checkered.as<uint8_t>()[i] = (i % 4 < 2) == (i / 12 % 4 < 2) ? 255 : 0;
  std::vector<ValueId> results;
  for (const Tensor& x :
       {c.levels(DType::kU8, sizes, 255, 255), c.levels(DType::kU8, sizes, 0, 0), checkered}) {
    const int zero = 255 - x.as<uint8_t>()[0];
    results.push_back(
        c.integer_conv({.a = c.input_of(x), .b = w, .a_zero_point = zero_point_of(c, DType::kU8, zero)},
                       {{"pads", Shape{0, 0, 2, 2}}}));
  }
  c.check_tuned(results, Accuracy::kExact);
}

}  // namespace
}  // namespace npurt
