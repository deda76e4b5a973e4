// How strong each input channel of some products is. A transformer has a few channels far above the rest,
// whatever its input, and the error of their weights counts that much more.
#pragma once

#include <span>
#include <vector>

#include "convert/trials/probe_inputs.h"

namespace npurt {

struct ActivationStatistics {
  int64_t rows = 0;  // In one run.
  // The mean square of each index of the last axis, as a multiple of the median. None is 0. Empty where the
  // rows tell too little.
  std::vector<float> powers;
  std::vector<float> peaks;     // Likewise the largest square in any row, in the same unit.
  bool is_from_tokens = false;  // See holds_only_tokens().
};

// For each of the graph's float `values`, on the samples or else on generated inputs. Empty if the model does
// not run on those. Generated tokens make one long text, and a batch of short ones for each of `short_texts`.
// Each number is the largest of theirs.
std::vector<ActivationStatistics> observe_activations(const Graph& graph, std::span<const ValueId> values,
                                                      SampleInputs samples,
                                                      std::span<const Tokens> short_texts);

}  // namespace npurt
