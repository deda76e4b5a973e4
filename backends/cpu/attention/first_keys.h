// The keys that a batch item attends to: all of them, or in a plan with slots those from its first key on.
#pragma once

#include "backends/cpu/kernels.h"
#include "graph/ops/nn/attention.h"

namespace npurt::cpu {

class FirstKeys {
 public:
  FirstKeys(const PreparedStep& step, const BindContext& context)
      : input_(step.input(kFirstKeysInput, context)) {}

  bool are_given() const { return input_.buffer != kNoValue; }
  int64_t of(int64_t item, std::byte* const* buffers) const {
    return are_given() ? input_.data<int64_t>(buffers)[item] : 0;
  }

 private:
  BoundInput input_;
};

}  // namespace npurt::cpu
