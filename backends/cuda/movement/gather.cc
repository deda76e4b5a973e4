// The gathers and the scatters. An index out of range is found by the kernel, and reported when the queue
// finishes.
#include <utility>

#include "backends/cuda/kernel_arguments.h"
#include "backends/cuda/movement/gather.h"
#include "backends/cuda/movement/scatter.h"
#include "backends/cuda/select/sort.h"
#include "graph/op_def.h"
#include "graph/ops/operand_checks.h"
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

GatherProblem describe_picks(StepLaunches& step) {
  const Operand data = step.input(0);
  const Operand indices = step.input(1);
  const std::string_view op = step.node().op->name;
  const auto pick =
      op == "Gather" ? pick_slices : (op.ends_with("Elements") ? pick_elements : pick_by_tuples);
  GatherProblem problem{.has_wide_indices = indices.place.dtype == DType::kI64,
                        .wraps_negative_indices = wraps_negative_indices(step.node().attributes),
                        .node = fault_text(step),
                        .fault = step.queue().fault()};
  problem.slice_bytes =
      byte_size(data.place.dtype, pick(problem, data.sizes, indices.sizes, step.node().axis()));
  return problem;
}

void bind_gather(StepLaunches& step) {
  add_launch(step, gather, describe_picks(step),
             {{&GatherProblem::data, step.input(0).place},
              {&GatherProblem::indices, step.input(1).place},
              {&GatherProblem::result, output_place(step, 0)}});
}

ScatterReduction reduction_of(const Node& node) {
  return static_cast<ScatterReduction>(
      choose(node.attributes, "reduction", {"none", "add", "mul", "max", "min"}));
}

// Sorting brings the updates of each slice together, in their order.
void bind_scatter(StepLaunches& step) {
  const Operand data = step.input(0);
  const Operand updates = step.input(2);
  const Place result = output_place(step, 0);
  const GatherProblem picks = describe_picks(step);
  const Element element = element_of(data.place.dtype);
  const int64_t slice = picks.slice_bytes / element.bytes;
  checked_int(step, element_count(data.sizes) / slice, "slices");
  const int count = checked_int(step, element_count(updates.sizes) / slice, "updates");

  step.add(
      [=, bytes = element_count(data.sizes) * element.bytes](const RunContext& context, CudaQueue& queue) {
        if (result.start(context) == data.place.start(context)) return;
        check(cudaMemcpyAsync(result.start(context), data.place.start(context), bytes, cudaMemcpyDefault,
                              queue.stream()),
              "copy");
      });
  const Place keys = step.reserve(int64_t{count} * sizeof(Key));
  const Place sorted = step.reserve(int64_t{count} * sizeof(Key));
  add_launch(step, list_targets, picks,
             {{&GatherProblem::indices, step.input(1).place}, {&GatherProblem::result, keys}});
  const SortProblem sort{.length = count, .k = count};
  add_launch(step, sort_largest, sort,
             {{&SortProblem::scratch, step.reserve(sort_scratch_bytes(sort))},
              {&SortProblem::keys, keys},
              {&SortProblem::sorted, sorted}});
  add_launch(
      step, scatter,
      ScatterProblem{count, slice, element, data.place.dtype == DType::kBool, reduction_of(step.node())},
      {{&ScatterProblem::targets, sorted},
       {&ScatterProblem::updates, updates.place},
       {&ScatterProblem::result, result}});
}

Refusal unless_whole_bytes(const Graph& graph, const Node& node) {
  const DType indices = graph.dtype(node.inputs[1]);
  if (Refusal refusal = unless_addressable(graph, node); !refusal.empty()) return refusal;
  if (graph.dims(node.inputs[0]).size() > kMaxGatherAxes) return "over more than eight axes";
  return indices == DType::kI64 || indices == DType::kI32 ? "" : fmt::format("by {}", dtype_name(indices));
}

Refusal unless_scatter(const Graph& graph, const Node& node) {
  const Refusal refusal = unless_whole_bytes(graph, node);
  return refusal.empty() && reduction_of(node) != ScatterReduction::kNone ? unless_element(graph, node)
                                                                          : refusal;
}

constexpr OpKernel scattering(std::string_view op) {
  return {.op = op,
          .refusal = unless_scatter,
          .traits = {.name = "scatter"},
          .bind = bind_scatter,
          .names_node = true};
}

constexpr OpKernel gathering(std::string_view op) {
  return {.op = op,
          .refusal = unless_whole_bytes,
          .traits = {.name = "gather"},
          .bind = bind_gather,
          .names_node = true};
}

constexpr OpKernel kKernels[]{gathering("Gather"), gathering("GatherElements"), gathering("GatherND"),
                              scattering("ScatterElements"), scattering("ScatterND")};

}  // namespace

OpKernels gather_kernels() { return kKernels; }

}  // namespace npurt::cuda
