// Interpolates one row of an image whose pixels hold all their channels: first between source rows, and then
// along their sum.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/isa.h"
#include "formats/dtype.h"

namespace npurt::cpu {

// The map of the columns is [taps][padded_width], which is a multiple of 16.
struct PixelRow {
  const std::byte* image;
  int64_t channels;
  int64_t source_width;
  int64_t width;

  int64_t row_taps;
  const int64_t* row_sources;  // Of this row alone.
  const double* row_weights;

  int64_t column_taps;
  int64_t padded_width;
  const int64_t* column_sources;
  const double* column_weights;

  std::byte* scratch;  // For as many doubles as a source row has elements, and 16 more.
  std::byte* out;
};

using InterpolateRow = void (*)(const PixelRow& row);

// For float32, uint8 and int8. Bytes are summed in double and in the order of the op's reference, so that a
// result near a half rounds the same way.
InterpolateRow interpolate_row_function(DType dtype, Isa isa);

}  // namespace npurt::cpu
