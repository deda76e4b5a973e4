#include "backends/cuda/gpu/launch_kernel.h"

namespace npurt::cuda {
namespace {

// More must be asked for, and a kernel's static memory counts too.
constexpr size_t kPlainSharedBytes = 24 << 10;

__global__ void any_kernel() {}

// That is where the code for this GPU has begin_kernel()'s instructions. The driver may have made it from
// code for an older one.
bool kernels_may_overlap(int gpu) {
  thread_local int known_gpu = -1;
  thread_local bool answer = false;
  if (cudaFuncAttributes attributes; gpu != known_gpu) {
    answer = cudaFuncGetAttributes(&attributes, any_kernel) == cudaSuccess && attributes.ptxVersion >= 90;
    known_gpu = gpu;
  }
  return answer;
}

// Always the most, as another thread may launch the kernel with another size.
cudaError_t allow_shared_memory(const void* kernel, int gpu) {
  int most = 0;
  cudaFuncAttributes attributes{};
  cudaError_t status = cudaDeviceGetAttribute(&most, cudaDevAttrMaxSharedMemoryPerBlockOptin, gpu);
  if (status == cudaSuccess) status = cudaFuncGetAttributes(&attributes, kernel);
  most -= static_cast<int>(attributes.sharedSizeBytes);
  return status != cudaSuccess || attributes.maxDynamicSharedSizeBytes == most
             ? status
             : cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, most);
}

}  // namespace

cudaError_t launch_kernel(const void* kernel, const LaunchShape& shape, cudaStream_t stream,
                          void** arguments) {
  int gpu = 0;
  cudaError_t status = cudaGetDevice(&gpu);
  if (status == cudaSuccess && shape.shared_bytes > kPlainSharedBytes)
    status = allow_shared_memory(kernel, gpu);
  if (status != cudaSuccess) return status;
  cudaLaunchAttribute overlap{};
  overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  overlap.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t configuration{shape.blocks, shape.threads, shape.shared_bytes,
                                         stream,       &overlap,      kernels_may_overlap(gpu) ? 1U : 0U};
  return cudaLaunchKernelExC(&configuration, kernel, arguments);
}

}  // namespace npurt::cuda
