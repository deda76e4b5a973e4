// The int8 product, convolution and pool against the reference device. Integer results must be equal to the
// bit.
#include <doctest/doctest.h>

#include "backends/byte_case.h"

namespace npurt {
namespace {

using enum DType;

TEST_CASE("int8 matmul takes every count of rows up to 13, in each form") {
  for (int64_t rows = 1; rows <= 13; ++rows) {
    INFO(rows, " rows");
    ByteCase c;
    const ValueId a = c.bytes({rows, 150 + rows}, rows % 2 == 0 ? kU8 : kI8);
    std::vector<ValueId> results;
    for (const Spread spread : kSpreads)
      results.push_back(c.integer_matmul({a, c.int8_weights({150 + rows, 86 - rows}, spread)}));
    c.check_tuned(results, Accuracy::kExact);
  }
}

TEST_CASE("no 16-bit sum saturates, on either side of each form's limit") {
  // Depths 0, 1, 4 and 5 share a sum in the quickest form.
  for (const Shape& four : {Shape{32, 32, 32, 32},
                            {32, 32, 32, 33},
                            {-32, -32, -32, -32},
                            {-32, -33, -32, -32},
                            {127, -128, 1, 0},
                            {64, 64, 64, 64},
                            {64, 65, 0, 0},
                            {0, 0, -128, -1},
                            {127, 127, 127, 127},
                            {-128, -128, -128, -128}}) {
    INFO(shape_text(four));
    ByteCase c;
    const Tensor b = Tensor::allocate(kI8, {200, 32});
    // A different column, step and half of a step in each panel.
    for (int64_t i = 0; i < 4; ++i) {
      b.as<int8_t>()[(8 + i % 2 + i / 2 * 4) * 32 + 15] = static_cast<int8_t>(four[i]);
      b.as<int8_t>()[(194 + i % 2 + i / 2 * 4) * 32 + 16] = static_cast<int8_t>(four[i]);
    }
    const ValueId w = c.builder.constant(b);
    c.check_tuned({c.integer_matmul({c.input_of(c.levels(kU8, {9, 200}, 255, 255)), w}),
                   c.integer_matmul({c.input_of(c.levels(kU8, {9, 200}, 0, 0)), w})},
                  Accuracy::kExact);
  }
}

TEST_CASE("int8 matmul takes zero points, biases and scales, however many rows, deep or wide") {
  for (const Shape& s : {Shape{1, 1, 1}, Shape{301, 37, 48}, Shape{26, 2411, 35}, Shape{3, 40, 1100}}) {
    for (const DType dtype : {kU8, kI8}) {
      INFO(shape_text(s), " of ", dtype_name(dtype));
      ByteCase c;
      const ValueId a = c.bytes({s[0], s[1]}, dtype);
      const ValueId b = c.int8_weights({s[1], s[2]}, Spread::kOutliers);
      const ValueId zero = c.bytes({}, dtype);
      const ValueId scaled = c.integer_matmul({.a = a,
                                               .b = b,
                                               .scale = c.weights({s[2]}),
                                               .a_zero_point = zero,
                                               .b_zero_point = c.constant(kI8, {}, -128, -128),
                                               .bias = c.weights({s[2]})});
      c.check_tuned(
          {c.integer_matmul({.a = a,
                             .b = b,
                             .a_zero_point = zero,
                             .b_zero_point = c.bytes({s[2]}, kI8),
                             .bias = c.constant(kI32, {s[2]}, -9999, 9999)}),
           c.op("Max", {c.op("Add", {scaled, c.input({s[0], s[2]})}), c.number(0)}),
           c.integer_matmul({.a = a, .b = b, .scale = c.input({}), .bias = c.constant(kI32, {}, 7, 7)})},
          Accuracy::kExact);
    }
  }
}

TEST_CASE("int8 matmul broadcasts batches, and takes weights that are inputs") {
  for (const Shape& batch : {Shape{}, Shape{2, 3}, Shape{2, 1}, Shape{3}, Shape{4, 1, 1}}) {
    INFO(shape_text(batch));
    ByteCase c;
    Shape sizes = batch;
    sizes.insert(sizes.end(), {22, 19});
    c.check_tuned({c.integer_matmul({.a = c.bytes({2, 3, 5, 22}),
                                     .b = c.bytes(sizes, kI8),
                                     .a_zero_point = c.bytes({}),
                                     .b_zero_point = c.bytes({}, kI8)})},
                  Accuracy::kExact);
  }
}

TEST_CASE("the per-token product quantises as the reference does, with zero, NaN and infinite rows") {
  for (const Shape& sizes : {Shape{70}, Shape{2, 4, 67}, Shape{150, 1301}}) {
    INFO(shape_text(sizes));
    ByteCase c;
    const ValueId a = c.input(sizes);
    if (sizes.size() > 1) {
      c.poison(a);
      for (int64_t i = 0; i < sizes.back(); ++i) c.poke(a, sizes.back() + i, 0);
    }
    const ValueId y =
        c.op("QuantMatMul",
             {a, c.int8_weights({sizes.back(), 40}, Spread::kPairs), c.scaled_weights({40}, 1 << 20)},
             {{"activations", std::string("per_token")}});
    c.check_tuned({c.op("Gelu", {y})});
    CHECK(c.kernel_names() == "int8_matmul");
  }
}

TEST_CASE("no segment's 16-bit sum wraps, on either side of its limit") {
  // In each segment, one half of one column is all 64 or all -64. Eight activations of 64 then make 32768.
  constexpr int64_t kColumns = 35;
  for (const Shape& sizes : {Shape{8, 16}, Shape{61, 603}, Shape{149, 1331}}) {
    INFO(shape_text(sizes));
    ByteCase c;
    const int64_t depth = sizes[1];
    const int64_t segments = depth / 16;
    const auto place = [](int64_t segment, int64_t i) {
      return 16 * segment + segment % 2 * 2 + i / 2 * 4 + i % 2;
    };
    const Tensor b = c.levels(kI8, {depth, kColumns}, -9, 9);
    for (int64_t segment = 0; segment < segments; ++segment) {
      for (int64_t i = 0; i < 8; ++i)
        b.as<int8_t>()[place(segment, i) * kColumns + segment * 11 % kColumns] = segment % 3 == 2 ? -64 : 64;
    }
    std::vector<ValueId> results;
    for (const float level : {63.0F, 64.0F, -64.0F, -65.0F, 127.0F}) {
      const Tensor a = from_doubles(kF32, sizes, to_doubles(c.levels(kI8, sizes, -9, 9)));
      for (int64_t row = 0; row < sizes[0]; ++row) {
        const int64_t segment = row * 7 % segments;
        float* x = a.as<float>() + row * depth;
        x[(place(segment, 0) + 18) % depth] = 127;  // So the row's scale is 1.
        for (int64_t i = 0; i < 8; ++i) x[place(segment, i)] = level;
      }
      results.push_back(c.op("QuantMatMul", {c.input_of(a), c.builder.constant(b), c.number(1)},
                             {{"activations", std::string("per_token")}}));
    }
    c.check_tuned(results, Accuracy::kExact);
  }
}

TEST_CASE("the per-token product rotates its rows as the reference does, in blocks of every size") {
  for (const Shape& sizes : {Shape{1}, Shape{3, 255}, Shape{2, 4, 72}, Shape{40, 1408}}) {
    INFO(shape_text(sizes));
    ByteCase c;
    const ValueId a = c.input(sizes);
    if (sizes.size() > 1) c.poison(a);
    c.check_tuned(
        {c.op("QuantMatMul",
              {a, c.int8_weights({sizes.back(), 40}, Spread::kPairs), c.scaled_weights({40}, 1 << 20),
               kNoValue, kNoValue, kNoValue, c.weights({sizes.back()})},
              {{"activations", std::string("per_token")}})});
    CHECK(c.kernel_names() == "int8_matmul");
  }
}

TEST_CASE("the quantised product takes bytes with one scale, or one for each row") {
  for (const Shape& scales : {Shape{}, Shape{2, 9}}) {
    ByteCase c;
    c.check_tuned(
        {c.op("QuantMatMul", {c.bytes({2, 9, 50}), c.int8_weights({50, 21}), c.scaled_weights({21}, 1 << 30),
                              c.constant(kI8, {21}, -9, 9), c.input(scales), c.bytes({})})});
    CHECK(c.kernel_names() == "int8_matmul");
  }
}

TEST_CASE("int8 convolution takes padding, strides, dilation, groups and 1 to 3 dimensions") {
  struct Layer {
    Shape x;
    Shape w;
    Attributes attributes;
  };
  const Layer layers[] = {
      {{2, 32, 13, 12}, {80, 32, 1, 1}, {}},
      {{1, 3, 17, 15}, {20, 3, 7, 7}, {{"pads", Shape{3, 3, 2, 3}}, {"strides", Shape{2, 2}}}},
      {{2, 4, 5, 19}, {9, 4, 2, 2}, {}},
      {{2, 1, 130, 131}, {3, 1, 3, 1}, {{"pads", Shape{4, 0, 0, 1}}, {"strides", Shape{3, 2}}}},
      {{2, 21, 9, 8}, {17, 21, 3, 3}, {{"pads", Shape{2, 0, 1, 2}}, {"dilations", Shape{2, 1}}}},
      {{1, 140, 5, 4}, {16, 140, 3, 3}, {{"auto_pad", std::string("SAME_UPPER")}}},
      {{1, 36, 7, 7}, {48, 12, 3, 1}, {{"group", int64_t{3}}, {"strides", Shape{1, 2}}}},
      {{2, 9, 31}, {5, 9, 4}, {{"pads", Shape{1, 2}}}},
      {{1, 5, 4, 5, 3}, {33, 5, 2, 3, 2}, {{"pads", Shape{1, 1, 0, 0, 1, 1}}}},
  };
  for (const Layer& layer : layers) {
    for (const DType dtype : {kU8, kI8}) {
      INFO(shape_text(layer.x), " of ", dtype_name(dtype), " with ", shape_text(layer.w));
      ByteCase c;
      const ValueId x = c.bytes(layer.x, dtype);
      const ValueId w = c.int8_weights(layer.w, Spread::kOutliers);
      const Shape filters{layer.w[0]};
      c.check_tuned({c.integer_conv({.a = x,
                                     .b = w,
                                     .a_zero_point = c.bytes({}, dtype),
                                     .b_zero_point = c.bytes(filters, kI8),
                                     .bias = c.constant(kI32, filters, -999, 999)},
                                    layer.attributes),
                     c.integer_conv({.a = x, .b = w, .scale = c.weights(filters), .bias = c.weights(filters)},
                                    layer.attributes)},
                    Accuracy::kExact);
    }
  }
}

TEST_CASE("max pools of bytes ignore their padding") {
  for (const DType dtype : {kU8, kI8}) {
    ByteCase c;
    const ValueId x = c.bytes({2, 19, 10, 9}, dtype);
    c.check_tuned({c.op("MaxPool", {x},
                        {{"kernel_shape", Shape{3, 2}},
                         {"pads", Shape{2, 1, 1, 1}},
                         {"strides", Shape{2, 2}},
                         {"ceil_mode", int64_t{1}}}),
                   c.op("MaxPool", {x}, {{"kernel_shape", Shape{2, 2}}, {"dilations", Shape{1, 2}}})},
                  Accuracy::kExact);
  }
}

TEST_CASE("a quantised residual block stays in bytes from its pool to its end") {
  for (const DType dtype : {kU8, kI8}) {
    ByteCase c;
    const double lowest = dtype == kI8 ? -128 : 0;
    const auto rounded = [&](ValueId x, double scale, double zero_point) {
      return c.dequantized(c.quantized(x, scale, lowest + zero_point, dtype), scale, lowest + zero_point);
    };
    const ValueId image = c.dequantized(c.bytes({2, 24, 12, 10}, dtype), 0.125, lowest + 101);
    const ValueId stem = c.op("Max", {c.quantized_conv(image, 32), c.number(0)});
    const ValueId skip = rounded(c.op("MaxPool", {stem}, {{"kernel_shape", Shape{2, 2}}}), 0.125, 0);
    const ValueId inner =
        c.op("Min", {c.op("Max", {c.quantized_conv(skip, 20, 3), c.number(-3)}), c.number(40)});
    const ValueId branch = rounded(c.quantized_conv(rounded(inner, 0.25, 33), 32), 0.5, 131);
    const ValueId block = rounded(c.op("Add", {branch, skip}), 0.25, 77);
    c.check_tuned({rounded(c.op("Add", {block, c.quantized_conv(block, 32)}), 1, 128)}, Accuracy::kExact);
    CHECK(c.kernel_names() == "int8_conv int8_pool int8_conv int8_conv int8_conv");
  }
}

TEST_CASE("a float kernel's result is quantised as bytecode would, at ties, NaN and infinities") {
  for (const DType dtype : {kU8, kI8}) {
    ByteCase c;
    const ValueId x = c.input_of(c.levels(kF32, {1, 16, 6, 6}, -400, 400));
    c.poison(x);
    const auto pooled = [&](int64_t width) {
      return c.op("AveragePool", {x}, {{"kernel_shape", Shape{1, width}}});
    };
    const ValueId sum = c.op("Add", {pooled(2), c.input_of(c.levels(kF32, {1, 16, 6, 5}, -9, 9))});
    c.check_tuned({c.quantized(pooled(1), 2, 3, dtype), c.quantized(sum, 3, 100, dtype),
                   c.dequantized(c.quantized(pooled(4), 1, 1, dtype), 0.3, 1)},
                  Accuracy::kExact);
  }
}

TEST_CASE("activations, residuals and joins behind a quantised layer give the reference's bytes") {
  for (const DType dtype : {kU8, kI8}) {
    for (const bool is_conv : {true, false}) {
      INFO(dtype_name(dtype), is_conv ? " convolution" : " product");
      ByteCase c;
      const double lowest = dtype == kI8 ? -128 : 0;
      const Shape result = is_conv ? Shape{2, 32, 7, 5} : Shape{3, 13, 48};
      const Shape columns = is_conv ? Shape{32, 1, 1} : Shape{48};
      const auto to_bytes = [&](ValueId x, double scale, double zero_point) {
        return c.quantized(x, scale, lowest + zero_point, dtype);
      };
      const auto rounded = [&](ValueId x, double scale, double zero_point) {
        return c.dequantized(to_bytes(x, scale, zero_point), scale, lowest + zero_point);
      };
      const auto layer = [&] {
        const ValueId x = c.dequantized(c.bytes(is_conv ? Shape{2, 20, 7, 5} : Shape{3, 13, 20}, dtype),
                                        0.125, lowest + 120);
        const ValueId y = is_conv ? c.quantized_conv(x, 32)
                                  : c.op("MatMul", {x, c.dequantized(c.int8_weights({20, 48}), 0x1p-9)});
        return rounded(y, 0.125, 117);
      };
      const auto silu = [&](ValueId x) { return c.op("Mul", {x, rounded(c.op("Sigmoid", {x}), 0x1p-8, 0)}); };
      const auto other = [&] { return c.dequantized(c.bytes(result, dtype), 0.0625, lowest + 9); };
      const ValueId x = layer();
      const ValueId slopes = c.constant(kF32, columns, -3, 3);
      const ValueId prelu = c.op("Where", {c.op("Less", {x, c.number(0)}), c.op("Mul", {x, slopes}), x});
      const ValueId sum = to_bytes(c.op("Add", {other(), rounded(silu(layer()), 0.0625, 5)}), 0.1875, 7);
      const ValueId regridded = to_bytes(c.dequantized(sum, 0.1875, lowest + 7), 0.25, 30);
      const ValueId biased = rounded(c.op("Add", {layer(), c.constant(kF32, columns, -9, 9)}), 0.25, 99);
      const ValueId bounded =
          c.op("Min", {c.op("Max", {c.op("Mul", {layer(), other()}), c.number(-7.25)}), c.number(30.5)});
      const ValueId joined =
          c.op("Concat", {c.bytes(result, dtype), sum, regridded}, {{"axis", int64_t{is_conv ? 1 : 2}}});
      c.check_tuned(
          {to_bytes(silu(layer()), 0.0625, 4), to_bytes(prelu, 0.375, 128), joined, sum,
           to_bytes(c.op("Abs", {biased}), 0.125, 0), to_bytes(bounded, 0.375, 60), c.op("Abs", {layer()})},
          Accuracy::kExact);
    }
  }
}

TEST_CASE("only what is linear in the bytes becomes an integer product") {
  const auto ops_with = [](const Shape& x_scales, int64_t w_axis, double zero_point) {
    ByteCase c;
    const ValueId x = c.op("Dequantize", {c.bytes({8, 8}), c.weights(x_scales), c.number(zero_point)});
    const ValueId w =
        c.op("Dequantize", {c.int8_weights({8, 8}), c.scaled_weights({8}, 1 << 26)}, {{"axis", w_axis}});
    return c.rewritten_ops({c.op("MatMul", {x, w})});
  };
  CHECK(ops_with({}, 1, 3) == "QuantMatMul");
  CHECK(ops_with({8}, 1, 3) == "Dequantize QuantMatMul");
  CHECK(ops_with({}, 0, 3) == "Dequantize MatMul");
  CHECK(ops_with({}, 1, 3.5) == "Dequantize QuantMatMul");
  CHECK(ops_with({}, 1, -1) == "Dequantize QuantMatMul");
}

}  // namespace
}  // namespace npurt
