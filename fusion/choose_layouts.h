// Decides for the whole graph which nodes work on channel-blocked tensors.
//
// Tuned kernels have their layouts. Elementwise ops, and reductions, slices and joins that leave blocks
// whole, can take either. A tensor needed in both costs its size, and a blocked one costs its padding.
// None of these ops moves data between the lanes of a block, so padding never reaches a result.
#pragma once

#include <vector>

#include "fusion/planning.h"

namespace npurt {

// For each node, whether its output is blocked.
std::vector<bool> choose_layouts(const Planning& planning);

// Whether an input of a blocked node that is not tuned is blocked too. The others broadcast over channels.
bool has_channels(const Graph& graph, const Node& node, ValueId input);

}  // namespace npurt
