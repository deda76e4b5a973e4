// One launch counts each tile's elements that are not zero, and the next one lists them.
#include "backends/cuda/gpu/block_sum.h"
#include "backends/cuda/gpu/flat_grid.h"
#include "backends/cuda/gpu/launch.h"
#include "backends/cuda/select/nonzero.h"

namespace npurt::cuda {
namespace {

NPURT_SIMT bool is_set(const NonZeroProblem& problem, Long index) {
  if (index >= problem.count) return false;
  const Bits bits = load_bits(problem.element.bytes, problem.elements, index);
  return problem.element.is_float ? float_of(problem.element, bits) != 0 : bits != 0;
}

__global__ void count_kernel(const __grid_constant__ NonZeroProblem problem, Long tile) {
  begin_kernel();
  int own = 0;
  for (Long at = threadIdx.x; at < tile; at += kFlatThreads)
    own += is_set(problem, blockIdx.x * tile + at) ? 1 : 0;
  const int total = block_sums(own).total;
  if (threadIdx.x == 0) reinterpret_cast<int*>(problem.tile_counts)[blockIdx.x] = total;
}

// Each zero writes one column of the padding.
__global__ void list_kernel(const __grid_constant__ NonZeroProblem problem, Long tile) {
  begin_kernel();
  BlockSums<Long> found =
      count_around(reinterpret_cast<const int*>(problem.tile_counts), gridDim.x, blockIdx.x);
  if (blockIdx.x == 0 && threadIdx.x == 0) *reinterpret_cast<Long*>(problem.found) = found.total;
  for (Long at = threadIdx.x; at < tile; at += kFlatThreads) {
    const Long index = blockIdx.x * tile + at;
    const bool is_listed = is_set(problem, index);
    const BlockSums<int> here = block_sums(is_listed ? 1 : 0);
    const Long before = found.before + here.before;
    found.before += here.total;
    if (index >= problem.count) continue;
    Long* column =
        reinterpret_cast<Long*>(problem.coordinates) + (is_listed ? before : found.total + index - before);
    Long rest = is_listed ? index : 0;
    for (int axis = problem.rank - 1; axis >= 0; --axis)
      column[axis * problem.count] = take_digit(rest, problem.sizes[axis]);
  }
}

}  // namespace

cudaError_t list_non_zeros(const NonZeroProblem& problem, cudaStream_t stream) {
  constexpr Long kAllThreads = kMaxNonZeroTiles * kFlatThreads;
  const Long tile = (problem.count + kAllThreads - 1) / kAllThreads * kFlatThreads;
  const LaunchShape shape{static_cast<unsigned>((problem.count + tile - 1) / tile), kFlatThreads};
  const cudaError_t status = launch(count_kernel, shape, stream, problem, tile);
  return status != cudaSuccess ? status : launch(list_kernel, shape, stream, problem, tile);
}

}  // namespace npurt::cuda
