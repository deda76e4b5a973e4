// A product's right operand, rounded to 16 bits and packed for one micro-kernel.
#pragma once

#include <compare>

#include "backends/cpu/gemm/micro_kernels.h"
#include "backends/cpu/gemm/simd/half_panels.h"
#include "base/aligned_buffer.h"

namespace npurt::cpu {

class HalfWeights {
 public:
  // Panels [depth][16 columns] of float32. A convolution's depth runs over channels, and within each over
  // taps.
  struct Source {
    const float* data;
    int64_t panel_stride;
    int64_t panels;
    int64_t depth;
    int64_t taps = 1;

    auto operator<=>(const Source&) const = default;
  };

  HalfWeights(const MicroKernel& kernel, const Source& source);

  const MicroKernel& kernel() const { return kernel_; }
  // Which of the source's depths is the k-th here. Taps run outside channels, since a pixel's channels lie
  // together and can then be rounded as vectors.
  int64_t source_depth(int64_t k) const { return k % channels_ * taps_ + k / channels_; }
  // `depth` is a multiple of kHalfDepthUnit.
  HalfPanels from(int64_t panel, int64_t depth) const;

 private:
  void narrow_panel(const float* source, uint16_t* panel, float* scales) const;

  MicroKernel kernel_;
  int64_t channels_;
  int64_t taps_;
  int64_t panel_stride_;
  AlignedBuffer panels_;
  AlignedBuffer scales_;
};

}  // namespace npurt::cpu
