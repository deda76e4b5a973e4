#include "backends/cpu/gemm/product_driver.h"

#include <algorithm>

#include "backends/cpu/row_shares.h"
#include "base/checked.h"
#include "fusion/layout/weight_layouts.h"

namespace npurt::cpu {
namespace {

// With as many tasks, it matters little whether the threads' number divides them.
constexpr int64_t kManyTasksPerThread = 16;
// Cutting columns costs least, until a block this tall is down to so few panels.
constexpr int64_t kTallRows = 96;
constexpr int64_t kFewPanels = 2;
// Where rows are packed, a block is best about this much taller than it is wide.
constexpr int64_t kRowsPerPanel = 8;
// The tile of a single row. Where b is in the cache, a narrower one would wait for its own sums.
constexpr int64_t kWidestTilePanels = 4;

// The arithmetic that would take as long as the product does. Reading b costs as much as a few rows, a panel
// as much however few its columns, and a result's way through the epilogue as much as some depth.
int64_t equivalent_flops(const ProductSizes& sizes) {
  constexpr int64_t kLeastRows = 4;
  constexpr int64_t kEpilogueDepth = 16;
  const int64_t rows = sizes.items * std::max(sizes.rows, kLeastRows);
  return checked_mul(checked_mul(2 * rows, sizes.depth + kEpilogueDepth), round_up(sizes.columns, kBlock));
}

// Columns are cut between whole tiles, unless that leaves threads without work.
int64_t panel_unit(const ProductSizes& sizes, const RegisterTile& tile, const CacheBlock& block,
                   int threads) {
  if (sizes.is_repeated) return kWidestTilePanels;
  const int64_t tasks = sizes.items * (sizes.rows / kFewRows) * ceil_div(sizes.columns, tile.panels * kBlock);
  return block.whole_tiles || threads == 1 || tasks >= int64_t{2} * threads ? tile.panels : 1;
}

}  // namespace

ProductDriver::ProductDriver(const MicroKernel& kernel, const ProductSizes& sizes, int threads)
    : ProductDriver(kernel, sizes, threads, kernel.block(sizes.rows, sizes.depth)) {}

ProductDriver::ProductDriver(const MicroKernel& kernel, const ProductSizes& sizes, int threads,
                             const CacheBlock& block)
    : kernel_(kernel),
      sizes_(sizes),
      flops_(checked_mul(checked_mul(2 * sizes.items * sizes.rows, sizes.depth), sizes.columns)),
      work_(sizes.is_repeated ? Workload::streamed(flops_)
                              : Workload{equivalent_flops(sizes) / block.task_flops}),
      rows_(Cut::at_most(sizes.rows, block.rows, block.row_unit)),
      panels_(Cut::at_most(ceil_div(sizes.columns, kBlock) / sizes.column_groups, block.panels,
                           panel_unit(sizes, kernel.tile, block, threads))),
      // Consecutive tasks share the larger operand's block.
      columns_outside_(!block.keeps_rows && !sizes.is_ragged && sizes.items_share_b &&
                       sizes.columns > sizes.items * sizes.rows) {
  const int64_t blocks_for_cache = rows_.blocks;
  // The threads meet after each pass of a repeated product, so it takes no more than it can keep busy.
  if (sizes.is_repeated) threads = static_cast<int>(std::clamp<int64_t>(work_.tasks, 1, threads));
  if (threads > 1 && !work_.is_serial() && !sizes.is_ragged && !sizes.is_repeated && sizes.items == 1 &&
      has_light_weights(sizes.depth, sizes.columns, sizes.rows, threads)) {
    rows_.blocks = std::min(round_up(rows_.blocks, threads), rows_.units);
    columns_outside_ = false;
  }
  if (threads > 1 && !work_.is_serial())
    cut_for_threads(threads, sizes.is_repeated ? threads : std::min(balancing_tasks(threads), work_.tasks));
  // A ragged item may fill a block, however the rows of all would have fallen.
  block_rows_ = sizes.is_ragged && rows_.blocks == blocks_for_cache ? std::min(sizes.rows, block.rows)
                                                                    : rows_.longest();
  if (!sizes.is_repeated) return;
  run({}, [&](const Epilogue::Region& region, std::byte* /*scratch*/) { regions_.push_back(region); });
  shares_ = Cut::into(std::ssize(regions_), threads);
}

void ProductDriver::cut_for_threads(int threads, int64_t wanted) {
  for (;;) {
    const int64_t tasks = sizes_.items * rows_.blocks * sizes_.column_groups * panels_.blocks;
    if (tasks >= kManyTasksPerThread * threads || (tasks >= wanted && tasks % threads == 0)) return;
    const int64_t height = rows_.length / rows_.blocks;
    const bool can_cut_rows = rows_.blocks < rows_.units && height > kFewRows;
    const int64_t width = panels_.length / panels_.blocks;
    const bool is_slender =
        sizes_.packs_rows ? height > kRowsPerPanel * width : height >= kTallRows && width <= kFewPanels;
    if (panels_.blocks < panels_.units && !(is_slender && can_cut_rows)) {
      ++panels_.blocks;
    } else if (can_cut_rows) {
      ++rows_.blocks;
    } else {
      return;
    }
  }
}

int64_t ProductDriver::block_depth(int64_t rows) const {
  const CacheBlock block = kernel_.block(rows, sizes_.depth);
  return round_up(Cut::at_most(sizes_.depth, block.depth).longest(), block.depth_unit);
}

template <typename RowsAt>
void ProductDriver::share_blocks(int64_t row_blocks, const RowsAt& rows_at, const RunContext& context,
                                 Body body) const {
  const int64_t column_blocks = sizes_.column_groups * panels_.blocks;
  share(context, row_blocks * column_blocks, work_, [&](int64_t task, std::byte* scratch) {
    Epilogue::Region region = rows_at(columns_outside_ ? task % row_blocks : task / column_blocks);
    const int64_t column_block = columns_outside_ ? task / row_blocks : task % column_blocks;
    const int64_t within_group = column_block % panels_.blocks;
    const int64_t first = panels_.first(within_group);
    region.first_panel = column_block / panels_.blocks * panels_.length + first;
    region.panels = panels_.first(within_group + 1) - first;
    body(region, scratch);
  });
}

void ProductDriver::run(const RunContext& context, Body body) const {
  const auto rows_at = [&](int64_t index) -> Epilogue::Region {
    const int64_t block = index % rows_.blocks;
    const int64_t first = rows_.first(block);
    return {index / rows_.blocks, first, rows_.first(block + 1) - first};
  };
  share_blocks(sizes_.items * rows_.blocks, rows_at, context, body);
}

void ProductDriver::run_ragged(std::span<const int64_t> ends, std::span<int64_t> block_ends,
                               const RunContext& context, Body body) const {
  const auto start = [&](int64_t item) { return item == 0 ? 0 : ends[item - 1]; };
  const auto cut = [&](int64_t item) {
    return Cut::at_most(ends[item] - start(item), block_rows_, rows_.unit);
  };
  int64_t blocks = 0;
  for (int64_t item = 0; item < std::ssize(ends); ++item) block_ends[item] = blocks += cut(item).blocks;
  const auto rows_at = [&](int64_t index) -> Epilogue::Region {
    const int64_t item = std::ranges::upper_bound(block_ends, index) - block_ends.begin();
    const Cut rows = cut(item);
    const int64_t block = index - (block_ends[item] - rows.blocks);
    return {item, start(item) + rows.first(block), rows.size(block)};
  };
  if (blocks > 0) share_blocks(blocks, rows_at, context, body);
}

void ProductDriver::run_repeated(int64_t pass, const RunContext& context, Body body) const {
  context.parallel(shares_.blocks, [&](int64_t task, std::byte* scratch) {
    const int64_t first = shares_.first(task);
    const int64_t last = shares_.first(task + 1) - 1;
    for (int64_t i = 0; i <= last - first; ++i) body(regions_[pass % 2 == 0 ? first + i : last - i], scratch);
  });
}

}  // namespace npurt::cpu
