// The order of attention's arithmetic, which is the same for one query as for many.
//
// A score is the sum, in the order of the depth, of the scaled query times the key. Keys go in blocks at
// fixed positions. A block has its own softmax, relative to its own maximum: the weights are summed in four
// interleaved parts, and the weighted values in the order of the keys. simd/block_merge.h then merges the
// blocks in their order, where one that is hidden changes nothing. So a query's bits depend on neither the
// threads, the other queries, nor the hidden keys behind its own.
#pragma once

#include <cstdint>
#include <limits>

namespace npurt::cpu {

// A tile's weights stay in the first-level cache between the two products.
inline constexpr int64_t kBlockKeys = 128;

// Whether so many rows of a mask are -inf for so many keys, as a sliding window's are far from the diagonal.
inline bool hides_all(const float* mask, int64_t rows, int64_t row_stride, int64_t keys, int64_t key_stride) {
  for (int64_t row = 0; row < (row_stride == 0 ? 1 : rows); ++row) {
    for (int64_t key = 0; key < keys; ++key) {
      if (mask[row * row_stride + key * key_stride] != -std::numeric_limits<float>::infinity()) return false;
    }
  }
  return true;
}

}  // namespace npurt::cpu
