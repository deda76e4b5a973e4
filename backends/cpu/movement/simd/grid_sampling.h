// GridSample's work on a run of points: finding their pixels, once, and reading those from each channel.
#pragma once

#include <cstdint>

#include "base/isa.h"

namespace npurt::cpu {

struct GridSampling {
  enum class Padding { kZeros, kBorder, kReflection };

  int64_t height;
  int64_t width;
  bool is_linear;  // Otherwise nearest.
  Padding padding;
  bool align_corners;
};

// The taps of 16 points. In linear mode, a point's two columns always lie within one pair of neighbours, and
// a load of that pair is far quicker than two lanes of a gather. Nearest mode has only the first offsets.
struct GridTaps {
  static constexpr int64_t kPoints = 16;

  int32_t offsets[2][kPoints];    // In a plane, of each row's pair; or of the nearest pixel, or -1.
  int32_t is_second[2][kPoints];  // For each column, -1 if it is the pair's second, and else 0.
  float weights[4][kPoints];      // The sign is set outside the image alone, where they are -0.
};

struct GridKernels {
  // `grid` holds an x and a y for each point.
  void (*find_taps)(const GridSampling& sampling, const float* grid, int64_t points, GridTaps* taps);
  void (*sample)(const GridTaps* taps, int64_t points, const float* plane, float* out);
};

GridKernels grid_kernels(const GridSampling& sampling, Isa isa);

}  // namespace npurt::cpu
