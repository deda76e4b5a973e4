// Follows the indices of a gather or a scatter, in a kernel.
#pragma once

#include "backends/cuda/gpu/flat_grid.h"
#include "backends/cuda/gpu/index_fault.h"
#include "backends/cuda/movement/gather.h"

namespace npurt::cuda {

// The data's slice for a `position` along the walked axes. An index that is out of range counts as 0.
NPURT_SIMT Long picked_slice(const GatherProblem& problem, Long position, bool reports_faults) {
  Long slice = 0;
  Long tuple = 0;
  for (int axis = 0; axis < problem.walked_count; ++axis) {
    const Long digit = take_digit(position, problem.walked[axis].size);
    slice += digit * problem.walked[axis].data_stride;
    tuple += digit * problem.walked[axis].index_stride;
  }
  for (int axis = 0; axis < problem.picked_count; ++axis) {
    const Long size = problem.picked[axis].size;
    Long index = problem.has_wide_indices ? reinterpret_cast<const Long*>(problem.indices)[tuple + axis]
                                          : reinterpret_cast<const int*>(problem.indices)[tuple + axis];
    if (index < (problem.wraps_negative_indices ? -size : 0) || index >= size) {
      if (reports_faults) record_first(*problem.fault, {problem.node, index, size});
      index = 0;
    }
    slice += (index < 0 ? index + size : index) * problem.picked[axis].data_stride;
  }
  return slice;
}

}  // namespace npurt::cuda
