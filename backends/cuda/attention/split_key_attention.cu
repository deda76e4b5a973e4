// Attention for a few queries in float32 arithmetic, on a cache of any type: see split_keys.h. A few
// neighbouring lanes share a key, with eight depths each, and keep a softmax of their own.
#include "backends/cuda/attention/split_keys.h"
#include "backends/cuda/gpu/launch.h"

namespace npurt::cuda {
namespace {

template <Type kType>
struct alignas(kType == Type::kI8 ? 8 : 16) StoredEight {
  NPURT_SIMT float operator[](int i) const {
    constexpr int kBytes = simt::bytes_of(kType);
    const Word word = simt::widen(kType, words[i * kBytes / 4] >> i * kBytes % 4 * 8);
    return kType == Type::kI8 ? static_cast<float>(static_cast<int>(word)) : simt::as_float(word);
  }

  Word words[2 * simt::bytes_of(kType)];
};

// A lane's share of the keys, for kHeads heads.
template <Type kType, int kHeads>
class KeyWalker {
 public:
  static constexpr int kKeys = kType == Type::kWord ? 2 : 4;  // In flight.

  NPURT_SIMT KeyWalker(const AttentionProblem& problem, int lanes, int item, int head, int heads, int query)
      : problem_(problem),
        lanes_(lanes),
        column_(threadIdx.x % lanes * 8),
        item_(item),
        head_(head),
        heads_(heads),
        query_(query) {}

  NPURT_SIMT int step() const { return kSplitThreads / lanes_; }

  NPURT_SIMT void prefetch(int key, int end) const {
    for (int i = 0; i < kKeys && key < end; ++i, key += step()) {
      if (column_ < problem_.depth) prefetch_line(HeadMatrix(problem_.k, item_, head_).at(key, column_));
      if (column_ < problem_.value_depth)
        prefetch_line(HeadMatrix(problem_.v, item_, head_).at(key, column_));
    }
  }

  NPURT_SIMT void load_queries() {
    NPURT_UNROLL for (int i = 0; i < kHeads; ++i) {
      const HeadMatrix queries(problem_.q, item_, head_ + min(i, heads_ - 1));
      const simt::Lanes lanes =
          simt::load_lanes(problem_.q.type, simt::Spread::kAlignedRun, queries.at(query_, column_), 1,
                           column_ < problem_.depth ? 8 : 0);
      NPURT_UNROLL for (int j = 0; j < 8; ++j) queries_[i][j] = simt::as_float(lanes.words[j]);
    }
  }

  // Takes in `first` and the keys a step apart from it, as far as they lie before `end`.
  NPURT_SIMT void absorb(int first, int end) {
    float scores[kKeys][kHeads] = {};
    bool is_read[kKeys];
    NPURT_UNROLL for (int i = 0; i < kKeys; ++i) is_read[i] = first + i * step() < end;
    if (problem_.mask.data != nullptr) load_mask(first, scores, is_read);
    StoredEight<kType> keys[kKeys] = {};
    StoredEight<kType> values[kKeys] = {};
    float scales[kKeys][2] = {};
    NPURT_UNROLL for (int i = 0; i < kKeys; ++i) {
      const int key = first + i * step();
      if (is_read[i] && column_ < problem_.depth) keys[i] = read(problem_.k, key);
      if (is_read[i] && column_ < problem_.value_depth) values[i] = read(problem_.v, key);
      if (kType == Type::kI8 && is_read[i]) {
        scales[i][0] = HeadMatrix(problem_.key_scales, item_, head_).get(key, 0);
        scales[i][1] = HeadMatrix(problem_.value_scales, item_, head_).get(key, 0);
      }
    }
    float products[kKeys * kHeads] = {};
    NPURT_UNROLL for (int i = 0; i < kKeys * kHeads * 8; ++i) products[i / 8] =
        fmaf(queries_[i / 8 % kHeads][i % 8], keys[i / 8 / kHeads][i % 8], products[i / 8]);
    for (int distance = lanes_ / 2; distance > 0; distance /= 2) {
      NPURT_UNROLL for (float& product : products) product += __shfl_xor_sync(~0U, product, distance);
    }
    NPURT_UNROLL for (int head = 0; head < kHeads; ++head) {
      float most = -INFINITY;
      NPURT_UNROLL for (int i = 0; i < kKeys; ++i) {
        const float product = products[i * kHeads + head] * (kType == Type::kI8 ? scales[i][0] : 1);
        scores[i][head] = is_read[i] ? masked_score(problem_, product, scores[i][head]) : -INFINITY;
        most = fmaxf(most, scores[i][head]);
      }
      raise(head, most);
      NPURT_UNROLL for (int i = 0; i < kKeys; ++i) {
        const float weight = softmax_[head].weight(scores[i][head]) * (kType == Type::kI8 ? scales[i][1] : 1);
        NPURT_UNROLL for (int j = 0; j < 8; ++j) sums_[head][j] = fmaf(weight, values[i][j], sums_[head][j]);
      }
    }
  }

  // Merges the warp's softmaxes into a record for each head.
  NPURT_SIMT void store(float* records, int record_floats) {
    float most[kHeads];
    NPURT_UNROLL for (int head = 0; head < kHeads; ++head) most[head] = softmax_[head].maximum();
    for (int distance = lanes_; distance < kWarp; distance *= 2) {
      NPURT_UNROLL for (float& own : most) own = fmaxf(own, __shfl_xor_sync(~0U, own, distance));
    }
    NPURT_UNROLL for (int head = 0; head < kHeads; ++head) raise(head, most[head]);
    for (int distance = lanes_; distance < kWarp; distance *= 2) {
      NPURT_UNROLL for (int head = 0; head < kHeads; ++head) {
        softmax_[head].sum += __shfl_xor_sync(~0U, softmax_[head].sum, distance);
        NPURT_UNROLL for (float& sum : sums_[head]) sum += __shfl_xor_sync(~0U, sum, distance);
      }
    }
    if (threadIdx.x % kWarp >= lanes_ || column_ >= problem_.value_depth) return;
    NPURT_UNROLL for (int head = 0; head < kHeads; ++head, records += record_floats) {
      NPURT_UNROLL for (int j = 0; j < 8; ++j) records[2 + column_ + j] = sums_[head][j];
      if (column_ > 0) continue;
      records[0] = most[head];
      records[1] = softmax_[head].sum;
    }
  }

 private:
  NPURT_SIMT StoredEight<kType> read(const AttentionProblem::Matrices& all, int key) const {
    const char* start = HeadMatrix(all, item_, head_).at(0, 0);
    return *reinterpret_cast<const StoredEight<kType>*>(start + (key * all.strides[2] + column_) *
                                                                    simt::bytes_of(kType));
  }

  // A key that a window hides from every head is not read.
  NPURT_SIMT void load_mask(int first, float (&addends)[kKeys][kHeads], bool (&is_read)[kKeys]) const {
    NPURT_UNROLL for (int i = 0; i < kKeys; ++i) {
      bool is_hidden = problem_.mask_selects;
      NPURT_UNROLL for (int head = 0; head < kHeads; ++head) {
        if (is_read[i])
          addends[i][head] =
              HeadMatrix(problem_.mask, item_, head_ + min(head, heads_ - 1)).get(query_, first + i * step());
        is_hidden &= addends[i][head] == -INFINITY;
      }
      is_read[i] &= !is_hidden;
    }
  }

  NPURT_SIMT void raise(int head, float most) {
    const float factor = softmax_[head].raise(most);
    NPURT_UNROLL for (float& sum : sums_[head]) sum *= factor;
  }

  const AttentionProblem& problem_;
  int lanes_;
  int column_;
  int item_;
  int head_;
  int heads_;
  int query_;
  float queries_[kHeads][8];
  RunningSoftmax softmax_[kHeads];
  float sums_[kHeads][8] = {};
};

template <Type kType, int kHeads>
__global__ void __launch_bounds__(kSplitThreads, 2)
    split_key_kernel(const __grid_constant__ AttentionProblem given, const __grid_constant__ KeySplit split,
                     int lanes) {
  allow_next_kernel();
  const KeyShare share(given, split);
  const AttentionProblem problem = without_padding(given, share.item);
  KeyWalker<kType, kHeads> walker(problem, lanes, share.item, share.head, share.heads, share.query);
  const int own = threadIdx.x / lanes;
  walker.prefetch(share.first + own, share.end);
  await_last_kernel();
  if (share.own_split >= share.splits) return;
  walker.load_queries();
  for (int first = share.first; first < share.end; first += walker.kKeys * walker.step())
    walker.absorb(first + own, share.end);
  const int record_floats = problem.value_depth + 2;
  walker.store(dynamic_shared<float>() + threadIdx.x / kWarp * kHeads * record_floats, record_floats);
  merge_splits(problem, split, share);
}

template <Type kType>
auto kernel_for(int heads) {
  return heads == 1 ? split_key_kernel<kType, 1> : split_key_kernel<kType, KeySplit::kMostHeads>;
}

}  // namespace

cudaError_t attend_split_keys(const AttentionProblem& problem, const KeySplit& split, cudaStream_t stream) {
  int lanes = 1;
  while (8 * lanes < max(problem.depth, problem.value_depth)) lanes *= 2;
  const Type type = problem.k.type;
  const auto choose = type == Type::kWord  ? kernel_for<Type::kWord>
                      : type == Type::kI8  ? kernel_for<Type::kI8>
                      : type == Type::kF16 ? kernel_for<Type::kF16>
                                           : kernel_for<Type::kBF16>;
  return launch(choose(split.heads),
                {split.groups * split.splits, kSplitThreads, warp_record_bytes(problem, split)}, stream,
                problem, split, lanes);
}

}  // namespace npurt::cuda
