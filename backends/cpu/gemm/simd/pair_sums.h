// Sums of 16 bits, two to a lane, as the products on weights of few bits keep them.
//
// Like the kernels that include it, it is compiled once for each target, so it has no include guard. It
// follows int8_dots.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace npurt::cpu::HWY_NAMESPACE {

// In an unrolled loop, GCC would otherwise move sums between registers.
HWY_INLINE void add_halves(Ints& sums, Shorts terms) {
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  auto raw = sums.raw;
  asm("vpaddw %1, %0, %0" : "+v"(raw) : "v"(terms.raw));
  sums.raw = raw;
#else
  sums = hn::BitCast(IntTag(), hn::Add(hn::BitCast(ShortTag(), sums), terms));
#endif
}

HWY_INLINE Ints sum_of_pairs(Shorts pairs) {
  Ints others = hn::Zero(IntTag());
  const Ints sums =
      hn::ReorderWidenMulAccumulate(IntTag(), pairs, hn::Set(ShortTag(), 1), hn::Zero(IntTag()), others);
  return hn::RearrangeToOddPlusEven(sums, others);
}

}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
