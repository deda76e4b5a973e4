// The prebuilt kernel for the gathers.
#pragma once

#include "backends/cuda/gpu/problem.h"

namespace npurt::cuda {

inline constexpr int kMaxGatherAxes = 8;

// The result is a dense list of slices, one for each position along the walked axes, of which the first is
// the fastest. At each, a tuple of indices gives the position along the picked ones. The data's strides count
// slices.
struct GatherProblem {
  struct Walked {
    Long size, data_stride, index_stride;
  };
  struct Picked {
    Long size, data_stride;
  };
  Walked walked[kMaxGatherAxes];
  Picked picked[kMaxGatherAxes];
  int walked_count = 0;
  int picked_count = 0;
  Long slice_bytes = 0;
  bool has_wide_indices = false;
  bool wraps_negative_indices = true;
  char* data = nullptr;
  char* indices = nullptr;
  char* result = nullptr;
  const char* node = nullptr;
  IndexFault* fault = nullptr;
};

cudaError_t gather(const GatherProblem& problem, cudaStream_t stream);

}  // namespace npurt::cuda
