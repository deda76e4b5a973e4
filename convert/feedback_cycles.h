// Finds the layers whose results come back to them, through a state or a Loop's carried value. Their error is
// applied again at every step, so it builds up where one step shows next to none.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "convert/probe_inputs.h"
#include "graph/graph.h"
#include "runtime/state/ties.h"

namespace npurt {

struct States {
  std::vector<Tie> ties;
  std::vector<Tie> guessed_ties;
};

// Ties may also be given at load, or the caller may feed an output back. These are the outputs that look like
// an input's next value, but for those whose error does not build up when they are fed back. Without
// `counts_convolutions`, only the error of products counts.
std::vector<Tie> guess_ties(const Graph& graph, std::span<const Tie> given, SampleInputs samples,
                            bool counts_convolutions);

// The weights of the products and convolutions on such a cycle, each with the reason for a report. A KV cache
// makes none, as no layer reads its own earlier results but through attention's mean of them.
std::map<std::shared_ptr<const StoredTensor>, std::string> find_fed_back_weights(const Graph& graph,
                                                                                 const States& states);

}  // namespace npurt
