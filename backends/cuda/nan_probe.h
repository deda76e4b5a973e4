// Neither cuBLASLt nor cuDNN says where a NaN or an infinity ends up. A fused ReLU may drop a NaN, which Max
// must not; a convolution that pads its filters or groups with zeros spreads one to results that do not
// depend on it; and one of cuDNN's engines turns minus infinity into 0. So their kernels are tried.
#pragma once

#include <cuda_runtime_api.h>

#include <cmath>

#include "base/function_ref.h"
#include "formats/dtype.h"

namespace npurt::cuda {

struct NanProbe {
  DType dtype;
  int64_t input_elements;
  int64_t special_index;  // The input is zeros, but for `special` here.
  double special = NAN;
  int64_t other_elements;  // Of the largest other operand. They all hold a small positive number.
  int64_t result_elements;
  int64_t workspace_bytes;
};

using ProbeLaunch = FunctionRef<void(void* input, void* others, void* result, void* workspace)>;

// Runs the kernel once, and returns how many results are not finite.
int64_t count_non_finite(const NanProbe& probe, cudaStream_t stream, ProbeLaunch launch);

}  // namespace npurt::cuda
