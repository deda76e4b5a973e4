// A class from ArgMax, or the boxes that pass a threshold, show a layer's error either not at all or as a
// wholly different result. The floats that such a decision reads show it as any other output does.
#pragma once

#include <vector>

#include "graph/graph.h"

namespace npurt {

// Appends, for each output that is a decision or whose size or rows one sets, the last floats of fixed size
// that lead to it. Gives the index of that output for each one appended. A quantized form gets the same list.
std::vector<size_t> expose_decision_inputs(Graph& graph);

}  // namespace npurt
