// Follows the states through a graph, to see what the model does with them.
#pragma once

#include <vector>

#include "graph/graph.h"

namespace npurt {

struct StateFlow {
  // For each axis, whether new entries are concatenated on it, also after a slice, a cast or a transpose.
  std::vector<bool> is_joined;
  // For each axis, whether the output is as long as the input, as where it is the input plus something.
  std::vector<bool> keeps_size;
  // Whether the model, or a branch of it, reads the state and gives for it an output that is empty on another
  // axis. Optimum's merged decoders do so for the encoder's keys and values, which do not change.
  bool has_placeholder = false;
};

// `graph` is inferred, with a symbol for each open size. Its first `states` inputs and outputs are tied.
std::vector<StateFlow> trace_states(const Graph& graph, size_t states);

}  // namespace npurt
