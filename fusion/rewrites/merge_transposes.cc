// Turns a permutation that takes several steps into one Transpose.
#include <algorithm>

#include "fusion/rewrites/match.h"
#include "fusion/rewrites/rules.h"

namespace npurt::rewrites {

// Transpose(Transpose(x))
bool merge_transposes(Rewriter& r, const Node& node) {
  const Node* first = is(node, "Transpose") ? made_by(r, node.inputs[0], "Transpose") : nullptr;
  const auto* before = first != nullptr ? first->parameters.find<Permutation>() : nullptr;
  const auto* after = node.parameters.find<Permutation>();
  if (before == nullptr || after == nullptr || after->order.empty()) return false;
  std::vector<int64_t> perm;
  for (const int64_t axis : after->order) perm.push_back(before->order[axis]);
  return r.replace(node, {r.add("Transpose", {first->inputs[0]}, {{"perm", perm}})});
}

// Reshape(Transpose(Reshape(x, [-1, M, N]), [0, 2, 1]), [..., N, M]) for x [..., M, N]
bool unflatten_batched_transpose(Rewriter& r, const Node& node) {
  const Node* transpose = is(node, "Reshape") ? made_by(r, node.inputs[0], "Transpose") : nullptr;
  const Node* flatten = transpose != nullptr ? reshaped(r, transpose->inputs[0]) : nullptr;
  if (flatten == nullptr) return false;
  const ValueId x = flatten->inputs[0];
  const ValueId flat = flatten->outputs[0];
  if (!same_matrix_dims(r, x, flat)) return false;
  if (!transpose->parameters.equals(Permutation{matrix_transposition(r.rank(flat))})) return false;

  Dims swapped = r.dims(x);
  std::iter_swap(swapped.end() - 2, swapped.end() - 1);
  // The target tells more than the result's sizes where one of them is not known to be above 0.
  if (r.value(node.outputs[0]).dims != swapped && r.value(node.inputs[1]).contents != swapped) return false;
  return r.replace(node, {r.add("Transpose", {x}, {{"perm", matrix_transposition(r.rank(x))}})});
}

}  // namespace npurt::rewrites
