// Decides for the whole graph which nodes work on channel-blocked tensors.
//
// Tuned kernels have their layouts. Elementwise ops, and reductions, slices and joins that leave blocks
// whole, can take either. A tensor needed in both costs its size, and a blocked one costs its padding.
// Only a reduction over channels moves data between the lanes of a block, and it masks the padding.
#pragma once

#include <vector>

#include "fusion/planning.h"

namespace npurt {

// For each node, whether it works on blocks. Its output is then blocked, unless the channels are reduced
// away.
std::vector<bool> choose_layouts(const Planning& planning);

// Whether a node may give its result the layout of its inputs.
bool keeps_layout(const PlannedNode& node);
// Whether its result can be blocked at no cost, given for which values that is so.
bool gives_image(const Graph& graph, const PlannedNode& node, const std::vector<bool>& is_image);

// Whether a reduction or softmax of the DVM runs over axis 1.
bool reduces_channels(const PlannedNode& node);

// Whether an input of a blocked node that is not tuned is blocked too. The others broadcast over channels.
bool has_channels(const Graph& graph, const Node& node, ValueId input);

}  // namespace npurt
