// Attention on 16-bit operands with mma.m16n8k16. A warp takes 16 queries, and the block loads tiles of keys
// and values in turn, each while it computes on the other.
//
// In an accumulator of 16 x 8, lane l holds the columns 2 (l % 4) and the next, of the rows l / 4 and 8
// below. Two such side by side are laid out as a left operand is, so the weights never leave the registers.
#include "backends/cuda/attention/attention_tile.h"
#include "backends/cuda/gpu/launch.h"

namespace npurt::cuda {
namespace {

constexpr int kTile = 64;  // Queries of a block, and keys at a time.
constexpr int kThreads = kTile / 16 * kWarp;

// The padding puts the eight rows of a matrix load into different banks.
template <int kDepth>
using Tile = unsigned short[kTile][kDepth + 8];

// Starts the copy. There are zeros where the matrix ends.
template <int kDepth>
NPURT_SIMT void start_loading(Tile<kDepth>& tile, const HeadMatrix& matrix, int first, int rows,
                              int columns) {
  constexpr int kPerRow = kDepth / 8;
  const int column = threadIdx.x % kPerRow * 8;
  const char* start = matrix.at(0, 0);
  const Long pitch = matrix.at(1, 0) - start;
  const char* source = start + (first + threadIdx.x / kPerRow) * pitch + 2 * column;
  const Long step = kThreads / kPerRow * pitch;
  NPURT_UNROLL for (int pass = 0; pass < kTile * kPerRow / kThreads; ++pass) {
    const int row = pass * (kThreads / kPerRow) + threadIdx.x / kPerRow;
    const bool is_inside = row < rows - first && column < columns;
    start_copy(&tile[row][column], is_inside ? source + pass * step : start, is_inside);
  }
}

NPURT_SIMT void await_loads() {
  await_copies();
  __syncthreads();
}

// A lane's part of a warp's 16 queries, from their first key to their results. Its loops have no branches, so
// that the compiler can interleave the long chains of loads and products.
template <Type kType, int kDepth>
class QueryRows {
 public:
  // `queries` holds the block's.
  __device__ QueryRows(const AttentionProblem& problem, const QueryTile<kTile>& tile,
                       const Tile<kDepth>& queries)
      : problem_(problem),
        lane_(threadIdx.x % kWarp),
        query_(tile.first + threadIdx.x / kWarp * 16 + lane_ / 4) {
    NPURT_UNROLL for (int step = 0; step < kDepth / 16; ++step) load_matrices<false>(
        queries_[step], &queries[threadIdx.x / kWarp * 16 + lane_ % 16][step * 16 + lane_ / 16 * 8]);
    const HeadMatrix mask(problem.mask, tile.item, tile.head);
    NPURT_UNROLL for (int row = 0; row < 2; ++row) {
      mask_rows_[row] = mask.at(min(query_ + row * 8, problem.queries - 1), 0);
      seen_[row] =
          static_cast<int>(max(Long{0}, min(Long{problem.keys}, problem.last_key + query_ + row * 8 + 1)));
    }
  }

  // Takes in the first kKeys of a tile. `await_values` is called once the keys have been read.
  template <int kKeys, typename Await>
  NPURT_SIMT void absorb(int first_key, const Tile<kDepth>& keys, const Tile<kDepth>& values,
                         const Await& await_values) {
    const int key = first_key + lane_ % 4 * 2;
    float addends[kKeys / 8][4] = {};
    if (problem_.mask.data != nullptr) load_mask(addends, key);
    float scores[kKeys / 8][4] = {};
    NPURT_UNROLL for (int step = 0; step < kDepth / 16; ++step) {
      NPURT_UNROLL for (int part = 0; part < kKeys / 8; part += 2) {
        Word right[4];
        load_matrices<false>(right,
                             &keys[part * 8 + lane_ % 8 + lane_ / 16 * 8][step * 16 + lane_ / 8 % 2 * 8]);
        multiply<kType>(scores[part], queries_[step], right);
        multiply<kType>(scores[part + 1], queries_[step], right + 2);
      }
    }
    NPURT_UNROLL for (int row = 0; row < 2; ++row) weigh(scores, addends, row, seen_[row] - key);

    await_values();
    NPURT_UNROLL for (int step = 0; step < kKeys / 16; ++step) {
      Word weights[4];
      NPURT_UNROLL for (int i = 0; i < 4; ++i) {
        const float* pair = scores[2 * step + i / 2] + i % 2 * 2;
        weights[i] = simt::pack_pair(kType, pair[0], pair[1]);
      }
      NPURT_UNROLL for (int part = 0; part < kDepth / 8; part += 2) {
        Word right[4];
        load_matrices<true>(right, &values[step * 16 + lane_ % 16][part * 8 + lane_ / 16 * 8]);
        multiply<kType>(results_[part], weights, right);
        multiply<kType>(results_[part + 1], weights, right + 2);
      }
    }
  }

  NPURT_SIMT void store(const HeadMatrix& mask, const HeadMatrix& result) {
    NPURT_UNROLL for (int row = 0; row < 2; ++row) {
      RunningSoftmax& softmax = softmax_[row];
      softmax.sum += __shfl_xor_sync(~0U, softmax.sum, 1);
      softmax.sum += __shfl_xor_sync(~0U, softmax.sum, 2);
      const bool is_zero = softmax.gives_zeros(problem_, mask, query_ + row * 8);
      Word* target = reinterpret_cast<Word*>(result.at(query_ + row * 8, lane_ % 4 * 2));
      NPURT_UNROLL for (int part = 0; part < kDepth / 8; ++part) {
        const Word pair = simt::pack_pair(kType, softmax.normalised(results_[part][2 * row], is_zero),
                                          softmax.normalised(results_[part][2 * row + 1], is_zero));
        if (query_ + row * 8 < problem_.queries && part * 8 < problem_.value_depth) target[part * 4] = pair;
      }
    }
  }

 private:
  template <Type kMask, int kParts>
  NPURT_SIMT void load_mask_as(float (&addends)[kParts][4], int key, Long stride) const {
    NPURT_UNROLL for (int i = 0; i < 4 * kParts; ++i) {
      const int offset = i / 4 * 8 + i % 2;
      const char* element = mask_rows_[i / 2 % 2] + (key * stride + offset * stride) * simt::bytes_of(kMask);
      if (offset < problem_.keys - key)
        addends[i / 4][i % 4] = simt::as_float(simt::load_element(kMask, element));
    }
  }

  // The usual masks have dense rows, whose offsets are then constants.
  template <int kParts>
  NPURT_SIMT void load_mask(float (&addends)[kParts][4], int key) const {
    const Long stride = problem_.mask.strides[3];
    if (problem_.mask.type == Type::kWord) {
      stride == 1 ? load_mask_as<Type::kWord>(addends, key, 1)
                  : load_mask_as<Type::kWord>(addends, key, stride);
    } else {
      stride == 1 ? load_mask_as<kType>(addends, key, 1) : load_mask_as<kType>(addends, key, stride);
    }
  }

  // Turns one of the lane's two rows of products into weights. It sees `seen` keys from its first.
  template <int kParts>
  NPURT_SIMT void weigh(float (&scores)[kParts][4], const float (&addends)[kParts][4], int row, int seen) {
    float most = -INFINITY;
    NPURT_UNROLL for (int i = 0; i < 2 * kParts; ++i) {
      float& score = scores[i / 2][2 * row + i % 2];
      score = i / 2 * 8 + i % 2 < seen ? masked_score(problem_, score, addends[i / 2][2 * row + i % 2])
                                       : -INFINITY;
      most = fmaxf(most, score);
    }
    most = fmaxf(most, __shfl_xor_sync(~0U, most, 1));
    const float factor = softmax_[row].raise(fmaxf(most, __shfl_xor_sync(~0U, most, 2)));
    NPURT_UNROLL for (int i = 0; i < 2 * kParts; ++i) {
      float& score = scores[i / 2][2 * row + i % 2];
      score = softmax_[row].weight(score);
    }
    NPURT_UNROLL for (int i = 0; i < kDepth / 4; ++i) results_[i / 2][2 * row + i % 2] *= factor;
  }

  const AttentionProblem& problem_;
  int lane_;
  int query_;
  Word queries_[kDepth / 16][4];
  const char* mask_rows_[2];
  int seen_[2];  // How many keys each row sees.
  RunningSoftmax softmax_[2];
  float results_[kDepth / 8][4] = {};
};

template <Type kType, int kDepth>
__global__ void __launch_bounds__(kThreads, kDepth == 64 ? 3 : 2)
    tensor_core_attention(const __grid_constant__ AttentionProblem problem) {
  begin_kernel();
  __shared__ __align__(16) Tile<kDepth> keys, values;
  const QueryTile<kTile> tile(problem);
  const HeadMatrix all_keys(problem.k, tile.item, tile.head);
  const HeadMatrix all_values(problem.v, tile.item, tile.head);
  start_loading<kDepth>(values, HeadMatrix(problem.q, tile.item, tile.head), tile.first, problem.queries,
                        problem.depth);
  start_loading<kDepth>(keys, all_keys, 0, problem.keys, problem.depth);
  await_loads();
  QueryRows<kType, kDepth> rows(problem, tile, values);

  for (int key = 0; key < tile.keys; key += kTile) {
    await_loads();
    start_loading<kDepth>(values, all_values, key, problem.keys, problem.value_depth);
    const auto await_values = [&] {
      await_loads();
      if (tile.keys - key > kTile)
        start_loading<kDepth>(keys, all_keys, key + kTile, problem.keys, problem.depth);
    };
    if (tile.keys - key <= 16) {
      rows.template absorb<16>(key, keys, values, await_values);
    } else {
      rows.template absorb<kTile>(key, keys, values, await_values);
    }
  }
  rows.store(HeadMatrix(problem.mask, tile.item, tile.head),
             HeadMatrix(problem.result, tile.item, tile.head));
}

}  // namespace

cudaError_t attend_on_tensor_cores(const AttentionProblem& problem, cudaStream_t stream) {
  const bool is_shallow = problem.depth <= 64 && problem.value_depth <= 64;
  const auto kernel = problem.q.type == Type::kF16
                          ? (is_shallow ? tensor_core_attention<Type::kF16, 64>
                                        : tensor_core_attention<Type::kF16, kMaxTensorCoreDepth>)
                          : (is_shallow ? tensor_core_attention<Type::kBF16, 64>
                                        : tensor_core_attention<Type::kBF16, kMaxTensorCoreDepth>);
  return launch(kernel, {QueryTile<kTile>::count(problem), kThreads}, stream, problem);
}

}  // namespace npurt::cuda
