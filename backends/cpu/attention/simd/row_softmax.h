// The weights of a chunk of keys for a few queries, each with a row of its own.
#pragma once

#include <cstdint>

#include "base/isa.h"

namespace npurt::cpu {

struct SoftmaxBlock {
  // On entry, products of queries and keys; on return, weights relative to the maxima. Rows are
  // padded to a multiple of 16.
  float* scores;
  int64_t score_stride;
  int64_t rows;
  int64_t keys;
  float scale;
  const float* mask;  // Added to the scaled scores; may be null.
  int64_t mask_row_stride;
  int64_t mask_key_stride;

  float* maxima;  // For each row, as are the sums of its weights.
  float* sums;

  bool mask_selects = false;  // A score is then -inf wherever the mask is.
};

struct SoftmaxKernels {
  void (*weigh)(const SoftmaxBlock&);
  // Divides a row of `count` values, a multiple of 16, by the sum of its weights.
  void (*normalise)(float* values, int64_t count, float sum);
};

SoftmaxKernels softmax_kernels(Isa isa);

}  // namespace npurt::cpu
