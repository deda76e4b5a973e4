// The prebuilt kernels for NonZero.
#pragma once

#include "backends/cuda/gpu/elements.h"

namespace npurt::cuda {

inline constexpr int kMaxNonZeroAxes = 8;
inline constexpr int kMaxNonZeroTiles = 1024;

struct NonZeroProblem {
  Long sizes[kMaxNonZeroAxes];
  int rank = 0;
  Long count = 0;
  Element element;
  char* elements = nullptr;
  char* tile_counts = nullptr;  // int [kMaxNonZeroTiles]
  char* coordinates = nullptr;
  char* found = nullptr;
};

cudaError_t list_non_zeros(const NonZeroProblem& problem, cudaStream_t stream);

}  // namespace npurt::cuda
