// The gathers. An index out of range is found by the kernel, and reported when the queue finishes.
#include <utility>

#include "backends/cuda/movement/gather.h"
#include "backends/cuda/op_kernels.h"
#include "backends/cuda/status.h"
#include "fusion/dvm/registry.h"
#include "graph/op_def.h"
#include "graph/ops/tensor/indexing.h"

namespace npurt::cuda {
namespace {

using Sizes = std::span<const int64_t>;

// Each returns the elements of a slice.
int64_t pick_slices(GatherProblem& problem, Sizes data, Sizes indices, int64_t axis) {
  problem.walked[problem.walked_count++] = {element_count(indices), 0, 1};
  problem.walked[problem.walked_count++] = {element_count(data.first(axis)), data[axis], 0};
  problem.picked[problem.picked_count++] = {data[axis], 1};
  return element_count(data.subspan(axis + 1));
}

int64_t pick_elements(GatherProblem& problem, Sizes data, Sizes indices, int64_t axis) {
  Shape strides = dense_strides(data);
  problem.picked[problem.picked_count++] = {data[axis], std::exchange(strides[axis], 0)};
  const Shape index_strides = dense_strides(indices);
  for (auto i = std::ssize(indices) - 1; i >= 0; --i)
    problem.walked[problem.walked_count++] = {indices[i], strides[i], index_strides[i]};
  return 1;
}

int64_t pick_by_tuples(GatherProblem& problem, Sizes data, Sizes indices, int64_t batch_axes) {
  const int64_t depth = indices.back();
  const Sizes picked = data.subspan(batch_axes, depth);
  const int64_t tuples = element_count(indices.first(indices.size() - 1).subspan(batch_axes));
  problem.walked[problem.walked_count++] = {tuples, 0, depth};
  problem.walked[problem.walked_count++] = {element_count(data.first(batch_axes)), element_count(picked),
                                            tuples * depth};
  const Shape strides = dense_strides(picked);
  for (int64_t i = 0; i < depth; ++i) problem.picked[problem.picked_count++] = {picked[i], strides[i]};
  return element_count(data.subspan(batch_axes + depth));
}

void bind_gather(StepLaunches& step) {
  const Operand data = step.input(0);
  const Operand indices = step.input(1);
  const std::string_view op = step.node().op->name;
  const auto pick = op == "Gather" ? pick_slices : (op == "GatherElements" ? pick_elements : pick_by_tuples);
  GatherProblem problem{.has_wide_indices = indices.place.dtype == DType::kI64,
                        .wraps_negative_indices = wraps_negative_indices(step.node().attributes),
                        .fault = step.queue().fault()};
  problem.slice_bytes =
      byte_size(data.place.dtype, pick(problem, data.sizes, indices.sizes, step.node().axis()));
  step.add([=, label = node_label(step.node()), result = step.node().outputs[0]](const RunContext& context,
                                                                                 CudaQueue& queue) mutable {
    problem.data = as_chars(data.place.start(context));
    problem.indices = as_chars(indices.place.start(context));
    problem.result = as_chars(context.device_buffers[result].address());
    problem.node = label.c_str();
    check(gather(problem, queue.stream()), "launch a gather");
  });
}

Refusal unless_whole_bytes(const Graph& graph, const Node& node) {
  const DType data = graph.dtype(node.inputs[0]);
  const DType indices = graph.dtype(node.inputs[1]);
  if (!dvm::is_addressable(data)) return fmt::format("on {}", dtype_name(data));
  if (graph.dims(node.inputs[0]).size() > kMaxGatherAxes) return "over more than eight axes";
  return indices == DType::kI64 || indices == DType::kI32 ? "" : fmt::format("by {}", dtype_name(indices));
}

constexpr OpKernel gathering(std::string_view op) {
  return {.op = op,
          .refusal = unless_whole_bytes,
          .traits = {.name = "gather"},
          .bind = bind_gather,
          .names_node = true};
}

constexpr OpKernel kKernels[]{gathering("Gather"), gathering("GatherElements"), gathering("GatherND")};

}  // namespace

OpKernels gather_kernels() { return kKernels; }

}  // namespace npurt::cuda
