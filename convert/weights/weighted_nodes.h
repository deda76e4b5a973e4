// Finds the nodes that have float weights, and says which of them can take narrow ones.
#pragma once

#include <optional>
#include <string>

#include "graph/graph.h"

namespace npurt {

// A constant seen as a matrix [K, N]: a product's right operand, or an embedding table's transpose.
struct WeightMatrix {
  std::shared_ptr<const StoredTensor> stored;
  bool is_transposed = false;

  int64_t depth() const { return stored->desc.base_sizes[is_transposed ? 1 : 0]; }
  int64_t columns() const { return stored->desc.base_sizes[is_transposed ? 0 : 1]; }
  // As float32.
  Tensor elements() const;

  auto operator<=>(const WeightMatrix&) const = default;
};

struct WeightedNode {
  std::string weight_name;
  WeightMatrix matrix;   // Where there is no obstacle.
  std::string obstacle;  // Why the weights must stay as they are.
  bool is_table = false;
  bool gives_float32 = false;  // Whatever the weights' type. Its data or indices are then its first input.
};

// Empty for a node without float weights.
std::optional<WeightedNode> weights_of(const Graph& graph, const Uses& uses, const Node& node);

// The op, or a product of two activations, as attention has where it is spelled out.
bool is_attention(const Graph& graph, const Uses& uses, const Node& node);

}  // namespace npurt
