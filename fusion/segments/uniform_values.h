// Follows the integer tensors whose elements all equal one size, starting from a mask of ones. An export that
// counts its tokens by summing the mask, as for GroupQueryAttention, then has sizes and branches that a plan
// knows, at any batch size.
#pragma once

#include <optional>
#include <unordered_map>

#include "graph/graph.h"
#include "graph/sizes/shape_env.h"

namespace npurt {

class UniformValues {
 public:
  void add_ones(ValueId value) { elements_.emplace(value, 1); }
  // For a node that has been inferred. Returns the element of its result, if that follows from the ones.
  std::optional<Dim> follow(const Graph& graph, const Node& node, ShapeEnv& env);

  std::optional<Dim> element(const Graph& graph, ValueId value) const;

 private:
  std::optional<Dim> result(const Graph& graph, const Node& node, ShapeEnv& env) const;

  std::unordered_map<ValueId, Dim> elements_;
};

}  // namespace npurt
