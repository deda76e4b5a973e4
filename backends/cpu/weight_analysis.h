// What a kernel must learn from the very weights that it multiplies. Constant ones are analyzed once, for all
// the sessions and sizes of a plan, and others in each run.
#pragma once

#include "backends/cpu/kernels.h"

namespace npurt::cpu {

// An Analysis allocates as it is constructed, and its analyze(const Weight*) does not. A step has one at
// most.
template <typename Analysis>
class WeightAnalysis {
 public:
  // The arguments are for Analysis' constructor.
  template <typename... Arguments>
  WeightAnalysis(const PreparedStep& step, const BoundInput& weights, const Arguments&... arguments)
      : weights_(weights) {
    const std::shared_ptr<const StoredTensor>& constant = step.plan.graph.values[weights.buffer].constant;
    if (!constant) {
      own_ = std::make_unique<Analysis>(arguments...);
      analysis_ = own_.get();
      return;
    }
    std::call_once(step.analyzed, [&] {
      const auto shared = std::make_shared<Analysis>(arguments...);
      shared->analyze(reinterpret_cast<const Weight*>(constant->data) + weights.offset);
      step.analysis = shared;
    });
    analysis_ = static_cast<const Analysis*>(step.analysis.get());
  }

  // At the start of each run.
  void refresh(std::byte* const* buffers) {
    if (own_) own_->analyze(weights_.data<Weight>(buffers));
  }

  const Analysis& get() const { return *analysis_; }

 private:
  using Weight = typename Analysis::Weight;

  const BoundInput& weights_;
  std::unique_ptr<Analysis> own_;
  const Analysis* analysis_;
};

}  // namespace npurt::cpu
