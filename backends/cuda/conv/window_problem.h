// Describes a node's window to the prebuilt kernels.
#pragma once

#include "backends/cuda/conv/windows.h"
#include "backends/simt/bound_program.h"
#include "graph/ops/nn/window.h"

namespace npurt::cuda {

// The channels are last.
inline WindowProblem window_problem(const Window& window, const simt::Operand& input, const Shape& result) {
  WindowProblem problem{.batch = result[0],
                        .input_channels = input.sizes.back(),
                        .output_channels = result.back(),
                        .type = simt::type_of(input.place.dtype)};
  for (size_t axis = 0; axis < window.kernel.size(); ++axis) {
    problem.axes[kWindowAxes - window.kernel.size() + axis] = {
        input.sizes[axis + 1],  result[axis + 1],        window.kernel[axis],  window.strides[axis],
        window.dilations[axis], window.pads_begin[axis], window.pads_end[axis]};
  }
  return problem;
}

}  // namespace npurt::cuda
