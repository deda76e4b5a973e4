// Draws a graph for Graphviz.
#pragma once

#include <string>

#include "graph/graph.h"

namespace npurt {

// A box for each node, which lists its weights, and edges that show dtypes and sizes. Subgraphs stay closed.
std::string graph_dot(Graph graph);

}  // namespace npurt
