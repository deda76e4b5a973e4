// Attention in tiles, with a running softmax, so that the score matrix never exists. A task takes a block of
// queries past all keys, copying each block of keys and values once. Where a head has few queries, the heads
// that share keys and values go together. key_blocks.h has the order of the arithmetic.
#include <algorithm>
#include <array>
#include <numeric>
#include <span>

#include "backends/cpu/attention/key_blocks.h"
#include "backends/cpu/attention/key_padding.h"
#include "backends/cpu/attention/simd/query_tile.h"
#include "backends/cpu/attention/single_query_attention.h"
#include "backends/cpu/attention/stored_entries.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/movement/tile_copy.h"
#include "backends/cpu/vm/epilogue.h"
#include "backends/cpu/work_sharing.h"
#include "base/checked.h"
#include "fusion/layout/weight_layouts.h"
#include "graph/ops/nn/attention.h"

namespace npurt::cpu {
namespace {

constexpr int64_t kMaxQueries = 384;
// With so many heads at once, copying is a small part of the time.
constexpr int64_t kMaxHeads = 8;

// An odd number of cache lines, so that the rows use all of the cache's sets.
int64_t copied_stride(const BoundInput& input) { return (ceil_div(input.sizes[3], kBlock) | 1) * kBlock; }

class BoundAttention : public BoundKernel {
 public:
  BoundAttention(const PreparedStep& step, const BindContext& context, const Shape& output)
      : q_(step.input(0, context)),
        k_(step, 1, context),
        v_(step, 2, context),
        mask_(step.input(3, context)),
        padding_(step, context),
        tiles_(query_tile_kernels(step.isa)),
        heads_(output[1]),
        all_heads_(output[0] * output[1]),
        group_(std::gcd(heads_ / k_.sizes[1], heads_ / v_.sizes[1])),
        queries_(output[2]),
        keys_(v_.sizes[2]),
        depth_(q_.sizes[3]),
        value_panels_(ceil_div(output[3], kBlock)),
        result_rows_(round_up(output[3], kQueryTileRows)),
        block_keys_(round_up(std::min(keys_, kBlockKeys), kWidestQueryTile)),
        epilogue_(*step.schedule, context.symbols, {queries_, value_panels_, false}, false),
        zero_rows_(step.node().attributes) {
    const Attributes& attributes = step.node().attributes;
    scales_.fill(static_cast<float>(attributes.real("scale")));
    mask_selects_ = attributes.integer("mask_selects") != 0;
    first_visible_ = keys_seen_first(attributes, queries_, keys_);
    mask_.raise_rank(4);

    flops = checked_mul(checked_mul(2 * all_heads_ * queries_, keys_), depth_ + output[3]);
    // Whole tiles, so that the keys a tile skips do not depend on the thread count.
    query_blocks_ = Cut::at_most(queries_, kMaxQueries, tiles_.width);
    // Each block copies the keys anew, so half the usual tasks must do.
    query_blocks_.blocks = std::clamp(ceil_div(balancing_tasks(context.threads), 2 * all_heads_),
                                      query_blocks_.blocks, query_blocks_.units);
    block_queries_ = query_blocks_.longest();
    block_lanes_ = round_up(round_up(block_queries_, tiles_.width), kBlock);
    cut_heads(context.threads);
    shared_floats_ = block_keys_ * (copied_stride(k_) + copied_stride(v_) + 2 * tiles_.width + 2);
    softmax_bytes_ = byte_size(DType::kF32, (2 + depth_ + result_rows_) * block_lanes_);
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
  // What the heads that go together share, for one block of keys.
  struct KeyBlock {
    int64_t first;
    int64_t count;
    RowsByKey keys;
    RowsByKey values;
    float* weights;
    float* turned_mask;
  };

  // One head's operands and memory.
  struct Work {
    const float* mask;
    float* queries;  // Tile after tile, as are the results.
    float* results;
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

  // Makes `rows` of a matrix the lanes of a tile. The lanes beyond them are 0.
  void turn_to_lanes(const float* matrix, const BoundInput& input, int64_t rows, int64_t columns,
                     float* tile) const {
    if (rows < tiles_.width) std::fill_n(tile, columns * tiles_.width, 0.0F);
    copy_tile(sizeof(float), rows, columns,
              {reinterpret_cast<const std::byte*>(matrix), input.strides[2], input.strides[3]},
              {reinterpret_cast<std::byte*>(tile), 1, tiles_.width});
  }

  const float* matrix(const BoundInput& input, int64_t index, std::byte* const* buffers) const {
    if (input.buffer == kNoValue) return nullptr;
    return input.data(buffers) + index / heads_ * input.strides[0] +
           index % heads_ / (heads_ / input.sizes[1]) * input.strides[1];
  }

  // `slot` is the head's place among those that go together.
  Work start_head(int64_t head, int64_t slot, Range queries, std::byte* const* buffers,
                  std::byte* scratch) const {
    std::byte* own = scratch + shared_floats_ * sizeof(float) + slot * head_bytes_;
    Work work{matrix(mask_, head, buffers), reinterpret_cast<float*>(own)};
    work.results = work.queries + block_lanes_ * depth_;
    work.maxima = work.results + block_lanes_ * result_rows_;
    work.sums = work.maxima + block_lanes_;
    for (int64_t row = 0; row < queries.size(); row += tiles_.width) {
      float* tile = work.queries + row * depth_;
      const int64_t rows = std::min(tiles_.width, queries.size() - row);
      turn_to_lanes(matrix(q_, head, buffers) + (queries.begin + row) * q_.strides[2], q_, rows, depth_,
                    tile);
      tiles_.scale(tile, depth_, rows, scales_.data());
    }
    work.epilogue_scratch = own + softmax_bytes_;
    work.region = {head, queries.begin, queries.size(), 0, value_panels_};
    work.result = epilogue_.output(work.region, buffers, work.epilogue_scratch).target;

    const int64_t padding = padding_.of(head / heads_, buffers);
    work.key_count = keys_ - padding;
    work.first_visible = first_visible_ - padding;
    if (work.mask != nullptr) work.mask += padding * mask_.strides[3];
    return work;
  }

  // Narrow rows are widened. Floats that lie far apart may share a few cache sets, so they are copied if
  // several tiles read them. The copy of any scales follows that of the rows.
  RowsByKey rows_of(const StoredEntries& input, int64_t index, Range keys, bool is_reread,
                    std::byte* const* buffers, float* copy) const {
    const int64_t item = index / heads_;
    const int64_t head = index % heads_ / (heads_ / input.sizes[1]);
    const KeyRows rows = input.rows(buffers, item, head, keys);
    const int64_t stride = copied_stride(input);
    const float* scales = input.copy_scales(buffers, item, head, keys, copy + block_keys_ * stride);
    if (input.dtype == DType::kF32) {
      if (input.strides[3] == 1 && !is_reread)
        return {reinterpret_cast<const float*>(rows.data), input.strides[2], rows.width, scales};
      copy_tile(sizeof(float), rows.count, rows.width, {rows.data, input.strides[2], input.strides[3]},
                {reinterpret_cast<std::byte*>(copy), stride, 1});
    } else if (input.strides[3] == 1 && rows.width % kBlock == 0) {
      input.kernels.widen(rows, copy, stride);
    } else {
      // They are made dense, and whole, at the far end of their copy, so that widening overtakes none.
      const int64_t skipped = stride * (int64_t{sizeof(float)} - input.element_bytes);
      const int64_t row_bytes = stride * int64_t{sizeof(float)};
      std::byte* dense = reinterpret_cast<std::byte*>(copy) + skipped;
      copy_tile(input.element_bytes, rows.count, rows.width, {rows.data, input.strides[2], input.strides[3]},
                {dense, row_bytes / input.element_bytes, 1});
      input.kernels.widen({dense, row_bytes, rows.count, round_up(rows.width, kBlock)}, copy, stride);
    }
    return {copy, stride, rows.width, scales};
  }

  KeyBlock start_block(int64_t head, Range range, int64_t queries, std::byte* const* buffers,
                       std::byte* scratch) const {
    auto* keys = reinterpret_cast<float*>(scratch);
    float* values = keys + block_keys_ * (copied_stride(k_) + 1);
    float* weights = values + block_keys_ * (copied_stride(v_) + 1);
    // A tile reads each row of values once for each of its register tiles.
    return {range.begin,
            range.size(),
            rows_of(k_, head, range, queries > tiles_.width, buffers, keys),
            rows_of(v_, head, range, true, buffers, values),
            weights,
            weights + block_keys_ * tiles_.width};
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
    for (int64_t key = 0; key == 0 || key < end; key += kBlockKeys) {
      const KeyBlock block = start_block(heads.begin, {key, std::min(key + kBlockKeys, first.key_count)},
                                         heads.size() * rows, buffers, scratch);
      for (const Work& work : works) {
        for (int64_t row = 0; row < rows; row += tiles_.width)
          add_keys(work, block, queries.begin + row, row, std::min(tiles_.width, rows - row));
      }
    }
    for (const Work& work : works) {
      for (int64_t row = 0; row < rows; row += tiles_.width)
        finish_tile(work, queries.begin + row, row, std::min(tiles_.width, rows - row));
      epilogue_.finish(work.region, buffers, work.epilogue_scratch);
    }
  }

  void finish_tile(const Work& work, int64_t query, int64_t row, int64_t rows) const {
    float* results = work.results + row * result_rows_;
    std::array<float, kWidestQueryTile> factors{};
    for (int64_t lane = 0; lane < rows; ++lane) factors[lane] = 1 / work.sums[row + lane];
    tiles_.scale(results, v_.sizes[3], rows, factors.data());
    copy_tile(sizeof(float), rows, v_.sizes[3],
              {reinterpret_cast<const std::byte*>(results), 1, tiles_.width},
              {reinterpret_cast<std::byte*>(work.result.at(row, 0).data), work.result.row_stride, 1});
    for (int64_t lane = 0; lane < rows; ++lane) {
      const float* mask = work.mask == nullptr ? nullptr : work.mask + (query + lane) * mask_.strides[2];
      if (zero_rows_.include(work.sums[row + lane], mask, mask_.strides[3],
                             std::min(work.key_count, work.first_visible + query + lane)))
        std::fill_n(work.result.at(row + lane, 0).data, v_.sizes[3], 0.0F);
    }
  }

  // `row` is the place of `query` in the task's block.
  void add_keys(const Work& work, const KeyBlock& block, int64_t query, int64_t row, int64_t rows) const {
    const bool is_first = block.first == 0;
    const int64_t visible = work.first_visible + query - block.first;
    const int64_t count = std::clamp<int64_t>(visible + rows - 1, is_first ? 1 : 0, block.count);
    if (count == 0) return;
    const float* mask = work.mask == nullptr
                            ? nullptr
                            : work.mask + query * mask_.strides[2] + block.first * mask_.strides[3];
    if (!is_first && mask != nullptr && mask_selects_ &&
        hides_all(mask, rows, mask_.strides[2], count, mask_.strides[3]))
      return;
    const bool is_per_query = mask != nullptr && mask_.strides[2] != 0;
    if (is_per_query) turn_to_lanes(mask, mask_, rows, count, block.turned_mask);

    tiles_.add_keys({.queries = work.queries + row * depth_,
                     .count = rows,
                     .keys = block.keys,
                     .values = block.values,
                     .key_count = count,
                     .visible = visible,
                     .mask = is_per_query ? block.turned_mask : mask,
                     .mask_is_per_query = is_per_query,
                     .mask_stride = mask_.strides[3],
                     .mask_selects = mask_selects_,
                     .weights = block.weights,
                     .is_first = is_first,
                     .maxima = work.maxima + row,
                     .sums = work.sums + row,
                     .results = work.results + row * result_rows_});
  }

  BoundInput q_;
  StoredEntries k_;
  StoredEntries v_;
  BoundInput mask_;
  KeyPadding padding_;
  QueryTileKernels tiles_;
  int64_t heads_;
  int64_t all_heads_;
  int64_t group_;  // So many consecutive heads have the same keys and values.
  int64_t queries_;
  int64_t keys_;
  int64_t depth_;
  int64_t value_panels_;
  int64_t result_rows_;  // Of a tile.
  int64_t block_keys_;   // That the scratch has room for.
  Epilogue epilogue_;
  ZeroRows zero_rows_;
  std::array<float, kWidestQueryTile> scales_{};
  bool mask_selects_;
  int64_t first_visible_;  // The keys that query 0 sees; each later one sees one more.
  Cut query_blocks_{};
  int64_t block_queries_;
  int64_t block_lanes_;  // Those queries in whole tiles.
  Cut head_blocks_{};
  int64_t heads_at_once_ = 1;
  int64_t shared_floats_;  // At the start of the scratch. Each head's own memory follows.
  int64_t softmax_bytes_;
  int64_t head_bytes_;
};

// Its rule gives all its floats one dtype, but a plan may narrow the keys and values.
bool takes_attention(const Graph& graph, const Node& node) {
  const DType stored = graph.dtype(node.inputs[1]);
  return graph.dtype(node.outputs[0]) == DType::kF32 && graph.dtype(node.inputs[2]) == stored &&
         (stored == DType::kF32 || stored == DType::kF16 || stored == DType::kI8);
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
