// The prebuilt kernel for DeformConv on images of two axes.
#pragma once

#include "backends/cuda/sampling/channels.h"

namespace npurt::cuda {

struct DeformConvProblem {
  struct Axis {
    int kernel;
    Long stride, dilation, pad_begin;
  };
  SampledImages images;
  Axis window[2];
  int groups = 1;
  int group_inputs = 0;
  int group_filters = 0;
  int offset_groups = 1;
  char* x = nullptr;
  char* y = nullptr;

  // Dense float32. The bias and the mask may be null.
  char* weights = nullptr;
  char* bias = nullptr;
  char* offsets = nullptr;
  char* mask = nullptr;
};

cudaError_t convolve_deformed(const DeformConvProblem& problem, cudaStream_t stream);

}  // namespace npurt::cuda
