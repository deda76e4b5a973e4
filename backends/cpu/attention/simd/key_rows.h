// The two products of attention for a few queries, on keys and values as they lie in a cache: one row each,
// of float32, float16 or int8.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/isa.h"
#include "formats/dtype.h"

namespace npurt::cpu {

// Dense rows of `width` elements, a multiple of 16. Strides count bytes.
struct KeyRows {
  const std::byte* data;
  int64_t stride;
  int64_t count;
  int64_t width;
  int64_t head_stride;
};

struct QueryRows {
  const float* in;
  int64_t in_stride;
  float* out;
  int64_t out_stride;
  int64_t count;
};

// So many keys are scored at once.
inline constexpr int64_t kTileKeys = 16;

// The products take `heads` groups of queries, which have their own keys and values. Each goes through those
// in the order in which a cache holds them, and meanwhile prefetches `next` at the same pace.
struct KeyRowKernels {
  // out[q][k] = in[q] . keys[k]. The rows of `out` are padded to a multiple of 16. `spare` has room for
  // kTileKeys keys of one head.
  void (*scores)(const QueryRows& group, const KeyRows& keys, const KeyRows& next, int64_t heads,
                 std::byte* spare);
  // out[q] = the sum of in[q][k] values[k].
  void (*weighted_sums)(const QueryRows& group, const KeyRows& values, const KeyRows& next, int64_t heads);
  void (*widen)(const KeyRows& rows, float* out, int64_t out_stride);
};

KeyRowKernels key_row_kernels(DType dtype, Isa isa);

}  // namespace npurt::cpu
