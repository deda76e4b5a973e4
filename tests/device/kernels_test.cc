// Sizes on each side of the thresholds in the device's kernels, which random graphs are too small to reach.
#include <doctest/doctest.h>

#include <limits>

#include "base/error.h"
#include "device/device_case.h"
#include "formats/element.h"

namespace npurt {
namespace {

ValueId reduce(DeviceCase& c, const char* op, ValueId x, const Shape& axes) {
  return c.op(op, {x, c.ints(axes)});
}

TEST_CASE("rows of any length, along memory and across it") {
  for (const Shape& sizes :
       {Shape{70, 5}, {5, 256}, {5, 263}, {3, 768}, {3, 2048}, {2, 2049}, {1, 9000}, {300, 24}}) {
    INFO(shape_text(sizes));
    DeviceCase c;
    const ValueId x = c.input(sizes);
    c.set_outputs({c.op("Softmax", {c.op("LayerNorm", {x})}), c.op("Softmax", {x}, {{"axis", int64_t{0}}}),
                   reduce(c, "ReduceMin", x, {0, 1})});
    c.check_in(Precision::kF32, 1e-5);
  }
}

TEST_CASE("a constant row far from zero is centred exactly") {
  for (const Shape& sizes : {Shape{5, 777}, Shape{1, 50021}}) {
    DeviceCase c;
    const ValueId x = c.input(sizes);
    c.inputs[0] = from_doubles(DType::kF32, sizes, std::vector(element_count(sizes), 101325.0));
    c.set_outputs({c.op("LayerNorm", {x})});
    c.check_in(Precision::kF32, 0);
  }
}

TEST_CASE("a reduction within another") {
  DeviceCase c;
  const ValueId x = c.input({3, 5, 300});
  const ValueId centred = c.op("Sub", {x, reduce(c, "ReduceMean", x, {2})});
  c.set_outputs({c.op("Div", {centred, reduce(c, "ReduceMax", c.op("Abs", {centred}), {1, 2})})});
  c.check_in(Precision::kF32, 1e-5);
}

TEST_CASE("more live values than a GPU's shared memory holds") {
  DeviceCase c;
  std::vector<ValueId> powers{c.input({3, 2000})};
  for (int i = 0; i < 70; ++i) powers.push_back(c.op("Sin", {powers.back()}));
  ValueId sum = powers.back();
  for (int i = 69; i >= 0; --i) sum = c.op("Add", {sum, powers[i]});
  c.set_outputs({c.op("LayerNorm", {sum})});
  c.check_in(Precision::kF32, 1e-5);
}

TEST_CASE("products of strided, batched and broadcast operands") {
  DeviceCase c;
  const ValueId a = c.input({2, 3, 17, 24});
  const ValueId b = c.input({3, 9, 24});
  const ValueId residual = c.input({2, 3, 17, 32});
  c.check({c.op("MatMul", {a, c.transpose(b, {0, 2, 1})}), c.op("MatMul", {c.transpose(a, {0, 1, 3, 2}), a}),
           c.linear(c.transpose(a, {1, 0, 2, 3}), 1),
           c.op("Gelu", {c.op("Add", {c.linear(a, 32), residual})})});
}

TEST_CASE("a NaN passes through a ReLU after a product or a convolution") {
  DeviceCase c;
  const ValueId x = c.input({2, 64, 8, 8});
  c.poke(x, 200, kNaN);
  c.check({c.relu(c.conv(x, 64, 1)), c.relu(c.conv(x, 64, 3)), c.relu(c.op("Add", {c.conv(x, 64, 3), x}))});
}

TEST_CASE("convolutions of each kind") {
  DeviceCase c;
  const ValueId x = c.input({2, 8, 12, 12});
  const auto grouped = [&](const char* op, const Shape& sizes, int64_t groups, const Shape& pads) {
    return c.op(op, {x, c.scaled_weights(sizes, 36)},
                {{"group", groups}, {"pads", pads}, {"strides", Shape{2, 2}}});
  };
  c.check({c.conv(c.input({2, 3, 20, 20}), 16, 7, 2),
           c.op("Conv", {x, c.scaled_weights({5, 8, 4, 4}, 128)}, {{"strides", Shape{4, 4}}}),
           grouped("Conv", {8, 1, 3, 3}, 8, {1, 1, 1, 1}), grouped("Conv", {6, 4, 3, 3}, 2, {0, 1, 2, 0}),
           grouped("ConvTranspose", {8, 8, 4, 4}, 1, {1, 1, 1, 1}),
           grouped("ConvTranspose", {8, 3, 3, 3}, 2, {0, 1, 2, 0})});
}

TEST_CASE("groups of each narrow width, over ragged slabs and runs") {
  for (const int64_t width : {1, 2, 4, 8}) {
    INFO("groups of ", width);
    DeviceCase c;
    const auto grouped = [&](const Shape& image, const Shape& kernel, Attributes attributes) {
      Shape sizes{image[1], width};
      sizes.insert(sizes.end(), kernel.begin(), kernel.end());
      attributes.set("group", image[1] / width);
      const ValueId weights = c.scaled_weights(sizes, width * element_count(kernel));
      return c.relu(c.op("Conv", {c.input(image), weights, c.weights({image[1]})}, attributes));
    };
    const Attributes uneven{
        {"pads", Shape{0, 3, 2, 1}}, {"strides", Shape{1, 2}}, {"dilations", Shape{2, 2}}};
    c.check({grouped({2, 72, 6, 13}, {2, 3}, uneven), c.conv(grouped({1, 16, 7, 7}, {3, 3}, {}), 8, 1),
             grouped({3, 16, 70}, {5}, {{"pads", Shape{4, 0}}}),
             grouped({1, 24, 4, 3, 6}, {3, 2, 2}, {{"pads", Shape(6, 1)}})});
  }
}

TEST_CASE("a NaN reaches only the results of a convolution that depend on it") {
  for (const int64_t groups : {1, 4, 16, 64}) {
    INFO(groups, " groups");
    DeviceCase c;
    const ValueId x = c.input({2, 64, 9, 9});
    c.poke(x, (37 * 9 + 2) * 9 + 6, kNaN);
    const auto grouped = [&](const char* op, int64_t kernel, int64_t stride) {
      return c.op(op, {x, c.scaled_weights({64, 64 / groups, kernel, kernel}, 64 / groups * kernel * kernel)},
                  {{"group", groups}, {"pads", Shape(4, 1)}, {"strides", Shape(2, stride)}});
    };
    c.check({grouped("Conv", 3, 1), c.relu(grouped("Conv", 3, 2)), grouped("ConvTranspose", 3, 2),
             grouped("ConvTranspose", 4, 2)});
  }
}

TEST_CASE("an infinity keeps its sign through a convolution of few channels") {
  for (const int64_t channels : {1, 3, 8}) {
    INFO(channels, " channels");
    DeviceCase c;
    const ValueId x = c.input({1, channels, 9, 9});
    c.poke(x, 2 * 9 + 5, kInfinity);
    c.check({c.conv(x, 8, 3), c.relu(c.conv(x, 8, 3)), c.conv(c.op("Neg", {x}), 32, 3, 2)});
  }
}

TEST_CASE("attention with masks, shared heads and ragged tiles") {
  struct Sizes {
    int64_t queries, keys, depth, value_depth;
  };
  for (const Sizes sizes : {Sizes{70, 131, 64, 64}, {1, 65, 128, 72}, {17, 9, 24, 40}, {33, 40, 70, 130}}) {
    INFO(sizes.queries, " queries");
    DeviceCase c;
    const ValueId q = c.input({2, 2, sizes.queries, sizes.depth});
    const ValueId k = c.input({2, 1, sizes.keys, sizes.depth});
    const ValueId v = c.input({1, 1, sizes.keys, sizes.value_depth});
    const ValueId mask = c.input({2, 1, 1, sizes.keys});
    c.poke(mask, 3, -kInfinity);
    const auto causal = [](int64_t offset, int64_t zero_empty_rows) {
      return Attributes{{"scale", 0.5},
                        {"causal", int64_t{1}},
                        {"causal_offset", offset},
                        {"zero_empty_rows", zero_empty_rows}};
    };
    c.check({c.op("Attention", {q, k, v, mask}, {{"scale", 0.5}}), c.op("Attention", {q, k, v}, causal(5, 0)),
             c.op("Attention", {q, k, v, mask}, causal(-1, sizes.queries > 1 ? 1 : 0))});
  }
}

TEST_CASE("attention with keep_nan gives zeros only where the mask hides every key") {
  DeviceCase c;
  const ValueId q = c.input({1, 4, 3, 64});
  const ValueId mask = c.input({4, 1, 70});
  for (int64_t key = 0; key < 2 * 70 - 1; ++key) c.poke(mask, key, -kInfinity);
  for (int64_t head = 0; head < 3; ++head) c.poke(q, head * 3 * 64, NAN);
  c.check({c.op("Attention", {q, c.input({1, 2, 70, 64}), c.input({1, 2, 70, 64}), mask},
                {{"keep_nan", int64_t{1}}, {"scale", 0.5}, {"zero_empty_rows", int64_t{1}}})});
}

TEST_CASE("attention with mask_selects ignores the keys that the mask hides") {
  DeviceCase c;
  const ValueId k = c.input({1, 2, 70, 64});
  const ValueId mask = c.input({70});
  for (int64_t key = 30; key < 70; ++key) {
    c.poke(mask, key, -kInfinity);
    c.poke(k, key * 64, key % 2 == 0 ? NAN : kInfinity);
  }
  c.check({c.op("Attention", {c.input({1, 4, 3, 64}), k, c.input({1, 2, 70, 64}), mask},
                {{"mask_selects", int64_t{1}}, {"scale", 0.5}})});
}

// Only a GPU has a kernel of its own for it.
TEST_CASE("attention over a long sequence" * doctest::skip(!is_real_device())) {
  DeviceCase c;
  const auto heads = [&] { return c.transpose(c.input({1, 1100, 2, 64}), {0, 2, 1, 3}); };
  c.check({c.op("Attention", {heads(), heads(), heads()}, {{"scale", 0.5}})});
}

TEST_CASE("a half model's products keep float32's range") {
  for (const DType half : {DType::kF16, DType::kBF16}) {
    for (const double size : {1e-4, 1.0, 1e4}) {
      INFO(std::string(dtype_name(half)), " by ", size);
      DeviceCase c;
      const ValueId factor = c.builder.scalar(half, size);
      const auto twice = [&](const char* op, ValueId x) { return c.op(op, {c.op(op, {x, factor}), factor}); };
      const ValueId x = c.input({1, 16, 8, 16}, half);
      const ValueId normed = c.op("LayerNorm", {x});
      const ValueId weights = c.weights({16, 16}, half);
      const ValueId filters = c.weights({16, 16, 3, 3}, half);
      c.set_outputs({twice("Div", c.op("MatMul", {twice("Mul", x), weights})),
                     twice("Div", c.op("Conv", {twice("Mul", x), filters})),
                     twice("Div", c.op("Attention", {x, x, twice("Mul", x)})),
                     c.op("Add", {c.op("MatMul", {normed, weights}), c.weights({16}, half)}),
                     c.op("Attention", {normed, normed, normed}, {{"scale", 0.25}})});
      c.check_in(Precision::kF32, half == DType::kF16 ? 5e-3 : 4e-2);
    }
  }
}

TEST_CASE("lower precision leaves fused arithmetic and masks their range") {
  DeviceCase c;
  const ValueId y = c.op("Mul", {c.linear(c.input({4, 16}), 16), c.number(1e4)});
  const ValueId hidden = c.op("Mul", {c.relu(c.input({4, 16})), c.number(-1e30)});
  c.check({c.op("Div", {c.op("Add", {c.op("Mul", {y, y}), hidden}), c.op("Sub", {c.number(1e8), hidden})})});
}

TEST_CASE("lower precision keeps the softmax of a wholly masked row finite") {
  for (const double mask : {-1e9, double{std::numeric_limits<float>::lowest()}}) {
    DeviceCase c;
    const ValueId is_hidden = c.op("Less", {c.input({8, 1}), c.number(1e3)});
    const ValueId scores = c.op("Where", {is_hidden, c.number(mask), c.linear(c.input({8, 16}), 16)});
    c.check({c.linear(c.op("Softmax", {scores}), 16)});
  }
}

TEST_CASE("lower precision keeps the range of a mask that is a weight, or follows from a product") {
  DeviceCase c;
  const ValueId x = c.input({1, 2, 8, 8});
  const ValueId hidden = c.op("Mul", {c.weights({8, 8}), c.number(1e30)});
  const ValueId scores = c.op("Add", {c.op("MatMul", {x, c.scaled_weights({8, 8}, 8)}), hidden});
  c.check({c.op("Softmax", {scores}),
           c.op("Attention", {x, x, x, c.op("Add", {c.linear(x, 8), c.number(-1e30)})})});
}

}  // namespace
}  // namespace npurt
