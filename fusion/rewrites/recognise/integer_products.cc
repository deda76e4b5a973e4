// A MatMul or Conv of two dequantized operands becomes a QuantMatMul or QuantConv of their bytes with int32
// sums, and such an integer product takes in the bias and the scale that follow it.
#include <algorithm>
#include <cmath>

#include "formats/element.h"
#include "fusion/rewrites/match.h"
#include "fusion/rewrites/quantized_forms.h"
#include "graph/ops/quantized/integer_products.h"
#include "graph/ops/quantized/linear_quantization.h"
#include "graph/ops/quantized/quantized.h"

namespace npurt::rewrites {
namespace {

using namespace integer;
using namespace quantized;

// uint8 less 128.
ValueId shifted_to_int8(Rewriter& r, ValueId constant) {
  const Tensor bytes = to_plain(*r.value(constant).constant);
  const Tensor shifted = Tensor::allocate(DType::kI8, bytes.shape);
  std::ranges::transform(bytes.bytes(), shifted.data, [](std::byte byte) { return byte ^ std::byte{0x80}; });
  return r.constant(shifted, r.value(constant).name);
}

// A zero point in its operand's dtype, if it is a constant that fits or has that dtype already.
struct ZeroPoint {
  ZeroPoint(const Rewriter& r, const Dequantized& operand) : dtype(r.dtype(operand.bytes)) {
    numbers = operand.zero_point == kNoValue ? std::vector{0.0} : elements_in(r, operand.zero_point, dtype);
    if (!numbers && r.dtype(operand.zero_point) == dtype) computed = operand.zero_point;
  }

  // Left out where it is 0.
  ValueId as(Rewriter& r, DType to) const {
    if (!numbers) return computed;
    std::vector<double> shifted = *numbers;
    for (double& number : shifted) number -= to == dtype ? 0 : 128;
    if (std::ranges::all_of(shifted, [](double number) { return number == 0; })) return kNoValue;
    return r.constant(from_doubles(to, {std::ssize(shifted)}, shifted));
  }

  DType dtype;
  std::optional<std::vector<double>> numbers;
  ValueId computed = kNoValue;
};

ValueId joint_scale(Rewriter& r, ValueId left, ValueId right) {
  const auto as_list = [&](ValueId scale) {
    return scale == kNoValue ? r.scalar(DType::kF32, 1) : r.add("Reshape", {scale, r.integers({-1})});
  };
  return r.add("Mul", {as_list(left), as_list(right)});
}

// A quantizer's bias is a whole number of the sums' steps. In int32 it starts the sums, and costs nothing.
ValueId bias_in_steps(Rewriter& r, ValueId bias, ValueId scale, int64_t depth) {
  std::optional<std::vector<double>> steps = bias != kNoValue ? finite_elements(r, bias) : std::nullopt;
  const std::optional<std::vector<double>> scales = steps ? finite_elements(r, scale) : std::nullopt;
  if (!scales || (scales->size() != 1 && scales->size() != steps->size())) return bias;
  for (size_t i = 0; i < steps->size(); ++i) {
    const double exact = (*steps)[i] / (*scales)[i % scales->size()];
    (*steps)[i] = std::round(exact);
    // The bias and the scale have each been rounded to float32 once or twice.
    if (!(std::abs(exact) < largest_safe_bias(depth)) ||
        std::abs((*steps)[i] - exact) > std::abs(exact) * 0x1p-22)
      return bias;
  }
  return r.constant(from_doubles(DType::kI32, {std::ssize(*steps)}, *steps), r.value(bias).name);
}

bool suits_integers(const Rewriter& r, const Node& node, const Shape& weights, int column_axis) {
  if (element_count(weights) == 0 || element_count(weights) / weights[column_axis] > kMaxSafeDepth)
    return false;
  if (!is(node, "Conv")) return weights.size() == 2;
  const int64_t groups = node.attributes.integer("group");
  return has_tuned_groups(weights, groups) ||
         (has_pairable_groups(weights, groups) && r.dims(node.inputs[0])[1] == weights[1] * groups);
}

const Node* plain_sums(const Rewriter& r, ValueId id) {
  const Node* node = id != kNoValue && r.readers(id) == 1 ? r.producer(id) : nullptr;
  return node != nullptr && has_int32_sums(*node) && node->input(kBScale) == kNoValue && r.rank(id) >= 2
             ? node
             : nullptr;
}

int column_axis_of(const Rewriter& r, const Node& product) {
  return is(product, "QuantConv") ? 1 : r.rank(product.outputs[0]) - 1;
}

// Whether `id` broadcasts against `tensor` along all its axes but `axis`.
bool broadcasts_but_along(const Rewriter& r, ValueId id, ValueId tensor, int axis) {
  if (r.rank(id) < 0 || r.rank(id) > r.rank(tensor)) return false;
  const Dim count = product(r.dims(id));
  const int own_axis = axis - (r.rank(tensor) - r.rank(id));
  return count == 1 || (own_axis >= 0 && r.dims(id)[own_axis] == count && r.dims(tensor)[axis] == count);
}

}  // namespace

bool recognise_integer_product(Rewriter& r, const Node& node) {
  const bool is_conv = is(node, "Conv");
  if (!is_conv && !is(node, "MatMul")) return false;
  const Node* transpose = is_conv ? nullptr : made_by(r, node.inputs[1], "Transpose");
  const Dequantized x = as_dequantized(r, node.inputs[0]);
  const Dequantized w = as_dequantized(r, transpose != nullptr ? transpose->inputs[0] : node.inputs[1]);
  if (x.bytes == kNoValue || w.bytes == kNoValue || !r.value(w.bytes).constant || r.rank(x.bytes) < 2 ||
      r.rank(w.bytes) < 2)
    return false;
  const int axis = is_conv || transpose != nullptr ? 0 : 1;
  const ZeroPoint x_zero(r, x);
  const ZeroPoint w_zero(r, w);
  const Shape sizes = *constant_shape(r.dims(w.bytes));
  if (!suits_integers(r, node, sizes, axis) || !w_zero.numbers ||
      (!x_zero.numbers && x_zero.computed == kNoValue) || x.axis >= 0 || !w.varies_only_along(axis))
    return false;

  ValueId weights = w_zero.dtype == DType::kU8 ? shifted_to_int8(r, w.bytes) : w.bytes;
  if (transpose != nullptr) weights = r.add_like(*transpose, {weights})[0];
  const ValueId scale = joint_scale(r, x.scale, w.scale);
  const int64_t depth = element_count(sizes) / sizes[axis];
  const IntegerOperands operands{.a = x.bytes,
                                 .b = weights,
                                 .scale = scale,
                                 .a_zero_point = x_zero.as(r, x_zero.dtype),
                                 .b_zero_point = w_zero.as(r, DType::kI8),
                                 .bias = bias_in_steps(r, node.input(2), scale, depth)};
  if (is_conv && has_pairable_groups(sizes, node.attributes.integer("group")))
    return r.replace(node, {add_paired_conv(r, operands, node.attributes)});
  return r.replace(node, {is_conv ? r.add("QuantConv", operands.inputs(), node.attributes)
                                  : r.add("QuantMatMul", operands.inputs(), int32_accumulator())});
}

// sums + bias, Cast(sums) * scale, and Dequantize(sums). None changes a bit of the result.
bool absorb_into_integer_product(Rewriter& r, const Node& node) {
  const auto absorb = [&](const Node& sums, int input, ValueId operand) {
    std::vector<ValueId> inputs = sums.inputs;
    inputs.resize(kBias + 1, kNoValue);
    inputs[input] = operand;
    return r.replace(node, r.add_like(sums, std::move(inputs)));
  };
  if (is(node, "Dequantize")) {
    const Node* sums = plain_sums(r, node.inputs[0]);
    return sums != nullptr && node.input(2) == kNoValue && r.dtype(node.inputs[1]) == DType::kF32 &&
           (node.parameters.equals(Granularity{}) ||
            node.parameters.equals(Granularity{column_axis_of(r, *sums)})) &&
           absorb(*sums, kBScale, node.inputs[1]);
  }
  const bool scales = is(node, "Mul") && r.dtype(node.outputs[0]) == DType::kF32;
  if (!scales && !is(node, "Add")) return false;
  for (const auto& [result, operand] : either_order(node)) {
    const Node* sums = plain_sums(r, scales ? argument_of(r, result, "Cast") : result);
    if (sums == nullptr || (!scales && (is(*sums, "QuantConv") || sums->input(kBias) != kNoValue))) continue;
    if (broadcasts_but_along(r, operand, result, column_axis_of(r, *sums)))
      return absorb(*sums, scales ? kBScale : kBias, operand);
  }
  return false;
}

// The importer makes uint8 weights int8 by way of int32, which is too large to be folded step by step.
bool fold_weight_shift(Rewriter& r, const Node& node) {
  if (!is(node, "Cast") || r.dtype(node.outputs[0]) != DType::kI8) return false;
  const WithScalar shift = with_scalar(r, made_by(r, node.inputs[0], "Sub"));
  const Node* widening = made_by(r, shift.value, "Cast");
  if (widening == nullptr || shift.scalar != 128 || r.dtype(shift.value) != DType::kI32) return false;
  const ValueId bytes = widening->inputs[0];
  return r.dtype(bytes) == DType::kU8 && r.value(bytes).constant &&
         r.replace(node, {shifted_to_int8(r, bytes)});
}

}  // namespace npurt::rewrites
