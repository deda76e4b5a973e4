// Dot products of bytes on Highway vectors, which Highway 1.0.3 lacks. Each 32-bit lane of an operand holds
// four bytes. VNNI and sdot are inline assembly, so that they need no target of their own.
//
// Like the kernels that include it, it is compiled once for each target, so it has no include guard.
#include <hwy/highway.h>

#include <cstring>

#include "backends/cpu/gemm/simd/dot_form.h"

HWY_BEFORE_NAMESPACE();
namespace npurt::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using IntTag = hn::ScalableTag<int32_t>;
using Ints = hn::Vec<IntTag>;
using ShortTag = hn::ScalableTag<int16_t>;
using Shorts = hn::Vec<ShortTag>;

// Whether a processor that runs this target may have DotForm::kInstruction.
constexpr bool kMayHaveInt8Dot = HWY_TARGET != HWY_SSSE3;

HWY_INLINE Ints load_bytes(const void* bytes) {
  return hn::BitCast(IntTag(), hn::LoadU(hn::ScalableTag<uint8_t>(), static_cast<const uint8_t*>(bytes)));
}

HWY_INLINE Ints repeat_four_bytes(const void* bytes) {
  int32_t four = 0;
  std::memcpy(&four, bytes, sizeof(four));
  return hn::Set(IntTag(), four);
}

// Unsigned bytes as the functions below take them: see kUnsignedShift.
HWY_INLINE Ints shift_unsigned(Ints bytes) {
  return kUnsignedShift == 0 ? bytes : hn::Xor(bytes, hn::Set(IntTag(), static_cast<int32_t>(0x80808080)));
}

#if HWY_ARCH_X86

#if HWY_TARGET == HWY_AVX3
#define NPURT_INTRINSIC(name) _mm512_##name
#elif HWY_TARGET == HWY_AVX2
#define NPURT_INTRINSIC(name) _mm256_##name
#else
#define NPURT_INTRINSIC(name) _mm_##name
#endif

// The sum of each two adjacent products, in 16 bits.
HWY_INLINE Shorts pair_products(Ints u, Ints s) { return {NPURT_INTRINSIC(maddubs_epi16)(u.raw, s.raw)}; }

HWY_INLINE void add_products(Ints& sums, Shorts a, Shorts b) {
  const Ints products{NPURT_INTRINSIC(madd_epi16)(a.raw, b.raw)};
  // GCC would otherwise regroup the additions of an unrolled loop, and move sums between registers. Without
  // the copy, it may keep an array of sums in memory.
  auto raw = sums.raw;
#if HWY_TARGET == HWY_SSSE3
  asm("paddd %1, %0" : "+x"(raw) : "x"(products.raw));
#else
  asm("vpaddd %1, %0, %0" : "+v"(raw) : "v"(products.raw));
#endif
  sums.raw = raw;
}

#undef NPURT_INTRINSIC

// Adds both halves of each lane to its sum.
HWY_INLINE void add_pairs(Ints& sums, Shorts pairs) { add_products(sums, pairs, hn::Set(ShortTag(), 1)); }

HWY_INLINE Shorts quad_products(Ints u0, Ints s0, Ints u1, Ints s1) {
  return hn::Add(pair_products(u0, s0), pair_products(u1, s1));
}

HWY_INLINE void add_widened_dots(Ints& sums, Ints u, Ints s) {
  const ShortTag d;
  const hn::RebindToUnsigned<ShortTag> du;
  const Shorts both = hn::BitCast(d, s);
  add_products(sums, hn::And(hn::BitCast(d, u), hn::Set(d, 255)), hn::ShiftRight<8>(hn::ShiftLeft<8>(both)));
  add_products(sums, hn::BitCast(d, hn::ShiftRight<8>(hn::BitCast(du, u))), hn::ShiftRight<8>(both));
}

HWY_INLINE void add_instruction_dots(Ints& sums, Ints u, Ints s) {
#if HWY_TARGET == HWY_AVX3
  asm("vpdpbusd %2, %1, %0" : "+v"(sums.raw) : "v"(u.raw), "v"(s.raw));
#elif HWY_TARGET == HWY_AVX2
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums.raw) : "x"(u.raw), "x"(s.raw));
#else
  add_widened_dots(sums, u, s);
#endif
}

#else

HWY_INLINE int8x16_t as_bytes(Ints v) { return vreinterpretq_s8_s32(v.raw); }

HWY_INLINE int16x8_t low_products(Ints u, Ints s) {
  return vmull_s8(vget_low_s8(as_bytes(u)), vget_low_s8(as_bytes(s)));
}

HWY_INLINE int16x8_t high_products(Ints u, Ints s) { return vmull_high_s8(as_bytes(u), as_bytes(s)); }

HWY_INLINE Shorts pair_products(Ints u, Ints s) {
  return Shorts(vpaddq_s16(low_products(u, s), high_products(u, s)));
}

HWY_INLINE void add_products(Ints& sums, Shorts a, Shorts b) {
  const int32x4_t low = vmull_s16(vget_low_s16(a.raw), vget_low_s16(b.raw));
  sums.raw = vaddq_s32(sums.raw, vpaddq_s32(low, vmull_high_s16(a.raw, b.raw)));
}

HWY_INLINE void add_pairs(Ints& sums, Shorts pairs) { sums.raw = vpadalq_s16(sums.raw, pairs.raw); }

HWY_INLINE Shorts quad_products(Ints u0, Ints s0, Ints u1, Ints s1) {
  return Shorts(
      vpaddq_s16(vmlal_s8(low_products(u0, s0), vget_low_s8(as_bytes(u1)), vget_low_s8(as_bytes(s1))),
                 vmlal_high_s8(high_products(u0, s0), as_bytes(u1), as_bytes(s1))));
}

HWY_INLINE void add_widened_dots(Ints& sums, Ints u, Ints s) {
  sums = hn::Add(sums, Ints(vpaddq_s32(vpaddlq_s16(low_products(u, s)), vpaddlq_s16(high_products(u, s)))));
}

HWY_INLINE void add_instruction_dots(Ints& sums, Ints u, Ints s) {
  asm(".arch armv8.4-a+crypto\n\tsdot %0.4s, %1.16b, %2.16b" : "+w"(sums.raw) : "w"(u.raw), "w"(s.raw));
}

#endif

// sums[i] += the sum over j below 4 of u[4 i + j] s[4 i + j]
template <DotForm kForm>
HWY_INLINE void add_dots(Ints& sums, Ints u, Ints s) {
  if constexpr (kForm == DotForm::kInstruction) {
    add_instruction_dots(sums, u, s);
  } else if constexpr (kForm == DotForm::kWidened) {
    add_widened_dots(sums, u, s);
  } else if constexpr (is_swapped(kForm)) {
    add_pairs(sums, pair_products(s, u));
  } else {
    add_pairs(sums, pair_products(u, s));
  }
}

// Two steps at once.
template <DotForm kForm>
HWY_INLINE void add_dots(Ints& sums, Ints u0, Ints s0, Ints u1, Ints s1) {
  if constexpr (kForm == DotForm::kQuads) {
    add_pairs(sums, quad_products(u0, s0, u1, s1));
  } else {
    add_dots<kForm>(sums, u0, s0);
    add_dots<kForm>(sums, u1, s1);
  }
}

}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
