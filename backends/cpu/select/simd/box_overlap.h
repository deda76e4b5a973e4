// The inner loop of NonMaxSuppression: one box against all that were kept.
#pragma once

#include <cstdint>

#include "base/isa.h"

namespace npurt::cpu {

// A box is these numbers.
enum BoxField { kLowY, kLowX, kHighY, kHighX, kArea, kBoxFields };

// Kept boxes lie in blocks [kBoxFields][kBoxBlock]. The last block is read whole.
inline constexpr int64_t kBoxBlock = 16;

// Whether the intersection over union of `box` and any kept one exceeds `threshold`.
using OverlapTest = bool (*)(const float* box, const float* kept, int64_t count, float threshold);

OverlapTest overlap_test(Isa isa);

}  // namespace npurt::cpu
