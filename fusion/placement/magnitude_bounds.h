// Upper bounds on the magnitudes of a graph's floats, whatever its inputs are.
#pragma once

#include <vector>

#include "graph/graph.h"

namespace npurt {

// For each value that a node computes or reads; infinite where nothing can be proved. Bounds start at norms,
// bounded functions and constants. kLargestFloat16 says no more than that the elements were stored in that
// type, so it is handed on, but never scaled. The graph's values have their dtypes and sizes.
std::vector<double> magnitude_bounds(const Graph& graph);

}  // namespace npurt
