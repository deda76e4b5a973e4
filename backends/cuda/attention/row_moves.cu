// A thread takes up to eight pairs of a row.
#include "backends/cuda/attention/row_moves.h"
#include "backends/cuda/gpu/flat_grid.h"
#include "backends/cuda/gpu/launch.h"
#include "backends/simt/memory_access.h"

namespace npurt::cuda {
namespace {

constexpr int kLast = RowMove::kAxes - 1;
constexpr int kThreads = 128;

__host__ __device__ Long runs_in_row(const RowMove& move) {
  return ((move.sizes[kLast] + 1) / 2 + move.run - 1) / move.run;
}

// The two sides of a thread's pairs in one view.
class Pairs {
 public:
  NPURT_SIMT Pairs(const RowMove::View& view, const Long (&index)[kLast], int pair, int apart)
      : type_(view.type), stride_(view.strides[kLast] * (apart == 1 ? 2 : 1)) {
    Long offset = (pair + pair / apart * apart) * view.strides[kLast];
    NPURT_UNROLL for (int axis = 0; axis < kLast; ++axis) offset += index[axis] * view.strides[axis];
    starts_[0] = view.data + offset * simt::bytes_of(type_);
    starts_[1] = starts_[0] + apart * view.strides[kLast] * simt::bytes_of(type_);
    const bool is_aligned =
        (reinterpret_cast<size_t>(starts_[0]) | reinterpret_cast<size_t>(starts_[1])) % 16 == 0;
    spread_ = stride_ == 1 && is_aligned ? simt::Spread::kAlignedRun : simt::Spread::kStrided;
  }

  NPURT_SIMT void load(const int (&counts)[2], simt::Lanes (&sides)[2]) const {
    NPURT_UNROLL for (int side = 0; side < 2; ++side) sides[side] =
        simt::load_lanes(type_, spread_, starts_[side], stride_, counts[side]);
  }

  NPURT_SIMT void store(const int (&counts)[2], const simt::Lanes (&sides)[2]) const {
    NPURT_UNROLL for (int side = 0; side < 2; ++side)
        simt::store_lanes(type_, spread_, starts_[side], stride_, counts[side], sides[side]);
  }

 private:
  Type type_;
  Long stride_;
  simt::Spread spread_;
  char* starts_[2];
};

// The addresses take longer than the rest, so they are worked out before the wait.
__global__ void __launch_bounds__(kThreads) move_kernel(const __grid_constant__ RowMoves all) {
  allow_next_kernel();
  const RowMove& move = all.moves[blockIdx.y];
  Long item = Long{blockIdx.x} * kThreads + threadIdx.x;
  const int pair = static_cast<int>(take_digit(item, runs_in_row(move))) * move.run;
  Long index[kLast];
  NPURT_UNROLL for (int axis = kLast - 1; axis >= 0; --axis) index[axis] =
      move.sizes[axis] == 1 ? 0 : take_digit(item, move.sizes[axis]);
  const auto width = static_cast<int>(move.sizes[kLast]);
  const int counts[2] = {min((width + 1) / 2 - pair, move.run), min(width / 2 - pair, move.run)};
  const Pairs source(move.source, index, pair, move.apart);
  const Pairs cos(move.cos, index, pair, move.target_apart);
  const Pairs sin(move.sin, index, pair, move.target_apart);
  if (move.padding != nullptr) index[0] += move.capacity - __ldcg(move.padding + index[1]);
  const Pairs target(move.target, index, pair, move.target_apart);
  await_last_kernel();
  if (item > 0) return;

  simt::Lanes sides[2];
  source.load(counts, sides);
  if (move.cos.data != nullptr) {
    simt::Lanes cosines[2];
    simt::Lanes sines[2];
    cos.load(counts, cosines);
    sin.load(counts, sines);
    NPURT_UNROLL for (int lane = 0; lane < simt::kLanes; ++lane) {
      const auto at = [&](const simt::Lanes& lanes) { return simt::as_float(lanes.words[lane]); };
      const float x = at(sides[0]);
      const float y = at(sides[1]);
      sides[0].words[lane] = simt::as_word(x * at(cosines[0]) - y * at(sines[0]));
      sides[1].words[lane] = simt::as_word(y * at(cosines[1]) + x * at(sines[1]));
    }
  }
  target.store(counts, sides);
}

}  // namespace

cudaError_t move_rows(const RowMoves& all, cudaStream_t stream) {
  Long items = 0;
  for (int i = 0; i < all.count; ++i) {
    const Long* sizes = all.moves[i].sizes;
    items = max(items, sizes[0] * sizes[1] * sizes[2] * sizes[3] * runs_in_row(all.moves[i]));
  }
  return launch(move_kernel, {dim3((items + kThreads - 1) / kThreads, all.count), kThreads}, stream, all);
}

}  // namespace npurt::cuda
