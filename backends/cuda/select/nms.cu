#include "backends/cuda/gpu/block_sum.h"
#include "backends/cuda/gpu/flat_grid.h"
#include "backends/cuda/gpu/launch.h"
#include "backends/cuda/select/nms.h"
#include "backends/cuda/select/sort.h"

namespace npurt::cuda {
namespace {

constexpr int kThreads = kWarp * kWarp;

NPURT_SIMT float number_at(const char* data, Long index) {
  return reinterpret_cast<const float*>(data)[index];
}

__global__ void candidates_kernel(const __grid_constant__ NmsProblem problem, Long items) {
  begin_kernel();
  for_each_item(items, [&](Long item) {
    const float score = number_at(problem.scores, item);
    const bool counts =
        problem.least_score != nullptr ? score > number_at(problem.least_score, 0) : score == score;
    Long row = item;
    const auto box = static_cast<int>(take_digit(row, problem.boxes_per_item));
    reinterpret_cast<Key*>(problem.candidates)[item] =
        counts ? make_key(order_of({}, simt::as_word(score)), box) : 0;
  });
}

// As std::min and std::max, which give their first operand beside a NaN.
NPURT_SIMT float lesser(float a, float b) { return b < a ? b : a; }
NPURT_SIMT float greater(float a, float b) { return a < b ? b : a; }

struct alignas(16) Box {
  float low[2], high[2];
};

NPURT_SIMT Box read_box(const NmsProblem& problem, Long index) {
  Box box;
  NPURT_UNROLL for (int axis = 0; axis < 2; ++axis) {
    const float a = number_at(problem.boxes, 4 * index + axis);
    const float b = number_at(problem.boxes, 4 * index + 2 + axis);
    box.low[axis] = problem.is_centred ? a - b / 2 : lesser(a, b);
    box.high[axis] = problem.is_centred ? a + b / 2 : greater(a, b);
  }
  return box;
}

NPURT_SIMT float area_of(const Box& box) { return (box.high[0] - box.low[0]) * (box.high[1] - box.low[1]); }

NPURT_SIMT float overlap_of(const Box a, const Box& b) {
  const auto side = [&](int axis) {
    return greater(lesser(a.high[axis], b.high[axis]) - greater(a.low[axis], b.low[axis]), 0);
  };
  const float shared = side(0) * side(1);
  return shared > 0 ? shared / (area_of(a) + area_of(b) - shared) : 0;
}

// A block takes a row, 32 candidates at a time. A warp compares one of them with all boxes that are kept, and
// with those before it among the 32.
__global__ void __launch_bounds__(kThreads) suppress_kernel(const __grid_constant__ NmsProblem problem) {
  __shared__ Box corners[kThreads];
  __shared__ int numbers[kThreads];
  __shared__ unsigned rivals[kWarp];
  __shared__ bool is_hidden[kWarp];
  __shared__ unsigned newly_kept;
  begin_kernel();
  const Long row = blockIdx.x;
  const int warp = threadIdx.x / kWarp;
  const int lane = threadIdx.x % kWarp;
  const Key* keys = reinterpret_cast<const Key*>(problem.candidates) + row * problem.boxes_per_item;
  Box* kept_corners = reinterpret_cast<Box*>(problem.kept_corners) + row * problem.capacity;
  int* kept_boxes = reinterpret_cast<int*>(problem.kept_boxes) + row * problem.capacity;
  int* count = reinterpret_cast<int*>(problem.counts) + row;
  const int candidates = *count;
  const Long wanted = problem.limit != nullptr ? load_integer(problem.limit_element, problem.limit, 0) : 0;
  const auto limit = static_cast<int>(max(min(wanted, Long{problem.capacity}), Long{0}));
  const float most_overlap = problem.most_overlap != nullptr ? number_at(problem.most_overlap, 0) : 0;
  __syncthreads();

  int kept = 0;
  for (int first = 0; first < candidates && kept < limit; first += kWarp) {
    const int at = first % kThreads;
    if (at == 0) {
      const int number = position_of(keys[min(first + static_cast<int>(threadIdx.x), candidates - 1)]);
      numbers[threadIdx.x] = number;
      corners[threadIdx.x] = read_box(problem, row / problem.classes * problem.boxes_per_item + number);
      __syncthreads();
    }
    const Box own = corners[at + warp];
    bool hides = first + warp >= candidates;
    for (int i = lane; i < kept && !hides; i += kWarp)
      hides = overlap_of(kept_corners[i], own) > most_overlap;
    const bool is_out = __any_sync(~0U, hides);
    const unsigned earlier =
        __ballot_sync(~0U, lane < warp && overlap_of(corners[at + lane], own) > most_overlap);
    if (lane == 0) is_hidden[warp] = is_out, rivals[warp] = earlier;
    __syncthreads();

    if (warp == 0) {
      // Each pass settles at least one more, and most often all.
      unsigned chosen = 0;
      for (unsigned before = 1; chosen != before;) {
        before = chosen;
        chosen = __ballot_sync(~0U, !is_hidden[lane] && (rivals[lane] & before) == 0);
      }
      const int slot = kept + __popc(chosen & ((1U << lane) - 1));
      if ((chosen >> lane & 1) != 0 && slot < limit) {
        kept_corners[slot] = corners[at + lane];
        kept_boxes[slot] = numbers[at + lane];
      }
      if (lane == 0) newly_kept = chosen;
    }
    __syncthreads();
    kept += __popc(newly_kept);
  }
  if (threadIdx.x == 0) *count = min(kept, limit);
}

// A block writes its row's boxes, and for each slot that the row leaves empty a triple of the padding.
__global__ void selected_kernel(const __grid_constant__ NmsProblem problem) {
  begin_kernel();
  const Long row = blockIdx.x;
  const int* counts = reinterpret_cast<const int*>(problem.counts);
  const BlockSums<Long> around = count_around(counts, problem.rows, row);
  const int kept = counts[row];
  auto* selected = reinterpret_cast<Long*>(problem.selected);
  for (int i = threadIdx.x; i < kept; i += blockDim.x) {
    Long* triple = selected + 3 * (around.before + i);
    triple[0] = row / problem.classes;
    triple[1] = row % problem.classes;
    triple[2] = reinterpret_cast<const int*>(problem.kept_boxes)[row * problem.capacity + i];
  }
  Long* padding = selected + 3 * (around.total + row * problem.capacity - around.before);
  for (Long i = threadIdx.x; i < 3 * Long{problem.capacity - kept}; i += blockDim.x) padding[i] = 0;
  if (row == 0 && threadIdx.x == 0) *reinterpret_cast<Long*>(problem.selected_count) = around.total;
}

}  // namespace

cudaError_t list_candidates(const NmsProblem& problem, cudaStream_t stream) {
  const Long items = problem.rows * problem.boxes_per_item;
  return launch(candidates_kernel, {flat_blocks(items), kFlatThreads}, stream, problem, items);
}

cudaError_t suppress(const NmsProblem& problem, cudaStream_t stream) {
  const auto rows = static_cast<unsigned>(problem.rows);
  const cudaError_t status = launch(suppress_kernel, {rows, kThreads}, stream, problem);
  return status != cudaSuccess ? status : launch(selected_kernel, {rows, kFlatThreads}, stream, problem);
}

}  // namespace npurt::cuda
