// Gather of whole slices. An index out of range is found by the kernel, and reported when the queue finishes.
#include "backends/cuda/status.h"
#include "backends/cuda/step_launches.h"

namespace npurt::cuda {

void bind_gather(StepLaunches& step) {
  const Operand data = step.input(0);
  const Operand indices = step.input(1);
  const std::span<const int64_t> sizes = data.sizes;
  const int64_t axis = step.resolved()[0];
  GatherProblem problem{.outer = element_count(sizes.first(axis)),
                        .length = sizes[axis],
                        .count = element_count(indices.sizes),
                        .slice_bytes = byte_size(data.place.dtype, element_count(sizes.subspan(axis + 1))),
                        .has_wide_indices = indices.place.dtype == DType::kI64,
                        .fault = step.queue().fault()};
  step.add([=, label = node_label(step.node()), result = step.node().outputs[0]](const RunContext& context,
                                                                                 CudaQueue& queue) mutable {
    problem.data = as_chars(data.place.start(context));
    problem.indices = as_chars(indices.place.start(context));
    problem.result = as_chars(context.buffers[result]);
    problem.node = label.c_str();
    check(gather(problem, queue.stream()), "launch a gather");
  });
}

}  // namespace npurt::cuda
