// Sums over the threads of a block, in a fixed order.
#pragma once

#include "backends/cuda/gpu/intrinsics.h"

namespace npurt::cuda {

template <typename Number>
struct BlockSums {
  Number before;  // Of the threads before this one.
  Number total;
};

// The block has whole warps, and all its threads must call this.
template <typename Number>
NPURT_SIMT BlockSums<Number> block_sums(Number own) {
  __shared__ Number of_warps[kWarp];
  const int lane = threadIdx.x % kWarp;
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const Number other = __shfl_up_sync(~0U, own, distance);
    if (lane >= distance) own += other;
  }
  const Number in_warp = __shfl_up_sync(~0U, own, 1);
  __syncthreads();  // An earlier call may still be reading.
  if (lane == kWarp - 1) of_warps[threadIdx.x / kWarp] = own;
  __syncthreads();
  BlockSums<Number> sums{0, 0};
  for (int warp = 0; warp < blockDim.x / kWarp; ++warp) {
    if (warp == threadIdx.x / kWarp) sums.before = sums.total;
    sums.total += of_warps[warp];
  }
  if (lane > 0) sums.before += in_warp;
  return sums;
}

// Where a block's items start in a list of all blocks', from each one's count.
NPURT_SIMT BlockSums<simt::Long> count_around(const int* counts, simt::Long blocks, simt::Long own) {
  simt::Long before = 0;
  simt::Long total = 0;
  for (simt::Long block = threadIdx.x; block < blocks; block += blockDim.x) {
    before += block < own ? counts[block] : 0;
    total += counts[block];
  }
  return {block_sums(before).total, block_sums(total).total};
}

}  // namespace npurt::cuda
