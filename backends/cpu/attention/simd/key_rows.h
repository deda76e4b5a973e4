// The two products of attention for a few queries, on keys and values as they lie in a cache: one row each.
#pragma once

#include <cstdint>

#include "base/isa.h"

namespace npurt::cpu {

// Dense rows of `width` floats, a multiple of 16.
struct KeyRows {
  KeyRows after(int64_t rows) const {
    return {rows < count ? data + rows * stride : data, stride, count - rows, width, head_stride};
  }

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

// Each takes `heads` groups of queries, which have their own keys and values. It goes through those in the
// order in which a cache holds them, and meanwhile prefetches `next` at the same pace.
struct KeyRowKernels {
  // out[q][k] = in[q] . keys[k]. The rows of `out` are padded to a multiple of 4.
  void (*scores)(const QueryRows& group, const KeyRows& keys, const KeyRows& next, int64_t heads);
  // out[q] = the sum, in the order of k, of in[q][k] values[k].
  void (*weighted_sums)(const QueryRows& group, const KeyRows& values, const KeyRows& next, int64_t heads);
};

KeyRowKernels key_row_kernels(Isa isa);

}  // namespace npurt::cpu
