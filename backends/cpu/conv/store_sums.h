// The way out for a convolution that finishes its sums in its own scratch.
#pragma once

#include <array>

#include "backends/cpu/vm/epilogue.h"

namespace npurt::cpu {

// Adds the bias, if there is one, to a region of one panel, and takes it through the epilogue. `places` has
// the offset in `sums` of each of its pixels.
inline void store_sums(const PanelKernels& kernels, const float* sums, const int64_t* places,
                       const float* bias, const Epilogue& epilogue, const Epilogue::Region& region,
                       std::byte* const* buffers, std::byte* scratch) {
  // It is a window of one tap.
  static constexpr std::array<float, 16> kOnes{1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
  constexpr int64_t kOnlyTap = 0;
  kernels.window({.op = WindowOp::kWeightedSum,
                  .image = sums,
                  .pixels = places,
                  .pixel_count = region.rows,
                  .taps = &kOnlyTap,
                  .tap_count = 1,
                  .weights = kOnes.data(),
                  .bias = bias == nullptr ? nullptr : bias + region.first_panel * 16,
                  .out = epilogue.output(region, buffers, scratch)});
  epilogue.finish(region, buffers, scratch);
}

}  // namespace npurt::cpu
