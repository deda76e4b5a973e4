// One thread applies all updates of an element, in order, so the result is the same in every run.
#include "backends/cuda/gpu/launch.h"
#include "backends/cuda/movement/picked_slice.h"
#include "backends/cuda/movement/scatter.h"
#include "backends/cuda/select/sort.h"

namespace npurt::cuda {
namespace {

__global__ void targets_kernel(const __grid_constant__ GatherProblem problem, Long items) {
  begin_kernel();
  for_each_item(items, [&](Long item) {
    reinterpret_cast<Key*>(problem.result)[item] =
        make_key(picked_slice(problem, item, true), static_cast<int>(item));
  });
}

NPURT_SIMT Bits combine(const ScatterProblem& problem, Bits old, Bits update) {
  const Element& element = problem.element;
  const ScatterReduction reduction = problem.reduction;
  if (element.is_float) {
    const float a = float_of(element, old);
    const float b = float_of(element, update);
    const float result = reduction == ScatterReduction::kAdd   ? a + b
                         : reduction == ScatterReduction::kMul ? a * b
                         : reduction == ScatterReduction::kMax ? simt::maximum(a, b)
                                                               : simt::minimum(a, b);
    return simt::narrow(element.type, simt::as_word(result));
  }
  if (reduction == ScatterReduction::kAdd) return problem.is_bool ? old | update : old + update;
  if (reduction == ScatterReduction::kMul) return old * update;
  const bool rises = order_of(element, old) < order_of(element, update);
  return rises == (reduction == ScatterReduction::kMax) ? update : old;
}

__global__ void scatter_kernel(const __grid_constant__ ScatterProblem problem, Long items) {
  begin_kernel();
  const auto* keys = reinterpret_cast<const Key*>(problem.targets);
  const int bytes = problem.element.bytes;
  for_each_item(items, [&](Long rank) {
    const Long offset = take_digit(rank, problem.slice);
    const Bits slice = keys[rank] >> 32;
    const auto has_same_target = [&](Long other) {
      return other >= 0 && other < problem.count && keys[other] >> 32 == slice;
    };
    const auto update = [&] {
      return load_bits(bytes, problem.updates, position_of(keys[rank]) * problem.slice + offset);
    };
    const Long target = slice * problem.slice + offset;
    if (problem.reduction == ScatterReduction::kNone) {
      if (!has_same_target(rank + 1)) store_bits(bytes, problem.result, target, update());
    } else if (!has_same_target(rank - 1)) {
      Bits value = load_bits(bytes, problem.result, target);
      for (; has_same_target(rank); ++rank) value = combine(problem, value, update());
      store_bits(bytes, problem.result, target, value);
    }
  });
}

}  // namespace

cudaError_t list_targets(const GatherProblem& problem, cudaStream_t stream) {
  Long items = 1;
  for (int axis = 0; axis < problem.walked_count; ++axis) items *= problem.walked[axis].size;
  return launch(targets_kernel, {flat_blocks(items), kFlatThreads}, stream, problem, items);
}

cudaError_t scatter(const ScatterProblem& problem, cudaStream_t stream) {
  const Long items = problem.count * problem.slice;
  return launch(scatter_kernel, {flat_blocks(items), kFlatThreads}, stream, problem, items);
}

}  // namespace npurt::cuda
