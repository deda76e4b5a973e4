// From the CUDA runtime's statuses to errors, and the scope in which it may be called.
#pragma once

#include <cuda_runtime_api.h>

#include <string_view>

#include "backends/cuda/thread_context.h"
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

// Makes a GPU current, and then gives the thread its own context back, or none. Outside such a scope, most
// calls would start a context on whichever GPU the thread has.
class CurrentGpu {
 public:
  explicit CurrentGpu(int gpu) : before_(current_context()), status_(cudaSetDevice(gpu)) {}
  ~CurrentGpu() {
    if (current_context() != before_) make_current(before_);
  }
  CurrentGpu(const CurrentGpu&) = delete;
  CurrentGpu& operator=(const CurrentGpu&) = delete;

  cudaError_t status() const { return status_; }

 private:
  CUcontext before_;
  cudaError_t status_;
};

inline void on_gpu(int gpu, FunctionRef<void()> body) {
  const CurrentGpu current(gpu);
  check(current.status(), "start on the GPU");
  body();
}

// A deleter for any thread, of what was made on the GPU that is current now. Where that no longer works, as
// late in an exit, there is nothing left to free.
template <typename Destroy>
auto on_same_gpu(Destroy destroy) {
  int gpu = 0;
  cudaGetDevice(&gpu);
  return [gpu, destroy](auto* object) {
    if (const CurrentGpu current(gpu); current.status() == cudaSuccess) destroy(object);
  };
}

}  // namespace npurt::cuda
