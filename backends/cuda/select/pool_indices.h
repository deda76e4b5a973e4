// The prebuilt kernel for the indices of a MaxPool.
#pragma once

#include "backends/cuda/conv/windows.h"
#include "backends/cuda/gpu/elements.h"

namespace npurt::cuda {

// Both tensors are dense, with their channels first. Fewer axes are filled up at the front.
struct PoolIndicesProblem {
  WindowProblem::Axis axes[kWindowAxes];
  Long results = 0;
  Element element;
  bool is_column_major = false;
  char* x = nullptr;
  char* indices = nullptr;
};

cudaError_t find_maxima(const PoolIndicesProblem& problem, cudaStream_t stream);

}  // namespace npurt::cuda
