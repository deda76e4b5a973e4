#include "backends/cpu/gemm/saturation_analysis.h"

#include <algorithm>

#include "backends/cpu/gemm/simd/segment_sums.h"
#include "base/checked.h"

namespace npurt::cpu {

float SaturationAnalysis::Block::cost() const {
  if (order == nullptr) return form_cost(slowest);
  float total = 0;
  for (size_t i = 0; i < counts.size(); ++i)
    total += form_cost(kSortedForms[i]) * static_cast<float>(counts[i]);
  return total / static_cast<float>(counts[0] + counts[1] + counts[2]);
}

SaturationAnalysis::SaturationAnalysis(Isa isa, int64_t panels, int64_t steps, int64_t block_steps,
                                       const SegmentKernels* segments, bool finds_largest)
    : kernels_(int8_panel_kernels(isa)),
      tile_(int8_micro_kernel(isa).tile),
      steps_(steps),
      block_steps_(block_steps),
      panel_blocks_(ceil_div(steps, block_steps)),
      column_sums_(panels),
      forms_(block_steps),
      orders_(tile_.has_dot_instruction ? 0 : panels * steps),
      blocks_(panels * panel_blocks_),
      segments_(segments),
      panel_segments_(steps / kSegmentSteps),
      segment_limits_(segments == nullptr ? 0 : panels * panel_segments_ + kSegmentPadding),
      outlier_kernels_(outlier_kernels(isa)),
      largest_(finds_largest ? ceil_div(panels, kMostInt8Panels) * steps * kStepDepth : 0) {}

void SaturationAnalysis::analyze(const int8_t* weights) {
  Block* block = blocks_.data();
  const int64_t panels = std::ssize(column_sums_);
  for (int64_t panel = 0; panel < panels; ++panel) {
    if (!largest_.empty() && panel % kMostInt8Panels == 0)
      outlier_kernels_.find_largest(weights + panel * steps_ * kStepBytes,
                                    std::min(kMostInt8Panels, panels - panel), steps_,
                                    &largest_[panel / kMostInt8Panels * steps_ * kStepDepth]);
    column_sums_[panel] = {};
    if (segments_ != nullptr)
      segments_->measure_panel(weights + panel * steps_ * kStepBytes, panel_segments_,
                               &segment_limits_[panel * panel_segments_]);
    for (int64_t step = 0; step < steps_; step += block_steps_) {
      const std::span forms = std::span(forms_).first(std::min(block_steps_, steps_ - step));
      Sums sums{};
      kernels_.find_exact_forms(weights + (panel * steps_ + step) * kStepBytes, std::ssize(forms),
                                sums.data(), forms.data());
      *block = tile_.has_dot_instruction ? Block{DotForm::kInstruction}
                                         : sort_steps(forms, &orders_[panel * steps_ + step]);
      block++->column_sums = sums;
      for (int64_t i = 0; i < 16; ++i)
        column_sums_[panel][i] = static_cast<int32_t>(int64_t{column_sums_[panel][i]} + sums[i]);
    }
  }
}

SaturationAnalysis::Block SaturationAnalysis::sort_steps(std::span<DotForm> forms, uint16_t* order) const {
  // Each form is a pass over the sums, which takes this many quicker steps to pay for.
  constexpr std::array<int64_t, 2> kLeastSteps{40, 6};
  Block block{std::ranges::max(forms)};
  // The panels of a wide tile go through their steps together.
  if (block.slowest == DotForm::kQuads || tile_.panels > 1) return block;
  for (size_t i = 0; i < kLeastSteps.size() && kSortedForms[i] != block.slowest; ++i) {
    if (std::ranges::count(forms, kSortedForms[i]) < kLeastSteps[i]) {
      std::ranges::replace(forms, kSortedForms[i], kSortedForms[i + 1]);
    } else {
      block.order = order;
    }
  }
  // The order within a form stays, and with it the couples of kQuads.
  for (size_t i = 0; block.order != nullptr && i < kSortedForms.size(); ++i) {
    for (size_t step = 0; step < forms.size(); ++step) {
      if (forms[step] != kSortedForms[i]) continue;
      *order++ = step;
      ++block.counts[i];
    }
  }
  return block;
}

}  // namespace npurt::cpu
