// Convolutions with too few filters to a group to fill the lanes of a product's panel.
#pragma once

#include <cstdint>
#include <span>

#include "backends/cpu/gemm/simd/panel_kernels.h"

namespace npurt::cpu {

// A block of 16 filters that are several groups. Its inputs lie in one block too.
struct NarrowGroups {
  int64_t inputs;      // Of a group. They divide its filters.
  int64_t filters;     // Of a group: 2, 4 or 8.
  int64_t first_lane;  // Of the first group's inputs.
};

inline constexpr int64_t kMostDotFilters = 4;

struct DotTap {
  int64_t input;    // Its offset for the first pixel.
  int64_t weights;  // Its offset in a block's.
};

// A few filters on a run of pixels. The lanes hold input channels, and are summed at the end.
struct DotArgs {
  const float* image;
  int64_t block_stride;
  int64_t channels;
  int64_t pixel_stride;
  int64_t pixels;
  std::span<const DotTap> taps;  // Those in the image.
  const float* weights;          // [block][tap][filter][16], padded with zeros.
  int64_t weight_block_stride;
  int64_t filters;
  const float* bias;  // May be null.
  PanelOutput out;
};

struct NarrowFilterKernels {
  // The weights are [input of the group][tap][16].
  void (*groups)(const WindowArgs& window, NarrowGroups groups);
  void (*dots)(const DotArgs& args);
};

NarrowFilterKernels narrow_filter_kernels(Isa isa);

}  // namespace npurt::cpu
