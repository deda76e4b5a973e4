#include "apps/inspect/inspection.h"

#include "graph/scaled_constants.h"
#include "graph/subgraphs.h"

namespace npurt {
namespace {

void add_weights(const Graph& graph, std::unordered_map<const StoredTensor*, size_t>& seen,
                 std::vector<WeightInfo>& weights) {
  for (const Value& value : graph.values) {
    if (!value.constant || !seen.emplace(value.constant.get(), weights.size()).second) continue;
    const StorageDesc& desc = value.constant->desc;
    const int64_t bytes = storage_bytes(desc);
    weights.push_back(
        {value.name, desc, bytes, bytes - byte_size(desc.dtype, element_count(desc.base_sizes))});
  }
  for (const Node& node : graph.nodes) {
    for (const auto& [name, subgraph] : subgraphs_of(node)) add_weights(*subgraph, seen, weights);
  }
}

}  // namespace

std::vector<WeightInfo> list_weights(const Graph& graph) {
  std::unordered_map<const StoredTensor*, size_t> seen;
  std::vector<WeightInfo> weights;
  add_weights(graph, seen, weights);
  const auto index = [&](const StoredTensor* weight) {
    return weight == nullptr ? std::nullopt : std::optional(seen.at(weight));
  };
  for (const auto& [weight, scaling] : scaled_constants(graph))
    weights[seen.at(weight)].quantization = {index(scaling.scale), index(scaling.zero_point), scaling.group};
  return weights;
}

}  // namespace npurt
