// Reduces whole rows: their blocks, then the blocks' totals in blocks, and so on. Blocks start at fixed
// positions, so the order of a sum follows from its terms' positions alone, and not from the row's length,
// the tiles or the threads.
#pragma once

#include "backends/cpu/vm/simd/reductions.h"

namespace npurt::cpu {

class RowReduction {
 public:
  RowReduction() = default;
  RowReduction(dvm::Opcode opcode, DType dtype, SumOf sum, Isa isa);

  // The elements of `totals` that each row needs.
  static int64_t totals_for(int64_t length);

  void reduce(const Terms& terms, std::byte* totals, std::byte* out) const;

  // For rows that come in chunks, in any order. A chunk begins at the term `first`, where a block does.
  void add_chunk(const Terms& terms, int64_t first, std::byte* totals) const;
  void finish(int64_t rows, int64_t length, std::byte* totals, std::byte* out) const;

 private:
  float divisor(int64_t length) const { return is_mean_ ? static_cast<float>(length) : 1; }

  BlockReduction of_terms_ = nullptr;
  BlockReduction of_totals_ = nullptr;
  int64_t element_bytes_ = 0;
  bool is_mean_ = false;
  bool totals_are_means_ = false;
};

}  // namespace npurt::cpu
