// The few functions of a block's 16 channels that convolutions apply without the interpreter, before or after
// them.
#pragma once

#include <cstdint>
#include <limits>

#include "base/isa.h"

namespace npurt::cpu {

// to = from * scales + shifts, and then a leaky ReLU if there are slopes, or else the bounds. Those three
// have 16 lanes, and may be null. It may work in place.
struct ChannelMapArgs {
  const float* from;
  float* to;
  int64_t pixels;
  const float* scales = nullptr;
  const float* shifts = nullptr;
  const float* slopes = nullptr;
  float lowest = -std::numeric_limits<float>::infinity();
  float highest = std::numeric_limits<float>::infinity();
};

using ChannelMap = void (*)(const ChannelMapArgs&);

ChannelMap channel_map(Isa isa);

}  // namespace npurt::cpu
