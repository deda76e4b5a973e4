// The DVM's reductions over one tile of floats. The order of a sum depends on the tile's sizes alone.
#pragma once

#include "backends/cpu/vm/simd/maps.h"

namespace npurt::cpu {

// With `resume`, `out` holds the result of the tiles before.
using ReduceFunction = void (*)(const TileOperand& in, int64_t outer, int64_t inner, float* out, bool resume);

struct ReduceFunctions {
  ReduceFunction over_inner = nullptr;  // Gives `outer` results.
  ReduceFunction over_outer = nullptr;  // Gives `inner` results.
};

// A mean takes those of a sum.
// A sum or a mean may be `of_squares`.
ReduceFunctions reduce_functions(dvm::Opcode opcode, bool of_squares, Isa isa);

}  // namespace npurt::cpu
