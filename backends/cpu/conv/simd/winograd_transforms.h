// The transforms of Winograd's F(4x4, 3x3), on 16 channels at a time. A 6x6 tile of input and a 3x3 kernel
// each become 36 points, whose products make 4x4 outputs: a quarter of the multiplications.
//
// The points are 0, +-sqrt(1/2), +-sqrt(2) and infinity, which lose less accuracy than +-1 and +-2.
#pragma once

#include <cstdint>

#include "backends/cpu/gemm/simd/panel_kernels.h"

namespace npurt::cpu {

inline constexpr int64_t kWinogradInputSide = 6;
inline constexpr int64_t kWinogradOutputSide = 4;
inline constexpr int64_t kWinogradPoints = kWinogradInputSide * kWinogradInputSide;

struct WinogradTransforms {
  // From 6x6 pixels, whose rows are `row_stride` apart, to points[point * point_stride].
  void (*input)(const float* pixels, int64_t row_stride, float* points, int64_t point_stride);

  // From kernels [channel][3][3][16] to one row of their points, as [6][point_stride / 16][16].
  void (*weights)(const float* kernels, int64_t channels, int row, float* points, int64_t point_stride);

  // To the first `rows` x `columns` outputs of a tile, where out's rows are the pixels of an image `width`
  // wide. Returns whether all the sums were finite.
  bool (*output)(const float* points, int64_t point_stride, const float* bias, const PanelOutput& out,
                 int64_t width, int64_t rows, int64_t columns);

  // Replaces one of those outputs, for which `sums` were found in another way.
  void (*replace)(const float* sums, const float* bias, const PanelOutput& out, int64_t pixel);
};

WinogradTransforms winograd_transforms(Isa isa);

}  // namespace npurt::cpu
