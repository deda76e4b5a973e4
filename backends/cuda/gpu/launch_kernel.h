// Queues a kernel, prebuilt or compiled at run time.
#pragma once

#include <cuda_runtime_api.h>

namespace npurt::cuda {

struct LaunchShape {
  // Of any integers, since a launch's sizes come from all sorts.
  template <typename Blocks, typename Threads, typename Bytes = int>
  LaunchShape(Blocks grid, Threads block, Bytes bytes = 0)
      : blocks(grid), threads(static_cast<unsigned>(block)), shared_bytes(static_cast<size_t>(bytes)) {}

  dim3 blocks;
  unsigned threads;
  size_t shared_bytes;  // Dynamic ones.
};

// The kernel may start before the last one has ended: see begin_kernel() in intrinsics.h.
cudaError_t launch_kernel(const void* kernel, const LaunchShape& shape, cudaStream_t stream,
                          void** arguments);

}  // namespace npurt::cuda
