// Recognises a ScatterND that replaces every element by the update in the same place. PyTorch exports
// `x[:, :n] = y` so, and decoders build their masks that way.
#pragma once

#include "fusion/segments/padded_sizes.h"
#include "graph/graph.h"

namespace npurt {

bool is_whole_scatter(const Graph& graph, const Uses& uses, const PaddedSizes& sizes, const Node& node);

}  // namespace npurt
