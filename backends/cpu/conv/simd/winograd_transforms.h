// The transforms of Winograd's F(4x4, 3x3), on 16 channels at a time. A 6x6 tile of input and a 3x3 kernel
// each become 36 points, whose products make 4x4 outputs: a quarter of the multiplications.
//
// The points are 0, +-sqrt(1/2), +-sqrt(2) and infinity, which lose less accuracy than +-1 and +-2.
//
// At stride 2 the tile is 9x9. Along an axis its even pixels meet the outer taps, which needs no point at
// infinity, and its odd ones the middle tap, which needs none at 0 either. Those 5 + 4 points add into the
// same sums: 81 multiplications in place of 144.
#pragma once

#include <cstdint>

#include "backends/cpu/gemm/simd/panel_kernels.h"

namespace npurt::cpu {

inline constexpr int64_t kWinogradInputSide = 6;
inline constexpr int64_t kWinogradOutputSide = 4;
inline constexpr int64_t kWinogradPoints = kWinogradInputSide * kWinogradInputSide;

// A tile has as many points as pixels.
constexpr int64_t winograd_input_side(int64_t stride) { return (kWinogradOutputSide - 1) * stride + 3; }

struct WinogradTransforms {
  // From a tile's pixels, whose rows are `row_stride` apart, to points[point * point_stride].
  void (*input)(const float* pixels, int64_t row_stride, float* points, int64_t point_stride);

  // From kernels [channel][3][3][16] to one row of their points, as [6][point_stride / 16][16]. At stride
  // 2 it gives half rows: `row` counts them, and they have the 5 even points and the 4 odd ones in turn.
  void (*weights)(const float* kernels, int64_t channels, int row, float* points, int64_t point_stride);

  // To the first `rows` x `columns` outputs of a tile, where out's rows are the pixels of an image `width`
  // wide. Returns whether all the sums were finite.
  bool (*output)(const float* points, int64_t point_stride, const float* bias, const PanelOutput& out,
                 int64_t width, int64_t rows, int64_t columns);

  // Replaces one of those outputs, for which `sums` were found in another way.
  void (*replace)(const float* sums, const float* bias, const PanelOutput& out, int64_t pixel);
};

WinogradTransforms winograd_transforms(int64_t stride, Isa isa);

}  // namespace npurt::cpu
