// Which constants are quantized, and by which others, as the nodes that read them say.
#pragma once

#include <unordered_map>

#include "graph/graph.h"

namespace npurt {

// Element [k, n] of the weight stands for (value - zero point) * scale, both of which are at
// [k / group[0], n / group[1]].
struct Scaling {
  const StoredTensor* scale = nullptr;  // Either may be null, or have a single element.
  const StoredTensor* zero_point = nullptr;
  Shape group;
};

// Those of subgraphs too. The first node to read a weight speaks for it. The graph has passed its rules.
std::unordered_map<const StoredTensor*, Scaling> scaled_constants(const Graph& graph);

}  // namespace npurt
