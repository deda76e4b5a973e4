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
};

struct QueryRows {
  const float* in;
  int64_t in_stride;
  float* out;
  int64_t out_stride;
  int64_t count;
};

struct KeyRowKernels {
  // out[q][k] = in[q] . keys[k]. Meanwhile it prefetches `next`, which has as many rows.
  void (*scores)(const QueryRows& queries, const KeyRows& keys, const KeyRows& next);
  // out[q] = the sum of in[q][k] values[k].
  void (*weighted_sums)(const QueryRows& weights, const KeyRows& values);
};

KeyRowKernels key_row_kernels(Isa isa);

}  // namespace npurt::cpu
