// What the kernels for a few queries on many keys share. Blocks divide the keys, and the last one to finish
// merges their results. A block reads each key once for several heads that share it.
#pragma once

#include "backends/cuda/attention/attention_tile.h"

namespace npurt::cuda {

inline constexpr int kSplitWarps = 8;
inline constexpr int kSplitThreads = kSplitWarps * kWarp;

// A record holds a softmax over some keys for one head: the maximum, the sum of weights, and then the
// weighted sum of each column. A warp or a block has one for each of its heads.
inline size_t warp_record_bytes(const AttentionProblem& problem, const KeySplit& split) {
  return kSplitWarps * split.heads * (problem.value_depth + 2) * sizeof(float);
}

// A block's part of the problem. It reads nothing that a kernel writes, so it is worked out before the wait.
struct KeyShare {
  NPURT_SIMT KeyShare(const AttentionProblem& given, const KeySplit& split)
      : group(blockIdx.x / split.splits), own_split(blockIdx.x % split.splits) {
    const int groups_in_key_head = (given.k.sharing + split.heads - 1) / split.heads;
    const int head_groups = given.heads / given.k.sharing * groups_in_key_head;
    const int first_sharer = group % groups_in_key_head * split.heads;
    head = group % head_groups / groups_in_key_head * given.k.sharing + first_sharer;
    heads = min(split.heads, given.k.sharing - first_sharer);
    query = group / head_groups % given.queries;
    item = group / head_groups / given.queries;
    const AttentionProblem problem = without_padding(given, item);
    const auto seen = static_cast<int>(max(Long{0}, min(Long{problem.keys}, problem.last_key + query + 1)));
    const int length = max(((seen + split.splits - 1) / split.splits + 15) / 16 * 16, KeySplit::kLeastKeys);
    splits = max((seen + length - 1) / length, 1);
    first = own_split * length;
    end = min(seen, first + length);
  }

  int group, own_split;
  int item, head, heads, query;
  int splits;  // That have keys.
  int first, end;
};

// One column of merged records. It loads kCount of them at a time.
struct MergedColumn {
  template <int kCount, bool kAreOthers>
  NPURT_SIMT void take(const float* records, int count, int stride, int column) {
    for (; count > 0; count -= kCount) {
      float2 softmaxes[kCount];
      float values[kCount];
      float most = -INFINITY;
      NPURT_UNROLL for (int i = 0; i < kCount; ++i, records += stride) {
        const auto* start = reinterpret_cast<const float2*>(records);
        softmaxes[i] = i >= count ? float2{-INFINITY, 0} : (kAreOthers ? __ldcg(start) : *start);
        values[i] = i >= count ? 0 : (kAreOthers ? __ldcg(records + 2 + column) : records[2 + column]);
      }
      NPURT_UNROLL for (const float2& other : softmaxes) most = fmaxf(most, other.x);
      value *= softmax.raise(most);
      NPURT_UNROLL for (int i = 0; i < kCount; ++i) value =
          fmaf(softmax.add_sum(softmaxes[i].x, softmaxes[i].y), values[i], value);
    }
  }

  RunningSoftmax softmax;
  float value = 0;
};

// From the warps' records in shared memory to the result.
NPURT_SIMT void merge_splits(const AttentionProblem& problem, const KeySplit& split, const KeyShare& share) {
  const int record_floats = problem.value_depth + 2;
  const int stride = split.heads * record_floats;
  float* of_splits = split.records + Long{share.group} * split.splits * stride;
  const auto for_each_column = [&](const auto& visit) {
    _Pragma("unroll 1") for (int index = threadIdx.x; index < share.heads * problem.value_depth;
                             index += kSplitThreads) {
      const int member = simt::divide(index, split.value_depth);
      visit(member, index - member * problem.value_depth);
    }
  };
  const auto finish = [&](const MergedColumn& whole, int member, int column) {
    const bool is_zero = whole.softmax.gives_zeros(
        problem, HeadMatrix(problem.mask, share.item, share.head + member), share.query);
    const Long* strides = problem.result.strides;
    const Long offset = share.item * strides[0] + (share.head + member) * strides[1] +
                        share.query * strides[2] + column * strides[3];
    simt::store_element(problem.result.type,
                        problem.result.data + offset * simt::bytes_of(problem.result.type),
                        simt::as_word(whole.softmax.normalised(whole.value, is_zero)));
  };
  __syncthreads();
  for_each_column([&](int member, int column) {
    MergedColumn own;
    own.take<kSplitWarps, false>(dynamic_shared<float>() + member * record_floats, kSplitWarps, stride,
                                 column);
    if (share.splits == 1) return finish(own, member, column);
    float* record = of_splits + share.own_split * stride + member * record_floats;
    record[2 + column] = own.value;
    if (column == 0) *reinterpret_cast<float2*>(record) = {own.softmax.maximum(), own.softmax.sum};
  });
  if (share.splits == 1) return;

  __syncthreads();
  bool is_last = false;
  if (threadIdx.x == 0) is_last = count_arrival(split.counters + share.group, share.splits);
  if (!__syncthreads_or(is_last)) return;
  for_each_column([&](int member, int column) {
    MergedColumn whole;
    whole.take<KeySplit::kMergedAtOnce, true>(of_splits + member * record_floats, share.splits, stride,
                                              column);
    finish(whole, member, column);
  });
}

}  // namespace npurt::cuda
