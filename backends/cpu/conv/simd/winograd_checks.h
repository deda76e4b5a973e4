// Finds the outputs for which Winograd's algorithm is not accurate enough.
//
// Its rounding error follows the largest terms of a 6x6 tile, where a direct sum's follows those of a 3x3
// window. The two are alike if the window has several inputs of nearly the tile's magnitude, and if the
// filter gives weight to almost any few inputs. These functions check one condition each.
#pragma once

#include <cstdint>

#include "backends/cpu/conv/simd/axis_transforms.h"
#include "base/isa.h"

namespace npurt::cpu {

// Of a kernel, and of the inputs along a tile of one axis.
inline constexpr int64_t kMostWinogradTaps = 64;

// One row of tiles in a blocked image. `top` and `left` are negative in the padding.
struct TileRow {
  const float* image;
  int64_t block_stride;
  int64_t channels;
  int64_t height;
  int64_t width;
  int64_t top;
  int64_t left;
  int64_t tiles;
  int64_t stride = 1;
};

struct WinogradChecks {
  // Reads weights [panel][channel][tap][16]. It gives each input channel's usual weight, relative to the
  // largest channel's, and for each panel whether all its filters are ordinary: finite, dense, of one order
  // of magnitude on that scale, and not whole numbers. `work` has room for 16 floats for each channel.
  void (*analyze_filters)(const float* weights, int64_t filters, int64_t channels, int64_t taps, float* work,
                          float* channel_scales, uint8_t* is_ordinary);

  // For each tile, sets bit 4y + x where the window of that output is faint beside the tile.
  // `channel_scales` is padded with zeros to whole blocks.
  void (*find_faint_windows)(const TileRow& row, const float* channel_scales, uint16_t* faint);

  // Likewise a bit for each of the outputs of a tile along one axis, on which the kernel has so many taps.
  uint8_t (*find_faint_outputs)(const AxisImage& image, const AxisTile& tile, int64_t taps, int64_t outputs,
                                const float* channel_scales);
};

WinogradChecks winograd_checks(Isa isa);

}  // namespace npurt::cpu
