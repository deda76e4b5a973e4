// Bytes hold no NaN or infinity, so an int8 convolution would turn one into an ordinary number. This carries
// them around such layers, at the cost of one pass over the model's inputs and one over its outputs.
#pragma once

#include <set>
#include <string>

#include "graph/graph.h"

namespace npurt {

// Where a first convolution reads a number that is not finite, the float outputs that it reaches through one
// of `in_bytes`, which are convolutions' results, become NaN: for that item of an open batch, or else wholly.
// The graph's values keep their ids.
void propagate_non_finite_inputs(Graph& graph, const std::set<ValueId>& in_bytes,
                                 const std::set<std::string>& finite_inputs);

}  // namespace npurt
