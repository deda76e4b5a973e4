// The frequencies of a rotary embedding, with the scalings that lengthen a model's context.
#pragma once

#include <vector>

#include "importers/hub/config.h"

namespace npurt::hub {

struct RotaryFrequencies {
  std::vector<float> frequencies;  // One for each pair that is turned.
  double magnitude = 1;            // Of the cosines and sines.
  int64_t context = 0;             // The longest sequence that the model is meant for.
  bool ends_with_context = false;  // Beyond it, the frequencies would change with each token.
  // LongRoPE turns all tokens of a sequence longer than `switch_length` by these. Otherwise it is 0.
  std::vector<float> long_frequencies;
  int64_t switch_length = 0;
};

struct RotaryDefaults {
  double theta;
  int64_t turned;            // Of a head's elements.
  int64_t context;           // max_position_embeddings
  int64_t original_context;  // It overrides that of the parameters, unless it is 0.
  bool yarn_is_longrope = false;
};

// rope_scaling, or else rope_parameters, as transformers 5 calls it.
Config rotary_parameters(const Config& config);

RotaryFrequencies read_rotary(const Config& parameters, const RotaryDefaults& defaults);

}  // namespace npurt::hub
