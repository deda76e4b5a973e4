// One block of keys in a softmax that never sees a whole row.
#pragma once

#include <cstdint>

#include "base/isa.h"

namespace npurt::cpu {

struct SoftmaxBlock {
  // On entry, products of queries and keys; on return, weights relative to the new maxima. Rows are
  // padded to a multiple of 16.
  float* scores;
  int64_t score_stride;
  int64_t rows;
  int64_t keys;
  float scale;
  const float* mask;  // Added to the scaled scores; may be null.
  int64_t mask_row_stride;
  int64_t mask_key_stride;
  int64_t visible;  // Row r sees the first visible + r keys.

  // For each row, over the blocks so far. Unless this block is the first, they are brought to the new
  // maximum.
  bool is_first;
  float* maxima;
  float* sums;
  float* values;  // Rows of value_stride, a multiple of 16.
  int64_t value_stride;

  bool mask_selects = false;  // A score is then -inf wherever the mask is.
};

struct SoftmaxKernels {
  void (*add_block)(const SoftmaxBlock&);
  // Divides a row of `count` values, a multiple of 16, by the sum of its weights.
  void (*normalise)(float* values, int64_t count, float sum);
};

SoftmaxKernels softmax_kernels(Isa isa);

}  // namespace npurt::cpu
