// A group of lanes searches a line. Where lines are few and long, it searches a part of one, and a second
// launch chooses among the parts.
#include "backends/cuda/gpu/flat_grid.h"
#include "backends/cuda/gpu/launch.h"
#include "backends/cuda/select/argmax.h"

namespace npurt::cuda {
namespace {

constexpr int kLoadsAtOnce = 8;
constexpr Long kEnoughThreads = 1 << 15;

// The largest wins. The tie is the position, or its complement where the first of equals is sought.
struct alignas(16) Candidate {
  Bits order;
  Bits tie;
};

NPURT_SIMT void keep_better(Candidate& best, const Candidate& other) {
  if (other.order > best.order || (other.order == best.order && other.tie > best.tie)) best = other;
}

struct Split {
  int group;  // A power of two, up to a warp.
  Long parts;
  Long part_length;
};

NPURT_SIMT Candidate search_elements(const ArgMaxProblem& problem, Long line, Long first, Long end,
                                     int step) {
  Long start = 0;
  for (int axis = 0; axis < problem.line_axis_count; ++axis)
    start += take_digit(line, problem.line_axes[axis].size) * problem.line_axes[axis].stride;
  Candidate best{0, 0};
  for (; first < end; first += kLoadsAtOnce * step) {
    Bits bits[kLoadsAtOnce];
    NPURT_UNROLL for (int i = 0; i < kLoadsAtOnce; ++i) {
      const Long at = min(first + i * step, end - 1);
      bits[i] = load_bits(problem.element.bytes, problem.elements, start + at * problem.searched.stride);
    }
    NPURT_UNROLL for (int i = 0; i < kLoadsAtOnce; ++i) {
      const Bits at = min(first + i * step, end - 1);
      Bits order = order_of(problem.element, bits[i]);
      // A NaN wins whichever extreme is sought.
      if (!problem.takes_largest) order = problem.element.is_float && order == kNanOrder ? ~Bits{0} : ~order;
      keep_better(best, {order, problem.takes_last ? at : ~at});
    }
  }
  return best;
}

// It searches `earlier` [lines, length] unless that is null.
__global__ void argmax_kernel(const __grid_constant__ ArgMaxProblem problem, const Candidate* earlier,
                              Long length, Split split) {
  begin_kernel();
  const int lane = threadIdx.x % split.group;
  const Long searches = problem.lines * split.parts;
  const int per_block = kFlatThreads / split.group;
  for (Long base = Long{blockIdx.x} * per_block; base < searches; base += Long{gridDim.x} * per_block) {
    const Long search = base + threadIdx.x / split.group;
    Long line = min(search, searches - 1);
    const Long first = take_digit(line, split.parts) * split.part_length;
    const Long end = min(first + split.part_length, length);
    Candidate best{0, 0};
    if (earlier == nullptr) {
      best = search_elements(problem, line, first + lane, end, split.group);
    } else {
#pragma unroll 8
      for (Long at = first + lane; at < end; at += split.group)
        keep_better(best, earlier[line * length + at]);
    }
    for (int distance = split.group / 2; distance > 0; distance /= 2)
      keep_better(best,
                  {__shfl_xor_sync(~0U, best.order, distance), __shfl_xor_sync(~0U, best.tie, distance)});
    if (lane != 0 || search >= searches) continue;
    if (split.parts > 1) {
      reinterpret_cast<Candidate*>(problem.scratch)[search] = best;
    } else {
      reinterpret_cast<Long*>(problem.indices)[line] = problem.takes_last ? best.tie : ~best.tie;
    }
  }
}

Split split_lines(const ArgMaxProblem& problem) {
  const Long length = problem.searched.size;
  // Along a strided axis, it is neighbouring lines that lie together.
  const bool wants_groups = problem.searched.stride == 1 || problem.lines < kEnoughThreads;
  int group = 1;
  while (wants_groups && group < kWarp && length > 3 * kLoadsAtOnce * group) group *= 2;
  const Long wanted = (kEnoughThreads + problem.lines * group - 1) / (problem.lines * group);
  const Long most = length / (2 * kLoadsAtOnce * group);
  const Long parts = most < 4 ? 1 : (wanted < most ? wanted : most);
  const Long part_length = (length + parts - 1) / parts;
  return {group, (length + part_length - 1) / part_length, part_length};
}

}  // namespace

Long argmax_scratch_bytes(const ArgMaxProblem& problem) {
  const Long parts = split_lines(problem).parts;
  return parts > 1 ? problem.lines * parts * sizeof(Candidate) : 0;
}

cudaError_t argmax(const ArgMaxProblem& problem, cudaStream_t stream) {
  const auto search = [&](const Candidate* earlier, Long length, const Split& split) {
    return launch(argmax_kernel, {flat_blocks(problem.lines * split.parts * split.group), kFlatThreads},
                  stream, problem, earlier, length, split);
  };
  const Split split = split_lines(problem);
  const cudaError_t status = search(nullptr, problem.searched.size, split);
  if (status != cudaSuccess || split.parts == 1) return status;
  return search(reinterpret_cast<const Candidate*>(problem.scratch), split.parts, {kWarp, 1, split.parts});
}

}  // namespace npurt::cuda
