// A gather's indices, which are run-time data: int32 or int64. Negative ones may count from the end.
#pragma once

#include "backends/cpu/kernels.h"
#include "base/error.h"
#include "graph/ops/tensor/indexing.h"

namespace npurt::cpu {

class Indices {
 public:
  Indices(const PreparedStep& step, size_t input, const BindContext& context, int64_t axis_size)
      : node_(step.node()),
        input_(step.input(input, context)),
        is_wide_(step.plan.graph.dtype(node_.inputs[input]) == DType::kI64),
        count_(element_count(input_.sizes)),
        axis_size_(axis_size),
        lowest_(wraps_negative_indices(node_.attributes) ? -axis_size : 0) {}

  int64_t count() const { return count_; }

  void check(std::byte* const* buffers) const {
    for (int64_t i = 0; i < count_; ++i) {
      if (const int64_t index = given(buffers, i); index < lowest_ || index >= axis_size_) {
        fail(ErrorCode::kInvalidArgument, "{}: the index {} is out of range for an axis of size {}",
             node_label(node_), index, axis_size_);
      }
    }
  }

  // After check().
  int64_t at(std::byte* const* buffers, int64_t i) const {
    const int64_t index = given(buffers, i);
    return index < 0 ? index + axis_size_ : index;
  }

 private:
  int64_t given(std::byte* const* buffers, int64_t i) const {
    return is_wide_ ? input_.data<int64_t>(buffers)[i] : input_.data<int32_t>(buffers)[i];
  }

  const Node& node_;
  BoundInput input_;
  bool is_wide_;
  int64_t count_;
  int64_t axis_size_;
  int64_t lowest_;
};

}  // namespace npurt::cpu
