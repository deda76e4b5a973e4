// Interpolation along one row of an image.
#pragma once

#include <cstdint>

#include "base/isa.h"

namespace npurt::cpu {

// out[p] = the sum over t of weights[t * count + p] * row[sources[t * count + p]]
struct RowTaps {
  int64_t taps;
  int64_t count;
  const int32_t* sources;
  const float* weights;
};

using ResampleRow = void (*)(const RowTaps& taps, const float* row, float* out);

struct ResamplingKernels {
  ResampleRow plain;    // A pixel is one float, and the count is a multiple of 16.
  ResampleRow blocked;  // A pixel is 16 floats.
};

ResamplingKernels resampling_kernels(Isa isa);

}  // namespace npurt::cpu
