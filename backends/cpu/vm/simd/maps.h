// The DVM's instructions that run over a whole tile at a time: casts, integer arithmetic, and functions that
// are computed in double.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "base/isa.h"
#include "fusion/dvm/bytecode.h"

namespace npurt::cpu {

// Element (o, i) is data[o * stride + i * step]. The step is 0 or 1.
struct TileOperand {
  const std::byte* data = nullptr;
  int64_t stride = 0;
  int64_t step = 0;
};

// The result has a step of 1 and overlaps no operand. A sole operand has a step of 1 too.
struct MapArgs {
  std::array<TileOperand, 3> in;
  std::byte* out;
  int64_t out_stride;
  int64_t outer;
  int64_t inner;
  DType from;  // Of a cast.
  DType to;
};

using MapFunction = void (*)(const MapArgs&);

// For kSin, kCos and kPow, on f32. Null for the others.
MapFunction map_function(dvm::Opcode opcode, Isa isa);

// On integers of 8 to 64 bits. Comparisons give bools of one byte, and a select takes one. There is no
// kGreater or kGreaterEqual: swap the operands.
MapFunction integer_map(dvm::Opcode opcode, DType dtype, Isa isa);

// min(max(first, second), third)
MapFunction integer_clamp(DType dtype, Isa isa);

// From those integers to any of them, bool or f32, and from f32 to them.
MapFunction integer_cast(DType from, DType to, Isa isa);

// Between any two dtypes as they lie in memory.
MapFunction cast_function(DType from, DType to, Isa isa);

}  // namespace npurt::cpu
