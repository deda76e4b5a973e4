// TopK, ArgMax and ArgMin.
#include <optional>

#include "backends/cuda/kernel_arguments.h"
#include "backends/cuda/select/argmax.h"
#include "backends/cuda/select/sort.h"
#include "graph/op_def.h"
#include "graph/ops/iteration.h"

namespace npurt::cuda {
namespace {

void bind_top_k(StepLaunches& step) {
  const Operand x = step.input(0);
  const AroundAxis around(x.sizes, step.node().axis());
  const SortProblem problem{.lines = checked_int(step, around.outer * around.inner, "lines"),
                            .length = checked_int(step, around.size, "elements in a line"),
                            .k = static_cast<int>(step.result_sizes()[step.node().axis()]),
                            .element = element_of(x.place.dtype),
                            .inner = around.inner,
                            .takes_largest = step.node().attributes.integer("largest") != 0};
  std::optional<Place> by_low_halves;
  if (problem.element.bytes == 8) {
    SortProblem whole = problem;
    whole.k = whole.length;
    by_low_halves = step.workspace.add(DType::kU64, x.sizes).place;
    add_launch(step, sort_largest, whole,
               {{&SortProblem::scratch, step.reserve(sort_scratch_bytes(whole))},
                {&SortProblem::elements, x.place},
                {&SortProblem::sorted, by_low_halves}});
  }
  add_launch(step, sort_largest, problem,
             {{&SortProblem::by_low_halves, by_low_halves},
              {&SortProblem::scratch, step.reserve(sort_scratch_bytes(problem))},
              {&SortProblem::elements, x.place},
              {&SortProblem::values, output_place(step, 0)},
              {&SortProblem::indices, output_place(step, 1)}});
}

void bind_argmax(StepLaunches& step) {
  const Node& node = step.node();
  const Operand x = step.input(0);
  ArgMaxProblem problem{.searched = {x.sizes[node.axis()], x.place.strides[node.axis()]},
                        .element = element_of(x.place.dtype),
                        .takes_largest = node.op->name == "ArgMax",
                        .takes_last = node.attributes.integer("select_last_index") != 0};
  for (auto axis = std::ssize(x.sizes) - 1; axis >= 0; --axis) {
    if (axis == node.axis() || x.sizes[axis] == 1) continue;
    problem.lines *= x.sizes[axis];
    ArgMaxProblem::Axis* last =
        problem.line_axis_count > 0 ? &problem.line_axes[problem.line_axis_count - 1] : nullptr;
    if (last != nullptr && last->size * last->stride == x.place.strides[axis]) {
      last->size *= x.sizes[axis];
    } else {
      problem.line_axes[problem.line_axis_count++] = {x.sizes[axis], x.place.strides[axis]};
    }
  }
  step.add_with_epilogue({DType::kI64}, [&](const simt::SplitEpilogue& split) {
    add_launch(step, argmax, problem,
               {{&ArgMaxProblem::scratch, step.reserve(argmax_scratch_bytes(problem))},
                {&ArgMaxProblem::elements, x.place},
                {&ArgMaxProblem::indices, split.target.place}});
    return true;
  });
}

Refusal unless_searchable(const Graph& graph, const Node& node) {
  return graph.dims(node.inputs[0]).size() > kMaxLineAxes ? "over more than eight axes"
                                                          : unless_element(graph, node);
}

constexpr OpKernel kKernels[]{
    {"TopK", unless_element, {.name = "topk"}, bind_top_k},
    {"ArgMax", unless_searchable, on_strides("argmax", 0), bind_argmax},
    {"ArgMin", unless_searchable, on_strides("argmax", 0), bind_argmax},
};

}  // namespace

OpKernels topk_argmax_kernels() { return kKernels; }

}  // namespace npurt::cuda
