// The quantisation ops. A Cast from a float saturates, and integer products are exact.
#include <algorithm>

#include "base/checked.h"
#include "formats/element.h"
#include "importers/onnx/lowering.h"
#include "importers/onnx/lowerings/along_axes.h"

namespace npurt::onnx {
namespace {

bool is_single(const Lowering& node, ValueId value) {
  const std::optional<Dims> dims = node.dims(value);
  return dims && product(*dims) == 1;
}

// A scale or zero point in `dtype`, shaped to broadcast against `x`, or kNoValue where it is left out.
// A vector runs along `axis`; a tensor of higher rank is in shape already.
ValueId parameter(Lowering& node, int input, DType dtype, ValueId x, int64_t axis) {
  if (!node.has(input)) return kNoValue;
  const ValueId value = node.cast(node.input(input), dtype);
  if (is_single(node, value)) return node.known_rank(value) == 0 ? value : node.reshape_to(value, {});
  if (const int64_t block = node.integer("block_size", 0); block != 0) {
    node.require(block > 0, "block_size is negative");
    const std::optional<int64_t> length = node.known_size(x, axis);
    const std::optional<int64_t> blocks = node.known_size(value, axis);
    node.require(!length || !blocks || *blocks == ceil_div(*length, block),
                 "input {} does not have one entry for each block", input);
    return repeat_each(node, value, axis, node.index(block), node.size(x, axis));
  }
  return node.known_rank(value).value_or(1) == 1 ? along_axis(node, value, x, axis) : value;
}

ValueId shifted(Lowering& node, std::string_view op, ValueId x, ValueId zero_point) {
  return zero_point == kNoValue ? x : node.add(op, {x, zero_point});
}

// `x` is in units of the scale, and the optional zero point has its dtype.
ValueId quantize(Lowering& node, ValueId x, ValueId zero_point, DType to) {
  const ValueId y = shifted(node, "Add", is_float(to) ? x : node.add("Round", {x}), zero_point);
  return node.add("Cast", {y}, {{"to", static_cast<int64_t>(to)}, {"saturate", node.integer("saturate", 1)}});
}

// The scale's own dtype, unless nothing can be computed in that.
DType arithmetic_type(DType scale) {
  return is_float(scale) && dtype_bits(scale) >= 16 ? scale : DType::kF32;
}

void lower_quantize_linear(Lowering& node) {
  const DType to = node.type("output_dtype", node.has(2) ? node.dtype(node.input(2)) : DType::kU8);
  node.require(!node.has(2) || node.dtype(node.input(2)) == to, "output_dtype is not the zero point's dtype");
  const DType precision = node.type("precision", arithmetic_type(node.dtype(node.input(1))));
  const int64_t axis = node.integer("axis", 1);
  const ValueId x = node.cast(node.input(0), precision);
  const ValueId steps = node.widen(node.add("Div", {x, parameter(node, 1, precision, x, axis)}));
  node.result(quantize(node, steps, parameter(node, 2, node.dtype(steps), x, axis), to));
}

void lower_dequantize_linear(Lowering& node) {
  const int64_t axis = node.integer("axis", 1);
  const ValueId x = node.cast(node.input(0), DType::kF32);
  const ValueId steps = shifted(node, "Sub", x, parameter(node, 2, DType::kF32, x, axis));
  const ValueId y = node.add("Mul", {steps, parameter(node, 1, DType::kF32, x, axis)});
  node.result(node.cast(y, node.type("output_dtype", arithmetic_type(node.dtype(node.input(1))))));
}

void lower_dynamic_quantize_linear(Lowering& node) {
  const ValueId x = node.input(0);
  const ValueId low = node.with_scalar("Min", node.reduce("ReduceMin", x, {}, false), 0);
  const ValueId range =
      node.add("Sub", {node.with_scalar("Max", node.reduce("ReduceMax", x, {}, false), 0), low});
  const ValueId scale = node.add("Where", {node.with_scalar("Equal", range, 0), node.scalar_like(x, 1),
                                           node.with_scalar("Div", range, 255)});
  const ValueId zero_point =
      quantize(node, node.add("Neg", {node.add("Div", {low, scale})}), kNoValue, DType::kU8);
  node.result(quantize(node, node.add("Div", {x, scale}), node.cast(zero_point, node.dtype(x)), DType::kU8));
  node.set_output(1, scale);
  node.set_output(2, zero_point);
}

// Which inputs of the node an operand of an integer product is.
struct Quantized {
  int values;
  int zero_point;
};

ValueId centred(Lowering& node, Quantized operand, DType dtype, int64_t axis) {
  const DType stored = node.dtype(node.input(operand.values));
  node.require(stored == DType::kI8 || stored == DType::kU8, "input {} must be int8 or uint8, not {}",
               operand.values, dtype_name(stored));
  const ValueId x = node.cast(node.input(operand.values), dtype);
  return shifted(node, "Sub", x, parameter(node, operand.zero_point, dtype, x, axis));
}

// Whether a constant right operand keeps every partial sum within the integers that float32 holds.
bool is_exact_in_float32(Lowering& node, Quantized right) {
  const std::optional<Tensor> weight = node.known_tensor(node.input(right.values));
  const std::optional<Tensor> zero_point = node.has(right.zero_point)
                                               ? node.known_tensor(node.input(right.zero_point))
                                               : Tensor::allocate(DType::kI8, {});
  if (!weight || !zero_point || weight->rank() != 2 || weight->count() == 0) return false;
  const std::vector<int64_t> zeros = to_ints(*zero_point);
  std::vector<int64_t> sums(weight->shape[1]);
  if (zeros.size() != 1 && zeros.size() != sums.size()) return false;
  const std::vector<int64_t> elements = to_ints(*weight);
  for (size_t i = 0; i < elements.size(); ++i)
    sums[i % sums.size()] += std::abs(elements[i] - zeros[i % zeros.size()]);
  return std::ranges::max(sums) <= (int64_t{1} << 24) / 255;
}

// In float32, which has tuned kernels, where that is exact; else in int32.
ValueId integer_matmul(Lowering& node, Quantized left, Quantized right) {
  const DType dtype = is_exact_in_float32(node, right) ? DType::kF32 : DType::kI32;
  return node.add("MatMul", {centred(node, left, dtype, -2), centred(node, right, dtype, -1)});
}

// In float64, which holds every sum exactly.
ValueId integer_conv(Lowering& node, Quantized image, Quantized weight, ValueId bias) {
  return node.add("Conv", {centred(node, image, DType::kF64, 1), centred(node, weight, DType::kF64, 0), bias},
                  node.attributes_for("Conv"));
}

void lower_matmul_integer(Lowering& node) {
  node.result(node.cast(integer_matmul(node, {0, 2}, {1, 3}), DType::kI32));
}
void lower_conv_integer(Lowering& node) {
  node.result(node.cast(integer_conv(node, {0, 2}, {1, 3}, kNoValue), DType::kI32));
}

// The two axes of `sums` are those along which the left and the right operand's scales may vary.
void requantize(Lowering& node, ValueId sums, int64_t left_axis, int64_t right_axis) {
  const auto number = [&](int input, int64_t axis) {
    node.require(node.has(input), "input {} is missing", input);
    return parameter(node, input, DType::kF32, sums, axis);
  };
  const ValueId factor =
      node.add("Div", {node.add("Mul", {number(1, left_axis), number(4, right_axis)}), number(6, left_axis)});
  const ValueId steps = node.add("Mul", {node.cast(sums, DType::kF32), factor});
  node.result(quantize(node, steps, number(7, left_axis), node.dtype(node.input(7))));
}

void lower_qlinear_matmul(Lowering& node) { requantize(node, integer_matmul(node, {0, 2}, {3, 5}), -2, -1); }

void lower_qlinear_conv(Lowering& node) {
  const ValueId bias = node.has(8) ? node.cast(node.input(8), DType::kF64) : kNoValue;
  node.require(is_single(node, node.input(1)), "the image must have a single scale");
  requantize(node, integer_conv(node, {0, 2}, {3, 5}, bias), 1, 1);
}

}  // namespace

std::vector<LoweringDef> quantization_lowerings() {
  return {
      {"ConvInteger", "auto_pad dilations group kernel_shape pads strides", lower_conv_integer},
      {"DequantizeLinear", "axis block_size output_dtype", lower_dequantize_linear},
      {"DynamicQuantizeLinear", "", lower_dynamic_quantize_linear},
      {"MatMulInteger", "", lower_matmul_integer},
      {"QLinearConv", "auto_pad dilations group kernel_shape pads strides", lower_qlinear_conv},
      {"QLinearMatMul", "", lower_qlinear_matmul, "The operands are int8 or uint8."},
      {"QuantizeLinear", "axis block_size output_dtype precision saturate", lower_quantize_linear},
  };
}

}  // namespace npurt::onnx
