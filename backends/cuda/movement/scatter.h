// The prebuilt kernels for the scatters.
#pragma once

#include "backends/cuda/gpu/elements.h"
#include "backends/cuda/movement/gather.h"

namespace npurt::cuda {

// Its result has a Key for each position: the slice that it picks, and the position.
cudaError_t list_targets(const GatherProblem& problem, cudaStream_t stream);

enum class ScatterReduction { kNone, kAdd, kMul, kMax, kMin };

struct ScatterProblem {
  Long count = 0;  // Of updated slices.
  Long slice = 0;  // Its elements.
  Element element;
  bool is_bool = false;
  ScatterReduction reduction = ScatterReduction::kNone;
  char* targets = nullptr;  // From list_targets(), and sorted.
  char* updates = nullptr;
  char* result = nullptr;  // It starts as the data.
};

cudaError_t scatter(const ScatterProblem& problem, cudaStream_t stream);

}  // namespace npurt::cuda
