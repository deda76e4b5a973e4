#include "backends/cpu/weight_survey.h"

#include <algorithm>

#include "base/checked.h"

namespace npurt::cpu {

WeightSurvey::WeightSurvey(Isa isa, int64_t panels, int64_t steps, int64_t block_steps)
    : kernels_(byte_panel_kernels(isa)),
      has_instruction_(has_byte_dot(isa)),
      steps_(steps),
      block_steps_(block_steps),
      panel_blocks_(ceil_div(steps, block_steps)),
      column_sums_(panels * 16),
      forms_(ceil_div(steps, 2)),
      couples_(panels * forms_.size()),
      blocks_(panels * panel_blocks_) {}

void WeightSurvey::take(const int8_t* weights) {
  Block* block = blocks_.data();
  for (int64_t panel = 0; panel * 16 < std::ssize(column_sums_); ++panel) {
    kernels_.survey(weights + panel * steps_ * kStepBytes, steps_, &column_sums_[panel * 16], forms_.data());
    if (has_instruction_) std::ranges::fill(forms_, DotForm::kInstruction);
    for (int64_t step = 0; step < steps_; step += block_steps_) {
      const int64_t count = std::min(block_steps_, steps_ - step);
      *block++ = sort_couples(std::span(forms_).subspan(step / 2, ceil_div(count, 2)), count % 2 != 0,
                              &couples_[panel * forms_.size() + step / 2]);
    }
  }
}

WeightSurvey::Block WeightSurvey::sort_couples(std::span<const DotForm> forms, bool ends_odd,
                                               uint16_t* couples) const {
  Block block{couples, 0, DotForm::kQuads, std::ranges::max(forms)};
  if (ends_odd) forms = forms.first(forms.size() - 1);
  // A second pass over the sums must be paid for. The panels of a wide tile go through their steps together.
  const int64_t least = block.slow_form == DotForm::kWidened ? 4 : 16;
  const bool splits =
      kernels_.tile_panels == 1 && std::ssize(forms) - std::ranges::count(forms, block.slow_form) >= least;
  const auto is_quick = [&](size_t couple) { return splits && forms[couple] != block.slow_form; };
  for (size_t couple = 0; couple < forms.size(); ++couple) {
    if (!is_quick(couple)) continue;
    couples[block.quick_couples++] = 2 * couple;
    block.quick_form = std::max(block.quick_form, forms[couple]);
  }
  couples += block.quick_couples;
  for (size_t couple = 0; couple < forms.size(); ++couple) {
    if (!is_quick(couple)) *couples++ = 2 * couple;
  }
  return block;
}

}  // namespace npurt::cpu
