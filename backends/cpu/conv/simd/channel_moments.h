// The two passes of a norm over pixels of 16 channels.
#pragma once

#include <array>
#include <cstdint>

#include "base/isa.h"

namespace npurt::cpu {

// For each channel: a number near its mean, and the sums of the deviations from that and of their squares.
struct ChannelMoments {
  std::array<float, 16> centres;
  std::array<float, 16> deviations;
  std::array<float, 16> squares;
};

struct MomentKernels {
  void (*measure)(const float* pixels, int64_t count, ChannelMoments& moments);
  // (pixel - mean) * factor
  void (*normalize)(const float* pixels, int64_t count, const float* means, const float* factors, float* out,
                    int64_t out_stride);
};

MomentKernels moment_kernels(Isa isa);

}  // namespace npurt::cpu
