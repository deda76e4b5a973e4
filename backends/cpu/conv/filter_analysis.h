// What Winograd's algorithm must know of a convolution's filters; simd/winograd_checks.h says why.
#pragma once

#include <algorithm>
#include <vector>

#include "backends/cpu/conv/simd/winograd_checks.h"
#include "base/checked.h"

namespace npurt::cpu {

class FilterAnalysis {
 public:
  using Weight = float;

  FilterAnalysis(Isa isa, int64_t filters, int64_t channels, int64_t taps)
      : checks_(winograd_checks(isa)),
        filters_(filters),
        channels_(channels),
        taps_(taps),
        work_(channels * 16),
        channel_scales_(round_up(channels, 16)),
        is_ordinary_(ceil_div(filters, 16)) {}

  void analyze(const float* weights) {
    checks_.analyze_filters(weights, filters_, channels_, taps_, work_.data(), channel_scales_.data(),
                            is_ordinary_.data());
  }

  const float* channel_scales() const { return channel_scales_.data(); }
  bool is_ordinary(int64_t panel) const { return is_ordinary_[panel] != 0; }
  bool is_mostly_ordinary() const {
    return 2 * std::ranges::count(is_ordinary_, 1) >= std::ssize(is_ordinary_);
  }

 private:
  WinogradChecks checks_;
  int64_t filters_;
  int64_t channels_;
  int64_t taps_;
  std::vector<float> work_;
  std::vector<float> channel_scales_;
  std::vector<uint8_t> is_ordinary_;
};

}  // namespace npurt::cpu
