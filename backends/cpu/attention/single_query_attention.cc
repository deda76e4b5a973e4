// A task takes the queries past one block of keys, and the blocks' results are then merged, as key_blocks.h
// says.
#include "backends/cpu/attention/single_query_attention.h"

#include <algorithm>
#include <array>
#include <limits>

#include "backends/cpu/attention/key_blocks.h"
#include "backends/cpu/attention/key_padding.h"
#include "backends/cpu/attention/simd/row_softmax.h"
#include "backends/cpu/attention/stored_entries.h"
#include "backends/cpu/vm/epilogue.h"
#include "backends/cpu/work_sharing.h"
#include "base/aligned_buffer.h"
#include "base/checked.h"
#include "fusion/layout/weight_layouts.h"
#include "graph/ops/nn/attention.h"

namespace npurt::cpu {
namespace {

// Of a key, in all the heads of a task: a page. Shorter pieces of a cache are read up to a fifth more slowly.
constexpr int64_t kMostTaskKeyBytes = 4096;

// It is empty behind the last one.
Range keys_of_block(int64_t block, int64_t keys) {
  return {std::min(keys, block * kBlockKeys), std::min(keys, (block + 1) * kBlockKeys)};
}

// Heads that lie side by side go together, so that a task reads memory in order.
int64_t neighbouring_heads(const StoredEntries& k, const StoredEntries& v) {
  if (k.strides[1] != k.sizes[3] || v.strides[1] != v.sizes[3]) return 1;
  int64_t heads = std::clamp<int64_t>(kMostTaskKeyBytes / (k.sizes[3] * k.element_bytes), 1, k.sizes[1]);
  while (k.sizes[1] % heads != 0) --heads;
  return heads;
}

class BoundSingleQuery : public BoundKernel {
 public:
  BoundSingleQuery(const PreparedStep& step, const BindContext& context, const Shape& output, int64_t keys)
      : q_(step.input(0, context)),
        k_(step, 1, context),
        v_(step, 2, context),
        mask_(step.input(3, context)),
        padding_(step, context),
        softmax_(softmax_kernels(step.isa)),
        scale_(static_cast<float>(step.node().attributes.real("scale"))),
        mask_selects_(step.node().attributes.integer("mask_selects") != 0),
        zero_rows_(step.node().attributes),
        threads_(context.threads),
        items_(output[0]),
        heads_(output[1]),
        group_(heads_ / k_.sizes[1]),
        most_task_heads_(neighbouring_heads(k_, v_)),
        depth_(q_.sizes[3]),
        width_(output[3]),
        keys_(keys),
        blocks_(ceil_div(keys_, kBlockKeys)),
        partials_(checked_mul(items_ * heads_, blocks_)),
        epilogue_(*step.schedule, context.symbols, {heads_, width_ / kBlock, false}, false) {
    mask_.raise_rank(4);
    flops = checked_mul(checked_mul(2 * items_ * heads_, keys_), depth_ + width_);
    workspace_bytes = byte_size(DType::kF32, checked_mul(partials_, width_ + 2));
    const int64_t own_floats = most_task_heads_ * group_ * (kBlockKeys + depth_) + kTileKeys * depth_;
    scratch_bytes =
        std::max(byte_size(DType::kF32, own_floats), epilogue_.scratch_bytes(heads_, width_ / kBlock));
  }

  void run(const RunContext& context) override {
    int64_t longest = 0;
    for (int64_t item = 0; item < items_; ++item)
      longest = std::max(longest, keys_ - padding_.of(item, context.buffers));
    // Between tokens the weights push the cache out to memory.
    const Workload work =
        Workload::cold(items_ * k_.sizes[1] * longest * (depth_ + width_) * k_.element_bytes);
    const int64_t blocks = ceil_div(longest, kBlockKeys);
    const int64_t task_heads = items_ * blocks < balancing_tasks(threads_) ? 1 : most_task_heads_;
    share(context, items_ * k_.sizes[1] / task_heads * blocks, work, [&](int64_t task, std::byte* scratch) {
      attend({task / blocks * task_heads, task_heads, task % blocks}, context, scratch);
    });

    const Workload merging = Workload::mapped(items_ * heads_ * blocks * width_);
    const Cut heads = Cut::into(heads_, merging.is_serial() ? 1 : ceil_div(int64_t{threads_}, items_));
    share(context, items_ * heads.blocks, merging, [&](int64_t task, std::byte* scratch) {
      merge(task / heads.blocks, heads.range(task % heads.blocks), context, scratch);
    });
  }

 private:
  struct Task {
    int64_t first_head;  // Of the keys, and through all items.
    int64_t heads;
    int64_t block;
  };

  // Each as [item][block][head].
  struct Partials {
    float* values;
    float* maxima;
    float* sums;
  };

  Partials partials(const RunContext& context, int64_t item, int64_t block, int64_t head) const {
    const int64_t first = (item * blocks_ + block) * heads_ + head;
    auto* values = reinterpret_cast<float*>(context.workspace);
    float* maxima = values + partials_ * width_;
    return {values + first * width_, maxima + first, maxima + partials_ + first};
  }

  // From the item's first key on; may be null.
  const float* mask_of(int64_t item, int64_t head, std::byte* const* buffers) const {
    if (mask_.buffer == kNoValue) return nullptr;
    return mask_.data(buffers) + item * mask_.strides[0] + head * mask_.strides[1] +
           padding_.of(item, buffers) * mask_.strides[3];
  }

  // The task after this one is usually the same thread's.
  KeyRows next_keys(Task task, int64_t keys, std::byte* const* buffers) const {
    if (++task.block * kBlockKeys >= keys) task = {task.first_head + task.heads, task.heads, 0};
    const int64_t item = task.first_head / k_.sizes[1];
    if (item == items_) return {};
    return k_.rows(buffers, item, task.first_head % k_.sizes[1],
                   keys_of_block(task.block, keys_ - padding_.of(item, buffers)));
  }

  void apply_scales(const StoredEntries& input, const Task& task, Range keys, std::byte* const* buffers,
                    float* scores) const {
    if (input.scales.buffer == kNoValue) return;
    std::array<float, kBlockKeys> scales{};
    for (int64_t head = task.first_head; head < task.first_head + task.heads; ++head) {
      input.copy_scales(buffers, head / k_.sizes[1], head % k_.sizes[1], keys, scales.data());
      for (int64_t query = 0; query < group_; ++query, scores += kBlockKeys)
        softmax_.scale(scores, round_up(keys.size(), kBlock), scales.data(), 1, scores);
    }
  }

  void attend(const Task& task, const RunContext& context, std::byte* scratch) const {
    std::byte* const* buffers = context.buffers;
    const int64_t item = task.first_head / k_.sizes[1];
    const int64_t key_head = task.first_head % k_.sizes[1];
    const int64_t item_keys = keys_ - padding_.of(item, buffers);
    const Range keys = keys_of_block(task.block, item_keys);
    if (keys.size() == 0) return;
    const int64_t queries = task.heads * group_;
    const Partials own = partials(context, item, task.block, key_head * group_);
    const float* mask = mask_of(item, key_head * group_, buffers);
    if (mask != nullptr) mask += keys.begin * mask_.strides[3];
    if (mask != nullptr && mask_selects_ &&
        hides_all(mask, queries, mask_.strides[1], keys.size(), mask_.strides[3])) {
      std::fill_n(own.values, queries * width_, 0.0F);
      std::fill_n(own.maxima, queries, -std::numeric_limits<float>::infinity());
      std::fill_n(own.sums, queries, 0.0F);
      return;
    }

    auto* scores = reinterpret_cast<float*>(scratch);
    float* scaled = scores + queries * kBlockKeys;
    for (int64_t query = 0; query < queries; ++query) {
      const float* given =
          q_.data(buffers) + item * q_.strides[0] + (key_head * group_ + query) * q_.strides[1];
      softmax_.scale(given, depth_, &scale_, 0, scaled + query * depth_);
    }
    const KeyRows values = v_.rows(buffers, item, key_head, keys);
    k_.kernels.scores({scaled, depth_, scores, kBlockKeys, group_}, k_.rows(buffers, item, key_head, keys),
                      values, task.heads, reinterpret_cast<std::byte*>(scaled + queries * depth_));
    apply_scales(k_, task, keys, buffers, scores);
    softmax_.weigh({scores, kBlockKeys, queries, keys.size(), mask, mask_.strides[1], mask_.strides[3],
                    own.maxima, own.sums, mask_selects_});
    apply_scales(v_, task, keys, buffers, scores);
    v_.kernels.weighted_sums({scores, kBlockKeys, own.values, width_, group_}, values,
                             next_keys(task, item_keys, buffers), task.heads);
  }

  void merge(int64_t item, Range heads, const RunContext& context, std::byte* scratch) const {
    const int64_t keys = keys_ - padding_.of(item, context.buffers);
    const Epilogue::Region region{item, heads.begin, heads.size(), 0, width_ / kBlock};
    const Panels<float> result = epilogue_.output(region, context.buffers, scratch).target;
    for (int64_t head = heads.begin; head < heads.end; ++head) {
      const Partials first = partials(context, item, 0, head);
      float* values = result.at(head - heads.begin, 0).data;
      const float sum = softmax_.merge(
          {ceil_div(keys, kBlockKeys), heads_, width_, first.values, first.maxima, first.sums}, values);
      if (zero_rows_.include(sum, mask_of(item, head, context.buffers), mask_.strides[3], keys))
        std::fill_n(values, width_, 0.0F);
    }
    epilogue_.finish(region, context.buffers, scratch);
  }

  BoundInput q_;
  StoredEntries k_;
  StoredEntries v_;
  BoundInput mask_;
  KeyPadding padding_;
  SoftmaxKernels softmax_;
  float scale_;
  bool mask_selects_;
  ZeroRows zero_rows_;
  int threads_;
  int64_t items_;
  int64_t heads_;
  int64_t group_;
  int64_t most_task_heads_;
  int64_t depth_;
  int64_t width_;
  int64_t keys_;
  int64_t blocks_;  // The most that any item has.
  int64_t partials_;
  Epilogue epilogue_;
};

}  // namespace

Bound bind_single_query_attention(const PreparedStep& step, const BindContext& context, const Shape& output) {
  if (output[2] != 1) return nullptr;
  const std::array operands{step.input(0, context), step.input(1, context), step.input(2, context)};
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
  return std::make_unique<BoundSingleQuery>(step, context, output, keys);
}

}  // namespace npurt::cpu
