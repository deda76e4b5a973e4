// Seeded inputs on which to compare two forms of a model, for want of real ones.
#pragma once

#include <vector>

#include "graph/graph.h"

namespace npurt {

// Guesses, the most telling first. Nothing says which sizes a model accepts, so any may fail to run. Floats
// are uniform in [-1, 1), an integer that indexes a table is any of its rows, and other integers are 1, as in
// a mask.
std::vector<std::vector<Tensor>> probe_inputs(const Graph& graph);

}  // namespace npurt
