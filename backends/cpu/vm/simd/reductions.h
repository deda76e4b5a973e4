// The DVM's reductions of blocks of terms. Those of a whole row build on them; see row_reduction.h.
//
// Term i of a block is added to partial sum i mod the vector's lanes, and those sums are folded in halves.
// The order is the same however the terms lie in memory, and zeros behind the last term change nothing.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/isa.h"
#include "fusion/dvm/bytecode.h"

namespace npurt::cpu {

inline constexpr int64_t kBlockTerms = 128;

// Term i of row r is data[r * row_stride + i * step].
struct Terms {
  const std::byte* data;
  int64_t rows;
  int64_t row_stride;
  int64_t length;
  int64_t step;
};

// Writes the total of block b of row r to totals[b * rows + r]. A float sum is divided by `divisor`.
using BlockReduction = void (*)(const Terms& terms, std::byte* totals, float divisor);

enum class SumOf {
  kTerms,
  kSquares,
  kDifferences,  // From the block's first term. It gives the block's mean, which is exact for equal terms.
};

// For f32. A mean takes the function of a sum.
BlockReduction float_reduction(dvm::Opcode opcode, SumOf sum, Isa isa);

// Sums wrap.
BlockReduction integer_reduction(dvm::Opcode opcode, DType dtype, Isa isa);

}  // namespace npurt::cpu
