// Simplifies a graph at conversion, and replaces spelled-out norms, activations and attention by their ops.
#pragma once

#include "graph/graph.h"

namespace npurt {

// The result has the same ports and, but for rounding, gives the same outputs at every input size. Its values
// are to be inferred again before use. Move the graph in, so that each replaced weight is freed at once.
// A transposed matrix of weights is left column-major, for pack_weights() to move once.
Graph rewrite(Graph graph);

}  // namespace npurt
