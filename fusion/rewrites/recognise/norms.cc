// d / Sqrt(mean(d * d) + epsilon) over the last axes is RmsNorm(d), and LayerNorm(x) where d = x - mean(x).
// A variance written as mean(x * x) - mean(x)^2 is left alone: it rounds differently, and may be negative.
#include <cmath>

#include "fusion/rewrites/match.h"
#include "fusion/rewrites/rules.h"

namespace npurt::rewrites {
namespace {

ValueId base_of_power(const Rewriter& r, ValueId id, double exponent) {
  const WithScalar power = with_scalar(r, inner(r, id, "Pow"));
  return power.scalar == exponent ? power.value : kNoValue;
}

// x in x * x or Pow(x, 2)
ValueId base_of_square(const Rewriter& r, ValueId id) {
  const Node* mul = inner(r, id, "Mul");
  return mul != nullptr && mul->inputs[0] == mul->inputs[1] ? mul->inputs[0] : base_of_power(r, id, 2);
}

// x in Sqrt(x) or Pow(x, 0.5)
ValueId base_of_root(const Rewriter& r, ValueId id) {
  return made_by(r, id, "Sqrt") != nullptr ? argument_of(r, id, "Sqrt") : base_of_power(r, id, 0.5);
}

// x in Reciprocal(Sqrt(x)), 1 / Sqrt(x) or Pow(x, -0.5)
ValueId base_of_inverse_root(const Rewriter& r, ValueId id) {
  if (const Node* div = inner(r, id, "Div")) {
    return scalar_beside(r, div->inputs[0], div->inputs[1]) == 1.0 ? base_of_root(r, div->inputs[1])
                                                                   : kNoValue;
  }
  if (const Node* reciprocal = inner(r, id, "Reciprocal")) return base_of_root(r, reciprocal->inputs[0]);
  return base_of_power(r, id, -0.5);
}

// `node` divides `d` by the root of `radicand`.
bool replace_norm(Rewriter& r, const Node& node, ValueId d, ValueId radicand) {
  const auto [mean_square, epsilon] = with_scalar(r, inner(r, radicand, "Add"));
  const ValueId square = argument_of(r, mean_square, "ReduceMean");
  if (base_of_square(r, square) != d || !std::isfinite(epsilon) || epsilon < 0) return false;
  const Dims axes = reduced_axes(r, mean_square, "ReduceMean", square);
  if (axes.empty() || axes.front() != r.rank(d) - std::ssize(axes)) return false;

  const Attributes attributes = {{"axis", axes.front().constant()}, {"epsilon", epsilon}};
  const Node* sub = made_by(r, d, "Sub");
  if (sub != nullptr && reduced_axes(r, sub->inputs[1], "ReduceMean", sub->inputs[0]) == axes) {
    return r.replace(node, {r.add("LayerNorm", {sub->inputs[0]}, attributes)});
  }
  return r.replace(node, {r.add("RmsNorm", {d}, attributes)});
}

}  // namespace

bool recognise_norm(Rewriter& r, const Node& node) {
  if (!computes_widely(r.dtype(node.outputs[0]))) return false;
  if (is(node, "Div")) return replace_norm(r, node, node.inputs[0], base_of_root(r, node.inputs[1]));
  if (!is(node, "Mul")) return false;
  for (const auto& [d, factor] : either_order(node)) {
    if (replace_norm(r, node, d, base_of_inverse_root(r, factor))) return true;
  }
  return false;
}

}  // namespace npurt::rewrites
