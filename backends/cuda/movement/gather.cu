// Gather of whole slices, in the widest units that their length and addresses allow.
#include "backends/cuda/gpu/flat_grid.h"
#include "backends/cuda/gpu/launch.h"
#include "backends/cuda/movement/picked_slice.h"

namespace npurt::cuda {
namespace {

template <typename Unit>
__global__ void gather_kernel(const __grid_constant__ GatherProblem problem, Long items) {
  begin_kernel();
  const Long units = problem.slice_bytes / sizeof(Unit);
  for_each_item(items, [&](Long item) {
    Long position = item;
    const Long unit = take_digit(position, units);
    const Long slice = picked_slice(problem, position, unit == 0);
    reinterpret_cast<Unit*>(problem.result)[item] =
        reinterpret_cast<const Unit*>(problem.data)[slice * units + unit];
  });
}

template <typename Unit>
cudaError_t gather_in(const GatherProblem& problem, cudaStream_t stream) {
  Long items = problem.slice_bytes / sizeof(Unit);
  for (int axis = 0; axis < problem.walked_count; ++axis) items *= problem.walked[axis].size;
  return launch(gather_kernel<Unit>, {flat_blocks(items), kFlatThreads}, stream, problem, items);
}

}  // namespace

cudaError_t gather(const GatherProblem& problem, cudaStream_t stream) {
  const size_t bits =
      problem.slice_bytes | reinterpret_cast<size_t>(problem.data) | reinterpret_cast<size_t>(problem.result);
  if (bits % 16 == 0) return gather_in<uint4>(problem, stream);
  return bits % 4 == 0 ? gather_in<unsigned>(problem, stream) : gather_in<char>(problem, stream);
}

}  // namespace npurt::cuda
