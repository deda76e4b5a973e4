// The two products of attention for a few queries, on keys and values as they lie in a cache: one row each.
#pragma once

#include <cstdint>

#include "base/isa.h"

namespace npurt::cpu {

// Dense rows of `width` floats, a multiple of 16.
struct KeyRows {
  const float* data;
  int64_t stride;
  int64_t count;
  int64_t width;
  int64_t head_stride = 0;
};

struct QueryRows {
  const float* in;
  int64_t in_stride;
  float* out;
  int64_t out_stride;
  int64_t count;
};

struct KeyRowKernels {
  // out[q][k] = in[q] . keys[k], for `heads` groups of queries that each have their own keys. It goes key by
  // key, the order in which a cache holds them, and meanwhile prefetches as many rows of `next`.
  void (*scores)(const QueryRows& group, const KeyRows& keys, const KeyRows& next, int64_t heads);
  // out[q] = the sum of in[q][k] values[k].
  void (*weighted_sums)(const QueryRows& weights, const KeyRows& values);
};

KeyRowKernels key_row_kernels(Isa isa);

}  // namespace npurt::cpu
