// The transforms of Winograd's F(6, 3), F(5, 4) and F(4, 5) along one axis, on 16 channels at a time. Eight
// inputs and a chunk of taps each become eight points, whose products make the outputs.
//
// The points are 0, infinity, +-1, +-2 and +-1/2, in this order.
#pragma once

#include <cstdint>
#include <span>

#include "base/isa.h"

namespace npurt::cpu {

inline constexpr int64_t kAxisPoints = 8;

// One item of a blocked image. A step leads to the next tap's input along the axis. The kernel has a line of
// taps for each of its positions on the other axes.
struct AxisImage {
  const float* data;
  int64_t block_stride;
  int64_t step_stride;
  int64_t channels;
  const int64_t* line_offsets;
};

struct AxisTile {
  int64_t offset;  // Of its first input, which may be in the padding.
  // A bit for each that lies in the image.
  uint64_t steps;
  uint64_t lines;
};

// Sixteen elements of the products' depth: a block of channels, in one chunk of one line of taps.
struct AxisTerm {
  int64_t block;
  int64_t line;
  int64_t first_tap;
  int64_t taps;      // The last chunk of a line may have fewer.
  int64_t channels;  // And so may the last block.
  int64_t weights;   // The offset of its first one in a panel.
};

struct AxisTransforms {
  // To points[point * point_stride + tile * 16].
  void (*input)(const AxisImage& image, const AxisTerm& term, std::span<const AxisTile> tiles, float* points,
                int64_t point_stride);

  // From a panel to the points 2 * pair and 2 * pair + 1, as [2][point_stride / 16][16].
  void (*weights)(const float* panel, const AxisTerm& term, int64_t channel_stride, int64_t tap_stride,
                  int pair, float* points, int64_t point_stride);

  // Turns the points of each tile into its outputs, in place. Where one is not finite, it sets all the bits
  // of that tile's `redo`.
  void (*output)(float* points, int64_t point_stride, int64_t tiles, uint8_t* redo);
};

// For chunks of 3 to 5 taps.
AxisTransforms axis_transforms(int64_t chunk, Isa isa);

}  // namespace npurt::cpu
