// The ways to multiply unsigned by signed bytes and sum the products. The quick ones pass through 16 bits, so
// they are exact only for some operands.
#pragma once

#include <cstdint>

#include "base/isa.h"

namespace npurt::cpu {

// From the quickest. With any unsigned bytes, a 16-bit sum is exact if its positive signed bytes add up to
// 128 at most and its negative ones to -128 at least.
enum class DotForm : uint8_t {
  kInstruction,  // VNNI or sdot, where has_byte_dot(). Always exact.
  kQuads,        // A 16-bit sum takes two adjacent bytes from each of two steps.
  kPairs,        // A 16-bit sum takes two adjacent bytes, which suits any 7-bit weights.
  kWidened,      // Always exact.
};

// At the full width of the vectors.
constexpr bool has_byte_dot(Isa isa) {
  if (has_features(isa, Isa::kAvx512)) return has_features(isa, Isa::kAvx512Vnni);
  return has_features(isa, Isa::kAvxVnni) || has_features(isa, Isa::kNeonDot);
}

// Arm multiplies signed by signed, so there the unsigned operand is given less 128, that is with its top bit
// flipped, and the sums lack 128 times the signed bytes. An unsigned operand below 128 needs no flip.
#if defined(__x86_64__)
inline constexpr int kUnsignedShift = 0;
#else
inline constexpr int kUnsignedShift = 128;
#endif

}  // namespace npurt::cpu
