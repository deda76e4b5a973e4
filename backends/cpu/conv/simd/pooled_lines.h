// Pooling along lines of a plain image, with neighbouring pixels in the lanes.
#pragma once

#include <cstdint>
#include <span>

#include "base/isa.h"

namespace npurt::cpu {

// out[l * width + i] = the maximum or the sum, in the order of k, of image[lines[l] + i * stride + taps[k]]
// With a stride of 2, one more float is read behind a line's last window.
struct PooledLines {
  const float* image;
  std::span<const int64_t> lines;
  std::span<const int64_t> taps;
  int64_t width;
  int64_t stride;
  const float* scales;  // One for each result; may be null.
  float* out;
};

using PoolLinesFunction = void (*)(const PooledLines&);

PoolLinesFunction pool_lines_function(bool takes_maximum, Isa isa);

}  // namespace npurt::cpu
