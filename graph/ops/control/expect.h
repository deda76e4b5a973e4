// What the importer and the rewrites ask of an ExpectSizes node.
#pragma once

#include "graph/graph.h"

namespace npurt {

// Whether the node's sizes fit whatever the inputs are, so that it can be left out.
bool sizes_surely_fit(const Graph& graph, const Node& expect_sizes);

}  // namespace npurt
