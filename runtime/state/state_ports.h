// What a model's ties mean: which states are caches, and how each starts.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "runtime/state/ties.h"

namespace npurt {

// One size of a state before its first run.
struct FirstSize {
  // Any other stands only if the first run gives it back: exporters reuse names for sizes that differ.
  bool is_certain() const { return input < 0 && !is_guess; }

  int64_t size = 0;
  // Where it is not negative, the size is that of this axis of this ordinary input.
  int input = -1;
  int axis = 0;
  bool is_guess = false;  // Nothing tells it.
};

struct StatePort {
  Port port;            // The input, as declared.
  std::string output;   // The name of the output that is tied to it.
  int cache_axis = -1;  // The axis that runs append to, if there is one. It is the outermost in memory.
  std::vector<FirstSize> first_sizes;
  bool has_placeholder = false;  // An empty output stands for the value that the state has.
};

// Moves the tied ports to the front of the graph's inputs and outputs, in the order of `ties`.
std::vector<StatePort> separate_state(Graph& graph, std::span<const Tie> ties);

}  // namespace npurt
