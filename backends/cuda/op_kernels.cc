#include "backends/cuda/op_kernels.h"

#include <algorithm>

#include "graph/op_def.h"

namespace npurt::cuda {
namespace {

// clang-format off
constexpr OpKernels (*kFamilies[])(){
    attention_kernels,
    check_kernels,
    cumulative_kernels,
    deform_conv_kernels,
    dft_kernels,
    expert_kernels,
    gather_kernels,
    integer_kernels,
    nms_kernels,
    nonzero_kernels,
    point_sampling_kernels,
    pool_index_kernels,
    product_kernels,
    recurrence_kernels,
    resample_kernels,
    row_move_kernels,
    topk_argmax_kernels,
    window_kernels,
};
// clang-format on

}  // namespace

const OpKernel* find_op_kernel(const Node& node) {
  for (const auto family : kFamilies) {
    for (const OpKernel& kernel : family()) {
      if (kernel.op == node.op->name && (kernel.is_for == nullptr || kernel.is_for(node))) return &kernel;
    }
  }
  return nullptr;
}

Refusal unless_floats(const Graph& graph, const Node& node) {
  const DType dtype = graph.dtype(node.outputs[0]);
  if (dtype != DType::kF32) return fmt::format("on {}", dtype_name(dtype));
  const bool are_alike = std::ranges::all_of(
      node.inputs, [&](ValueId input) { return input == kNoValue || graph.dtype(input) == dtype; });
  return are_alike ? "" : "on mixed dtypes";
}

}  // namespace npurt::cuda
