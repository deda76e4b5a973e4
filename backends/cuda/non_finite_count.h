// Counts a tensor's NaNs and infinities.
#pragma once

#include "backends/cuda/gpu/problem.h"

namespace npurt::cuda {

// Adds to the 64-bit `counter` how many of the floats are NaN or infinite.
cudaError_t add_non_finite_count(simt::Type type, const char* data, Long items, void* counter,
                                 cudaStream_t stream);

}  // namespace npurt::cuda
