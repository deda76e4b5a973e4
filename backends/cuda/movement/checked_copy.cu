#include "backends/cuda/gpu/flat_grid.h"
#include "backends/cuda/gpu/index_fault.h"
#include "backends/cuda/gpu/launch.h"
#include "backends/cuda/movement/checked_copy.h"

namespace npurt::cuda {
namespace {

__global__ void checked_copy_kernel(const __grid_constant__ CheckedCopyProblem problem) {
  begin_kernel();
  for_each_item(problem.condition_count, [&](Long item) {
    if (problem.conditions[item] == 0) record_message(*problem.fault, problem.text);
  });
  Long start = problem.start != nullptr ? load_integer(problem.start_element, problem.start, 0) : 0;
  if (problem.start != nullptr && (start < 0 || start >= problem.starts)) {
    if (blockIdx.x == 0 && threadIdx.x == 0)
      record_first(*problem.fault, {problem.text, start, problem.starts});
    if (problem.starts == 0) return;
    start = 0;
  }
  const int bytes = problem.element_bytes;
  for_each_item(problem.count, [&](Long item) {
    store_bits(bytes, problem.result, item, load_bits(bytes, problem.data, start + item));
  });
}

}  // namespace

cudaError_t checked_copy(const CheckedCopyProblem& problem, cudaStream_t stream) {
  const Long items = problem.count > problem.condition_count ? problem.count : problem.condition_count;
  return launch(checked_copy_kernel, {flat_blocks(items), kFlatThreads}, stream, problem);
}

}  // namespace npurt::cuda
