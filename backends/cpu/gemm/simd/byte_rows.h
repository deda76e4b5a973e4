// Vectors of bytes that hold one row of a panel in each 128 bits.
//
// Like the kernels that include it, it is compiled once for each target, so it has no include guard.
#include <hwy/highway.h>

#include <cstddef>
#include <cstdint>

HWY_BEFORE_NAMESPACE();
namespace npurt::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class D>
HWY_INLINE hn::Vec<D> load_rows(D d, const std::byte* first, int64_t stride) {
  if constexpr (constexpr int64_t kRows = hn::MaxLanes(D()) / 16; kRows > 1) {
    const hn::Half<D> half;
    if (stride != 16)
      return hn::Combine(d, load_rows(half, first + kRows / 2 * stride, stride),
                         load_rows(half, first, stride));
  }
  return hn::LoadU(d, reinterpret_cast<const hn::TFromD<D>*>(first));
}

template <class V>
HWY_INLINE void store_rows(V bytes, std::byte* first, int64_t stride) {
  using D = hn::DFromV<V>;
  if constexpr (constexpr int64_t kRows = hn::MaxLanes(D()) / 16; kRows > 1) {
    if (stride != 16) {
      store_rows(hn::LowerHalf(hn::Half<D>(), bytes), first, stride);
      return store_rows(hn::UpperHalf(hn::Half<D>(), bytes), first + kRows / 2 * stride, stride);
    }
  }
  hn::StoreU(bytes, D(), reinterpret_cast<hn::TFromD<D>*>(first));
}

// Rounds four vectors to even, adds `zero` and saturates to uint8. The floats are below 2^31. On x86, NaN
// gives 0.
template <class D, class Levels>
HWY_INLINE hn::Vec<hn::Repartition<uint8_t, D>> round_to_bytes(D /*d*/, const hn::Vec<D>* x, Levels zero) {
  const hn::Repartition<uint8_t, D> d8;
#if HWY_ARCH_X86
#define NPURT_PACK(mm)                                                                                     \
  mm##_packus_epi16(                                                                                       \
      mm##_adds_epi16(mm##_packs_epi32(mm##_cvtps_epi32(x[0].raw), mm##_cvtps_epi32(x[1].raw)), zero.raw), \
      mm##_adds_epi16(mm##_packs_epi32(mm##_cvtps_epi32(x[2].raw), mm##_cvtps_epi32(x[3].raw)), zero.raw))
  // The packs work within each 128 bits, so wider vectors need their words put in order.
  const hn::RebindToSigned<D> d32;
  using Words = hn::Vec<decltype(d32)>;
  if constexpr (hn::MaxLanes(D()) == 4) {
    return hn::BitCast(d8, Words{NPURT_PACK(_mm)});
  } else if constexpr (hn::MaxLanes(D()) == 8) {
    static constexpr int32_t kOrder[] = {0, 4, 1, 5, 2, 6, 3, 7};
    return hn::BitCast(d8, hn::TableLookupLanes(Words{NPURT_PACK(_mm256)}, hn::SetTableIndices(d32, kOrder)));
  } else {
    static constexpr int32_t kOrder[] = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    return hn::BitCast(d8, hn::TableLookupLanes(Words{NPURT_PACK(_mm512)}, hn::SetTableIndices(d32, kOrder)));
  }
#undef NPURT_PACK
#else
  const hn::DFromV<Levels> d16;
  const hn::Half<decltype(d8)> half;
  const Levels low = hn::ReorderDemote2To(d16, hn::NearestInt(x[0]), hn::NearestInt(x[1]));
  const Levels high = hn::ReorderDemote2To(d16, hn::NearestInt(x[2]), hn::NearestInt(x[3]));
  return hn::Combine(d8, hn::DemoteTo(half, hn::SaturatedAdd(high, zero)),
                     hn::DemoteTo(half, hn::SaturatedAdd(low, zero)));
#endif
}

}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
