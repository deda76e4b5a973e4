// Gather of whole slices, in the widest units that their length and addresses allow.
#include "backends/cuda/gpu/flat_grid.h"
#include "backends/cuda/gpu/launches.h"

namespace npurt::cuda {
namespace {

template <typename Unit>
__global__ void gather_kernel(const __grid_constant__ GatherProblem problem, Long items) {
  const Long units = problem.slice_bytes / sizeof(Unit);
  for_each_item(items, [&](Long item) {
    Long outer = item;
    const Long unit = take_digit(outer, units);
    const Long place = take_digit(outer, problem.count);
    const Long index = problem.has_wide_indices ? reinterpret_cast<const Long*>(problem.indices)[place]
                                                : reinterpret_cast<const int*>(problem.indices)[place];
    const bool is_valid = index >= -problem.length && index < problem.length;
    if (!is_valid && unit == 0 && problem.fault->node == nullptr)
      *problem.fault = {problem.node, index, problem.length};
    const Long row = outer * problem.length + (index < 0 ? index + problem.length : index);
    reinterpret_cast<Unit*>(problem.result)[item] =
        is_valid ? reinterpret_cast<const Unit*>(problem.data)[row * units + unit] : Unit{};
  });
}

template <typename Unit>
cudaError_t launch(const GatherProblem& problem, cudaStream_t stream) {
  const Long items = problem.outer * problem.count * (problem.slice_bytes / sizeof(Unit));
  gather_kernel<Unit><<<flat_blocks(items), kFlatThreads, 0, stream>>>(problem, items);
  return cudaGetLastError();
}

}  // namespace

cudaError_t gather(const GatherProblem& problem, cudaStream_t stream) {
  const size_t bits =
      problem.slice_bytes | reinterpret_cast<size_t>(problem.data) | reinterpret_cast<size_t>(problem.result);
  if (bits % 16 == 0) return launch<uint4>(problem, stream);
  return bits % 4 == 0 ? launch<unsigned>(problem, stream) : launch<char>(problem, stream);
}

}  // namespace npurt::cuda
