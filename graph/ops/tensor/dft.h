// What DFT's kernels must know of it.
#pragma once

#include <cstdint>

#include "graph/parameters.h"

namespace npurt {

// Up to this length the reference sums as the definition does, and not by an FFT.
inline constexpr int64_t kLongestSummedDft = 32;

struct DftParameters {
  int64_t axis;
  Dim length;  // Of the transform.

  Dims sizes() const { return {length}; }
  bool operator==(const DftParameters&) const = default;
};

}  // namespace npurt
