// A line of pixels, as the floats that a first convolution reads.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/isa.h"
#include "formats/dtype.h"

namespace npurt::cpu {

// (x * scale + shift) / divisor, rounded after each op as bytecode does. The lists go round a pixel's
// channels for `period` elements.
struct Normalization {
  static constexpr int kMostChannels = 8;
  static constexpr int kMostLanes = 16;
  static constexpr int kLength = kMostChannels * kMostLanes;

  int64_t period;  // The channels times kMostLanes.
  bool divides;
  alignas(64) float scales[kLength];
  alignas(64) float shifts[kLength];
  alignas(64) float divisors[kLength];
};

// For whole pixels. Floats may be mapped in place.
using PixelLine = void (*)(const std::byte* from, int64_t elements, const Normalization&, float* to);

// `dtype` is uint8 or float32.
PixelLine pixel_line(Isa isa, DType dtype);

}  // namespace npurt::cpu
