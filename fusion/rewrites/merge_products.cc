// Products of one input with several constant matrices, such as Q, K and V, become one MatMul, one Add for
// all their biases, and a Slice of the last axis for each.
#include <map>
#include <unordered_map>

#include "formats/element.h"
#include "fusion/rewrites/match.h"
#include "fusion/rewrites/rules.h"

namespace npurt::rewrites {
namespace {

struct Projection {
  ValueId weights = kNoValue;
  ValueId product = kNoValue;
  ValueId bias = kNoValue;
  ValueId result = kNoValue;  // With the bias, where there is one.
  int64_t columns = 0;
};

bool is_bias(const Rewriter& r, ValueId id, const Projection& projection) {
  return r.value(id).constant && r.rank(id) >= 1 && r.rank(id) <= std::max(r.rank(projection.product), 1) &&
         r.dims(id).back() == projection.columns && product(r.dims(id)) == projection.columns;
}

void find_bias(const Rewriter& r, const Uses& uses, Projection& projection) {
  if (r.readers(projection.product) != 1) return;
  for (const int index : uses.consumers[projection.product]) {
    const Node& add = r.graph().nodes[index];
    if (!is(add, "Add")) continue;
    const ValueId other = add.inputs[add.inputs[0] == projection.product ? 1 : 0];
    if (!is_bias(r, other, projection)) continue;
    projection.bias = other;
    projection.result = add.outputs[0];
  }
}

// By the result of each group's first product.
std::unordered_map<ValueId, std::vector<Projection>> find_groups(const Rewriter& r) {
  const Uses uses(r.graph());
  std::map<std::pair<ValueId, int64_t>, std::vector<Projection>> by_input_and_depth;
  for (const Node& node : r.graph().nodes) {
    if (!is(node, "MatMul")) continue;
    const ValueId w = node.inputs[1];
    // Weights that are shared would be stored twice.
    if (!r.value(w).constant || r.rank(w) != 2 || r.readers(w) != 1 || !is_float(r.dtype(w))) continue;
    Projection projection{w, node.outputs[0], kNoValue, node.outputs[0], r.dims(w)[1].constant()};
    find_bias(r, uses, projection);
    by_input_and_depth[{node.inputs[0], r.dims(w)[0].constant()}].push_back(projection);
  }
  std::unordered_map<ValueId, std::vector<Projection>> groups;
  for (const auto& [key, group] : by_input_and_depth) {
    if (group.size() > 1) groups.emplace(group.front().product, group);
  }
  return groups;
}

// Column-major matrices are joined as they lie.
ValueId side_by_side(Rewriter& r, std::vector<ValueId> weights) {
  if (!is_column_major(r.value(weights[0]).constant->desc))
    return r.add("Concat", std::move(weights), {{"axis", int64_t{1}}});
  const auto transpose = [&](ValueId w) { return r.add("Transpose", {w}, {{"perm", Shape{1, 0}}}); };
  for (ValueId& w : weights) w = transpose(w);
  return transpose(r.add("Concat", std::move(weights), {{"axis", int64_t{0}}}));
}

ValueId merged_product(Rewriter& r, ValueId x, const std::vector<Projection>& group) {
  std::vector<ValueId> weights;
  std::vector<double> biases;
  bool has_bias = false;
  for (const Projection& projection : group) {
    weights.push_back(projection.weights);
    has_bias |= projection.bias != kNoValue;
    // Adding -0 changes no number, not even the sign of a zero.
    const std::vector<double> bias = projection.bias == kNoValue
                                         ? std::vector(projection.columns, -0.0)
                                         : to_doubles(to_plain(*r.value(projection.bias).constant));
    biases.insert(biases.end(), bias.begin(), bias.end());
  }
  const ValueId merged = r.add("MatMul", {x, side_by_side(r, std::move(weights))});
  if (!has_bias) return merged;
  return r.add("Add", {merged, r.constant(from_doubles(r.dtype(x), {std::ssize(biases)}, biases))});
}

}  // namespace

void merge_products(Rewriter& rewriter) {
  const auto groups = find_groups(rewriter);
  if (groups.empty()) return;
  rewriter.sweep([&](Rewriter& r, const Node& node) {
    const auto group = groups.find(node.outputs[0]);
    if (group == groups.end()) return false;
    const ValueId merged = merged_product(r, node.inputs[0], group->second);
    int64_t begin = 0;
    for (const Projection& projection : group->second) {
      const int64_t end = begin + projection.columns;
      const ValueId part = r.add("Slice", {merged, r.integers({begin}), r.integers({end}), r.integers({-1})});
      r.redirect(projection.result, part);
      // Only Shape nodes can be left reading the product without its bias.
      if (projection.product != projection.result) r.redirect(projection.product, part);
      begin = end;
    }
    return true;
  });
}

}  // namespace npurt::rewrites
