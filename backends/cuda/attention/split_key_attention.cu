// Attention for a few queries on many keys, as in decoding. Blocks divide the keys, and the last one to
// finish merges their results. A block reads each key once for up to four heads that share it.
//
// A few neighbouring lanes share a key, with eight depths each, and keep a softmax of their own.
#include "backends/cuda/attention/attention_tile.h"
#include "backends/cuda/gpu/launch.h"

namespace npurt::cuda {
namespace {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarp;

template <Type kType>
struct alignas(kType == Type::kI8 ? 8 : 16) StoredEight {
  NPURT_SIMT float operator[](int i) const {
    constexpr int kBytes = simt::bytes_of(kType);
    const Word word = simt::widen(kType, words[i * kBytes / 4] >> i * kBytes % 4 * 8);
    return kType == Type::kI8 ? static_cast<float>(static_cast<int>(word)) : simt::as_float(word);
  }

  Word words[2 * simt::bytes_of(kType)];
};

// One column of a softmax's weighted sum over some keys. In memory, a record is the maximum, the sum of
// weights, and then all columns.
struct Partial {
  template <typename Read>
  NPURT_SIMT void merge(const float* records, int count, int stride, int column, const Read& read) {
    _Pragma("unroll 8") for (int i = 0; i < count; ++i, records += stride) {
      const float most = read(records);
      const float sum = read(records + 1);
      const float more = read(records + 2 + column);
      value *= softmax.raise(most);
      value = fmaf(softmax.add_sum(most, sum), more, value);
    }
  }

  RunningSoftmax softmax;
  float value = 0;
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

  NPURT_SIMT int step() const { return kThreads / lanes_; }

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
__global__ void __launch_bounds__(kThreads, 2)
    split_key_kernel(const __grid_constant__ AttentionProblem given, const KeySplit split, int lanes) {
  const int group = blockIdx.x / split.splits;
  const int own_split = blockIdx.x % split.splits;
  const int groups_in_key_head = (given.k.sharing + kHeads - 1) / kHeads;
  const int head_groups = given.heads / given.k.sharing * groups_in_key_head;
  const int first_sharer = group % groups_in_key_head * kHeads;
  const int head = group % head_groups / groups_in_key_head * given.k.sharing + first_sharer;
  const int heads = min(kHeads, given.k.sharing - first_sharer);
  const int query = group / head_groups % given.queries;
  const int item = group / head_groups / given.queries;
  const AttentionProblem problem = without_padding(given, item);

  const auto seen = static_cast<int>(max(Long{0}, min(Long{problem.keys}, problem.last_key + query + 1)));
  const int share = max(((seen + split.splits - 1) / split.splits + 31) / 32 * 32, KeySplit::kLeastKeys);
  const int splits = max((seen + share - 1) / share, 1);
  const int end = min(seen, (own_split + 1) * share);
  KeyWalker<kType, kHeads> walker(problem, lanes, item, head, heads, query);
  walker.prefetch(own_split * share + threadIdx.x / lanes, end);
  begin_kernel();
  if (own_split >= splits) return;
  walker.load_queries();
  for (int first = own_split * share; first < end; first += walker.kKeys * walker.step())
    walker.absorb(first + threadIdx.x / lanes, end);

  const int record_floats = problem.value_depth + 2;
  const int stride = kHeads * record_floats;
  float* of_warps = dynamic_shared<float>();
  walker.store(of_warps + threadIdx.x / kWarp * stride, record_floats);
  __syncthreads();

  const auto for_each_column = [&](const auto& visit) {
    for (int index = threadIdx.x; index < heads * problem.value_depth; index += kThreads)
      visit(index / problem.value_depth, index % problem.value_depth);
  };
  const auto finish = [&](const Partial& whole, int member, int column) {
    const bool is_zero =
        whole.softmax.gives_zeros(problem, HeadMatrix(problem.mask, item, head + member), query);
    simt::store_element(problem.result.type,
                        HeadMatrix(problem.result, item, head + member).at(query, column),
                        simt::as_word(whole.softmax.normalised(whole.value, is_zero)));
  };
  float* of_splits = split.records + Long{group} * split.splits * stride;
  for_each_column([&](int member, int column) {
    Partial own;
    own.merge(of_warps + member * record_floats, kWarps, stride, column, [](const float* at) { return *at; });
    if (splits == 1) return finish(own, member, column);
    float* record = of_splits + own_split * stride + member * record_floats;
    record[2 + column] = own.value;
    if (column > 0) return;
    record[0] = own.softmax.maximum();
    record[1] = own.softmax.sum;
  });
  if (splits == 1) return;

  __threadfence();
  __syncthreads();
  if (!__syncthreads_or(threadIdx.x == 0 && atomicInc(split.counters + group, splits - 1) == splits - 1))
    return;
  __threadfence();
  for_each_column([&](int member, int column) {
    Partial whole;
    whole.merge(of_splits + member * record_floats, splits, stride, column,
                [](const float* at) { return __ldcg(at); });
    finish(whole, member, column);
  });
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
  const size_t shared_bytes = kWarps * split.heads * (problem.value_depth + 2) * sizeof(float);
  return launch(choose(split.heads), {split.groups * split.splits, kThreads, shared_bytes}, stream, problem,
                split, lanes);
}

}  // namespace npurt::cuda
