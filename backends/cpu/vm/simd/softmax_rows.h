// Softmax and its logarithm along dense rows. They give the bits that the separate instructions do.
#pragma once

#include <algorithm>
#include <cstdint>

#include "backends/cpu/vm/row_reduction.h"

namespace npurt::cpu {

// So many rows go together at most.
inline constexpr int64_t kSoftmaxGroupRows = 32;
// Their inputs and results stay in the first-level cache, unless they are four rows or one.
inline constexpr int64_t kSoftmaxGroupElements = 2048;
// A row fills a vector of any instruction set.
inline constexpr int64_t kShortestSoftmaxRow = 16;

// Four blocks are summed at a time, so a row goes alone only where that wastes little.
inline int64_t softmax_group_rows(int64_t length) {
  if (length > kSoftmaxGroupElements || length % (4 * kBlockTerms) == 0) return 1;
  return std::clamp<int64_t>(kSoftmaxGroupElements / length / 4 * 4, 4, kSoftmaxGroupRows);
}

struct SoftmaxRows {
  const float* in;
  int64_t in_stride;
  float* out;  // It overlaps no input.
  int64_t out_stride;
  int64_t rows;
  int64_t length;
  const RowReduction& sum;
  float* totals;  // For the sums of a group.
  // Where it is not null, a softmax keeps a group's weights here, and its results pass by the cache. Their
  // rows are then whole cache lines, and the caller ends with hwy::FlushStream().
  float* weights;
};

using SoftmaxFunction = void (*)(const SoftmaxRows&);

SoftmaxFunction softmax_function(bool gives_logarithm, Isa isa);

}  // namespace npurt::cpu
