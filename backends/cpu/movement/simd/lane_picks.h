// Fills a block of 16 channels with lanes of other blocks.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "backends/cpu/gemm/simd/panel_kernels.h"

namespace npurt::cpu {

// What one vector of a source gives to one vector of the result.
struct LanePick {
  int64_t vector;  // Of the result's block.
  // For each of its lanes, one of the source's vector; negative where it takes none.
  std::array<int32_t, 16> lanes;
  bool keeps_lanes;  // Each that it takes stays in its place.
};

struct LanePickArgs {
  std::span<const LanePick> picks;  // In the order of their vectors. Lanes that none fills are zero.
  const float* const* sources;      // For each, its vector in the first pixel.
  int64_t pixels;
  PanelOutput out;
};

// For each byte of a block, one of a source's block; 0x80 where it takes none.
using BytePick = std::array<uint8_t, 16>;

struct LanePicker {
  int64_t lanes;  // Of a vector.
  void (*pick)(const LanePickArgs&);
  // Writes zero where it takes none, unless it `adds` to what earlier picks wrote.
  void (*pick_bytes)(const BytePick&, const uint8_t* source, int64_t pixels, bool adds, uint8_t* out);
};

LanePicker lane_picker(Isa isa);

}  // namespace npurt::cpu
