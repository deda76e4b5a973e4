// Products by weights of each stored type, with the norm before them and the gate or the residual after them.
#include <doctest/doctest.h>

#include "backends/gguf_rows.h"
#include "device/device_case.h"
#include "formats/element.h"
#include "formats/quantized/group_sizes.h"
#include "graph/half_precision.h"

namespace npurt {
namespace {

using enum DType;

class LinearCase : public DeviceCase {
 public:
  ValueId normed(ValueId x) {
    const Shape width{graph.dims(x).back().constant()};
    return op("Mul", {weights(width), op("Mul", {op("RmsNorm", {x}), weights(width)})});
  }

  ValueId gated(ValueId both, std::string_view activation, int gate_half) {
    const int64_t width = graph.dims(both).back().constant() / 2;
    const auto half = [&](int number) {
      return composer_.slice(both, -1, number * width, (number + 1) * width);
    };
    return op("Mul", {op(activation, {half(gate_half)}), half(1 - gate_half)});
  }

  ValueId times_blocks(ValueId x, BlockType type, int64_t columns) {
    const GgufRows blocks(type, columns, graph.dims(x).back().constant(), small_unit(type));
    const compose::StoredRows rows = blocks.stored();
    return compose::multiply(composer_, x, compose::add_stored_weight(composer_, {&rows, 1}));
  }

  // With float activations, unless `activations` says otherwise.
  ValueId times(ValueId x, DType dtype, int64_t columns, Attributes activations = {}) {
    const int64_t depth = graph.dims(x).back().constant();
    if (dtype == kF32) return op("MatMul", {x, scaled_weights({depth, columns}, depth)});
    std::vector<double> numbers = to_doubles(random_floats({depth, columns}));
    for (double& number : numbers) number *= dtype == kI8 ? 60 : (is_half(dtype) ? 0.1 : 3);
    const ValueId b = builder.constant(from_doubles(dtype, {depth, columns}, numbers));
    if (is_half(dtype)) return op("QuantMatMul", {x, b});
    activations.set("group_sizes", pack_group_sizes({1, 1, 32}));
    return op("QuantMatMul", {x, b, weights({(depth + 31) / 32, columns}, kF16)}, activations);
  }

  void check_fused(const std::string& wanted) const {
    if (tested_device() != "test") CHECK(steps().ends_with(wanted));
  }

 private:
  compose::Composer composer_{builder};
};

// One and two rows are split by each block, up to 16 by a launch of their own, and 70 go to the library.
constexpr int64_t kRowCounts[]{1, 2, 9, 70};

TEST_CASE("a norm, a product and a gate are one step, and so are a product and its residual") {
  for (const DType dtype : {kF32, kF16, kBF16, kI8, kI4, kF4E2M1, kF8E4M3FN}) {
    for (const int64_t rows : kRowCounts) {
      INFO(rows, " rows times ", std::string(dtype_name(dtype)));
      LinearCase c;
      const ValueId x = c.input({1, -rows, 128});
      const ValueId gate =
          c.gated(c.times(c.normed(x), dtype, 64), rows == 2 ? "GeluTanh" : "Silu", rows == 9 ? 1 : 0);
      c.check({c.op("Add", {c.times(gate, dtype, 128), x})});
      c.check_fused(dtype == kF32 ? "linear matmul" : "linear linear");
    }
  }
}

TEST_CASE("each of GGUF's types multiplies few rows and many") {
  for (int type = 0; type < std::ssize(kBlockFormats); ++type) {
    for (const int64_t rows : {1, 16, 19, 70}) {
      INFO(rows, " rows times ", std::string(kBlockFormats[type].name));
      LinearCase c;
      c.set_outputs({c.times_blocks(c.input({rows, 512}), static_cast<BlockType>(type), 21)});
      c.check_in(Precision::kF32, 1e-5);
      c.check_fused("linear");
    }
  }
}

TEST_CASE("a block takes several panels, of long rows and with ragged ends") {
  for (const DType dtype : {kF16, kI4}) {
    for (const Shape& sizes : {Shape{1, 2200}, Shape{2, 8320}, Shape{16, 256}, Shape{3, 77}}) {
      const int64_t columns = is_real_device() && sizes[1] < 3000 ? 4500 : 150;
      LinearCase c;
      const ValueId sums = c.times(c.normed(c.input(sizes)), dtype, columns);
      c.set_outputs({c.relu(c.op("Add", {sums, c.weights({columns})}))});
      c.check_in(Precision::kF32, 1e-5);
      c.check_in(Precision::kF16, 5e-3);
    }
  }
}

TEST_CASE("few rows keep float32's range, and a NaN stays in its row") {
  for (const DType dtype : {kF16, kBF16, kI4}) {
    for (const double size : {1e30, 1e-30}) {
      LinearCase c;
      c.set_outputs({c.times(c.op("Mul", {c.input({3, 64}), c.number(size)}), dtype, 16)});
      c.inputs[0].as<float>()[70] = NAN;
      c.check_in(Precision::kF32, 1e-5);
    }
  }
}

TEST_CASE("rotary takes each mode, broadcast tables, and a narrow result") {
  for (const int64_t number : {0, 1, 2, 3, 4, 5, 6, 7}) {
    const int64_t mode = number % 4;
    const int64_t width = number < 4 ? 20 : 32;
    DeviceCase c;
    const ValueId heads = c.transpose(c.input({2, -5, 3, width}), {0, 2, 1, 3});
    const ValueId turned =
        c.op("Rotary", {heads, c.input({2, 1, 5, width}), c.input({width})}, {{"mode", mode}});
    // The second reads what the first writes, so they cannot share a launch.
    c.check({c.op("Rotary", {turned, c.input({5, 1}), c.input({5, width})}, {{"mode", mode}}),
             c.op("Rotary", {c.input({width}), c.input({width}), c.input({width})}, {{"mode", mode}})});
  }
}

TEST_CASE("a few queries split their keys over blocks, with any heads and depths") {
  // Heads, key heads, queries, keys, depth, and the values' depth.
  for (const Shape& s :
       {Shape{6, 1, 1, 300, 64, 64}, Shape{2, 2, 1, 129, 8, 24}, Shape{4, 2, 3, 140, 96, 96},
        Shape{2, 1, 1, 40, 256, 136}, Shape{10, 1, 1, 700, 128, 128}, Shape{1, 1, 1, 2500, 16, 16}}) {
    INFO(shape_text(s));
    DeviceCase c;
    const ValueId q = c.input({1, s[0], s[2], s[4]});
    const ValueId k = c.input({1, s[1], s[3], s[4]});
    const ValueId v = c.input({1, s[1], s[3], s[5]});
    const ValueId mask = c.input({s[0], 1, s[3]});
    std::fill_n(c.inputs.back().as<float>(), s[3] - 3, -INFINITY);
    c.check({c.op("Attention", {q, k, v},
                  {{"scale", 0.2}, {"causal", int64_t{1}}, {"causal_from_end", int64_t{1}}}),
             c.op("Attention", {q, k, v, mask}, {{"scale", 0.2}, {"mask_selects", int64_t{1}}})});
  }
}

}  // namespace
}  // namespace npurt
