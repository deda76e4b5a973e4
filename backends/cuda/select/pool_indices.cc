#include "backends/cuda/select/pool_indices.h"

#include "backends/cuda/kernel_arguments.h"

namespace npurt::cuda {
namespace {

void bind_pool_indices(StepLaunches& step) {
  const Operand x = step.input(0);
  const Shape result = step.result_sizes();
  const Window window = step.window();
  PoolIndicesProblem problem{.results = element_count(result),
                             .element = element_of(x.place.dtype),
                             .is_column_major = step.node().attributes.integer("storage_order") != 0};
  for (size_t axis = 0; axis < window.kernel.size(); ++axis) {
    problem.axes[kWindowAxes - window.kernel.size() + axis] = {
        x.sizes[axis + 2],    result[axis + 2],       window.kernel[axis],
        window.strides[axis], window.dilations[axis], window.pads_begin[axis]};
  }
  add_launch(step, find_maxima, problem,
             {{&PoolIndicesProblem::x, x.place}, {&PoolIndicesProblem::indices, output_place(step, 0)}});
}

Refusal unless_pool(const Graph& graph, const Node& node) {
  return graph.dims(node.inputs[0]).size() > kWindowAxes + 2 ? "over more than three axes"
                                                             : unless_element(graph, node);
}

constexpr OpKernel kKernels[]{{"MaxPoolIndices", unless_pool, {.name = "pool_indices"}, bind_pool_indices}};

}  // namespace

OpKernels pool_index_kernels() { return kKernels; }

}  // namespace npurt::cuda
