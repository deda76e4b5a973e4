// The prebuilt kernels for GridSample and RoiAlign.
#pragma once

#include "backends/cuda/sampling/channels.h"

namespace npurt::cuda {

struct GridSampleProblem {
  enum class Padding { kZeros, kBorder, kReflection };

  SampledImages images;
  int axis_count = 0;
  int taps = 0;  // Along an axis: 1 for nearest, 2 for linear and 4 for cubic.
  Padding padding = Padding::kZeros;
  bool aligns_corners = false;
  char* x = nullptr;
  char* grid = nullptr;  // Dense float32.
  char* y = nullptr;
};

struct RoiAlignProblem {
  SampledImages images;
  bool takes_maximum = false;
  bool is_half_pixel = false;
  Long sampling_ratio = 0;
  Long most_samples = 0;
  float scale = 1;
  Element item_element;
  char* x = nullptr;
  char* regions = nullptr;  // Dense float32.
  char* items = nullptr;    // Dense.
  char* y = nullptr;
  IndexFault* fault = nullptr;
  const char* item_text = nullptr;
  const char* coordinate_text = nullptr;
  const char* samples_text = nullptr;
};

cudaError_t grid_sample(const GridSampleProblem& problem, cudaStream_t stream);
cudaError_t roi_align(const RoiAlignProblem& problem, cudaStream_t stream);

}  // namespace npurt::cuda
