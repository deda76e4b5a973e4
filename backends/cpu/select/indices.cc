#include "backends/cpu/select/indices.h"

#include <utility>

#include "base/error.h"
#include "fusion/dvm/registry.h"
#include "graph/op_def.h"
#include "graph/ops/tensor/indexing.h"

namespace npurt::cpu {

bool indexes_whole_bytes(const Graph& graph, const Node& node) {
  const DType indices = graph.dtype(node.inputs[1]);
  return dvm::is_addressable(graph.dtype(node.inputs[0])) &&
         (indices == DType::kI64 || indices == DType::kI32);
}

Indices::Indices(const PreparedStep& step, size_t input, const BindContext& context, Shape axis_sizes)
    : node_(step.node()),
      input_(step.input(input, context)),
      is_wide_(step.plan.graph.dtype(node_.inputs[input]) == DType::kI64),
      wraps_(wraps_negative_indices(node_.attributes)),
      axis_sizes_(std::move(axis_sizes)),
      count_(element_count(input_.sizes) / std::ssize(axis_sizes_)) {}

void Indices::refuse(std::byte* const* buffers) const {
  const auto refuse_first = [&](FunctionRef<bool(int64_t index, int64_t size)> is_wrong) {
    for (int64_t i = 0; i < count_ * std::ssize(axis_sizes_); ++i) {
      const int64_t index = is_wide_ ? input_.data<int64_t>(buffers)[i] : input_.data<int32_t>(buffers)[i];
      if (const int64_t size = axis_sizes_[i % axis_sizes_.size()]; is_wrong(index, size)) {
        fail(ErrorCode::kInvalidArgument, "{}: the index {} is out of range for an axis of size {}",
             node_label(node_), index, size);
      }
    }
  };
  // Gather's reference looks for a negative one first.
  if (!wraps_ && node_.op->kind == OpKind::kGather)
    refuse_first([](int64_t index, int64_t /*size*/) { return index < 0; });
  refuse_first([&](int64_t index, int64_t size) { return index < (wraps_ ? -size : 0) || index >= size; });
  fail(ErrorCode::kInvalidArgument, "{}: the indices changed during the run", node_label(node_));
}

}  // namespace npurt::cpu
