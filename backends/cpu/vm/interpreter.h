// Runs a schedule on one tile: a few rows by a chunk of columns, small enough to stay in the cache.
//
// A value is a pointer and two strides, so most loads and broadcasts copy nothing, and a value that is the
// same along rows or columns is computed once for them.
#pragma once

#include <cstddef>

#include "backends/cpu/vm/loop_nest.h"
#include "backends/cpu/vm/schedule.h"

namespace npurt::cpu {

struct TileShape {
  int64_t rows = 1;
  int64_t columns = 1;
  bool rows_inside = false;  // Whether vectors run along the rows.
  int64_t totals = 0;        // The elements that each reduction has for the totals of blocks.
  // Where chunks do not end where blocks do, it also has so many in which to gather its rows' terms.
  int64_t gathered = 0;
};

struct Tile {
  int64_t first_row = 0;
  int64_t rows = 1;
  int64_t first_column = 0;
  int64_t columns = 0;  // Of the pass's space; 0 for all those of each op's.
  TileOperand result;   // For an epilogue.
};

// The elements of a tile for which the schedule's registers fit the first-level cache.
int64_t tile_capacity(const Schedule& schedule);

class Interpreter {
 public:
  static int64_t scratch_bytes(const Schedule& schedule, const TileShape& shape);

  Interpreter(const Schedule& schedule, const LoopNest& nest, const TileShape& shape,
              std::byte* const* buffers, std::byte* scratch, std::byte* spills = nullptr);

  // Has the next run prefetch what the pass will need for `next`.
  void look_ahead(const VmPass& pass, const Tile& next);
  void run(const VmPass& pass, const Tile& tile);

  // For threads that share a tile's rows. Each runs chunks on the row values of `owner`, and leaves what it
  // reduces there. The owner then finishes the pass.
  void run_part(const Interpreter& owner, const VmPass& pass, const Tile& tile);
  void finish_parts(const VmPass& pass, const Tile& tile);

 private:
  // Sizes in the order of memory.
  struct Extent {
    int64_t outer;
    int64_t inner;
  };
  struct Place {
    std::byte* data;
    int64_t outer;
    int64_t inner;
  };

  int64_t columns_of(int space) const;
  int64_t first_column_of(int op) const;
  Extent extent_of(int space) const;
  std::byte* register_of(const VmStep& step) const;
  Place place_of(int op, int64_t column) const;
  bool is_repeat(int store) const;
  Place destination(const VmStep& step, const Extent& extent) const;

  Extent varying_extent(int space, std::span<const TileOperand> operands) const;
  TileOperand define(const VmStep& step, const Extent& extent) const;
  static Extent flatten(const Extent& extent, std::span<TileOperand> operands);

  TileOperand load(const VmStep& step) const;
  TileOperand result(const VmStep& step) const;
  void store(int op) const;
  void copy_runs(int op, const Place& tile, bool is_store) const;
  void map(const VmStep& step) const;
  void chain(const VmChain& chain, int space);
  TileOperand reduce(const VmStep& step) const;
  std::byte* totals_of(const VmOp& op, std::byte* all) const;
  void add_chunk(const VmOp& op, const Terms& terms) const;
  TileOperand finish_chunks(const VmStep& step) const;
  TileOperand reduced(const VmStep& step) const;
  TileOperand broadcast(const VmStep& step) const;

  const Schedule& schedule_;
  const LoopNest& nest_;
  const TileShape& shape_;
  std::byte* const* buffers_;
  std::byte* spills_;
  TileOperand* values_;
  std::byte* row_registers_;
  std::byte* tile_registers_;
  int64_t row_register_bytes_;
  int64_t tile_register_bytes_;
  std::byte* totals_;
  std::byte* owner_totals_ = nullptr;  // While it runs a part.
  const Tile* tile_ = nullptr;         // During a call.
  Lookahead lookahead_;
};

}  // namespace npurt::cpu
