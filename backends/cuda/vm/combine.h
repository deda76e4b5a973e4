// The machine's kCombine on a GPU. The order of the sums depends on the geometry alone, so the interpreter
// and a specialised kernel agree to the bit.
#pragma once

#include "backends/simt/thread.h"

namespace npurt::simt {

// All threads of the block call it, and each gets its group's results in the first kCount values.
template <int kCount, typename Number>
NPURT_SIMT void combine_group(Reduction reduction, Word group, Number* values) {
  for (Word distance = (group < kWarp ? group : kWarp) / 2; distance > 0; distance /= 2) {
    NPURT_UNROLL for (int i = 0; i < kCount; ++i) values[i] =
        reduce(reduction, values[i], __shfl_xor_sync(~0U, values[i], distance));
  }
  if (group <= kWarp) return;
  __shared__ Number of_warps[kMaxThreads / kWarp][kCount];
  if (threadIdx.x % kWarp == 0) {
    NPURT_UNROLL for (int i = 0; i < kCount; ++i) of_warps[threadIdx.x / kWarp][i] = values[i];
  }
  __syncthreads();
  const Word first = threadIdx.x / group * (group / kWarp);
  NPURT_UNROLL for (int i = 0; i < kCount; ++i) {
    values[i] = of_warps[first][i];
    for (Word warp = 1; warp < group / kWarp; ++warp)
      values[i] = reduce(reduction, values[i], of_warps[first + warp][i]);
  }
  __syncthreads();
}

NPURT_SIMT Lanes combine(Reduction reduction, const Geometry& geometry, Lanes lanes) {
  float values[kLanes];
  NPURT_UNROLL for (int lane = 0; lane < kLanes; ++lane) values[lane] = as_float(lanes.words[lane]);
  if (geometry.lanes_are_columns != 0) {
    NPURT_UNROLL for (int lane = 1; lane < kLanes; ++lane) values[0] =
        reduce(reduction, values[0], values[lane]);
    combine_group<1>(reduction, geometry.group, values);
    NPURT_UNROLL for (float& value : values) value = values[0];
  } else {
    combine_group<kLanes>(reduction, geometry.group, values);
  }
  NPURT_UNROLL for (int lane = 0; lane < kLanes; ++lane) lanes.words[lane] = as_word(values[lane]);
  return lanes;
}

NPURT_SIMT Lanes combine_longs(Reduction reduction, const Geometry& geometry, Lanes lanes) {
  constexpr int kPairs = kLanes / 2;
  Long values[kPairs];
  NPURT_UNROLL for (int pair = 0; pair < kPairs; ++pair) values[pair] = pair_at(lanes, pair);
  combine_group<kPairs>(reduction, geometry.group, values);
  if (geometry.lanes_are_columns != 0) {
    NPURT_UNROLL for (int pair = 1; pair < kPairs; ++pair) values[0] =
        reduce(reduction, values[0], values[pair]);
    NPURT_UNROLL for (Long& value : values) value = values[0];
  }
  NPURT_UNROLL for (int pair = 0; pair < kPairs; ++pair) set_pair(lanes, pair, values[pair]);
  return lanes;
}

}  // namespace npurt::simt
