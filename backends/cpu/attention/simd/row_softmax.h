// The weights of a block of keys for a few queries, each with a row of its own.
#pragma once

#include <cstdint>

#include "base/isa.h"

namespace npurt::cpu {

struct SoftmaxBlock {
  // On entry, products of scaled queries and keys; on return, weights relative to the maxima. Rows are
  // padded to a multiple of 16.
  float* scores;
  int64_t score_stride;
  int64_t rows;
  int64_t keys;
  const float* mask;  // Added to the scores; may be null.
  int64_t mask_row_stride;
  int64_t mask_key_stride;

  float* maxima;  // For each row, as are the sums of its weights.
  float* sums;

  bool mask_selects = false;  // A score is then -inf wherever the mask is.
};

// What one query has from each block of keys.
struct BlockResults {
  int64_t blocks;
  int64_t stride;       // From a block's maximum or sum to the next's. Its values lie `width` times as far.
  int64_t width;        // A multiple of 16.
  const float* values;  // Weighted, and summed.
  const float* maxima;
  const float* sums;
};

struct SoftmaxKernels {
  // out[i] = row[i] factors[i * step], for a step of 0 or 1. `count` is a multiple of 16.
  void (*scale)(const float* row, int64_t count, const float* factors, int64_t step, float* out);
  void (*weigh)(const SoftmaxBlock&);
  // Writes the query's result, and returns the sum of its weights.
  float (*merge)(const BlockResults&, float* out);
};

SoftmaxKernels softmax_kernels(Isa isa);

}  // namespace npurt::cpu
