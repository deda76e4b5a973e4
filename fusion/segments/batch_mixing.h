// Tells whether a node may let one batch item's data reach another's results.
#pragma once

#include "fusion/segments/padded_sizes.h"
#include "graph/graph.h"

namespace npurt {

// `batch` is the symbol of the batch's size, and `input` differs from item to item. It errs towards true.
bool mixes_items(const Graph& graph, const PaddedSizes& sizes, int batch, const Node& node, ValueId input);

}  // namespace npurt
