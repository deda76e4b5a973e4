// What the integer kernels must know of int8 weights. It is read off the very bytes that they multiply, and
// never from a file's word, so no model can make a 16-bit sum saturate.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "backends/cpu/gemm/micro_kernels.h"
#include "backends/cpu/gemm/simd/int8_outliers.h"
#include "backends/cpu/gemm/simd/int8_panels.h"

namespace npurt::cpu {

class SaturationAnalysis {
 public:
  using Weight = int8_t;
  using Sums = std::array<int32_t, 16>;  // Of each column of a panel.

  // The steps of one panel within one block of the depth. Even among full-range weights most steps suit a
  // quick form, so it pays to sort them.
  struct Block {
    DotForm slowest;
    const uint16_t* order;          // Null where sorting gains nothing.
    std::array<int16_t, 3> counts;  // How many steps in that order take each of kSortedForms.
    Sums column_sums;

    // The mean of its steps' form_cost().
    float cost() const;
  };
  static constexpr std::array kSortedForms{DotForm::kQuads, DotForm::kPairs, DotForm::kWidened};

  // `block_steps` is even. `segments` may be null.
  SaturationAnalysis(Isa isa, int64_t panels, int64_t steps, int64_t block_steps,
                     const SegmentKernels* segments = nullptr, bool finds_largest = false);

  void analyze(const int8_t* weights);

  const Sums& column_sums(int64_t panel) const { return column_sums_[panel]; }
  const Block& block(int64_t panel, int64_t index) const { return blocks_[panel * panel_blocks_ + index]; }
  // Only with `segments`: see segment_sums.h.
  const uint16_t* segment_limits(int64_t panel) const { return &segment_limits_[panel * panel_segments_]; }
  // Only with `finds_largest`. The largest magnitudes at each depth from `step` on, among the kMostInt8Panels
  // panels that `panel` is one of.
  const uint8_t* largest(int64_t panel, int64_t step) const {
    return &largest_[(panel / kMostInt8Panels * steps_ + step) * kStepDepth];
  }

 private:
  Block sort_steps(std::span<DotForm> forms, uint16_t* order) const;

  Int8PanelKernels kernels_;
  RegisterTile tile_;
  int64_t steps_;
  int64_t block_steps_;
  int64_t panel_blocks_;
  std::vector<Sums> column_sums_;
  std::vector<DotForm> forms_;  // Of the block in hand.
  std::vector<uint16_t> orders_;
  std::vector<Block> blocks_;
  const SegmentKernels* segments_;
  int64_t panel_segments_;
  std::vector<uint16_t> segment_limits_;
  OutlierKernels outlier_kernels_;
  std::vector<uint8_t> largest_;
};

}  // namespace npurt::cpu
