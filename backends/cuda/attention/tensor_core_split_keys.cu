// Attention for a few queries on a 16-bit cache: see split_keys.h. A warp takes tiles of 16 keys, straight
// from memory into the operands of mma.m16n8k16, for up to eight heads.
//
// The scores are queries times keys, and so lie as the right operand of the values' transpose times the
// weights.
#include "backends/cuda/attention/split_keys.h"
#include "backends/cuda/gpu/launch.h"

namespace npurt::cuda {
namespace {

constexpr int kTileKeys = 16;

using Chunk = simt::Chunk<4>;

// Lane l has the head l / 4 of the scores. Of the results it has the heads 2 (l % 4) and the next.
template <Type kType, int kDepth>
class WarpKeys {
 public:
  static constexpr int kTiles = 128 / kDepth;  // In flight.
  static constexpr int kStep = kSplitWarps * kTileKeys;

  NPURT_SIMT WarpKeys(const AttentionProblem& problem, const KeyShare& share)
      : problem_(problem),
        share_(share),
        row_(threadIdx.x % kWarp / 4),
        quarter_(threadIdx.x % 4),
        keys_(HeadMatrix(problem.k, share.item, share.head).at(0, 8 * quarter_)),
        values_(HeadMatrix(problem.v, share.item, share.head).at(0, 8 * row_)),
        query_(HeadMatrix(problem.q, share.item, own_head()).at(share.query, 8 * quarter_)),
        key_pitch_(2 * problem.k.strides[2]),
        value_pitch_(2 * problem.v.strides[2]) {}

  NPURT_SIMT void prefetch(int first) const {
    const int key = first + threadIdx.x % kTileKeys + threadIdx.x / kTileKeys % 2 * kStep;
    for (int column = 0; key < share_.end && column < problem_.depth; column += 32) {
      prefetch_line(keys_ + key * key_pitch_ + 2 * (column - 8 * quarter_));
      prefetch_line(values_ + key * value_pitch_ + 2 * (column - 8 * row_));
    }
  }

  NPURT_SIMT void load_query() {
    NPURT_UNROLL for (int i = 0; i < kDepth / 32; ++i) queries_[i] =
        load(query_ + 64 * i, 32 * i + 8 * quarter_ < problem_.depth);
  }

  // Takes in the tiles from `first` on, a step apart.
  NPURT_SIMT void absorb(int first) {
    float scores[kTiles][4] = {};
    if (problem_.mask.data != nullptr && !load_mask(first, scores)) return;
    Chunk keys[kTiles][2][kDepth / 32];
    Chunk values[kTiles][4][kDepth / 64];
    NPURT_UNROLL for (int i = 0; i < 2 * kTiles; ++i) {
      const int key = first + i / 2 * kStep + i % 2 * 8 + row_;
      const char* row = keys_ + key * key_pitch_;
      NPURT_UNROLL for (int j = 0; j < kDepth / 32; ++j) keys[i / 2][i % 2][j] =
          load(row + 64 * j, key < share_.end && 32 * j + 8 * quarter_ < problem_.depth);
    }
    NPURT_UNROLL for (int i = 0; i < 4 * kTiles; ++i) {
      const int key = scored_key(first, i);
      const char* row = values_ + key * value_pitch_;
      NPURT_UNROLL for (int j = 0; j < kDepth / 64; ++j) values[i / 4][i % 4][j] =
          load(row + 128 * j, key < share_.end && 64 * j + 8 * row_ < problem_.depth);
    }

    float most = -INFINITY;
    NPURT_UNROLL for (int i = 0; i < 2 * kTiles; ++i) {
      float products[4] = {};
      NPURT_UNROLL for (int step = 0; step < kDepth / 16; ++step) {
        const Word* query = queries_[step / 2].words + step % 2 * 2;
        multiply<kType>(products, {query[0], 0, query[1], 0},
                        keys[i / 2][i % 2][step / 2].words + step % 2 * 2);
      }
      NPURT_UNROLL for (int j = 0; j < 2; ++j) {
        float& score = scores[i / 2][i % 2 * 2 + j];
        score = scored_key(first, 2 * i + j) < share_.end ? masked_score(problem_, products[j], score)
                                                          : -INFINITY;
        most = fmaxf(most, score);
      }
    }
    most = fmaxf(most, __shfl_xor_sync(~0U, most, 1));
    const float factor = softmax_.raise(fmaxf(most, __shfl_xor_sync(~0U, most, 2)));
    const float factors[2] = {__shfl_sync(~0U, factor, 8 * quarter_),
                              __shfl_sync(~0U, factor, 8 * quarter_ + 4)};
    NPURT_UNROLL for (int i = 0; i < kDepth / 4; ++i) sums_[i / 4][i % 4] *= factors[i % 2];

    NPURT_UNROLL for (int tile = 0; tile < kTiles; ++tile) {
      Word weights[2];
      NPURT_UNROLL for (int i = 0; i < 2; ++i) {
        const float low = softmax_.weight(scores[tile][2 * i]);
        weights[i] = simt::pack_pair(kType, low, softmax_.weight(scores[tile][2 * i + 1]));
      }
      NPURT_UNROLL for (int part = 0; part < kDepth / 16; ++part) {
        Word left[4];
        NPURT_UNROLL for (int i = 0; i < 4; ++i) {
          left[i] = __byte_perm(values[tile][i / 2 * 2][part / 4].words[part % 4],
                                values[tile][i / 2 * 2 + 1][part / 4].words[part % 4],
                                i % 2 == 0 ? 0x5410 : 0x7632);
        }
        multiply<kType>(sums_[part], left, weights);
      }
    }
  }

  NPURT_SIMT void store(float* records) {
    const int record_floats = problem_.value_depth + 2;
    softmax_.sum += __shfl_xor_sync(~0U, softmax_.sum, 1);
    softmax_.sum += __shfl_xor_sync(~0U, softmax_.sum, 2);
    if (quarter_ == 0 && row_ < share_.heads)
      *reinterpret_cast<float2*>(records + row_ * record_floats) = {softmax_.maximum(), softmax_.sum};
    NPURT_UNROLL for (int i = 0; i < kDepth / 8; ++i) {
      const int head = 2 * quarter_ + i % 2;
      const int part = i / 2;
      const int column = part / 4 * 64 + 8 * row_ + part % 4 * 2;
      if (head < share_.heads && column < problem_.value_depth)
        *reinterpret_cast<float2*>(records + head * record_floats + 2 + column) = {sums_[part][i % 2],
                                                                                   sums_[part][2 + i % 2]};
    }
  }

 private:
  static NPURT_SIMT Chunk load(const char* at, bool exists) {
    const uint4 words = exists ? __ldcs(reinterpret_cast<const uint4*>(at)) : uint4{};
    return {{words.x, words.y, words.z, words.w}};
  }

  NPURT_SIMT int own_head() const { return share_.head + min(row_, share_.heads - 1); }
  // Of the lane's score number `index`, which are four to a tile.
  NPURT_SIMT int scored_key(int first, int index) const {
    return first + index / 4 * kStep + index / 2 % 2 * 8 + 2 * quarter_ + index % 2;
  }

  // False where a window hides all of the keys from every head.
  NPURT_SIMT bool load_mask(int first, float (&addends)[kTiles][4]) const {
    const HeadMatrix mask(problem_.mask, share_.item, own_head());
    bool is_seen = !problem_.mask_selects;
    NPURT_UNROLL for (int i = 0; i < 4 * kTiles; ++i) {
      addends[i / 4][i % 4] = mask.get(share_.query, min(scored_key(first, i), share_.end - 1));
      is_seen |= addends[i / 4][i % 4] != -INFINITY;
    }
    return __any_sync(~0U, is_seen);
  }

  const AttentionProblem& problem_;
  const KeyShare& share_;
  int row_;
  int quarter_;
  const char* keys_;
  const char* values_;
  const char* query_;
  Long key_pitch_;
  Long value_pitch_;
  Chunk queries_[kDepth / 32];
  RunningSoftmax softmax_;
  float sums_[kDepth / 16][4] = {};
};

template <Type kType, int kDepth>
__global__ void __launch_bounds__(kSplitThreads, 2)
    tensor_core_split_kernel(const __grid_constant__ AttentionProblem given,
                             const __grid_constant__ KeySplit split) {
  allow_next_kernel();
  const KeyShare share(given, split);
  const AttentionProblem problem = without_padding(given, share.item);
  WarpKeys<kType, kDepth> warp(problem, share);
  int first = share.first + threadIdx.x / kWarp * kTileKeys;
  warp.prefetch(first);
  await_last_kernel();
  if (share.own_split >= share.splits) return;
  warp.load_query();
  _Pragma("unroll 1") for (; first < share.end; first += warp.kTiles * warp.kStep) warp.absorb(first);
  warp.store(dynamic_shared<float>() + threadIdx.x / kWarp * split.heads * (problem.value_depth + 2));
  merge_splits(problem, split, share);
}

template <Type kType>
auto kernel_for(int depth) {
  return depth <= 64 ? tensor_core_split_kernel<kType, 64>
                     : tensor_core_split_kernel<kType, kMaxTensorCoreDepth>;
}

}  // namespace

cudaError_t attend_split_keys_on_tensor_cores(const AttentionProblem& problem, const KeySplit& split,
                                              cudaStream_t stream) {
  const auto kernel =
      (problem.k.type == Type::kF16 ? kernel_for<Type::kF16> : kernel_for<Type::kBF16>)(problem.depth);
  return launch(kernel, {split.groups * split.splits, kSplitThreads, warp_record_bytes(problem, split)},
                stream, problem, split);
}

}  // namespace npurt::cuda
