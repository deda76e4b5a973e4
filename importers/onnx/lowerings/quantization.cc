// The quantization ops. Integer products are exact.
#include "importers/onnx/lowerings/quantization.h"

#include <algorithm>
#include <array>

#include "formats/element.h"
#include "graph/compose/along_axes.h"
#include "graph/half_precision.h"
#include "graph/ops/quantized/integer_products.h"
#include "graph/ops/quantized/quantized.h"
#include "importers/onnx/lowerings/expectations.h"
#include "importers/onnx/lowerings/scaled_weights.h"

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
  if (node.known_rank(value).value_or(1) != 1) {
    node.require(node.op().find("MatMul") != std::string_view::npos, "input {} must be a scalar or a vector",
                 input);
    return value;
  }
  const std::string role = fmt::format("input {}", input);
  return along_axis(node, expect_broadcast(node, value, role, value, {node.size_list(x, axis)}), x, axis);
}

bool is_zero(const Lowering& node, ValueId value) {
  const std::optional<Tensor> known = node.known_tensor(value);
  return known && std::ranges::all_of(known->bytes(), [](std::byte byte) { return byte == std::byte{0}; });
}

// An integer zero point that changes nothing counts as left out.
bool is_idle(const Lowering& node, ValueId zero_point) {
  return zero_point == kNoValue || (is_integer(node.dtype(zero_point)) && is_zero(node, zero_point));
}

// x less or plus the zero point at `input`, of any shape that parameter() takes.
ValueId shifted(Lowering& node, std::string_view op, ValueId x, int input, int64_t axis) {
  const ValueId zero_point = parameter(node, input, node.dtype(x), x, axis);
  return is_idle(node, node.optional_input(input)) ? x : node.add(op, {x, zero_point});
}

// Single numbers become scalars and need no axis, so that nodes which do the same are equal.
ValueId add_linear(Lowering& node, std::string_view op, ValueId x, const LinearOperands& operands,
                   Attributes attributes) {
  std::vector<ValueId> inputs{x, operands.scale};
  if (!is_idle(node, operands.zero_point)) inputs.push_back(operands.zero_point);
  for (ValueId& input : std::span(inputs).subspan(1)) {
    if (!is_single(node, input)) {
      attributes.set("axis", operands.axis);
      attributes.set("block_size", operands.block_size);
    } else if (node.known_rank(input) != 0) {
      input = node.reshape_to(input, {});
    }
  }
  return node.add(op, std::move(inputs), std::move(attributes));
}

ValueId add_quantize(Lowering& node, ValueId x, const LinearOperands& operands, DType to,
                     Attributes attributes = {}) {
  attributes.set("to", static_cast<int64_t>(to));
  return add_linear(node, "Quantize", x, operands, std::move(attributes));
}

LinearOperands operands_of(Lowering& node, DType scale_dtype) {
  return {.scale = node.cast(node.input(1), scale_dtype),
          .zero_point = node.optional_input(2),
          .axis = node.integer("axis", 1),
          .block_size = node.integer("block_size", 0)};
}

// The scale's own dtype, unless nothing can be computed in that.
DType arithmetic_type(DType scale) {
  return is_float(scale) && dtype_bits(scale) >= 16 ? scale : DType::kF32;
}

void lower_quantize_linear(Lowering& node) {
  const DType to = node.type("output_dtype", node.has(2) ? node.dtype(node.input(2)) : DType::kU8);
  node.require(!node.has(2) || node.dtype(node.input(2)) == to, "output_dtype is not the zero point's dtype");
  const DType precision = node.type("precision", arithmetic_type(node.dtype(node.input(1))));
  Attributes attributes{{"saturate", node.integer("saturate", 1)}};
  // Only a model that names a half precision has its rounding.
  if (is_half(precision) && node.integer("precision", 0) != 0)
    attributes.set("precision", static_cast<int64_t>(precision));
  const ValueId x = node.cast(node.input(0), precision);
  node.result(add_quantize(node, x, operands_of(node, precision), to, std::move(attributes)));
}

void lower_dequantize_linear(Lowering& node) {
  const DType to = node.type("output_dtype", arithmetic_type(node.dtype(node.input(1))));
  if (const ValueId weights = dequantized_blocks(node); weights != kNoValue)
    return node.result(node.cast(weights, to));
  node.result(node.cast(dequantized(node, node.input(0), operands_of(node, DType::kF32)), to));
}

void lower_dynamic_quantize_linear(Lowering& node) {
  const DynamicBytes bytes = quantize_dynamically(node, node.input(0));
  node.set_outputs(std::array{bytes.values, bytes.scale, bytes.zero_point});
}

// Which inputs of the node an operand of an integer product is.
struct Quantized {
  int values;
  int zero_point;
};

DType stored_dtype(Lowering& node, Quantized operand) {
  const DType stored = node.dtype(node.input(operand.values));
  node.require(stored == DType::kI8 || stored == DType::kU8, "input {} must be int8 or uint8, not {}",
               operand.values, dtype_name(stored));
  node.require(!node.has(operand.zero_point) || node.dtype(node.input(operand.zero_point)) == stored,
               "input {} must be {}, as its values are", operand.zero_point, dtype_name(stored));
  return stored;
}

ValueId centred(Lowering& node, Quantized operand, DType dtype, int64_t axis) {
  stored_dtype(node, operand);
  const ValueId values = node.input(operand.values);
  const ValueId zero_point = node.optional_input(operand.zero_point);
  if (dtype == DType::kF32 && (zero_point == kNoValue || is_single(node, zero_point)))
    return dequantized(node, values, {node.scalar(DType::kF32, 1), zero_point});
  return shifted(node, "Sub", node.cast(values, dtype), operand.zero_point, axis);
}

// Whether constant weights keep every partial sum within the integers that float32 holds. The sums run over
// all their axes but the first in a convolution, and over the first in a matrix.
bool is_exact_in_float32(Lowering& node, Quantized right, bool is_conv) {
  const std::optional<Tensor> weight = node.folded_input(right.values);
  const std::optional<Tensor> zero_point =
      node.has(right.zero_point) ? node.folded_input(right.zero_point) : Tensor::allocate(DType::kI8, {});
  if (!weight || !zero_point || (!is_conv && weight->rank() != 2) || weight->count() == 0) return false;
  const std::vector<int64_t> zeros = to_ints(*zero_point);
  std::vector<int64_t> sums(weight->shape[is_conv ? 0 : 1]);
  if (zeros.size() != 1 && zeros.size() != sums.size()) return false;
  const std::vector<int64_t> elements = to_ints(*weight);
  const size_t stride = is_conv ? elements.size() / sums.size() : 1;
  for (size_t i = 0; i < elements.size(); ++i)
    sums[i / stride % sums.size()] += std::abs(elements[i] - zeros[i / stride % zeros.size()]);
  return std::ranges::max(sums) <= (int64_t{1} << 24) / 255;
}

// Whether the core ops take the zero points: one for the left operand, and one or a vector for the right.
bool has_simple_zero_points(Lowering& node, Quantized left, Quantized right) {
  const auto is_one = [&](int input) { return !node.has(input) || is_single(node, node.input(input)); };
  return is_one(left.zero_point) &&
         (is_one(right.zero_point) || node.known_rank(node.input(right.zero_point)) == 1);
}

// The core ops take int8 weights, so uint8 ones lose 128, as their zero point does.
std::vector<ValueId> integer_operands(Lowering& node, Quantized left, Quantized right, ValueId bias) {
  stored_dtype(node, left);
  ValueId weights = node.input(right.values);
  ValueId zero_point = node.optional_input(right.zero_point);
  if (stored_dtype(node, right) == DType::kU8) {
    if (zero_point == kNoValue) zero_point = node.scalar(DType::kU8, 0);
    for (ValueId* bytes : {&weights, &zero_point})
      *bytes = node.cast(node.with_scalar("Sub", node.cast(*bytes, DType::kI32), 128), DType::kI8);
  }
  const quantized::IntegerOperands operands{.a = node.input(left.values),
                                            .b = weights,
                                            .a_zero_point = node.optional_input(left.zero_point),
                                            .b_zero_point = zero_point,
                                            .bias = bias};
  return operands.inputs();
}

ValueId integer_matmul(Lowering& node, Quantized left, Quantized right) {
  const auto is_matrix = [&](Quantized operand) { return node.known_rank(node.input(operand.values)) >= 2; };
  if (is_matrix(left) && is_matrix(right) && has_simple_zero_points(node, left, right))
    return node.add("QuantMatMul", integer_operands(node, left, right, kNoValue),
                    quantized::int32_accumulator());
  // In float32, which has tuned kernels, where that is exact.
  const DType dtype = is_exact_in_float32(node, right, false) ? DType::kF32 : DType::kI32;
  return node.add("MatMul", {centred(node, left, dtype, -2), centred(node, right, dtype, -1)});
}

// Narrow groups, but for depthwise ones, are quicker in float32, where that is exact. Winograd's inexact sums
// are never used for groups.
ValueId integer_conv(Lowering& node, Quantized image, Quantized weight, ValueId bias) {
  const std::optional<Tensor> known = node.folded_input(weight.values);
  const bool is_narrow =
      known && known->rank() >= 3 && !integer::has_tuned_groups(known->shape, node.integer("group", 1));
  const bool in_floats = is_narrow && is_exact_in_float32(node, weight, true);
  if (!in_floats && has_simple_zero_points(node, image, weight))
    return node.add("QuantConv", integer_operands(node, image, weight, bias),
                    node.attributes_for("QuantConv"));
  const DType dtype = in_floats ? DType::kF32 : DType::kF64;
  const ValueId sums = node.add("Conv", {centred(node, image, dtype, 1), centred(node, weight, dtype, 0)},
                                node.attributes_for("Conv"));
  // The cast also keeps a scale from being folded into the weights, which would move ties.
  const ValueId whole = node.cast(sums, DType::kI32);
  return bias == kNoValue ? whole : node.add("Add", {whole, along_axis(node, bias, sums, 1)});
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
  ValueId steps = node.add("Mul", {node.cast(sums, DType::kF32), factor});
  // Zero points for each row may have the batch's axes too, which Quantize does not take.
  const bool has_one_zero_point = is_single(node, node.input(7));
  if (!has_one_zero_point) steps = shifted(node, "Add", node.add("Round", {steps}), 7, left_axis);
  node.result(add_quantize(node, steps,
                           {node.scalar(DType::kF32, 1), has_one_zero_point ? node.input(7) : kNoValue},
                           node.dtype(node.input(7))));
}

void lower_qlinear_matmul(Lowering& node) { requantize(node, integer_matmul(node, {0, 2}, {3, 5}), -2, -1); }

void lower_qlinear_conv(Lowering& node) {
  const ValueId bias = node.has(8) ? node.cast(node.input(8), DType::kI32) : kNoValue;
  node.require(is_single(node, node.input(1)), "the image must have a single scale");
  requantize(node, integer_conv(node, {0, 2}, {3, 5}, bias), 1, 1);
}

}  // namespace

ValueId dequantized(Lowering& node, ValueId values, const LinearOperands& operands) {
  return add_linear(node, "Dequantize", values, operands, {});
}

DynamicBytes quantize_dynamically(Lowering& node, ValueId x) {
  const ValueId low = node.with_scalar("Min", node.reduce("ReduceMin", x, {}, false), 0);
  const ValueId range =
      node.add("Sub", {node.with_scalar("Max", node.reduce("ReduceMax", x, {}, false), 0), low});
  const ValueId scale = node.add("Where", {node.with_scalar("Equal", range, 0), node.scalar_like(x, 1),
                                           node.with_scalar("Div", range, 255)});
  const ValueId zero_point = add_quantize(node, node.add("Neg", {low}), {scale}, DType::kU8);
  return {add_quantize(node, x, {scale, zero_point}, DType::kU8), scale, zero_point};
}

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
