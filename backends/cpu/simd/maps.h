// The DVM's elementwise instructions, each over one two-dimensional tile.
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

// The result has a step of 1 and overlaps no operand.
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

// Operands are f32, or else i32. A bool is an i32 that is 0 or 1.
MapFunction map_function(dvm::Opcode opcode, bool floats, Isa isa);

// Between any two dtypes as they lie in memory.
MapFunction cast_function(DType from, DType to, Isa isa);

}  // namespace npurt::cpu
