// Finds the products behind a distance, such as an autoencoder's reconstruction error. A model is trained to
// make that small on real inputs alone, so generated ones do not show how much of it rounding would be.
#pragma once

#include <vector>

#include "convert/weights/weighted_nodes.h"

namespace npurt {

// Those that lead to one side of such a subtraction and not to the other, in subgraphs too.
std::vector<WeightMatrix> find_compared_layers(const Graph& graph);

}  // namespace npurt
