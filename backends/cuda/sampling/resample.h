// The prebuilt kernels for Resize and Pad, which map each axis through a table.
#pragma once

#include "backends/cuda/sampling/channels.h"

namespace npurt::cuda {

inline constexpr int kMaxResampledAxes = 8;
inline constexpr int kMaxBlendedAxes = 3;

struct alignas(8) Tap {
  int source;  // Negative for the fill value.
  float weight;
};

struct ResampleProblem {
  struct Axis {
    Long size = 1;
    Long x_stride = 0;
    Long y_stride = 0;
    const Tap* taps = nullptr;  // [size, taps of each]. Null for an axis that stays as it is.
    int blend = -1;             // Which of the blended axes it is. The others have one tap.
  };
  struct Blend {
    int taps = 1;
    Long x_stride = 0;
    const Tap* table = nullptr;
    const double* exact_weights = nullptr;  // For bytes, which must round as the reference does.
  };
  Axis axes[kMaxResampledAxes + 2];  // The fastest first.
  int axis_count = 0;
  int channel_axis = 0;  // It counts groups of channels.
  Blend blends[kMaxBlendedAxes];
  int blend_count = 0;
  Channels channels;
  char* x = nullptr;
  char* y = nullptr;

  simt::Type fill_type = simt::Type::kWord;
  bool is_wide = false;  // An element is two words, along an axis of their own.
  char* fill = nullptr;  // Null for zero.
};

cudaError_t resample(const ResampleProblem& problem, cudaStream_t stream);

}  // namespace npurt::cuda
