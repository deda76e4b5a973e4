// Softmax in the forms that spell it out or widen it.
#include "fusion/rewrites/match.h"
#include "fusion/rewrites/rules.h"

namespace npurt::rewrites {

// e / sum(e) with e = Exp(x - max(x)), along one axis. Without the maximum, Exp overflows where Softmax does
// not.
bool recognise_softmax(Rewriter& r, const Node& node) {
  if (!is(node, "Div") || !is_wide_float(r.dtype(node.outputs[0]))) return false;
  const ValueId e = node.inputs[0];
  const Node* exp = inner(r, e, "Exp", 2);
  const Node* sub = exp != nullptr ? inner(r, exp->inputs[0], "Sub") : nullptr;
  if (sub == nullptr) return false;
  const ValueId x = sub->inputs[0];
  const Dims axes = reduced_axes(r, node.inputs[1], "ReduceSum", e);
  if (axes.size() != 1 || reduced_axes(r, sub->inputs[1], "ReduceMax", x) != axes) return false;
  return r.replace(node, {r.add("Softmax", {x}, {{"axis", axes[0].constant()}})});
}

// Cast(Softmax(Cast(x, fp32)), x's half type), which is how Softmax computes on halves anyway.
bool narrow_softmax(Rewriter& r, const Node& node) {
  const Node* softmax = is(node, "Cast") ? inner(r, node.inputs[0], "Softmax") : nullptr;
  const Node* widen = softmax != nullptr ? made_by(r, softmax->inputs[0], "Cast") : nullptr;
  if (widen == nullptr || r.dtype(widen->outputs[0]) != DType::kF32) return false;
  const ValueId x = widen->inputs[0];
  const DType half = r.dtype(x);
  if ((half != DType::kF16 && half != DType::kBF16) || r.dtype(node.outputs[0]) != half) return false;
  return r.replace(node, r.add_like(*softmax, {x}));
}

}  // namespace npurt::rewrites
