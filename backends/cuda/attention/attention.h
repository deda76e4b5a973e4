// The prebuilt kernels for attention.
#pragma once

#include "backends/cuda/gpu/problem.h"

namespace npurt::cuda {

struct AttentionProblem {
  // [batch, heads, rows, columns]. `sharing` query heads read one of its heads.
  struct Matrices {
    char* data = nullptr;
    Long strides[4] = {};
    int sharing = 1;
    simt::Type type = simt::Type::kWord;
  };
  Matrices q, k, v, mask, result;
  Matrices key_scales, value_scales;  // For keys and values of int8.
  const Long* padding = nullptr;      // As kPaddingInput. It may be read before the wait.
  bool ends_with_keys;                // So the padding moves `last_key` too.
  int batch, heads, queries, keys, depth, value_depth;
  float scale;
  Long last_key;  // That the first query sees; each later one sees one more.
  bool zero_empty_rows;
  bool keep_nan;
  bool mask_selects;
};

// Any types and strides.
cudaError_t attend(const AttentionProblem& problem, cudaStream_t stream);

struct KeySplit {
  static constexpr int kMostHeads = 4;
  static constexpr int kMostTensorCoreHeads = 8;
  static constexpr int kMergedAtOnce = 16;
  static constexpr int kLeastKeys = 128;  // Of a block.
  static constexpr int kMaxDepth = 256;

  int heads = 1;   // That a block takes: 1 or kMostHeads, or any number on tensor cores.
  int groups = 1;  // Of those, over all queries.
  int splits = 1;  // The most blocks for a group.
  // With several: room for a record of value_depth + 2 for each block's heads, and a counter for each group.
  float* records = nullptr;
  unsigned* counters = nullptr;
  simt::Divisor value_depth;
};
// Keys and values have one type and the same heads. Their rows and the queries' are dense, and aligned to 8
// elements.
cudaError_t attend_split_keys(const AttentionProblem& problem, const KeySplit& split, cudaStream_t stream);

inline constexpr int kMaxTensorCoreDepth = 128;
// As attend_split_keys(), where the three operands have one 16-bit type and one depth, which is at most that.
cudaError_t attend_split_keys_on_tensor_cores(const AttentionProblem& problem, const KeySplit& split,
                                              cudaStream_t stream);
// Without padding. All have one 16-bit type and rows that are dense and aligned to 16 bytes. The mask has
// that type or float32, and any strides.
cudaError_t attend_on_tensor_cores(const AttentionProblem& problem, cudaStream_t stream);

}  // namespace npurt::cuda
