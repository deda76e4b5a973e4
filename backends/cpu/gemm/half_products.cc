#include "backends/cpu/gemm/half_products.h"

#include "base/checked.h"
#include "base/memory_budget.h"
#include "fusion/layout/weight_layouts.h"

namespace npurt::cpu {

// Matrix instructions do at least four times the work of float32's, and the others twice.
bool HalfProducts::beats_winograd() const {
  return has_features(kernel_.features, Isa::kAmx) || has_features(kernel_.features, Isa::kNeonBf16);
}

std::shared_ptr<const HalfWeights> HalfProducts::weights(const std::shared_ptr<const StoredTensor>& constant,
                                                         const HalfWeights::Source& source) const {
  const std::lock_guard lock(mutex_);
  if (const auto found = entries_.find(source); found != entries_.end() && !found->second.constant.expired())
    return found->second.weights;
  // A plan that has been dropped takes its own constants along.
  std::erase_if(entries_, [](const auto& entry) { return entry.second.constant.expired(); });
  // Like all weights, they count for no session.
  const Current<MemoryBudget> no_budget(nullptr);
  Entry entry{constant, std::make_shared<HalfWeights>(kernel_, source)};
  return entries_.insert_or_assign(source, std::move(entry)).first->second.weights;
}

std::shared_ptr<const HalfWeights> half_weights(const PreparedStep& step, const BoundInput& b,
                                                const GemmShape& shape, int64_t taps) {
  const std::shared_ptr<const StoredTensor>& constant = step.plan.graph.values[b.buffer].constant;
  if (!step.half_products || !constant || shape.b_panel_stride == 0 || shape.groups > 1 ||
      shape.b_items.inner_stride() != 0)
    return nullptr;
  return step.half_products->weights(constant,
                                     {.data = reinterpret_cast<const float*>(constant->data) + b.offset,
                                      .panel_stride = shape.b_panel_stride,
                                      .panels = ceil_div(shape.columns, kBlock),
                                      .depth = shape.depth,
                                      .taps = taps});
}

}  // namespace npurt::cpu
