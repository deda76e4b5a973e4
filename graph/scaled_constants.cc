#include "graph/scaled_constants.h"

#include "graph/builder.h"
#include "graph/op_def.h"
#include "graph/ops/quantized/quantized.h"
#include "graph/subgraphs.h"

namespace npurt {
namespace {

using namespace quantized;
using Scalings = std::unordered_map<const StoredTensor*, Scaling>;

// The rule infers group sizes, so it is asked, on a graph of the weight and its scales alone.
Shape group_of(const Graph& graph, const Node& node) {
  Graph alone;
  ShapeEnv env(ShapeEnv::Mode::kProve);
  GraphBuilder builder(alone, env);
  const auto copy = [&](int input) {
    return node.input(input) == kNoValue ? kNoValue
                                         : builder.constant(graph.values[node.inputs[input]].constant);
  };
  builder.add("QuantGather", {builder.integers({}), copy(kB), copy(kBScale)},
              {{"group_sizes", node.attributes.integer("group_sizes")}});
  Shape group = graph.values[node.inputs[kB]].constant->desc.base_sizes;
  const Group& shared = alone.nodes.back().parameters.as<ScaleGroups>().b;
  if (shared.rows != 0) group[0] = shared.rows.constant();
  if (shared.columns != 0) group[1] = shared.columns.constant();
  return group;
}

void collect(const Graph& graph, Scalings& scalings) {
  for (const Node& node : graph.nodes) {
    for (const auto& [name, subgraph] : subgraphs_of(node)) collect(*subgraph, scalings);
    if (node.op->name != "QuantMatMul" && node.op->name != "QuantGather" &&
        node.op->name != "QuantGroupedMatMul")
      continue;
    if (has_int32_sums(node)) continue;  // Its scales are not the weight's alone.
    bool all_constant = true;
    const auto constant = [&](int input) -> const StoredTensor* {
      if (node.input(input) == kNoValue) return nullptr;
      all_constant &= graph.values[node.inputs[input]].constant != nullptr;
      return graph.values[node.inputs[input]].constant.get();
    };
    const StoredTensor* weight = constant(kB);
    Scaling scaling{constant(kBScale), constant(kBZeroPoint)};
    if (!all_constant || (scaling.scale == nullptr && scaling.zero_point == nullptr) ||
        scalings.contains(weight))
      continue;
    scaling.group = group_of(graph, node);
    scalings.emplace(weight, std::move(scaling));
  }
}

}  // namespace

Scalings scaled_constants(const Graph& graph) {
  Scalings scalings;
  collect(graph, scalings);
  return scalings;
}

}  // namespace npurt
