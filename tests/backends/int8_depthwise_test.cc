// The int8 depthwise convolution, and the ops that stay in bytes around it, against the reference device.
#include <doctest/doctest.h>

#include <algorithm>

#include "backends/byte_case.h"

namespace npurt {
namespace {

struct DepthwiseLayer {
  Shape x;
  Shape kernel;
  Attributes attributes;
};

// Once with raw sums and every zero point, and once with scales and through to bytes.
void check_int8_depthwise(DepthwiseLayer layer, DType dtype) {
  INFO(shape_text(layer.x), " of ", dtype_name(dtype), " under ", shape_text(layer.kernel));
  const Shape channels{layer.x[1]};
  Shape sizes{layer.x[1], 1};
  sizes.insert(sizes.end(), layer.kernel.begin(), layer.kernel.end());
  layer.attributes.set("group", layer.x[1]);
  ByteCase c;
  const ValueId x = c.bytes(layer.x, dtype);
  const ValueId w = c.int8_weights(sizes);
  const ValueId scaled = c.integer_conv(
      {.a = x, .b = w, .scale = c.scaled_weights(channels, 1 << 14), .bias = c.weights(channels)},
      layer.attributes);
  c.check_tuned({c.integer_conv({.a = x,
                                 .b = w,
                                 .a_zero_point = c.bytes({}, dtype),
                                 .b_zero_point = c.bytes(channels, DType::kI8),
                                 .bias = c.constant(DType::kI32, channels, -999, 999)},
                                layer.attributes),
                 c.quantized(scaled, 1, 100, dtype)},
                Accuracy::kExact);
}

TEST_CASE("int8 depthwise convolution takes the usual windows on rows of every length") {
  for (int64_t width = 1; width <= 16; ++width) {
    for (const int64_t taps : {3, 5}) {
      for (const int64_t stride : {1, 2}) {
        check_int8_depthwise(
            {{1, 19, 6, width}, {taps, taps}, {{"pads", Shape(4, taps / 2)}, {"strides", Shape(2, stride)}}},
            width % 3 == 0 ? DType::kI8 : DType::kU8);
      }
    }
  }
}

TEST_CASE("int8 depthwise convolution takes any window, in bands, strips and one dimension") {
  const DepthwiseLayer layers[] = {
      {{2, 32, 70, 41}, {3, 3}, {{"pads", Shape{1, 1, 1, 1}}}},
      {{1, 2, 67, 30}, {5, 5}, {{"auto_pad", std::string("SAME_UPPER")}, {"strides", Shape{2, 2}}}},
      {{1, 17, 35, 271}, {3, 4}, {{"pads", Shape{0, 3, 2, 0}}}},
      {{1, 5, 23, 29}, {2, 7}, {{"strides", Shape{4, 3}}, {"pads", Shape{1, 0, 0, 5}}}},
      {{2, 5, 40, 17},
       {3, 3},
       {{"dilations", Shape{3, 2}}, {"strides", Shape{1, 4}}, {"pads", Shape{3, 2, 3, 2}}}},
      {{1, 16, 9, 9}, {3, 3}, {{"dilations", Shape{12, 12}}, {"pads", Shape{12, 12, 12, 12}}}},
      {{1, 3, 2, 3}, {2, 2}, {{"pads", Shape{70, 9, 60, 8}}}},
      {{3, 33, 4, 5}, {1, 1}, {}},
      {{1, 20, 7, 7}, {7, 7}, {}},
      {{2, 24, 300}, {31}, {{"pads", Shape{30, 0}}}},
      {{1, 7, 50}, {4}, {{"strides", Shape{2}}, {"dilations", Shape{3}}}},
  };
  for (const DepthwiseLayer& layer : layers) {
    for (const DType dtype : {DType::kU8, DType::kI8}) check_int8_depthwise(layer, dtype);
  }
}

// With scales that are powers of two, so that every order of its sums gives the same.
ValueId depthwise_of_floats(ByteCase& c, ValueId x, Attributes attributes) {
  const int64_t channels = c.graph.dims(x)[1].constant();
  attributes.set("group", channels);
  return c.op("Conv", {x, c.dequantized(c.int8_weights({channels, 1, 3, 3}), 0x1p-8)}, attributes);
}

TEST_CASE("a quantized inverted residual stays in bytes, and takes in its explicit padding") {
  for (const DType dtype : {DType::kU8, DType::kI8}) {
    ByteCase c;
    const auto rounded = [&](ValueId x, double scale, double zero_point) {
      return c.dequantized(c.quantized(x, scale, zero_point, dtype), scale, zero_point);
    };
    const ValueId wide =
        rounded(c.quantized_conv(c.dequantized(c.bytes({2, 8, 10, 12}, dtype), 0.125, 9), 40), 0.25, 70);
    const ValueId padded = rounded(c.op("Pad", {wide, c.ints({0, 0, 0, 1, 0, 0, 1, 2})}), 0.25, 70);
    const ValueId mixed = rounded(depthwise_of_floats(c, padded, {{"strides", Shape{2, 2}}}), 0.5, 31);
    c.check_tuned({c.quantized(c.quantized_conv(mixed, 16), 0.5, 100, dtype)}, Accuracy::kExact);
    CHECK(c.kernel_names() == "int8_conv int8_depthwise int8_conv");
  }
}

TEST_CASE("padding joins a convolution of bytes only where it is the zero point") {
  const auto ops_with = [](double fill, bool weights_are_bytes) {
    ByteCase c;
    const ValueId padded = c.op(
        "Pad", {c.bytes({1, 4, 5, 5}), c.ints({0, 0, 1, 0, 0, 0, 1, 2}), c.builder.scalar(DType::kU8, fill)});
    const ValueId x = c.dequantized(padded, 0.5, 7);
    return c.rewritten_ops(
        {weights_are_bytes ? depthwise_of_floats(c, x, {}) : c.op("Conv", {x, c.weights({2, 4, 3, 3})})});
  };
  CHECK(ops_with(7, true) == "QuantConv");
  CHECK(ops_with(0, true) == "Pad QuantConv");
  CHECK(ops_with(7, false) == "Dequantize Conv");
  CHECK(ops_with(0, false) == "Pad Dequantize Conv");
}

TEST_CASE("a bias of whole steps starts the integer sums, and any other follows their scale") {
  const auto dtype_for = [](double bias_scale) {
    ByteCase c;
    const ValueId bias = c.dequantized(c.constant(DType::kI32, {4}, 1, 9999), bias_scale);
    c.rewritten_ops({c.op("Conv", {c.dequantized(c.bytes({1, 4, 5, 5}), 0.03, 7),
                                   c.dequantized(c.int8_weights({4, 4, 3, 3}), 0.007), bias})});
    return c.rewritten.dtype(c.node("QuantConv").inputs[quantized::kBias]);
  };
  CHECK(dtype_for(0.03 * 0.007) == DType::kI32);
  CHECK(dtype_for(0.0001) == DType::kF32);
  CHECK(dtype_for(0.03 * 0.007 * 0x1p31) == DType::kF32);
}

TEST_CASE("bytes are joined, shuffled and split at any channel without leaving their blocks") {
  for (const DType dtype : {DType::kU8, DType::kI8}) {
    ByteCase c;
    const auto rounded = [&](ValueId x, double scale) {
      return c.dequantized(c.quantized(x, scale, 60, dtype), scale, 60);
    };
    const ValueId x = c.dequantized(c.bytes({2, 16, 23, 23}, dtype), 0.125, 9);
    const ValueId joined = rounded(
        c.op("Concat", {rounded(c.quantized_conv(x, 21), 0.25), rounded(c.quantized_conv(x, 37), 0.5)},
             {{"axis", int64_t{1}}}),
        0.5);
    const ValueId shuffled =
        c.reshape(c.transpose(c.reshape(joined, {2, 2, 29, 23, 23}), {0, 2, 1, 3, 4}), {2, 58, 23, 23});
    const ValueId part = c.op("Slice", {shuffled, c.ints({7}), c.ints({50}), c.ints({1})});
    c.check_tuned({c.quantized_conv(part, 16)}, Accuracy::kExact);
    CHECK(c.kernel_names() == "int8_conv int8_conv int8_pick_channels int8_conv");
  }
}

TEST_CASE("groups of half a panel run in pairs, and an odd one alone") {
  for (const Shape& layer : {Shape{2, 8, 8}, {7, 8, 8}, {4, 24, 2}, {3, 8, 6}}) {
    INFO(shape_text(layer));
    const Shape filters{layer[0] * layer[1]};
    ByteCase c;
    const ValueId x = c.dequantized(c.bytes({2, layer[0] * layer[2], 6, 5}), 0.125, 90);
    const ValueId w = c.op("Dequantize",
                           {c.int8_weights({filters[0], layer[2], 3, 3}), c.number(0x1p-9),
                            c.constant(DType::kI8, filters, -9, 9)},
                           {{"axis", int64_t{0}}});
    const ValueId bias = c.dequantized(c.constant(DType::kI8, filters, -99, 99), 0.25);
    const ValueId y = c.op("Conv", {x, w, bias}, {{"group", layer[0]}, {"pads", Shape(4, 1)}});
    c.check_tuned({c.quantized(y, 0.25, 128, DType::kU8)}, Accuracy::kExact);
    CHECK(c.kernel_names().find(layer[0] % 2 == 0 ? "int8_conv" : "int8_conv int8_conv") !=
          std::string::npos);
  }
}

TEST_CASE("a squeeze-and-excitation stores its image in bytes, and scales only its gate") {
  ByteCase c;
  const auto rounded = [&](ValueId x, double scale, double zero_point) {
    return c.dequantized(c.quantized(x, scale, zero_point, DType::kU8), scale, zero_point);
  };
  const ValueId image =
      rounded(depthwise_of_floats(c, c.dequantized(c.bytes({2, 40, 10, 6}), 0.125, 9), {}), 0.25, 111);
  const ValueId mean = rounded(c.op("ReduceMean", {image, c.ints({2, 3})}), 0.125, 128);
  const ValueId gate = rounded(c.quantized_conv(mean, 40), 0x1p-7, 3);
  c.check_tuned({c.quantized_conv(rounded(c.op("Mul", {gate, image}), 0.5, 100), 16)}, Accuracy::kExact);
  c.rewritten_ops({c.graph.outputs[0].value});
  CHECK(std::ranges::count_if(c.rewritten.nodes,
                              [](const Node& node) { return node.op->name == "Dequantize"; }) == 3);
}

TEST_CASE("a global average sums bytes, whatever the number of pixels") {
  for (const Shape& sizes : {Shape{2, 19, 7, 7}, {-1, 32, -1, -1}, {1, 5, 70, 33}, {3, 17, 2}}) {
    for (const DType dtype : {DType::kU8, DType::kI8}) {
      INFO(shape_text(sizes), " of ", dtype_name(dtype));
      ByteCase c;
      const ValueId x = c.input(sizes, dtype);
      // The long plane is nearly full, so that 16 bits would overflow.
      const int lowest = dtype == DType::kI8 ? -128 : 0;
      c.inputs[0] = c.levels(dtype, c.inputs[0].shape, lowest + (sizes[2] == 70 ? 254 : 0), lowest + 255);
      const ValueId image = c.op("MaxPool", {x}, {{"kernel_shape", Shape(sizes.size() - 2, 1)}});
      const ValueId axes = c.ints(sizes.size() == 4 ? Shape{2, 3} : Shape{2});
      c.check_tuned({c.op("ReduceMean", {c.dequantized(image, 0.01, 77), axes}),
                     c.op("Tanh", {c.op("ReduceMean", {c.dequantized(image, 0.02), axes},
                                        {{"keepdims", int64_t{0}}})})});
      CHECK(c.kernel_names().find("int8_mean") != std::string::npos);
    }
  }
}

TEST_CASE("bytecode alone requantizes as the reference does, along columns and down rows") {
  for (const DType dtype : {DType::kU8, DType::kI8}) {
    for (const Shape& sizes : {Shape{3, 523, 16}, {2, 37, 48}, {2, 1, 4816}, {2, 19, 21}}) {
      INFO(shape_text(sizes), " of ", dtype_name(dtype));
      ByteCase c;
      const auto bytes = [&] { return c.dequantized(c.bytes(sizes, dtype), 0.03, 70); };
      const ValueId floats = c.input(sizes);
      c.poison(floats);
      const ValueId rounded = c.quantized(c.op("Add", {bytes(), bytes()}), 0.05, 100, dtype);
      c.check_tuned({c.quantized(c.op("Mul", {bytes(), c.input({sizes[0], 1, sizes[2]})}), 0.02, 90, dtype),
                     c.quantized(c.op("Abs", {c.dequantized(rounded, 0.05, 100)}), 0.07, 1, DType::kU8),
                     rounded, c.quantized(floats, 0.005, 120, dtype)},
                    Accuracy::kExact);
    }
  }
}

TEST_CASE("views and pads work on bytes, and only a change of grid rounds again") {
  const auto ops_with = [](double last_scale, double fill) {
    ByteCase c;
    const auto rounded = [&](ValueId x) { return c.dequantized(c.quantized(x, 0.3, 5, DType::kU8), 0.3, 5); };
    const ValueId split = rounded(c.reshape(c.dequantized(c.bytes({1, 6, 4}), 0.3, 5), {1, 2, 3, 4}));
    const ValueId part =
        c.op("Slice", {rounded(c.transpose(split, {0, 2, 1, 3})), c.ints({1}), c.ints({3}), c.ints({1})});
    const ValueId padded = c.op("Pad", {part, c.ints({0, 0, 0, 1, 0, 0, 0, 1}), c.number(fill)});
    return c.rewritten_ops({c.quantized(padded, last_scale, 5, DType::kU8)});
  };
  CHECK(ops_with(0.3, 0) == "Reshape Transpose Slice Pad");
  CHECK(ops_with(0.4, 0) == "Reshape Transpose Slice Pad Dequantize Quantize");
  CHECK(ops_with(0.3, 1) == "Reshape Transpose Slice Dequantize Pad Quantize");
}

TEST_CASE("an average of bytes is a depthwise convolution where all windows have one count") {
  const auto ops_with = [](Attributes attributes) {
    ByteCase c;
    attributes.set("kernel_shape", Shape{3, 2});
    const ValueId pooled = c.op("AveragePool", {c.dequantized(c.bytes({2, 20, 8, 7}), 0.01, 99)}, attributes);
    c.check_tuned({pooled});
    return c.kernel_names();
  };
  CHECK(ops_with({{"strides", Shape{2, 2}}}) == "int8_depthwise");
  CHECK(ops_with({{"pads", Shape{1, 1, 1, 0}}, {"count_include_pad", int64_t{1}}}) == "int8_depthwise");
  CHECK(ops_with({{"pads", Shape{1, 1, 1, 0}}}) == "vector pool");
  CHECK(ops_with({{"strides", Shape{2, 2}}, {"ceil_mode", int64_t{1}}}) == "vector pool");
}

}  // namespace
}  // namespace npurt
