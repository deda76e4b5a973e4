#include "backends/cuda/gpu/launch.h"
#include "backends/cuda/movement/small_copies.h"

namespace npurt::cuda {
namespace {

constexpr int kThreads = SmallCopies::kMostBytes / sizeof(uint4);

// It does not let the next kernel start early, which may read a run's inputs before its wait.
__global__ void __launch_bounds__(kThreads) copy_kernel(const __grid_constant__ SmallCopies all) {
  await_last_kernel();
  const SmallCopies::Copy& copy = all.copies[blockIdx.x];
  const bool is_aligned =
      (reinterpret_cast<size_t>(copy.target) | reinterpret_cast<size_t>(copy.source)) % 16 == 0;
  const int wholes = is_aligned ? copy.bytes / 16 : 0;
  if (threadIdx.x < wholes)
    reinterpret_cast<uint4*>(copy.target)[threadIdx.x] =
        __ldcv(reinterpret_cast<const uint4*>(copy.source) + threadIdx.x);
  for (int at = 16 * wholes + threadIdx.x; at < copy.bytes; at += kThreads)
    copy.target[at] = __ldcv(copy.source + at);
  __threadfence();
}

}  // namespace

cudaError_t copy_small(const SmallCopies& all, cudaStream_t stream) {
  return launch(copy_kernel, {all.count, kThreads}, stream, all);
}

}  // namespace npurt::cuda
