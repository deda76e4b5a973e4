// Quantize and Dequantize: their numbers, how they are planned, and what the rewrites make of them.
#include <doctest/doctest.h>

#include <algorithm>

#include "formats/element.h"
#include "graph/evaluate.h"
#include "graph/op_def.h"
#include "graph/ops/quantized/quantized.h"
#include "runtime/model_case.h"

namespace npurt {
namespace {

Attributes quantize_to(DType dtype, Attributes others = {}) {
  others.set("to", static_cast<int64_t>(dtype));
  return others;
}

std::vector<double> evaluated(std::string_view op, const std::vector<Tensor>& inputs, Attributes attributes) {
  return to_doubles(evaluate_node({find_op(op), "", {}, {0}, std::move(attributes)}, inputs)[0]);
}

Tensor float32(Shape sizes, const std::vector<double>& numbers) {
  return from_doubles(DType::kF32, std::move(sizes), numbers);
}

// Scales from 1/64 to 1/16, and zero points from 0 to 3.
std::vector<ValueId> with_grid(ModelCase& c, ValueId x, const Shape& sizes, DType dtype) {
  std::vector<double> scales(element_count(sizes));
  std::vector<double> zero_points(scales.size());
  for (size_t i = 0; i < scales.size(); ++i) {
    scales[i] = static_cast<double>(4 + (3 + 5 * i) % 13) / 256;
    zero_points[i] = static_cast<double>((i + 1) % 4);
  }
  return {x, c.builder.constant(float32(sizes, scales)),
          c.builder.constant(from_doubles(dtype, sizes, zero_points))};
}

ValueId round_trip(ModelCase& c, ValueId x, const Shape& sizes, DType dtype,
                   const Attributes& attributes = {}) {
  std::vector<ValueId> inputs = with_grid(c, x, sizes, dtype);
  inputs[0] = c.op("Quantize", inputs, quantize_to(dtype, attributes));
  return c.op("Dequantize", inputs, attributes);
}

TEST_CASE("Quantize and Dequantize give the numbers of ONNX's examples") {
  using Numbers = std::vector<double>;
  const Tensor two = float32({}, {2});
  const Tensor middle = from_ints(DType::kU8, {}, {128});
  CHECK(evaluated("Quantize", {float32({6}, {0, 2, 3, 1000, -254, -1000}), two, middle}, {}) ==
        Numbers{128, 129, 130, 255, 1, 0});
  CHECK(evaluated("Dequantize", {from_ints(DType::kU8, {4}, {0, 3, 128, 255}), two, middle}, {}) ==
        Numbers{-256, -250, 0, 254});
  CHECK(evaluated("Quantize", {float32({5}, {0, 1, 2, 100000, 200}), two}, quantize_to(DType::kF8E4M3FN)) ==
        Numbers{0, 0.5, 1, 448, 96});
  CHECK(evaluated("Quantize",
                  {float32({3, 4}, {6, 12, 50, 5, 1, 8, 4, 5, 0, 20, 10, 4}),
                   float32({3, 2}, {1.5, 2.5, 3, 4.9, 5.1, 6.9}),
                   from_ints(DType::kU8, {3, 2}, {0, 1, 1, 0, 2, 3})},
                  {{"block_size", int64_t{2}}}) == Numbers{4, 8, 21, 3, 1, 4, 1, 1, 2, 6, 4, 4});
}

TEST_CASE("Quantize rounds its quotient to a half precision first") {
  // float16 has 2.5 and then 2.501953125.
  const std::vector operands{float32({}, {2.5005}), float32({}, {1})};
  const Attributes in_float16{{"precision", static_cast<int64_t>(DType::kF16)}};
  CHECK(evaluated("Quantize", operands, {})[0] == 3);
  CHECK(evaluated("Quantize", operands, in_float16)[0] == 2);

  ModelCase c;
  const ValueId x = c.input({40});
  c.poke(x, 7, 2.5005);
  c.check_tuned({c.op("Quantize", {x, c.number(1)}, in_float16)}, Accuracy::kExact);
}

TEST_CASE("scales that fit neither the axis nor its blocks are refused") {
  ModelCase c;
  const ValueId x = c.input({2, 6});
  CHECK_THROWS_WITH(c.op("Quantize", {x, c.weights({2})}), doctest::Contains("one for each index of axis 1"));
  CHECK_THROWS_WITH(c.op("Quantize", {x, c.weights({2, 3})}, {{"block_size", int64_t{4}}}),
                    doctest::Contains("one for each block of axis 1"));
  CHECK_THROWS_WITH(c.op("Quantize", {x, c.number(1)}, quantize_to(DType::kF32)),
                    doctest::Contains("up to 8 bits"));
}

TEST_CASE("bytes are quantized in a kernel's epilogue, per tensor, per axis and in blocks") {
  const std::pair<Shape, Attributes> granularities[] = {
      {{}, {}},
      {{32}, {}},
      {{4}, {{"axis", int64_t{-1}}}},
      {{2, 32, 3, 2}, {{"axis", int64_t{3}}, {"block_size", int64_t{2}}}},
      {{2, 32, 1, 4}, {{"axis", int64_t{2}}, {"block_size", int64_t{5}}}}};
  for (const auto& granularity : granularities) {
    for (const DType dtype : {DType::kU8, DType::kI8}) {
      INFO(shape_text(granularity.first), " to ", dtype_name(dtype));
      ModelCase c;
      const ValueId x = c.input({2, 32, 3, 5});
      c.poison(x);
      const ValueId pooled = c.op("AveragePool", {x}, {{"kernel_shape", Shape{1, 2}}});
      c.check_tuned({round_trip(c, pooled, granularity.first, dtype, granularity.second)}, Accuracy::kExact);
      if (granularity.second.find("block_size") != nullptr) continue;
      CHECK(std::ranges::count(c.kernels(), false, &KernelReport::is_conversion) == 1);
    }
  }
}

TEST_CASE("scales and zero points may be inputs") {
  ModelCase c;
  const ValueId scales = c.op("Exp", {c.input({1, 5})});
  const ValueId zero_points = c.input({5}, DType::kI8);
  const Attributes last{{"axis", int64_t{-1}}};
  const ValueId bytes =
      c.op("Quantize", {c.input({-3, 5}), c.input({1, 1, 1}), zero_points}, quantize_to(DType::kI8, last));
  c.check_tuned({c.op("Dequantize", {bytes, c.reshape(scales, {5}), zero_points}, last)});
}

TEST_CASE("other dtypes, and a short last block, give the reference's numbers") {
  for (const DType dtype : {DType::kU8, DType::kI16, DType::kI4, DType::kF8E4M3FN}) {
    INFO(dtype_name(dtype));
    ModelCase c;
    const ValueId x = c.input({3, 10});
    c.set_outputs({round_trip(c, x, {10}, dtype),
                   round_trip(c, x, {3, 2}, dtype, {{"block_size", int64_t{5}}}),
                   round_trip(c, x, {3, 3}, dtype, {{"block_size", int64_t{4}}})});
    c.check_on_every_isa(Accuracy::kExact);
  }
}

TEST_CASE("an integer product takes in the Dequantize of its sums, if that scales whole columns") {
  const auto ops_with = [](const Shape& scales, int64_t axis) {
    ModelCase c;
    const ValueId sums = c.op("QuantMatMul", {c.input({4, 8}, DType::kU8), c.weights({8, 4}, DType::kI8)},
                              quantized::int32_accumulator());
    return c.rewritten_ops({c.op("Dequantize", {sums, c.weights(scales)}, {{"axis", axis}})});
  };
  CHECK(ops_with({}, 0) == "QuantMatMul");
  CHECK(ops_with({4}, 1) == "QuantMatMul");
  CHECK(ops_with({4}, 0) == "QuantMatMul Dequantize");
}

TEST_CASE("a convolution takes in the division of the Quantize that follows it") {
  const auto scales_left = [](const Shape& sizes, int64_t axis) {
    ModelCase c;
    const ValueId image = c.op("Conv", {c.input({1, 3, 4, 4}), c.weights({4, 3, 1, 1}), c.weights({4})});
    const Tensor scales =
        float32(sizes, sizes.empty() ? std::vector{0.125} : std::vector{0.125, 0.5, 0.25, 2.0});
    CHECK(c.rewritten_ops({c.op("Quantize", {image, c.builder.constant(scales)},
                                quantize_to(DType::kI16, {{"axis", axis}}))}) == "Conv Quantize");
    return to_doubles(to_plain(*c.rewritten.values[c.node("Quantize").inputs[1]].constant));
  };
  CHECK(scales_left({}, 1) == std::vector{1.0});
  CHECK(scales_left({4}, 1) == std::vector{1.0});
  CHECK(scales_left({4}, 2).size() == 4);
}

}  // namespace
}  // namespace npurt
