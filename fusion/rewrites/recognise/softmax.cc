// Softmax in the forms that spell it out or widen it.
#include <algorithm>

#include "fusion/rewrites/match.h"
#include "fusion/rewrites/rules.h"
#include "graph/half_precision.h"

namespace npurt::rewrites {
namespace {

// Whether a few ops lead from a MatMul to `id`, none of which is a Cast.
bool holds_scores(const Rewriter& r, ValueId id, int depth = 8) {
  const Node* node = id != kNoValue && depth > 0 ? r.producer(id) : nullptr;
  if (node == nullptr || is(*node, "Cast")) return false;
  if (is(*node, "MatMul")) return true;
  return (node->op->kind == OpKind::kElementwise || node->op->kind == OpKind::kReshape) &&
         std::ranges::any_of(node->inputs, [&](ValueId input) { return holds_scores(r, input, depth - 1); });
}

}  // namespace

// e / sum(e) with e = Exp(x - max(x)), along one axis. Without the maximum, Exp overflows where Softmax does
// not.
bool recognise_softmax(Rewriter& r, const Node& node) {
  if (!is(node, "Div") || !computes_widely(r.dtype(node.outputs[0]))) return false;
  const ValueId e = node.inputs[0];
  const Node* exp = inner(r, e, "Exp", 2);
  const Node* sub = exp != nullptr ? inner(r, exp->inputs[0], "Sub") : nullptr;
  if (sub == nullptr) return false;
  const ValueId x = sub->inputs[0];
  const Dims axes = reduced_axes(r, node.inputs[1], "ReduceSum", e);
  if (axes.size() != 1 || reduced_axes(r, sub->inputs[1], "ReduceMax", x) != axes) return false;
  return r.replace(node, {r.add("Softmax", {x}, {{"axis", axes[0].constant()}})});
}

// Cast(Softmax(Cast(x, fp32)), x's half type), which is how Softmax computes on halves anyway. The last
// rounding is given up, so that an attention around it can be recognised: x must be the scores of a product.
bool narrow_softmax(Rewriter& r, const Node& node) {
  const Node* softmax = is(node, "Cast") ? inner(r, node.inputs[0], "Softmax") : nullptr;
  const Node* widen = softmax != nullptr ? made_by(r, softmax->inputs[0], "Cast") : nullptr;
  if (widen == nullptr || r.dtype(widen->outputs[0]) != DType::kF32) return false;
  const ValueId x = widen->inputs[0];
  const DType half = r.dtype(x);
  if (!is_half(half) || r.dtype(node.outputs[0]) != half || !holds_scores(r, x)) return false;
  return r.replace(node, r.add_like(*softmax, {x}));
}

}  // namespace npurt::rewrites
