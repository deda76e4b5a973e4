#include "backends/cuda/nan_probe.h"

#include <array>
#include <cmath>
#include <memory>

#include "backends/cuda/status.h"
#include "base/checked.h"
#include "formats/element.h"

namespace npurt::cuda {

bool passes_nan(const ProbeSizes& sizes, cudaStream_t stream,
                FunctionRef<void(void* nans, void* result, void* workspace)> launch) {
  const int64_t input_bytes = round_up(byte_size(sizes.dtype, sizes.input_elements), 256);
  const int64_t result_bytes = round_up(byte_size(sizes.dtype, sizes.result_elements), 256);
  void* block = nullptr;
  if (cudaMalloc(&block, checked_add(checked_add(input_bytes, result_bytes), sizes.workspace_bytes)) !=
      cudaSuccess) {
    cudaGetLastError();
    return false;
  }
  const std::unique_ptr<void, decltype(&cudaFree)> owner(block, cudaFree);
  std::byte* result = static_cast<std::byte*>(block) + input_bytes;
  // All ones are a NaN in each float type.
  check(cudaMemsetAsync(block, 0xff, input_bytes, stream), "try a kernel");
  launch(block, result, result + result_bytes);
  std::array<std::byte, sizeof(float)> first{};
  check(cudaMemcpyAsync(first.data(), result, byte_size(sizes.dtype, 1), cudaMemcpyDeviceToHost, stream),
        "try a kernel");
  check(cudaStreamSynchronize(stream), "try a kernel");
  return std::isnan(load_double(sizes.dtype, first.data(), 0));
}

}  // namespace npurt::cuda
