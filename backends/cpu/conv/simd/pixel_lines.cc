#include "backends/cpu/conv/simd/pixel_lines.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/conv/simd/pixel_lines.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace npurt::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::ScalableTag<float>;
constexpr int64_t kFloats = hn::MaxLanes(Floats());

HWY_INLINE hn::Vec<Floats> load_floats(const float* from) { return hn::LoadU(Floats(), from); }

HWY_INLINE hn::Vec<Floats> load_floats(const uint8_t* from) {
  const auto bytes = hn::LoadU(hn::Rebind<uint8_t, Floats>(), from);
  return hn::ConvertTo(Floats(), hn::PromoteTo(hn::RebindToSigned<Floats>(), bytes));
}

template <typename T>
void map_line(const std::byte* bytes, int64_t elements, const Normalization& by, float* to) {
  constexpr int64_t kStep = Normalization::kMostLanes;
  const T* from = reinterpret_cast<const T*>(bytes);
  const int64_t period = by.period;
  const bool divides = by.divides;
  const auto map_vector = [&](int64_t first, int64_t place) HWY_ATTR {
    auto x = hn::Add(hn::Mul(load_floats(from + first), load_floats(by.scales + place)),
                     load_floats(by.shifts + place));
    if (divides) x = hn::Div(x, load_floats(by.divisors + place));
    hn::StoreU(x, Floats(), to + first);
  };
  int64_t done = 0;
  int64_t place = 0;
  for (; done + kStep <= elements; done += kStep, place = place + kStep == period ? 0 : place + kStep) {
    for (int64_t i = 0; i < kStep; i += kFloats) map_vector(done + i, place + i);
  }
  for (; done < elements; ++done, ++place) {
    const float x = static_cast<float>(from[done]) * by.scales[place] + by.shifts[place];
    to[done] = divides ? x / by.divisors[place] : x;
  }
}

constexpr PixelLine kLines[] = {map_line<uint8_t>, map_line<float>};

}  // namespace

}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npurt::cpu {

PixelLine pixel_line(Isa isa, DType dtype) { return NPURT_FOR_ISA(isa, kLines)[dtype == DType::kU8 ? 0 : 1]; }

}  // namespace npurt::cpu
#endif
