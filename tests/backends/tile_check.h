// Drives the DVM's elementwise functions: awkward numbers to give them, and tiles of every awkward form.
#pragma once

#include <functional>
#include <vector>

#include "backends/cpu/vm/simd/maps.h"
#include "formats/tensor.h"

namespace npurt {

// NaN, infinities, zeros, denormals, the ends of ranges and rounding ties, each with its neighbours.
std::vector<double> special_floats();
// Seeded: any bit pattern, and numbers of the sizes that networks hold.
std::vector<double> swept_floats(int count);
// The ends of every integer type with their neighbours, and a seeded sweep of all magnitudes.
std::vector<int64_t> awkward_ints();

// A cast, a map or a chain.
using TileFunction = std::function<void(const cpu::MapArgs&)>;
TileFunction tile_function(dvm::Opcode opcode, Isa isa);

// On operands that are one row each.
Tensor apply_to_row(const TileFunction& function, const std::vector<Tensor>& operands, DType result);

// Checks that tiles cut from the operands get the same results as the whole row does, at lengths off the
// vector width and with every mix of broadcast operands, and that nothing outside the tile is written.
void check_tiles(const TileFunction& function, const std::vector<Tensor>& operands, DType result);

}  // namespace npurt
