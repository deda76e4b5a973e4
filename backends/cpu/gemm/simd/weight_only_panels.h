// Products of rows with one panel of narrow weights: 16 columns, in the layouts of
// fusion/layout/weight_layouts.h. The weights are widened in registers. Each group of depths is summed on its
// own and then scaled.
#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/cpu/gemm/simd/panel_kernels.h"
#include "formats/dtype.h"

namespace npurt::cpu {

// The kernels read this many depths at a time, so every group but the last is a multiple of it.
inline constexpr int64_t kGroupStep = 8;

struct ScaledPanel {
  const std::byte* values;
  int64_t bytes;  // The next panel follows, and is prefetched.
  int64_t depth;
  int64_t group;              // The depths that share a scale.
  const float* scales;        // [group][16]
  const float* zero_points;   // [group][16], with PanelProduct::level_offset added.
  int64_t zero_point_stride;  // 16, or 0 where all groups have the same.
};

// Activations are floats, or int8 in blocks that each lie within one group of the panel.
struct ScaledRows {
  const std::byte* values;
  int64_t stride;  // In bytes. Rows of int8 are padded with zeros to a multiple of kGroupStep.
  int64_t count;
  int64_t block = 0;
  int64_t blocks = 0;
  const float* scales = nullptr;  // [row][block]
  const float* sums = nullptr;    // [row][block], of the int8 values.
};

struct PanelProduct {
  void (*run)(const ScaledRows&, const ScaledPanel&, const PanelOutput&) = nullptr;
  float level_offset = 0;  // What it adds to each weight in order to change its signedness.
};

// For float rows. Without `run` where there is no kernel for the dtype.
PanelProduct widening_product(DType weights, Isa isa);
// For int8 rows. Against 4-bit weights, each 8 depths of a row are in the order that split_parities() gives.
PanelProduct grouped_product(DType weights, Isa isa);

// Puts the even bytes of each 8 before the odd ones, in place. `count` is a multiple of 64.
using SplitParities = void (*)(uint8_t* bytes, int64_t count);
SplitParities split_parities(Isa isa);

// out[i] = from[i] + offset, for scales and zero points. `count` is a multiple of 16.
using WidenNumbers = void (*)(DType dtype, const std::byte* from, int64_t count, float offset, float* out);
WidenNumbers widen_numbers(Isa isa);

}  // namespace npurt::cpu
