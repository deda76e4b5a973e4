// Products of float32 matrices whose factors are rounded to float16 or bfloat16. The sums are float32.
#pragma once

#include <cstdint>

namespace npurt::cpu {

// No block is deeper, and each begins at a multiple of the unit.
inline constexpr int64_t kHalfBlockDepth = 512;
inline constexpr int64_t kHalfDepthUnit = 64;

// A float16 tile adds so many products in float16, and then their sum to one in float32. Powers of two first
// bring each column of b, and each row of a block of a, below 2 to these exponents, so that no sum overflows.
inline constexpr int64_t kFloat16Terms = 64;
inline constexpr int kFloat16RowExponent = 5;
inline constexpr int kFloat16ColumnExponent = 4;
static_assert(kFloat16Terms << (kFloat16RowExponent + kFloat16ColumnExponent) <= 32768);

// The power of two that a number is divided by, to bring it below 2 to `exponent`. It is given as the bits of
// its magnitude. Neither the result nor its reciprocal is subnormal.
constexpr uint32_t divisor_bits(uint32_t magnitude, int exponent) {
  const int field = static_cast<int>(magnitude >> 23) + 1 - exponent;
  return static_cast<uint32_t>(field < 1 ? 1 : field) << 23;
}

// Panels [depth / packed_depths][16 columns][packed_depths], with zeros up to a depth that is a multiple
// of 32. A tile may read kReadAheadBytes past them.
struct HalfPanels {
  const uint16_t* data;
  int64_t panel_stride;
  const float* scales;  // Of float16: what each column was divided by.
};

}  // namespace npurt::cpu
