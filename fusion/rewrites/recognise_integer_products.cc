// A MatMul or Conv of two dequantized operands becomes an IntegerMatMul or IntegerConv of their bytes, and an
// integer product takes in the bias and the scale that follow it.
#include <algorithm>

#include "formats/element.h"
#include "fusion/rewrites/match.h"
#include "fusion/rewrites/quantized_forms.h"
#include "graph/ops/quantized/integer_products.h"

namespace npurt::rewrites {
namespace {

using namespace integer;

// uint8 less 128.
ValueId shifted_to_int8(Rewriter& r, ValueId constant) {
  const Tensor bytes = to_plain(*r.value(constant).constant);
  const Tensor shifted = Tensor::allocate(DType::kI8, bytes.shape);
  std::ranges::transform(bytes.bytes(), shifted.data, [](std::byte byte) { return byte ^ std::byte{0x80}; });
  return r.constant(shifted, r.value(constant).name);
}

// The bytes behind a float32 zero point that is constant or comes from a Cast.
struct ZeroPoint {
  ZeroPoint(const Rewriter& r, const Dequantized& operand) : dtype(r.dtype(operand.bytes)) {
    numbers = operand.zero_point == kNoValue ? std::vector{0.0} : elements_in(r, operand.zero_point, dtype);
    const Node* cast = made_by(r, operand.zero_point, "Cast");
    if (cast != nullptr && r.dtype(cast->inputs[0]) == dtype) computed = cast->inputs[0];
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

bool suits_integers(const Node& node, const Shape& weights, int column_axis) {
  if (element_count(weights) == 0 || element_count(weights) / weights[column_axis] > kMaxSafeDepth)
    return false;
  return is(node, "Conv") ? has_wide_groups(weights, node.attributes.integer("group")) : weights.size() == 2;
}

const Node* plain_sums(const Rewriter& r, ValueId id) {
  const Node* node = inner(r, id, "IntegerMatMul");
  if (node == nullptr) node = inner(r, id, "IntegerConv");
  return node != nullptr && node->input(kScale) == kNoValue ? node : nullptr;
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
  if (!suits_integers(node, *constant_shape(r.dims(w.bytes)), axis) || !w_zero.numbers ||
      (!x_zero.numbers && x_zero.computed == kNoValue) || !varies_only_along(r, x.scale, x.bytes, -1) ||
      !varies_only_along(r, x.zero_point, x.bytes, -1) || !varies_only_along(r, w.scale, w.bytes, axis) ||
      !varies_only_along(r, w.zero_point, w.bytes, axis))
    return false;

  ValueId weights = w_zero.dtype == DType::kU8 ? shifted_to_int8(r, w.bytes) : w.bytes;
  if (transpose != nullptr) weights = r.add_like(*transpose, {weights})[0];
  return r.replace(node, {r.add(is_conv ? "IntegerConv" : "IntegerMatMul",
                                {x.bytes, weights, node.input(2), joint_scale(r, x.scale, w.scale),
                                 x_zero.as(r, x_zero.dtype), w_zero.as(r, DType::kI8)},
                                node.attributes)});
}

// sums + bias, and Cast(sums) * scale. Neither changes a bit of the result.
bool absorb_into_integer_product(Rewriter& r, const Node& node) {
  const bool scales = is(node, "Mul") && r.dtype(node.outputs[0]) == DType::kF32;
  if (!scales && !is(node, "Add")) return false;
  for (const auto& [result, operand] : either_order(node)) {
    const Node* sums = plain_sums(r, scales ? argument_of(r, result, "Cast") : result);
    if (sums == nullptr || r.rank(result) < 2 ||
        (!scales && (is(*sums, "IntegerConv") || sums->input(kBias) != kNoValue)) ||
        !varies_only_along(r, operand, result, is(*sums, "IntegerConv") ? 1 : r.rank(result) - 1))
      continue;
    std::vector<ValueId> inputs = sums->inputs;
    inputs.resize(kWeightZeroPoint + 1, kNoValue);
    inputs[scales ? kScale : kBias] = operand;
    return r.replace(node, r.add_like(*sums, std::move(inputs)));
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
