// Compiles launches that repeat into kernels of their own, with NVRTC on a background thread.
//
// Such a kernel is the interpreter's code with the instructions as constants, so its results are the same.
// Sizes and strides stay parameters, so one serves many steps, shapes and models. The kernels and the thread
// are the process's, so they outlast a model. NPURT_CUDA_SPECIALISE may be "never", or
// "at_once" to wait for each kernel before its first launch.
#pragma once

#include <cuda_runtime_api.h>

#include <atomic>
#include <memory>
#include <string>

#include "backends/simt/lower.h"

namespace npurt::cuda {

// Its only parameter is SmallTables, which the launch fits.
std::string specialised_source(const simt::Launch& launch);
// For a compute capability such as 90. Throws where NVRTC is missing or fails.
std::string compile_to_cubin(const std::string& source, int capability);

struct SpecialisedKernel {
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
  ~Specialiser();

  // For a launch that has run `times` before. Null where it is too early, or where it is not to be
  // specialised. A kernel that nobody holds any longer is not compiled, and may be unloaded.
  std::shared_ptr<const SpecialisedKernel> request(const simt::Launch& launch, int times) const;

 private:
  int gpu_;
  int capability_;
  std::string mode_;
};

}  // namespace npurt::cuda
