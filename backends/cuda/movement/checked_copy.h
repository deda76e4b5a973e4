// The prebuilt kernel for Expect and DynamicSlice.
#pragma once

#include "backends/cuda/gpu/elements.h"

namespace npurt::cuda {

struct CheckedCopyProblem {
  Long count = 0;
  int element_bytes = 0;
  char* data = nullptr;
  char* result = nullptr;

  Long condition_count = 0;
  char* conditions = nullptr;  // Bools, which must all be true.

  Element start_element;
  Long starts = 0;        // How many there are to choose from.
  char* start = nullptr;  // The first element to copy, or null for 0.

  const char* text = nullptr;
  IndexFault* fault = nullptr;
};

cudaError_t checked_copy(const CheckedCopyProblem& problem, cudaStream_t stream);

}  // namespace npurt::cuda
