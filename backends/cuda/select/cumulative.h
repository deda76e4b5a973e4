// The prebuilt kernels for CumSum and CumProd.
#pragma once

#include "backends/cuda/gpu/elements.h"

namespace npurt::cuda {

// Along the middle axis of [lines / inner, length, inner].
struct CumulativeProblem {
  Long lines = 0;
  Long length = 0;
  Long inner = 0;
  Element element;  // Floats are float32.
  bool multiplies = false;
  bool is_exclusive = false;
  bool is_reversed = false;
  char* x = nullptr;
  char* y = nullptr;
};

cudaError_t accumulate(const CumulativeProblem& problem, cudaStream_t stream);

}  // namespace npurt::cuda
