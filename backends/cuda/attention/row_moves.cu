// A thread takes one pair of a row.
#include "backends/cuda/attention/row_moves.h"
#include "backends/cuda/gpu/flat_grid.h"
#include "backends/cuda/gpu/launch.h"
#include "backends/simt/memory_access.h"

namespace npurt::cuda {
namespace {

constexpr int kLast = RowMove::kAxes - 1;

__host__ __device__ Long pairs_of(const RowMove& move) {
  return move.sizes[0] * move.sizes[1] * move.sizes[2] * move.sizes[3] * ((move.sizes[kLast] + 1) / 2);
}

class Row {
 public:
  NPURT_SIMT Row(const RowMove::View& view, const Long (&index)[kLast]) : view_(view) {
    NPURT_UNROLL for (int axis = 0; axis < kLast; ++axis) offset_ += index[axis] * view.strides[axis];
  }

  NPURT_SIMT char* at(int column) const {
    return view_.data + (offset_ + column * view_.strides[kLast]) * simt::bytes_of(view_.type);
  }
  NPURT_SIMT Word word(int column) const { return simt::load_element(view_.type, at(column)); }
  NPURT_SIMT float operator[](int column) const { return simt::as_float(word(column)); }

 private:
  const RowMove::View& view_;
  Long offset_ = 0;
};

__global__ void move_kernel(const __grid_constant__ RowMoves all) {
  begin_kernel();
  const RowMove& move = all.moves[blockIdx.y];
  for_each_item(pairs_of(move), [&](Long item) {
    const auto pair = static_cast<int>(take_digit(item, (move.sizes[kLast] + 1) / 2));
    Long index[kLast];
    NPURT_UNROLL for (int axis = kLast - 1; axis >= 0; --axis) index[axis] =
        move.sizes[axis] == 1 ? 0 : take_digit(item, move.sizes[axis]);
    const int a = pair + pair / move.apart * move.apart;
    const int i = pair + pair / move.target_apart * move.target_apart;
    const int j = i + move.target_apart;
    const Long first_entry = move.padding != nullptr ? move.capacity - move.padding[index[1]] : 0;
    const Row source(move.source, index);
    Word words[2] = {source.word(a), j < move.sizes[kLast] ? source.word(a + move.apart) : 0};
    if (move.cos.data != nullptr) {
      const Row cos(move.cos, index);
      const Row sin(move.sin, index);
      const float x = simt::as_float(words[0]);
      const float y = simt::as_float(words[1]);
      words[0] = simt::as_word(x * cos[i] - y * sin[i]);
      words[1] = simt::as_word(y * cos[j] + x * sin[j]);
    }
    index[0] += first_entry;
    const Row target(move.target, index);
    simt::store_element(move.target.type, target.at(i), words[0]);
    if (j < move.sizes[kLast]) simt::store_element(move.target.type, target.at(j), words[1]);
  });
}

}  // namespace

cudaError_t move_rows(const RowMoves& all, cudaStream_t stream) {
  Long pairs = 0;
  for (int i = 0; i < all.count; ++i) pairs = max(pairs, pairs_of(all.moves[i]));
  return launch(move_kernel, {dim3(flat_blocks(pairs), all.count), kFlatThreads}, stream, all);
}

}  // namespace npurt::cuda
