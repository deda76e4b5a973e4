// Compiles launches that repeat into kernels of their own, with NVRTC on a background thread.
//
// Such a kernel is the interpreter's code with the instructions as constants, so its results are the same.
// Sizes and strides stay parameters, so one serves many steps and shapes. NPURT_CUDA_SPECIALISE may be
// "never", or "at_once" to wait for each kernel before its first launch.
#pragma once

#include <cuda_runtime_api.h>

#include <atomic>
#include <condition_variable>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "backends/simt/lower.h"

namespace npurt::cuda {

// Its only parameter is SmallTables, which the launch fits.
std::string specialised_source(const simt::Launch& launch);
// For a compute capability such as 90. Throws where NVRTC is missing or fails.
std::string compile_to_cubin(const std::string& source, int capability);

class Specialiser {
 public:
  struct Result {
    std::atomic<bool> is_done = false;
    std::atomic<cudaKernel_t> kernel = nullptr;  // It stays null where compiling fails.
    cudaLibrary_t library = nullptr;
  };

  Specialiser(int gpu, int capability);
  ~Specialiser();

  // For a launch that has run `times` before. Null where it is too early, or where it is not to be
  // specialised; else valid as long as this is.
  const Result* request(const simt::Launch& launch, int times);

 private:
  using Entry = std::map<std::string, Result>::value_type;

  void work();
  void build(Entry& entry) const;

  int gpu_;
  int capability_;
  std::string mode_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<std::string, Result> results_;  // By source.
  std::deque<Entry*> waiting_;
  bool stops_ = false;
  std::thread worker_;
};

}  // namespace npurt::cuda
