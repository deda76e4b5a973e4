// Counts a tensor's NaNs and infinities.
#include "backends/cuda/gpu/flat_grid.h"
#include "backends/cuda/gpu/launch.h"
#include "backends/cuda/non_finite_count.h"
#include "backends/simt/memory_access.h"

namespace npurt::cuda {
namespace {

__global__ void count_kernel(simt::Type type, const char* data, Long items, unsigned long long* counter) {
  begin_kernel();
  for_each_item(items, [&](Long item) {
    if (!isfinite(simt::as_float(simt::load_element(type, data + item * simt::bytes_of(type)))))
      atomicAdd(counter, 1ULL);
  });
}

}  // namespace

cudaError_t add_non_finite_count(simt::Type type, const char* data, Long items, void* counter,
                                 cudaStream_t stream) {
  return launch(count_kernel, {flat_blocks(items), kFlatThreads}, stream, type, data, items,
                static_cast<unsigned long long*>(counter));
}

}  // namespace npurt::cuda
