// Neither cuBLASLt nor cuDNN promises that a fused ReLU passes NaN on, as Max must. So each such kernel is
// tried.
#pragma once

#include <cuda_runtime_api.h>

#include "base/function_ref.h"
#include "formats/dtype.h"

namespace npurt::cuda {

struct ProbeSizes {
  DType dtype;
  int64_t input_elements;  // Of the largest input.
  int64_t result_elements;
  int64_t workspace_bytes;
};

// Runs the kernel once with NaN for all its inputs. False too where there is no memory to try.
bool passes_nan(const ProbeSizes& sizes, cudaStream_t stream,
                FunctionRef<void(void* nans, void* result, void* workspace)> launch);

}  // namespace npurt::cuda
