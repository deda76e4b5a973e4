// The arithmetic of a convolution's prologue, on one block of 16 channels.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>

#include "base/isa.h"

namespace npurt::cpu {

// Either bounds, or a leaky ReLU.
struct PrologueActivation {
  float lowest = -std::numeric_limits<float>::infinity();
  float highest = std::numeric_limits<float>::infinity();
  std::optional<float> slope;
};

// to = activation(from * scales + shifts). Those two have 16 lanes, and may be null.
struct PrologueArgs {
  const float* from;
  float* to;
  int64_t pixels;
  const float* scales;
  const float* shifts;
  PrologueActivation activation;
};

using PrologueFunction = void (*)(const PrologueArgs&);

PrologueFunction prologue_function(Isa isa);

}  // namespace npurt::cpu
