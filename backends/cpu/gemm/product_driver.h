// Cuts a matrix product of any types into cache blocks, and shares those among threads. Its caller brings
// each block's operands to the micro-kernel.
//
// The threads decide only which rows and columns are computed together, never how the depth is summed.
#pragma once

#include <span>
#include <vector>

#include "backends/backend.h"
#include "backends/cpu/gemm/micro_kernels.h"
#include "backends/cpu/vm/epilogue.h"
#include "backends/cpu/work_sharing.h"

namespace npurt::cpu {

// For each item, c[rows, columns] = a[rows, depth] x b[depth, columns].
struct ProductSizes {
  int64_t items = 1;
  int64_t rows = 1;
  int64_t depth = 1;
  int64_t columns = 1;
  int64_t column_groups = 1;  // Each has an equal share of whole panels, and no block lies in two.
  bool items_share_b = true;
  bool is_ragged = false;    // For run_ragged(). There is one item then, which has the rows of all.
  bool is_repeated = false;  // For run_repeated().
  bool packs_rows = false;   // Anew for each block of columns.
};

class ProductDriver {
 public:
  using Body = FunctionRef<void(const Epilogue::Region&, std::byte* scratch)>;

  ProductDriver(const MicroKernel& kernel, const ProductSizes& sizes, int threads);

  const RegisterTile& tile() const { return kernel_.tile; }
  int64_t flops() const { return flops_; }
  // No region is larger.
  int64_t block_rows() const { return block_rows_; }
  int64_t block_panels() const { return panels_.longest(); }
  // Of an item.
  int64_t row_blocks() const { return rows_.blocks; }
  // How much of the depth to sum at a time, where so many rows meet the same b.
  int64_t block_depth(int64_t rows) const;

  // Calls `body` for regions that cover the result once.
  void run(const RunContext& context, Body body) const;
  // Likewise where item i has the rows from ends[i - 1] up to ends[i], which regions count from the first
  // item's. `block_ends` is room for as many numbers.
  void run_ragged(std::span<const int64_t> ends, std::span<int64_t> block_ends, const RunContext& context,
                  Body body) const;
  // As run(), for one of many passes over the same b. Each thread keeps its regions, and takes them forwards
  // and backwards in turn, so that a pass starts on the part of b that is still in its cache.
  void run_repeated(int64_t pass, const RunContext& context, Body body) const;

 private:
  ProductDriver(const MicroKernel& kernel, const ProductSizes& sizes, int threads, const CacheBlock& block);

  void cut_for_threads(int threads, int64_t wanted);
  // rows_at(i) gives the region of the i-th of all items' blocks of rows, without its panels.
  template <typename RowsAt>
  void share_blocks(int64_t row_blocks, const RowsAt& rows_at, const RunContext& context, Body body) const;

  MicroKernel kernel_;
  ProductSizes sizes_;
  int64_t flops_;
  Workload work_;
  Cut rows_;
  Cut panels_;  // Of one group of columns.
  int64_t block_rows_;
  bool columns_outside_;
  // Of a repeated product: all its regions, and each thread's.
  std::vector<Epilogue::Region> regions_;
  Cut shares_{};
};

}  // namespace npurt::cpu
