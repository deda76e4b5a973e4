// A quicker int8 product than DotForm::kPairs, for the same weights. It sums a segment of several steps in 16
// bits, and widens only the total.
//
// Those sums wrap, so one is exact whenever its total fits, whatever happens on the way. By the
// Cauchy-Schwarz inequality it does where the norm of its activations, taken as int8, times that of its
// weights is at most 32767. The weights' norms are measured once, and the activations' as they are quantized.
// The few segments that fail the test are widened step by step, so the results are those of every other form.
//
// A segment has two 16-bit sums for each column: of the first two bytes of every step, and of the last two.
#pragma once

#include <cstdint>

#include "backends/cpu/gemm/simd/int8_panels.h"

namespace npurt::cpu {

// With 6, rotated activations fail the test so often that the gain is lost.
inline constexpr int64_t kSegmentSteps = 4;
// In one call of the product.
inline constexpr int64_t kMostSegments = 72;
// So many squares and limits may be read beyond the last. Their values do not matter.
inline constexpr int64_t kSegmentPadding = 16;

struct SegmentBounds {
  const uint16_t* squares;  // Of all of a. The row at word w begins at index w / kSegmentSteps.
  const uint16_t* limits;   // For the segments that are multiplied.
  int16_t* scratch;         // 32 for each of those.
};

struct SegmentKernels {
  // The larger squared norm of each segment's two halves, or 65535 if it is more. The bytes have the zero
  // point 128.
  void (*measure_row)(const uint8_t* row, int64_t segments, uint16_t* squares);
  // The largest of those squares that suits all the columns, for each segment of a panel.
  void (*measure_panel)(const int8_t* panel, int64_t segments, uint16_t* limits);
  // As RegisterTile::int8_product, for one panel that suits kPairs. The steps are consecutive words, and make
  // whole segments.
  void (*product)(const Int8ProductArgs&, const SegmentBounds&);
};

}  // namespace npurt::cpu
