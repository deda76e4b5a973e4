// Attention in tiles, with a running softmax, so that the score matrix never exists. A task takes a block of
// queries past all keys, packing each block of keys and values once. Where a head has few queries, the heads
// that share keys and values go together.
#include <algorithm>
#include <array>
#include <numeric>
#include <span>

#include "backends/cpu/attention/key_padding.h"
#include "backends/cpu/attention/simd/running_softmax.h"
#include "backends/cpu/attention/single_query_attention.h"
#include "backends/cpu/gemm/gemm.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/movement/tile_copy.h"
#include "backends/cpu/work_sharing.h"
#include "base/checked.h"
#include "fusion/layout/weight_layouts.h"
#include "graph/ops/nn/attention.h"

namespace npurt::cpu {
namespace {

constexpr int64_t kMaxKeys = 256;
constexpr int64_t kMaxQueries = 384;
// With so many heads at once, packing is a small part of the time.
constexpr int64_t kMaxHeads = 8;
// Their scores stay in the first-level cache between the two products.
constexpr int64_t kTileQueries = 24;

// Blocks start at fixed positions, so that masked keys behind an item's own change none of its bits.
int64_t keys_in_block(int64_t keys) { return round_up(std::min(keys, kMaxKeys), kBlock); }

class BoundAttention : public BoundKernel {
 public:
  BoundAttention(const PreparedStep& step, const BindContext& context, const Shape& output)
      : q_(step.input(0, context)),
        k_(step.input(1, context)),
        v_(step.input(2, context)),
        mask_(step.input(3, context)),
        padding_(step, context),
        products_(panel_kernels(step.isa)),
        softmax_(softmax_kernels(step.isa)),
        heads_(output[1]),
        all_heads_(output[0] * output[1]),
        group_(std::gcd(heads_ / k_.sizes[1], heads_ / v_.sizes[1])),
        queries_(output[2]),
        keys_(v_.sizes[2]),
        depth_(q_.sizes[3]),
        value_panels_(ceil_div(output[3], kBlock)),
        block_keys_(keys_in_block(keys_)),
        epilogue_(*step.schedule, context.symbols, {queries_, value_panels_, false}, false),
        zero_rows_(step.node().attributes) {
    const Attributes& attributes = step.node().attributes;
    scale_ = static_cast<float>(attributes.real("scale"));
    mask_selects_ = attributes.integer("mask_selects") != 0;
    first_visible_ = keys_seen_first(attributes, queries_, keys_);
    mask_.raise_rank(4);
    for (int64_t i = 0; i < depth_; ++i) query_depths_.push_back(i * q_.strides[3]);
    for (int64_t row = 0; row < kTileQueries; ++row) {
      query_rows_[row] = row * q_.strides[2];
      score_rows_[row] = row * score_stride();
    }

    flops = checked_mul(checked_mul(2 * all_heads_ * queries_, keys_), depth_ + output[3]);
    // Whole tiles, so that the keys a tile skips do not depend on the thread count.
    query_blocks_ = Cut::at_most(queries_, kMaxQueries, kTileQueries);
    // Each block packs the keys anew, so half the usual tasks must do.
    query_blocks_.blocks = std::clamp(ceil_div(balancing_tasks(context.threads), 2 * all_heads_),
                                      query_blocks_.blocks, query_blocks_.units);
    block_queries_ = query_blocks_.longest();
    cut_heads(context.threads);
    shared_floats_ = block_keys_ * (depth_ + value_panels_ * kBlock) + kTileQueries * score_stride();
    softmax_bytes_ = byte_size(DType::kF32, 2 * round_up(block_queries_, kBlock));
    head_bytes_ = softmax_bytes_ + epilogue_.scratch_bytes(block_queries_, value_panels_);
    scratch_bytes = byte_size(DType::kF32, shared_floats_) + heads_at_once_ * head_bytes_;
  }

  void run(const RunContext& context) override {
    const int64_t blocks = query_blocks_.blocks;
    const Workload work = Workload::streamed(flops);
    share(context, head_blocks_.blocks * blocks, work, [&](int64_t index, std::byte* scratch) {
      const Range queries = query_blocks_.range(index % blocks);
      for (Range left = head_blocks_.range(index / blocks); left.size() > 0;) {
        const int64_t count = std::min({left.size(), heads_at_once_, group_ - left.begin % group_});
        run_heads({left.begin, left.begin + count}, queries, context.buffers, scratch);
        left.begin += count;
      }
    });
  }

 private:
  // One head's operands and memory. The heads that go together share `keys`, `values` and `scores`.
  struct Work {
    const float* q;
    const float* mask;
    float* keys;
    float* values;
    float* scores;
    float* maxima;
    float* sums;
    std::byte* epilogue_scratch;
    Epilogue::Region region;
    Panels<float> result;
    int64_t key_count;  // Of its item, whose mask starts behind its padding.
    int64_t first_visible;
  };

  void cut_heads(int threads) {
    const int64_t most = query_blocks_.blocks > 1 ? 1 : std::min(kMaxQueries / queries_, kMaxHeads);
    const Cut group = Cut::at_most(group_, most);
    heads_at_once_ = group.longest();
    const int64_t blocks = all_heads_ / group_ * group.blocks;
    // Where whole blocks would leave a thread idle for long, each thread takes an equal number of heads.
    const bool is_uneven = heads_at_once_ > 1 && blocks < balancing_tasks(threads) && blocks % threads != 0;
    head_blocks_ = Cut::into(all_heads_, is_uneven ? threads : blocks);
  }

  // Not a power of two, which would put the rows in the same cache sets.
  int64_t score_stride() const { return block_keys_ + kBlock; }

  const float* matrix(const BoundInput& input, int64_t index, std::byte* const* buffers) const {
    if (input.buffer == kNoValue) return nullptr;
    return input.data(buffers) + index / heads_ * input.strides[0] +
           index % heads_ / (heads_ / input.sizes[1]) * input.strides[1];
  }

  // `slot` is the head's place among those that go together.
  Work start_head(int64_t head, int64_t slot, Range queries, std::byte* const* buffers,
                  std::byte* scratch) const {
    Work work{matrix(q_, head, buffers), matrix(mask_, head, buffers), reinterpret_cast<float*>(scratch)};
    work.values = work.keys + block_keys_ * depth_;
    work.scores = work.values + block_keys_ * value_panels_ * kBlock;
    std::byte* own = scratch + shared_floats_ * sizeof(float) + slot * head_bytes_;
    work.maxima = reinterpret_cast<float*>(own);
    work.sums = work.maxima + round_up(block_queries_, kBlock);
    work.epilogue_scratch = own + softmax_bytes_;
    work.region = {head, queries.begin, queries.size(), 0, value_panels_};
    work.result = epilogue_.output(work.region, buffers, work.epilogue_scratch).target;

    const int64_t padding = padding_.of(head / heads_, buffers);
    work.key_count = keys_ - padding;
    work.first_visible = first_visible_ - padding;
    if (work.mask != nullptr) work.mask += padding * mask_.strides[3];
    return work;
  }

  // The heads are of one group.
  void run_heads(Range heads, Range queries, std::byte* const* buffers, std::byte* scratch) const {
    std::array<Work, kMaxHeads> slots;
    const std::span works(slots.data(), heads.size());
    for (int64_t slot = 0; slot < heads.size(); ++slot)
      works[slot] = start_head(heads.begin + slot, slot, queries, buffers, scratch);

    const Work& first = works.front();
    const int64_t rows = queries.size();
    const int64_t end = std::min(first.key_count, first.first_visible + queries.end - 1);
    for (int64_t key = 0; key == 0 || key < end; key += block_keys_) {
      const int64_t count = std::min(block_keys_, first.key_count - key);
      pack_panels(matrix(k_, heads.begin, buffers) + key * k_.strides[2], depth_, k_.strides[3], count,
                  k_.strides[2], first.keys);
      pack_panels(matrix(v_, heads.begin, buffers) + key * v_.strides[2], count, v_.strides[2], v_.sizes[3],
                  v_.strides[3], first.values);
      for (const Work& work : works) {
        for (int64_t row = 0; row < rows; row += kTileQueries)
          add_keys(work, queries.begin + row, row, std::min(kTileQueries, rows - row), key, count);
      }
    }
    for (const Work& work : works) {
      for (int64_t row = 0; row < rows; ++row) finish_row(work, queries.begin + row, row);
      epilogue_.finish(work.region, buffers, work.epilogue_scratch);
    }
  }

  void finish_row(const Work& work, int64_t query, int64_t row) const {
    float* values = work.result.at(row, 0).data;
    const float* mask = work.mask == nullptr ? nullptr : work.mask + query * mask_.strides[2];
    if (zero_rows_.include(work.sums[row], mask, mask_.strides[3],
                           std::min(work.key_count, work.first_visible + query))) {
      std::fill_n(values, work.result.row_stride, 0.0F);
    } else {
      softmax_.normalise(values, work.result.row_stride, work.sums[row]);
    }
  }

  // `row` is the place of `query` in the task's block.
  void add_keys(const Work& work, int64_t query, int64_t row, int64_t rows, int64_t key,
                int64_t packed) const {
    const int64_t visible = work.first_visible + query - key;
    const int64_t count = std::clamp<int64_t>(visible + rows - 1, key == 0 ? 1 : 0, packed);
    if (count == 0) return;
    products_.product({.a = work.q + query * q_.strides[2],
                       .rows = query_rows_.data(),
                       .row_count = rows,
                       .depths = query_depths_.data(),
                       .depth = depth_,
                       .b = work.keys,
                       .b_panel_stride = depth_ * kBlock,
                       .panels = ceil_div(count, kBlock),
                       .out = {{work.scores, score_stride(), kBlock}},
                       .depths_in_runs = q_.strides[3] == 1});

    const Panels<float> result = work.result.at(row, 0);
    const float* mask =
        work.mask == nullptr ? nullptr : work.mask + query * mask_.strides[2] + key * mask_.strides[3];
    softmax_.add_block({work.scores, score_stride(), rows, count, scale_, mask, mask_.strides[2],
                        mask_.strides[3], visible, key == 0, work.maxima + row, work.sums + row, result.data,
                        result.row_stride, mask_selects_});

    products_.product({.a = work.scores,
                       .rows = score_rows_.data(),
                       .row_count = rows,
                       .depths = consecutive_offsets(),
                       .depth = count,
                       .b = work.values,
                       .b_panel_stride = packed * kBlock,
                       .panels = value_panels_,
                       .start = {key == 0 ? nullptr : result.data, result.row_stride, kBlock},
                       .out = {result},
                       .depths_in_runs = true});
  }

  BoundInput q_;
  BoundInput k_;
  BoundInput v_;
  BoundInput mask_;
  KeyPadding padding_;
  PanelKernels products_;
  SoftmaxKernels softmax_;
  int64_t heads_;
  int64_t all_heads_;
  int64_t group_;  // So many consecutive heads have the same keys and values.
  int64_t queries_;
  int64_t keys_;
  int64_t depth_;
  int64_t value_panels_;
  int64_t block_keys_;
  Epilogue epilogue_;
  ZeroRows zero_rows_;
  float scale_;
  bool mask_selects_;
  int64_t first_visible_;  // The keys that query 0 sees; each later one sees one more.
  Shape query_depths_;
  std::array<int64_t, kTileQueries> query_rows_{};
  std::array<int64_t, kTileQueries> score_rows_{};
  Cut query_blocks_{};
  int64_t block_queries_;
  Cut head_blocks_{};
  int64_t heads_at_once_ = 1;
  int64_t shared_floats_;  // At the start of the scratch. Each head's own memory follows.
  int64_t softmax_bytes_;
  int64_t head_bytes_;
};

// Its rule gives all its floats one dtype.
bool takes_attention(const Graph& graph, const Node& node) {
  return graph.dtype(node.outputs[0]) == DType::kF32;
}

Bound bind_attention(const PreparedStep& step, const BindContext& context) {
  const Shape output = step.base_sizes(step.node().outputs[0], context);
  if (Bound single = bind_single_query_attention(step, context, output)) return single;
  return std::make_unique<BoundAttention>(step, context, output);
}

}  // namespace

extern constexpr TunedKernel kAttentionKernel{.traits = on_strides("attention"),
                                              .takes = takes_attention,
                                              .bind = bind_attention,
                                              .is_shareable = always_shareable};

}  // namespace npurt::cpu
