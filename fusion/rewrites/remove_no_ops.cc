// Removes nodes whose result is one of their operands, bit for bit.
#include "fusion/rewrites/match.h"
#include "fusion/rewrites/rules.h"
#include "graph/ops/control/expect.h"
#include "graph/ops/nn/resize_map.h"

namespace npurt::rewrites {
namespace {

bool returns_first_operand(const Rewriter& r, const Node& node) {
  const ValueId x = node.inputs[0];
  const ValueId y = node.outputs[0];
  if (is(node, "Identity")) return true;
  if (is(node, "ExpectSizes")) return sizes_surely_fit(r.graph(), node);
  if (is(node, "Concat")) return node.inputs.size() == 1;
  // A saturating cast clamps the infinities of an 8-bit float.
  if (is(node, "Cast")) return r.dtype(x) == r.dtype(y) && r.dtype(x) != DType::kF8E5M2;
  if (const auto* permutation = node.parameters.find<Permutation>()) return permutation->is_identity();
  if (const auto* padding = node.parameters.find<Padding>())
    return padding->before == Dims(padding->before.size(), 0) && padding->after == padding->before;
  if (const auto* scales = node.parameters.find<ResizeScales>()) {
    return same_dims(r, x, y) && scales->numerators == scales->denominators &&
           read_resize_settings(node.attributes).transform != ResizeTransform::kTfCropAndResize;
  }
  if (const auto* slicing = node.parameters.find<Slicing>())
    return same_dims(r, x, y) && *slicing == Slicing::whole(slicing->steps.size());
  return (node.op->kind == OpKind::kReshape || is(node, "Expand")) && same_dims(r, x, y);
}

// x * 1, x / 1 and, for integers, x + 0. For floats that would turn -0 into 0.
ValueId beside_neutral_element(const Rewriter& r, const Node& node) {
  const bool adds_integers = (is(node, "Add") || is(node, "Sub")) && is_integer(r.dtype(node.outputs[0]));
  if (!adds_integers && !is(node, "Mul") && !is(node, "Div")) return kNoValue;
  const auto [x, number] = with_scalar(r, &node);
  return number == (adds_integers ? 0 : 1) ? x : kNoValue;
}

// A reshape that undoes the one before it.
ValueId before_round_trip(const Rewriter& r, const Node& node) {
  const Node* first = node.op->kind == OpKind::kReshape ? reshaped(r, node.inputs[0]) : nullptr;
  if (first == nullptr || is(node, "ExpectSizes") || is(*first, "ExpectSizes")) return kNoValue;
  return same_dims(r, first->inputs[0], node.outputs[0]) ? first->inputs[0] : kNoValue;
}

}  // namespace

bool remove_no_op(Rewriter& r, const Node& node) {
  if (node.inputs.empty()) return false;
  ValueId same = returns_first_operand(r, node) ? node.inputs[0] : beside_neutral_element(r, node);
  if (same == kNoValue) same = before_round_trip(r, node);
  return same != kNoValue && r.replace(node, {same});
}

}  // namespace npurt::rewrites
