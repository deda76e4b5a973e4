// Loads of narrow numbers that fill a vector of floats.
//
// Like the kernels that include it, it is compiled once for each target, so it has no include guard. It
// follows vector_math.h.
#include <hwy/highway.h>

#include <cstddef>
#include <cstdint>

HWY_BEFORE_NAMESPACE();
namespace npurt::cpu::HWY_NAMESPACE {

using WidenedTag = hn::ScalableTag<float>;

template <typename T>
HWY_INLINE auto load_lanes(const std::byte* from, int64_t index) {
  return hn::LoadU(hn::Rebind<T, WidenedTag>(), reinterpret_cast<const T*>(from) + index);
}

template <typename T>
HWY_INLINE auto load_as_ints(const std::byte* from, int64_t index) {
  return hn::PromoteTo(hn::RebindToSigned<WidenedTag>(), load_lanes<T>(from, index));
}

template <class V>
HWY_INLINE auto from_halves(V bits) {
  const auto x = hn::PromoteTo(WidenedTag(), hn::BitCast(hn::Rebind<hwy::float16_t, WidenedTag>(), bits));
  // Highway's emulation takes infinities and NaNs for numbers from 65536 up.
  if (HWY_TARGET != HWY_SSSE3) return x;
  return hn::Or(x, hn::IfThenElseZero(hn::Ge(hn::Abs(x), splat(x, 65536)), splat(x, kInfinity)));
}

HWY_INLINE auto from_f16(const std::byte* from, int64_t index) {
  return from_halves(load_lanes<uint16_t>(from, index));
}

HWY_INLINE auto from_bf16(const std::byte* from, int64_t index) {
  return as_floats(hn::ShiftLeft<16>(load_as_ints<uint16_t>(from, index)));
}

}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
