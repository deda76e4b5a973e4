// Compiles launches that repeat into kernels of their own, with NVRTC on background threads.
//
// The kernels and the threads are the process's, so they outlast a model. NPURT_CUDA_SPECIALISE may be
// "never", or "at_once" to wait for each kernel before its first launch.
#pragma once

#include <cuda_runtime_api.h>

#include <atomic>
#include <memory>
#include <string>

#include "backends/simt/lower.h"

namespace npurt::cuda {

struct SpecialisedKernel {
  // Launches that have gone without it. The kernels with the most are compiled first.
  mutable std::atomic<int64_t> misses = 0;
  std::atomic<bool> is_done = false;
  // These are set before it is done.
  cudaKernel_t kernel = nullptr;
  std::shared_ptr<CUlib_st> library;
  std::string problem;  // Why there is no kernel.
};

// One model's way to the process's kernels.
class Specialiser {
 public:
  Specialiser(int gpu, int capability);

  // Does ahead what the first request would wait for.
  void warm_up() const;

  // Null for a launch that is not to be specialised, or not before it is known to repeat. A kernel that
  // nobody holds any longer is not compiled, and may be unloaded.
  std::shared_ptr<const SpecialisedKernel> request(const simt::Launch& launch, bool repeats) const;

 private:
  int gpu_;
  int capability_;
  std::string mode_;
};

}  // namespace npurt::cuda
