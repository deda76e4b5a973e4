// The floating-point types of 16 bits and fewer, to and from double.
#pragma once

#include <cstdint>

#include "formats/dtype.h"

namespace npurt {

double decode_small_float(DType dtype, uint32_t bits);

// Rounds once, to nearest even (float8_e8m0 has no even neighbour, and rounds ties up). `saturate`
// makes 8-bit types clamp where they would overflow; the 4-bit type always clamps.
uint32_t encode_small_float(DType dtype, double value, bool saturate);

}  // namespace npurt
