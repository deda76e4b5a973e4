#include "backends/cpu/simd/row_quantiser.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/row_quantiser.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace npurt::cpu::HWY_NAMESPACE {
namespace {

using D = hn::ScalableTag<float>;
using DI = hn::RebindToSigned<D>;
constexpr int64_t kLanes = hn::MaxLanes(D());

// Magnitudes are ordered as their bits are, with NaN above infinity.
HWY_INLINE float largest_magnitude(const float* x, int64_t count) {
  auto most = hn::Zero(DI());
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) most = hn::Max(most, as_ints(hn::Abs(hn::LoadU(D(), x + i))));
  int32_t bits = hn::GetLane(hn::MaxOfLanes(DI(), most));
  for (; i < count; ++i) bits = std::max(bits, std::bit_cast<int32_t>(std::fabs(x[i])));
  return std::bit_cast<float>(bits);
}

// Returns the sum of the int8 values.
HWY_INLINE int32_t divide_and_round(const float* x, int64_t count, float scale, uint8_t flip,
                                    uint8_t* bytes) {
  const hn::Rebind<int8_t, D> d8;
  const auto divisor = hn::Set(D(), scale);
  const auto flips = hn::Set(d8, static_cast<int8_t>(flip));
  auto sums = hn::Zero(DI());
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    // A denormal scale is so coarse that quotients pass 127.
    const auto quotient =
        hn::Clamp(hn::Div(hn::LoadU(D(), x + i), divisor), splat(divisor, -128), splat(divisor, 127));
    const auto whole =
        hn::Sub(as_ints(hn::Add(quotient, splat(divisor, kRounder))), as_ints(splat(divisor, kRounder)));
    sums = hn::Add(sums, whole);
    hn::StoreU(hn::Xor(hn::DemoteTo(d8, whole), flips), d8, reinterpret_cast<int8_t*>(bytes + i));
  }
  int32_t sum = hn::GetLane(hn::SumOfLanes(DI(), sums));
  for (; i < count; ++i) {
    const auto whole = static_cast<int32_t>(std::clamp(x[i] / scale, -128.0F, 127.0F) + kRounder - kRounder);
    sum += whole;
    bytes[i] = static_cast<uint8_t>(whole ^ flip);
  }
  return sum;
}

void by_groups(const float* x, int64_t count, int64_t group, uint8_t flip, uint8_t* bytes, float* scales,
               int32_t* sums) {
  for (int64_t first = 0, index = 0; first < count; first += group, ++index) {
    const int64_t length = std::min(group, count - first);
    const float scale = largest_magnitude(x + first, length) / 127;
    int32_t sum = 0;
    if (scale > 0 && scale < kInfinity) {
      sum = divide_and_round(x + first, length, scale, flip, bytes + first);
    } else {
      std::memset(bytes + first, flip, length);
    }
    scales[index] = scale;
    if (sums != nullptr) sums[index] = sum;
  }
}

}  // namespace

constexpr RowQuantiser kRowQuantiser{by_groups};

}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npurt::cpu {

RowQuantiser row_quantiser(Isa isa) { return NPURT_FOR_ISA(isa, kRowQuantiser); }

}  // namespace npurt::cpu
#endif
