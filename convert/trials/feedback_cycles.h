// Finds the layers whose results come back to them, through a state or a Loop's carried value. Their error is
// applied again at every step, so it builds up where one step shows next to none. A long memory may do the
// same to the error of the layers that feed it.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "convert/trials/probe_inputs.h"
#include "graph/graph.h"
#include "runtime/state/ties.h"

namespace npurt {

// The weights that must stay in float, each with the reason for a report.
using SparedWeights = std::map<std::shared_ptr<const StoredTensor>, std::string>;

struct States {
  std::vector<Tie> ties;
  std::vector<Tie> guessed_ties;
  SparedWeights feeders;  // Layers before a cycle, unless a trial showed that it forgets their error.
};

struct StateSearch {
  // Ties may also be given at load, or the caller may feed an output back. The guess is at the outputs that
  // look like an input's next value, but for those whose error does not build up when they are fed back.
  bool guesses = true;
  bool counts_convolutions = false;  // Otherwise only the error of products and tables counts.
};

States find_states(const Graph& graph, std::span<const Tie> given, SampleInputs samples, StateSearch search);

// The weights of the products and convolutions on such a cycle, and the `feeders`. A KV cache makes no cycle,
// as no layer reads its own earlier results but through attention's mean of them.
SparedWeights find_fed_back_weights(const Graph& graph, const States& states);

}  // namespace npurt
