// In a file an optional input is a constant, so that a release which knows of none computes with its default
// value. In memory it is an input.
#pragma once

#include <span>
#include <vector>

#include "graph/graph.h"
#include "runtime/state/ties.h"

namespace npurt {

// The graph with the `defaults` in place of its last inputs.
Graph with_defaults_as_constants(Graph graph, std::span<const Tensor> defaults);

// The reverse: appends `ports` to the inputs, and gives the constants that they name, which it checks.
std::vector<Tensor> open_optional_inputs(Graph& graph, std::vector<Port> ports);

// A state would start as zeros, and not as the default value.
void refuse_optional_states(const Graph& graph, std::span<const Tie> ties, size_t optional_count);

}  // namespace npurt
