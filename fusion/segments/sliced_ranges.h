// PyTorch exports `x[i:j] = y` with a Slice of a Range over the whole axis, which a Loop would fill in each
// iteration.
#pragma once

#include "graph/graph.h"

namespace npurt {

// Replaces such a Slice by the Range of its own elements. `graph` is a segment's.
void shorten_sliced_ranges(Graph& graph);

}  // namespace npurt
