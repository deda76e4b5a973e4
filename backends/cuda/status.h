// From the CUDA runtime's statuses to errors.
#pragma once

#include <cuda_runtime_api.h>

#include <string_view>

#include "base/error.h"
#include "base/function_ref.h"

namespace npurt::cuda {

// `doing` follows "cannot".
inline void check(cudaError_t status, std::string_view doing) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Or the next launch would report it again.
  if (status == cudaErrorMemoryAllocation)
    fail(ErrorCode::kOutOfMemory, "out of device memory: cannot {}", doing);
  fail(ErrorCode::kInternal, "CUDA cannot {}: {}", doing, cudaGetErrorString(status));
}

// Runs `body` with a GPU current, and gives the thread its own back.
inline void on_gpu(int gpu, FunctionRef<void()> body) {
  struct Restore {
    int before = 0;
    int now;
    ~Restore() {
      if (before != now) cudaSetDevice(before);
    }
  } restore{.now = gpu};
  check(cudaGetDevice(&restore.before), "find the current GPU");
  check(cudaSetDevice(gpu), "start on the GPU");
  body();
}

}  // namespace npurt::cuda
