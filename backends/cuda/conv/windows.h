// The prebuilt kernels for convolutions and pools.
#pragma once

#include "backends/cuda/gpu/problem.h"

namespace npurt::cuda {

inline constexpr int kWindowAxes = 3;

// Images are dense, with their channels last. Fewer axes are filled up at the front.
struct WindowProblem {
  struct Axis {
    Long input = 1, output = 1, kernel = 1, stride = 1, dilation = 1, pad_begin = 0, pad_end = 0;
  };
  Axis axes[kWindowAxes];
  Long batch = 1;
  Long input_channels = 1;
  Long output_channels = 1;
  Long groups = 1;
  simt::Type type = simt::Type::kWord;  // Of all operands.
  const char* input = nullptr;
  const char* weights = nullptr;
  char* output = nullptr;
};

enum class Pooling { kMax, kAverage, kAverageWithPadding };

cudaError_t pool(const WindowProblem& problem, Pooling pooling, cudaStream_t stream);
// One thread for each result, for what cuDNN has no engine for.
cudaError_t convolve_directly(const WindowProblem& problem, bool transposed, cudaStream_t stream);

// Whether it has groups of 1, 2, 4 or 8 channels on both sides, and the other sizes that the next one takes.
bool has_narrow_groups(const WindowProblem& problem);
// Not transposed. `bias` may be null, and all addresses are multiples of 16.
cudaError_t convolve_narrow_groups(const WindowProblem& problem, const char* bias, bool has_relu,
                                   cudaStream_t stream);

// Whether it has one filter of up to 7 x 7 for each channel, with strides of 1 or 2 and no dilation.
bool is_common_depthwise(const WindowProblem& problem);
// As convolve_narrow_groups(), and quicker.
cudaError_t convolve_depthwise(const WindowProblem& problem, const char* bias, bool has_relu,
                               cudaStream_t stream);

}  // namespace npurt::cuda
