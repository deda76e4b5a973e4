#include "backends/cuda/select/cumulative.h"

#include "backends/cuda/kernel_arguments.h"
#include "graph/op_def.h"
#include "graph/ops/iteration.h"

namespace npurt::cuda {
namespace {

void bind_cumulative(StepLaunches& step) {
  const Node& node = step.node();
  const Operand x = step.input(0);
  const AroundAxis around(x.sizes, node.axis());
  const CumulativeProblem problem{.lines = around.outer * around.inner,
                                  .length = around.size,
                                  .inner = around.inner,
                                  .element = element_of(x.place.dtype),
                                  .multiplies = node.op->name == "CumProd",
                                  .is_exclusive = node.attributes.integer("exclusive") != 0,
                                  .is_reversed = node.attributes.integer("reverse") != 0};
  add_launch(step, accumulate, problem,
             {{&CumulativeProblem::x, x.place}, {&CumulativeProblem::y, output_place(step, 0)}});
}

Refusal unless_summable(const Graph& graph, const Node& node) {
  return is_float(graph.dtype(node.inputs[0])) ? unless_float32(graph, node, {0})
                                               : unless_element(graph, node);
}

constexpr OpKernel kKernels[]{
    {"CumSum", unless_summable, {.name = "cumsum"}, bind_cumulative},
    {"CumProd", unless_summable, {.name = "cumprod"}, bind_cumulative},
};

}  // namespace

OpKernels cumulative_kernels() { return kKernels; }

}  // namespace npurt::cuda
