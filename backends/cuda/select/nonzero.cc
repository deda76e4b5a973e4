#include "backends/cuda/select/nonzero.h"

#include <algorithm>

#include "backends/cuda/kernel_arguments.h"

namespace npurt::cuda {
namespace {

void bind_non_zero(StepLaunches& step) {
  const Operand x = step.input(0);
  NonZeroProblem problem{.rank = static_cast<int>(x.sizes.size()),
                         .count = element_count(x.sizes),
                         .element = element_of(x.place.dtype)};
  std::ranges::copy(x.sizes, problem.sizes);
  add_launch(step, list_non_zeros, problem,
             {{&NonZeroProblem::elements, x.place},
              {&NonZeroProblem::tile_counts, step.workspace.add(DType::kI32, {kMaxNonZeroTiles}).place},
              {&NonZeroProblem::coordinates, output_place(step, 0)},
              {&NonZeroProblem::found, output_place(step, 1)}});
}

Refusal unless_listable(const Graph& graph, const Node& node) {
  return graph.dims(node.inputs[0]).size() > kMaxNonZeroAxes ? "over more than eight axes"
                                                             : unless_element(graph, node);
}

constexpr OpKernel kKernels[]{{"NonZero", unless_listable, {.name = "nonzero"}, bind_non_zero}};

}  // namespace

OpKernels nonzero_kernels() { return kKernels; }

}  // namespace npurt::cuda
