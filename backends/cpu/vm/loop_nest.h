// A program's iteration space on concrete sizes, with as few axes as its addresses allow.
#pragma once

#include <span>
#include <vector>

#include "backends/cpu/walk.h"
#include "fusion/dvm/bytecode.h"

namespace npurt::cpu {

struct LoopNest {
  struct Address {
    ValueId buffer = kNoValue;
    int64_t offset = 0;
    Walk rows;               // Over all rows.
    int64_t row_stride = 0;  // Along the innermost row axis.
    Walk columns;
    bool is_large = false;  // Too large to be sure to be in this core's cache.
    Walk repeats;           // For a store: not 0 at the rows that only repeat earlier ones.
  };

  // A tile never crosses the end of the innermost row axis.
  int64_t rows = 1;
  int64_t inner_rows = 1;
  Shape columns;  // For each space.
  Shape scales;   // Where reductions nest, each space's columns to one of the space it is chunked by.
  std::vector<Address> addresses;  // For each op that has one; see address_of.
  std::vector<int> address_of;     // By op.
  bool prefers_square_tiles = false;
  // Whether it moves so much that its results would leave the last-level cache before anything read them.
  bool overflows_cache = false;

  int64_t scale(int space) const { return scales.empty() ? 1 : scales[space]; }
};

struct Schedule;

// An epilogue keeps the order of its rows. Otherwise they are ordered to suit memory, and in a kernel without
// columns the innermost row axis becomes the columns of the row space.
LoopNest make_loop_nest(const Schedule& schedule, std::span<const int64_t> symbols, bool is_epilogue);

}  // namespace npurt::cpu
