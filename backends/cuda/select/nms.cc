// NonMaxSuppression. Its settings are read on the device, so they may be inputs.
#include "backends/cuda/select/nms.h"

#include "backends/cuda/kernel_arguments.h"
#include "backends/cuda/select/sort.h"

namespace npurt::cuda {
namespace {

void bind_nms(StepLaunches& step) {
  const Operand scores = step.input(1);
  const std::optional<Place> limit = optional_input(step, 2);
  const int64_t rows = checked_int(step, scores.sizes[0] * scores.sizes[1], "classes in all");
  const int boxes = checked_int(step, scores.sizes[2], "boxes");
  const int64_t slots = step.result_sizes()[0];
  const NmsProblem problem{.rows = rows,
                           .classes = scores.sizes[1],
                           .boxes_per_item = boxes,
                           .capacity = static_cast<int>(slots / rows),
                           .is_centred = step.node().attributes.integer("center_point_box") != 0,
                           .limit_element = element_of(limit ? limit->dtype : DType::kI64)};
  const Place keys = step.workspace.add(DType::kU64, {rows, boxes}).place;
  const Place sorted = step.workspace.add(DType::kU64, {rows, boxes}).place;
  const Place counts = step.workspace.add(DType::kI32, {rows}).place;
  add_launch(step, list_candidates, problem,
             {{&NmsProblem::scores, scores.place},
              {&NmsProblem::least_score, optional_input(step, 4)},
              {&NmsProblem::candidates, keys}});
  const SortProblem sort{.lines = rows, .length = boxes, .k = boxes};
  add_launch(step, sort_largest, sort,
             {{&SortProblem::scratch, step.reserve(sort_scratch_bytes(sort))},
              {&SortProblem::keys, keys},
              {&SortProblem::sorted, sorted},
              {&SortProblem::counts, counts}});
  add_launch(step, suppress, problem,
             {{&NmsProblem::boxes, step.input(0).place},
              {&NmsProblem::limit, limit},
              {&NmsProblem::most_overlap, optional_input(step, 3)},
              {&NmsProblem::candidates, sorted},
              {&NmsProblem::counts, counts},
              {&NmsProblem::kept_corners, step.workspace.add(DType::kF32, {slots, 4}).place},
              {&NmsProblem::kept_boxes, step.workspace.add(DType::kI32, {slots}).place},
              {&NmsProblem::selected, output_place(step, 0)},
              {&NmsProblem::selected_count, output_place(step, 1)}});
}

Refusal unless_nms(const Graph& graph, const Node& node) {
  const DType limit = node.input(2) == kNoValue ? DType::kI64 : graph.dtype(node.inputs[2]);
  if (limit != DType::kI64 && limit != DType::kI32)
    return fmt::format("with a limit of {}", dtype_name(limit));
  return unless_float32(graph, node, {0, 1, 3, 4});
}

constexpr OpKernel kKernels[]{{"NonMaxSuppression", unless_nms, {.name = "nms"}, bind_nms}};

}  // namespace

OpKernels nms_kernels() { return kKernels; }

}  // namespace npurt::cuda
