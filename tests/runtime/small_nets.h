// Small networks of the two common kinds, spelled as exporters spell them.
#pragma once

#include "runtime/model_case.h"

namespace npurt {

inline constexpr int64_t kEncoderWidth = 96;

// Takes an image of three channels: a stem, a pool, three residual blocks, a depthwise convolution and a
// classifier. A size of -n is open.
struct SmallConvnet : ModelCase {
  static constexpr int kConvolutions = 9;
  SmallConvnet(int64_t batch, int64_t height, int64_t width);
};

// BERT's layers. Takes states [batch, tokens, kEncoderWidth] and an additive mask [batch, 1, 1, tokens].
struct SmallEncoder : ModelCase {
  SmallEncoder(int layers, int64_t batch, int64_t tokens);
  static std::vector<Tensor> inputs_at(int64_t batch, int64_t tokens);
};

}  // namespace npurt
