// The prebuilt kernel for ArgMax and ArgMin.
#pragma once

#include "backends/cuda/gpu/elements.h"

namespace npurt::cuda {

inline constexpr int kMaxLineAxes = 8;

struct ArgMaxProblem {
  struct Axis {
    Long size, stride;
  };
  Axis line_axes[kMaxLineAxes];  // The result's, the fastest first.
  int line_axis_count = 0;
  Long lines = 1;
  Axis searched{};
  Element element;
  bool takes_largest = true;
  bool takes_last = false;
  char* elements = nullptr;
  char* indices = nullptr;
  char* scratch = nullptr;
};

Long argmax_scratch_bytes(const ArgMaxProblem& problem);
cudaError_t argmax(const ArgMaxProblem& problem, cudaStream_t stream);

}  // namespace npurt::cuda
