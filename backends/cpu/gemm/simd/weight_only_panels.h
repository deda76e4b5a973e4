// Products of rows with one panel of quantized weights: 16 columns, in the layouts of
// gemm/quantized_weights.h. For a few rows the weights are widened in registers, and for more they are
// unpacked once into the first-level cache. Either way each stretch of depths is summed on its own, in order,
// and then scaled, so a row's bits do not depend on how many there are.
#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/cpu/gemm/simd/panel_kernels.h"
#include "backends/cpu/gemm/simd/register_tile.h"

namespace npurt::cpu {

// The kernels read this many depths at a time, so every group but the last is a multiple of it.
inline constexpr int64_t kGroupStep = 8;

// A panel of blocks has only the first three.
struct QuantizedPanel {
  const std::byte* values;
  int64_t bytes;  // The next panel follows, and is prefetched.
  int64_t depth;
  int64_t group;              // The depths that share a scale.
  const float* scales;        // [group][16]
  const float* zero_points;   // [group][16], with RegisterTile::level_offset added.
  int64_t zero_point_stride;  // 16, or 0 where all groups have the same.
};

// Activations are floats, or int8 in blocks that each lie within one group of the panel. Rows that their tile
// has packed start with a tile, and have no scales and sums apart.
struct ActivationRows {
  const std::byte* values;
  int64_t stride;  // In bytes. Rows of int8 are padded with zeros to a multiple of kGroupStep.
  int64_t count;
  int64_t block = 0;
  int64_t blocks = 0;
  const float* scales = nullptr;  // [row][block]
  const float* sums = nullptr;    // [row][block], of the int8 values.
};

// out[i] = from[i] + offset, for scales and zero points. `count` is a multiple of 16.
using WidenNumbers = void (*)(DType dtype, const std::byte* from, int64_t count, float offset, float* out);
WidenNumbers widen_numbers(Isa isa);

}  // namespace npurt::cpu
