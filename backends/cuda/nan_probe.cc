#include "backends/cuda/nan_probe.h"

#include <array>
#include <memory>

#include "backends/cuda/non_finite_count.h"
#include "backends/cuda/status.h"
#include "backends/simt/bound_program.h"
#include "formats/element.h"

namespace npurt::cuda {

int64_t count_non_finite(const NanProbe& probe, cudaStream_t stream, ProbeLaunch launch) {
  simt::Workspace layout;
  const auto add = [&](DType dtype, int64_t count) {
    return layout.add(dtype, {count}).place.offset_bytes();
  };
  const int64_t counter = add(DType::kI64, 1);
  const int64_t input = add(probe.dtype, probe.input_elements);
  const int64_t others = add(probe.dtype, probe.other_elements);
  const int64_t result = add(probe.dtype, probe.result_elements);
  const int64_t workspace = add(DType::kU8, probe.workspace_bytes);
  constexpr std::string_view kDoing = "try a kernel";
  void* memory = nullptr;
  check(cudaMalloc(&memory, layout.bytes()), kDoing);
  const std::unique_ptr<void, decltype(&cudaFree)> owner(memory, cudaFree);
  char* block = static_cast<char*>(memory);

  check(cudaMemsetAsync(block, 0, others, stream), kDoing);
  check(cudaMemsetAsync(block + others, 0x3c, result - others, stream), kDoing);
  std::array<std::byte, sizeof(float)> special{};
  store_double(probe.dtype, special.data(), 0, probe.special);
  check(cudaMemcpyAsync(block + input + byte_size(probe.dtype, probe.special_index), special.data(),
                        byte_size(probe.dtype, 1), cudaMemcpyHostToDevice, stream),
        kDoing);
  launch(block + input, block + others, block + result, block + workspace);
  check(add_non_finite_count(simt::type_of(probe.dtype), block + result, probe.result_elements,
                             block + counter, stream),
        kDoing);
  int64_t count = 0;
  check(cudaMemcpyAsync(&count, block + counter, sizeof count, cudaMemcpyDeviceToHost, stream), kDoing);
  check(cudaStreamSynchronize(stream), kDoing);
  return count;
}

}  // namespace npurt::cuda
