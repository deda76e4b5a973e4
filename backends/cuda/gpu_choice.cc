#include "backends/cuda/gpu_choice.h"

#include <algorithm>
#include <initializer_list>

#include "backends/cuda/status.h"
#include "backends/cuda/thread_context.h"
#include "backends/cuda/vm/interpreter.h"

namespace npurt::cuda {
namespace {

// The kernels use its 16-bit conversions, matrix instructions and asynchronous copies.
constexpr int kLeastCapability = 80;

// Each serves the later GPUs of its generation too. It is empty where CMake was given a word such as
// "native".
const std::initializer_list<int> kBuiltCapabilities{NPURT_CUDA_CAPABILITIES};

int count_gpus() {
  int driver = 0;
  cudaDriverGetVersion(&driver);
  if (driver == 0)
    fail(ErrorCode::kUnsupported,
         "the device 'cuda' needs NVIDIA's driver, and this machine has none; use the device 'cpu'");
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorInsufficientDriver) {
    fail(ErrorCode::kUnsupported,
         "the device 'cuda' was built with CUDA {}, and the driver serves {}; update the driver",
         version_text(CUDART_VERSION), version_text(driver));
  }
  if (status != cudaSuccess)
    fail(ErrorCode::kUnsupported, "the device 'cuda' finds no GPU ({}); use the device 'cpu'",
         cudaGetErrorString(status));
  return count;
}

int capability_of(int gpu) {
  int major = 0;
  int minor = 0;
  check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, gpu), "ask the GPU");
  check(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, gpu), "ask the GPU");
  if (major * 10 + minor < kLeastCapability) {
    fail(ErrorCode::kUnsupported,
         "the device 'cuda' needs compute capability 8.0, and this GPU has {}.{}; use the device 'cpu'",
         major, minor);
  }
  return major * 10 + minor;
}

// For another generation the driver may compile PTX. Only loading a kernel tells, which waits for a context.
void check_has_code(const Gpu& gpu) {
  const auto serves = [&](int built) { return built / 10 == gpu.capability / 10 && built <= gpu.capability; };
  if (std::ranges::any_of(kBuiltCapabilities, serves)) return;
  on_gpu(gpu.index, [&] {
    int register_bytes = 0;
    const cudaError_t status = prepare_interpreter(&register_bytes);
    if (status == cudaSuccess) return;
    cudaGetLastError();
    fail(ErrorCode::kUnsupported,
         "this build of the device 'cuda' has no kernels for compute capability {}.{} ({}); build it with "
         "CUDAARCHS={}",
         gpu.capability / 10, gpu.capability % 10, cudaGetErrorString(status), gpu.capability);
  });
}

}  // namespace

std::string version_text(int version) { return fmt::format("{}.{}", version / 1000, version % 1000 / 10); }

Gpu choose_gpu(std::optional<int> index) {
  const int count = count_gpus();
  Gpu gpu{index.value_or(0), 0};
  if (gpu.index >= count) {
    fail(ErrorCode::kUnsupported, "there is no GPU {}: this process sees {}, numbered from 0", gpu.index,
         count);
  }
  // Without a context, the runtime would name the GPU that npurt last used in this thread.
  if (!index && current_context() != nullptr) check(cudaGetDevice(&gpu.index), "find the current GPU");
  gpu.capability = capability_of(gpu.index);
  check_has_code(gpu);
  return gpu;
}

}  // namespace npurt::cuda
