// By how many keys each batch item falls short of Attention's sizes: see kPaddingInput.
#pragma once

#include "backends/cpu/kernels.h"
#include "graph/ops/nn/attention.h"

namespace npurt::cpu {

class KeyPadding {
 public:
  KeyPadding(const PreparedStep& step, const BindContext& context)
      : input_(step.input(kPaddingInput, context)) {}

  bool is_given() const { return input_.buffer != kNoValue; }
  int64_t of(int64_t item, std::byte* const* buffers) const {
    return is_given() ? input_.data<int64_t>(buffers)[item] : 0;
  }

 private:
  BoundInput input_;
};

}  // namespace npurt::cpu
