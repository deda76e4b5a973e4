// Tells the values that depend on an input's elements from those that follow from constants and sizes.
#pragma once

#include <vector>

#include "graph/graph.h"

namespace npurt {

// Whether the node reads the elements of a marked value, and not only its sizes.
bool reads_marked(const Node& node, const std::vector<bool>& marks);

// For each value, whether it is random or depends on the elements of an input that `inputs` marks.
std::vector<bool> find_varying_values(const Graph& graph, const std::vector<bool>& inputs);

// A size, a token or a decision carries no rounding error on.
inline bool is_discrete(DType dtype) {
  return dtype == DType::kI64 || dtype == DType::kI32 || dtype == DType::kBool;
}

}  // namespace npurt
