#include "graph/ops/quantized/linear_quantization.h"

#include <algorithm>
#include <cmath>

#include "base/checked.h"
#include "formats/element.h"
#include "graph/half_precision.h"
#include "graph/ops/rule_parts.h"

namespace npurt {
namespace {

void check_entries(RuleContext& node, int input, const Granularity& granularity) {
  Dims expected = node.dims(0);
  if (granularity.block == 0) {
    node.require(node.rank(input) == 1, "without block_size, input {} must be a scalar or a vector", input);
    expected = {expected[granularity.axis]};
  } else {
    expected[granularity.axis] = ceil_div(expected[granularity.axis], Dim(granularity.block));
  }
  const auto fits = [&](const Dim& a, const Dim& b) { return node.env().expect_equal(a, b); };
  node.require(std::ranges::equal(node.dims(input), expected, fits),
               "input {} must have one element, or one for each {} of axis {}: {}", input,
               granularity.block == 0 ? "index" : "block", granularity.axis, node.env().text(expected));
}

void granularity_rule(RuleContext& node) {
  node.require(is_float(node.dtype(1)), "the scale must be a float, not {}", dtype_name(node.dtype(1)));
  const int64_t block = node.attributes().integer("block_size");
  node.require(block >= 0, "block_size is negative");
  // One scale for the whole tensor needs no rank.
  if (node.value(0).dims) node.set_dims(0, node.dims(0));
  Granularity granularity;
  for (const int input : {1, 2}) {
    if (!node.has(input) || node.env().equal(product(node.dims(input)), 1)) continue;
    granularity = {node.wrap_axis(node.attributes().integer("axis"), node.rank(0)), block};
    check_entries(node, input, granularity);
  }
  node.set_parameters(granularity);
}

void linear_quantize_rule(RuleContext& node) {
  const DType to = dtype_attribute(node, "to");
  node.set_dtype(0, to);
  node.require(is_float(node.dtype(0)), "x must be a float, not {}", dtype_name(node.dtype(0)));
  node.require(is_integer(to) || (is_float(to) && dtype_bits(to) <= 8),
               "the result must be an integer or a float of up to 8 bits, not {}", dtype_name(to));
  node.require(node.attributes().integer("precision") == 0 || is_half(dtype_attribute(node, "precision")),
               "precision must be float16 or bfloat16");
  granularity_rule(node);
}

void dequantize_rule(RuleContext& node) {
  node.set_dtype(0, DType::kF32);
  granularity_rule(node);
}

// Stores convert(element, scale, zero point) for each element.
template <typename Real>
void convert_elements(const ReferenceArgs& args, bool saturate, auto convert) {
  const Tensor& x = args.inputs[0];
  const Tensor& y = args.outputs[0];
  const std::vector<double> scales = to_doubles(args.inputs[1]);
  const std::vector<double> zero_points = args.has(2) ? to_doubles(args.inputs[2]) : std::vector{0.0};
  const int64_t axis = args.parameters.as<Granularity>().axis;
  const int64_t block = args.parameters.as<Granularity>().block;
  const int64_t length = axis < 0 ? 1 : x.shape[axis];
  const int64_t inner = element_count(std::span(x.shape).subspan(axis + 1));
  for (int64_t row = 0, rows = x.count() / inner; row < rows; ++row) {
    const int64_t place = row % length;
    const int64_t first =
        block == 0 ? place : (row / length * ceil_div(length, block) + place / block) * inner;
    for (int64_t i = 0; i < inner; ++i) {
      const auto entry = [&](const std::vector<double>& numbers) {
        return static_cast<Real>(numbers[numbers.size() == 1 ? 0 : first + (block == 0 ? 0 : i)]);
      };
      const auto element = static_cast<Real>(load_double(x.dtype, x.data, row * inner + i));
      store_double(y.dtype, y.data, row * inner + i, convert(element, entry(scales), entry(zero_points)),
                   saturate);
    }
  }
}

template <typename Real>
void quantize_in(const ReferenceArgs& args) {
  const auto precision = static_cast<DType>(args.attributes.integer("precision"));
  const bool rounds = is_integer(args.outputs[0].dtype);
  const bool shifts = args.has(2);  // Adding a zero would turn -0 into 0.
  convert_elements<Real>(args, args.attributes.integer("saturate") != 0,
                         [&](Real x, Real scale, Real zero_point) {
                           Real steps = x / scale;
                           if (is_half(precision)) {
                             alignas(uint16_t) std::byte half[2];
                             store_double(precision, half, 0, steps);
                             steps = static_cast<Real>(load_double(precision, half, 0));
                           }
                           if (rounds) steps = std::nearbyint(steps);
                           return shifts ? steps + zero_point : steps;
                         });
}

void linear_quantize_reference(const ReferenceArgs& args) {
  args.inputs[0].dtype == DType::kF64 ? quantize_in<double>(args) : quantize_in<float>(args);
}

void dequantize_reference(const ReferenceArgs& args) {
  convert_elements<float>(
      args, true, [](float value, float scale, float zero_point) { return (value - zero_point) * scale; });
}

}  // namespace

std::vector<OpDef> linear_quantization_ops() {
  return {
      {.name = "Quantize",
       .min_inputs = 2,
       .max_inputs = 3,
       .defaults = {{"axis", int64_t{1}},
                    {"block_size", int64_t{0}},
                    {"precision", int64_t{0}},
                    {"saturate", int64_t{1}},
                    {"to", static_cast<int64_t>(DType::kU8)}},
       .rule = linear_quantize_rule,
       .reference = linear_quantize_reference},
      {.name = "Dequantize",
       .min_inputs = 2,
       .max_inputs = 3,
       .defaults = {{"axis", int64_t{1}}, {"block_size", int64_t{0}}},
       .rule = dequantize_rule,
       .reference = dequantize_reference},
  };
}

}  // namespace npurt
