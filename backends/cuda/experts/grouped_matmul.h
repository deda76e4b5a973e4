// The prebuilt kernels for GroupedMatMul.
#pragma once

#include "backends/cuda/gpu/problem.h"

namespace npurt::cuda {

// All are dense, and each size is below 2^31.
struct GroupedProduct {
  Long rows = 0, depth = 0, columns = 0, groups = 0;
  simt::Type type = simt::Type::kWord;  // Of both factors, which start at multiples of 16.
  simt::Type result_type = simt::Type::kWord;
  bool has_wide_ends = false;
  const char* left = nullptr;
  const char* weights = nullptr;  // [groups, columns, depth]
  const char* ends = nullptr;
  char* result = nullptr;  // At a multiple of kLanes elements.
  IndexFault* fault = nullptr;
  const char* node = nullptr;  // For the fault.
};

cudaError_t multiply_groups(const GroupedProduct& product, cudaStream_t stream);

}  // namespace npurt::cuda
