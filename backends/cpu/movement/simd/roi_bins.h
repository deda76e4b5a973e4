// Pools the bins of one region of one plane, for RoiAlign.
#pragma once

#include <cstdint>

#include "base/isa.h"

namespace npurt::cpu {

struct RoiTap {
  int64_t offset;  // In floats.
  float weight;
};

// Along one axis. Bin b has the taps from starts[b] up to starts[b + 1], two for each sample.
struct RoiBins {
  int64_t count;
  int64_t* starts;
  RoiTap* taps;
};

// A bin's terms pair each of its row taps with each of its column taps. `out` is [rows][columns] pixels.
using PoolBins = void (*)(const RoiBins& rows, const RoiBins& columns, const float* plane, float* out);

// It gives the terms' sum or their maximum. A blocked pixel is 16 floats, and a plain one is one.
PoolBins pool_bins_function(bool blocked, bool maximum, Isa isa);

}  // namespace npurt::cpu
