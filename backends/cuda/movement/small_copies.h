// A few small copies between the GPU and pinned memory, as one kernel. Each takes longer as a copy of its
// own.
#pragma once

#include "backends/cuda/gpu/problem.h"

namespace npurt::cuda {

// They go the same way, and their targets are apart.
struct SmallCopies {
  static constexpr int kMost = 8;
  static constexpr int kMostBytes = 16 << 10;

  struct Copy {
    char* target;
    const char* source;
    int bytes;
  };

  Copy copies[kMost];
  int count = 0;
  bool are_uploads = false;
};

cudaError_t copy_small(const SmallCopies& all, cudaStream_t stream);

}  // namespace npurt::cuda
