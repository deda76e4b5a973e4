// A task takes queries past a chunk of keys, and a second softmax over the chunks' maxima then weighs their
// results. The chunks start at fixed positions, so neither the threads nor masked keys behind an item's own
// change a bit.
#include "backends/cpu/attention/single_query_attention.h"

#include <algorithm>
#include <array>

#include "backends/cpu/attention/key_padding.h"
#include "backends/cpu/attention/simd/key_rows.h"
#include "backends/cpu/attention/simd/row_softmax.h"
#include "backends/cpu/vm/epilogue.h"
#include "backends/cpu/work_sharing.h"
#include "base/aligned_buffer.h"
#include "base/checked.h"
#include "fusion/layout/weight_layouts.h"
#include "graph/ops/nn/attention.h"

namespace npurt::cpu {
namespace {

// Short enough for its keys and values, which are each prefetched a pass ahead, to stay in the cache.
constexpr int64_t kChunkKeys = 64;
// Beyond so many keys the chunks are longer, since one thread merges them all.
constexpr int64_t kEarlyKeys = 64 * kChunkKeys;
constexpr int64_t kLateChunkKeys = 256;

int64_t chunk_count(int64_t keys) {
  const int64_t early = std::min(keys, kEarlyKeys);
  return ceil_div(early, kChunkKeys) + ceil_div(keys - early, kLateChunkKeys);
}

// It is empty behind the last one.
Range keys_of_chunk(int64_t chunk, int64_t keys) {
  const auto start = [&](int64_t index) {
    const int64_t early = std::min(index, kEarlyKeys / kChunkKeys);
    return std::min(keys, early * kChunkKeys + (index - early) * kLateChunkKeys);
  };
  return {start(chunk), start(chunk + 1)};
}

class BoundSingleQuery : public BoundKernel {
 public:
  BoundSingleQuery(const PreparedStep& step, const BindContext& context, const Shape& output,
                   std::array<BoundInput, 3> operands, int64_t keys)
      : q_(std::move(operands[0])),
        k_(std::move(operands[1])),
        v_(std::move(operands[2])),
        mask_(step.input(3, context)),
        padding_(step, context),
        rows_(key_row_kernels(step.isa)),
        softmax_(softmax_kernels(step.isa)),
        scale_(static_cast<float>(step.node().attributes.real("scale"))),
        mask_selects_(step.node().attributes.integer("mask_selects") != 0),
        zero_rows_(step.node().attributes),
        items_(output[0]),
        heads_(output[1]),
        group_(heads_ / k_.sizes[1]),
        task_heads_(k_.strides[1] < k_.strides[2] ? k_.sizes[1] : 1),
        width_(output[3]),
        keys_(keys),
        chunks_(chunk_count(keys_)),
        score_stride_(keys_ > kEarlyKeys ? kLateChunkKeys : kChunkKeys),
        chunk_stride_(round_up(chunks_, kBlock)),
        partials_(checked_mul(items_ * heads_, chunks_)),
        own_bytes_(round_up(byte_size(DType::kF32, std::max(checked_mul(task_heads_ * group_, score_stride_),
                                                            heads_ * (chunk_stride_ + 2))),
                            kAlignment)),
        epilogue_(*step.schedule, context.symbols, {heads_, width_ / kBlock, false}, false) {
    mask_.raise_rank(4);
    flops = checked_mul(checked_mul(2 * items_ * heads_, keys_), q_.sizes[3] + width_);
    workspace_bytes = byte_size(DType::kF32, checked_mul(partials_, width_ + 2));
    scratch_bytes = own_bytes_ + epilogue_.scratch_bytes(heads_, width_ / kBlock);
  }

  void run(const RunContext& context) override {
    int64_t longest = 0;
    for (int64_t item = 0; item < items_; ++item)
      longest = std::max(longest, keys_ - padding_.of(item, context.buffers));
    // Between tokens the weights push the cache out to memory.
    const Workload work = Workload::cold(2 * (flops / keys_ * longest) / group_);
    const int64_t chunks = chunk_count(longest);
    const int64_t parts = k_.sizes[1] / task_heads_;
    share(context, items_ * chunks * parts, work, [&](int64_t task, std::byte* scratch) {
      attend(task / chunks / parts, task % chunks, task / chunks % parts * task_heads_, context, scratch);
    });
    share(context, items_, work, [&](int64_t item, std::byte* scratch) { merge(item, context, scratch); });
  }

 private:
  // Each as [item][chunk][head].
  struct Partials {
    float* values;
    float* maxima;
    float* sums;
  };

  Partials partials(const RunContext& context, int64_t first) const {
    auto* values = reinterpret_cast<float*>(context.workspace);
    float* maxima = values + partials_ * width_;
    return {values + first * width_, maxima + first, maxima + partials_ + first};
  }

  void attend(int64_t item, int64_t chunk, int64_t key_head, const RunContext& context,
              std::byte* scratch) const {
    const int64_t padding = padding_.of(item, context.buffers);
    const int64_t keys = keys_ - padding;
    const int64_t count = keys_of_chunk(chunk, keys).size();
    if (count == 0) return;
    const int64_t first = padding + keys_of_chunk(chunk, keys).begin;
    const int64_t queries = task_heads_ * group_;
    const auto of_head = [&](const BoundInput& input, int64_t head) {
      return input.data(context.buffers) + item * input.strides[0] + head * input.strides[1];
    };
    const auto of_chunk = [&](const BoundInput& input, int64_t index) {
      const Range range = keys_of_chunk(index, keys);
      if (range.size() == 0) return KeyRows{};
      return KeyRows{of_head(input, key_head) + range.begin * input.strides[2], input.strides[2],
                     range.size(), input.sizes[3], input.strides[1]};
    };
    const float* mask =
        mask_.buffer == kNoValue ? nullptr : of_head(mask_, key_head * group_) + first * mask_.strides[3];
    const Partials own = partials(context, (item * chunks_ + chunk) * heads_ + key_head * group_);
    auto* scores = reinterpret_cast<float*>(scratch);

    rows_.scores({of_head(q_, key_head * group_), q_.strides[1], scores, score_stride_, group_},
                 of_chunk(k_, chunk), of_chunk(v_, chunk), task_heads_);
    softmax_.weigh({scores, score_stride_, queries, count, scale_, mask, mask_.strides[1], mask_.strides[3],
                    own.maxima, own.sums, mask_selects_});
    // The next chunk is usually this thread's too.
    rows_.weighted_sums({scores, score_stride_, own.values, width_, group_}, of_chunk(v_, chunk),
                        of_chunk(k_, chunk + 1), task_heads_);
  }

  void merge(int64_t item, const RunContext& context, std::byte* scratch) const {
    const Partials all = partials(context, item * chunks_ * heads_);
    const int64_t padding = padding_.of(item, context.buffers);
    const int64_t chunks = chunk_count(keys_ - padding);
    auto* weights = reinterpret_cast<float*>(scratch);
    float* maxima = weights + heads_ * chunk_stride_;
    float* sums = maxima + heads_;
    for (int64_t chunk = 0; chunk < chunks; ++chunk) {
      for (int64_t head = 0; head < heads_; ++head)
        weights[head * chunk_stride_ + chunk] = all.maxima[chunk * heads_ + head];
    }
    softmax_.weigh({weights, chunk_stride_, heads_, chunks, 1, nullptr, 0, 0, maxima, sums});

    const Epilogue::Region region{item, 0, heads_, 0, width_ / kBlock};
    const Panels<float> result = epilogue_.output(region, context.buffers, scratch + own_bytes_).target;
    for (int64_t head = 0; head < heads_; ++head) {
      const float* own = weights + head * chunk_stride_;
      sums[head] = 0;
      for (int64_t chunk = 0; chunk < chunks; ++chunk)
        sums[head] += own[chunk] * all.sums[chunk * heads_ + head];
      float* values = result.at(head, 0).data;
      const float* mask = mask_.buffer == kNoValue ? nullptr
                                                   : mask_.data(context.buffers) + item * mask_.strides[0] +
                                                         head * mask_.strides[1] + padding * mask_.strides[3];
      if (zero_rows_.include(sums[head], mask, mask_.strides[3], keys_ - padding)) {
        std::fill_n(values, width_, 0.0F);
        continue;
      }
      rows_.weighted_sums({own, 0, values, 0, 1},
                          {all.values + head * width_, heads_ * width_, chunks, width_}, {}, 1);
      softmax_.normalise(values, width_, sums[head]);
    }
    epilogue_.finish(region, context.buffers, scratch + own_bytes_);
  }

  BoundInput q_;
  BoundInput k_;
  BoundInput v_;
  BoundInput mask_;
  KeyPadding padding_;
  KeyRowKernels rows_;
  SoftmaxKernels softmax_;
  float scale_;
  bool mask_selects_;
  ZeroRows zero_rows_;
  int64_t items_;
  int64_t heads_;
  int64_t group_;
  int64_t task_heads_;  // All key heads where they lie side by side, so that a task reads memory in order.
  int64_t width_;
  int64_t keys_;
  int64_t chunks_;  // The most that any item has.
  int64_t score_stride_;
  int64_t chunk_stride_;
  int64_t partials_;
  int64_t own_bytes_;
  Epilogue epilogue_;
};

}  // namespace

Bound bind_single_query_attention(const PreparedStep& step, const BindContext& context, const Shape& output) {
  if (output[2] != 1) return nullptr;
  std::array operands{step.input(0, context), step.input(1, context), step.input(2, context)};
  const auto has_whole_rows = [](const BoundInput& input) {
    return input.strides[3] == 1 && input.sizes[3] % kBlock == 0;
  };
  const int64_t length = operands[2].sizes[2];
  const int64_t keys = std::min(length, keys_seen_first(step.node().attributes, 1, length));
  const int64_t query_heads = operands[0].sizes[1];
  if (!std::ranges::all_of(operands, has_whole_rows) || keys < 1 ||
      operands[1].sizes[1] != operands[2].sizes[1] || (query_heads != 1 && query_heads != output[1])) {
    return nullptr;
  }
  return std::make_unique<BoundSingleQuery>(step, context, output, std::move(operands), keys);
}

}  // namespace npurt::cpu
