#include "backends/cuda/gpu/flat_grid.h"
#include "backends/cuda/gpu/launch.h"
#include "backends/cuda/select/pool_indices.h"

namespace npurt::cuda {
namespace {

// A window's first NaN, or else its first maximum; -1 if it holds only padding.
__global__ void maxima_kernel(const __grid_constant__ PoolIndicesProblem problem) {
  begin_kernel();
  const WindowProblem::Axis* axes = problem.axes;
  for_each_item(problem.results, [&](Long item) {
    Long plane = item;
    Long starts[kWindowAxes];
    NPURT_UNROLL for (int axis = kWindowAxes - 1; axis >= 0; --axis) starts[axis] =
        take_digit(plane, axes[axis].output) * axes[axis].stride - axes[axis].pad_begin;
    Long best = -1;
    Bits best_order = 0;
    for (Long tap = 0; tap < axes[0].kernel * axes[1].kernel * axes[2].kernel; ++tap) {
      Long rest = tap;
      Long at[kWindowAxes];
      bool is_inside = true;
      NPURT_UNROLL for (int axis = kWindowAxes - 1; axis >= 0; --axis) {
        at[axis] = starts[axis] + take_digit(rest, axes[axis].kernel) * axes[axis].dilation;
        is_inside &= at[axis] >= 0 && at[axis] < axes[axis].input;
      }
      if (!is_inside) continue;
      const Long source = ((plane * axes[0].input + at[0]) * axes[1].input + at[1]) * axes[2].input + at[2];
      const Bits order = order_of(problem.element, load_bits(problem.element.bytes, problem.x, source));
      if (best >= 0 && order <= best_order) continue;
      best_order = order;
      best = problem.is_column_major
                 ? ((plane * axes[2].input + at[2]) * axes[1].input + at[1]) * axes[0].input + at[0]
                 : source;
    }
    reinterpret_cast<Long*>(problem.indices)[item] = best;
  });
}

}  // namespace

cudaError_t find_maxima(const PoolIndicesProblem& problem, cudaStream_t stream) {
  return launch(maxima_kernel, {flat_blocks(problem.results), kFlatThreads}, stream, problem);
}

}  // namespace npurt::cuda
