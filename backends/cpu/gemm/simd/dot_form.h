// The ways to multiply unsigned by signed bytes and sum the products. The quick ones pass through 16 bits, so
// they are exact only for some operands.
#pragma once

#include <cstdint>

namespace npurt::cpu {

// From the quickest. With any unsigned bytes, a 16-bit sum is exact if its positive signed bytes add up to
// 128 at most and its negative ones to -128 at least.
enum class DotForm : uint8_t {
  kInstruction,  // VNNI or sdot, where the tile has it. Always exact.
  kQuads,        // A 16-bit sum takes two adjacent bytes from each of two steps.
  kPairs,        // A 16-bit sum takes two adjacent bytes, which suits any 7-bit weights.
  kWidened,      // Always exact.
  // With the roles changed: the activations are signed, and the weights have 128 added. On x86 alone, for
  // gemm/outlier_split.h.
  kSwappedQuads,
  kSwappedPairs,
};

constexpr bool is_swapped(DotForm form) { return form >= DotForm::kSwappedQuads; }
constexpr bool takes_quads(DotForm form) { return form == DotForm::kQuads || form == DotForm::kSwappedQuads; }

// The cycles of a Zen 3 core with AVX2, for one step of one row and one panel. Other x86 cores and vectors
// have much the same ratios.
constexpr float form_cost(DotForm form) {
  return takes_quads(form) ? 1.7F : (form == DotForm::kWidened ? 3.1F : 2.1F);
}

// Arm multiplies signed by signed, so there the unsigned operand is given less 128, that is with its top bit
// flipped, and the sums lack 128 times the signed bytes. An unsigned operand below 128 needs no flip.
#if defined(__x86_64__)
inline constexpr int kUnsignedShift = 0;
#else
inline constexpr int kUnsignedShift = 128;
#endif

}  // namespace npurt::cpu
