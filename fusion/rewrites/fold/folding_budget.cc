#include "fusion/rewrites/fold/folding_budget.h"

#include <unordered_set>

#include "graph/subgraphs.h"

namespace npurt::rewrites {
namespace {

constexpr int64_t kFreeBytes = int64_t{256} << 20;

int64_t constant_bytes(const Graph& graph, std::unordered_set<const std::byte*>& seen) {
  int64_t bytes = 0;
  for (const Value& value : graph.values) {
    if (value.constant && seen.insert(value.constant->data).second)
      bytes += storage_bytes(value.constant->desc);
  }
  for (const Node& node : graph.nodes) {
    for (const auto& [name, subgraph] : subgraphs_of(node)) bytes += constant_bytes(*subgraph, seen);
  }
  return bytes;
}

}  // namespace

FoldingBudget::FoldingBudget(const Graph& model) {
  std::unordered_set<const std::byte*> seen;
  room_ = std::make_shared<std::atomic<int64_t>>(4 * constant_bytes(model, seen) + kFreeBytes);
}

Tensor FoldingBudget::charged(Tensor tensor) const {
  const int64_t bytes = std::ssize(tensor.bytes());
  *room_ -= bytes;
  tensor.owner = std::shared_ptr<const void>(
      tensor.data, [owner = tensor.owner, room = room_, bytes](const void*) { *room += bytes; });
  return tensor;
}

}  // namespace npurt::rewrites
