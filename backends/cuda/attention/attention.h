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
  int batch, heads, queries, keys, depth, value_depth;
  float scale;
  Long last_key;  // That the first query sees; each later one sees one more.
  bool zero_empty_rows;
  bool keep_nan;
  bool mask_selects;
};

// Any float types and strides.
cudaError_t attend(const AttentionProblem& problem, cudaStream_t stream);

inline constexpr int kMaxTensorCoreDepth = 128;
// All have one 16-bit type and rows that are dense and aligned to 16 bytes. The mask has that type or
// float32, and any strides.
cudaError_t attend_on_tensor_cores(const AttentionProblem& problem, cudaStream_t stream);

}  // namespace npurt::cuda
