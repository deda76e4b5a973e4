// How strong each input channel of some products is. A transformer has a few channels far above the rest,
// whatever its input, and the error of their weights counts that much more.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "graph/graph.h"

namespace npurt {

// For each of the graph's float `values`, the mean square of each index of its last axis on generated inputs,
// as a multiple of the median. None is 0. A value is left out where the inputs tell too little.
std::map<ValueId, std::vector<float>> observe_input_powers(const Graph& graph,
                                                           std::span<const ValueId> values);

}  // namespace npurt
