#include "backends/cpu/gemm/simd/row_quantizer.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "formats/quantized/hadamard.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm/simd/row_quantizer.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace npurt::cpu::HWY_NAMESPACE {
namespace {

using D = hn::ScalableTag<float>;
using DI = hn::RebindToSigned<D>;
constexpr int64_t kLanes = hn::MaxLanes(D());

// Magnitudes are ordered as their bits are, with NaN above infinity.
HWY_INLINE float largest_magnitude(const float* x, int64_t count) {
  const auto at = [&](int64_t i) HWY_ATTR { return as_ints(hn::Abs(hn::LoadU(D(), x + i))); };
  auto most = hn::Zero(DI());
  int64_t i = 0;
  // Four at a time, so that few wait for the one before.
  for (; i + 4 * kLanes <= count; i += 4 * kLanes)
    most = hn::Max(most,
                   hn::Max(hn::Max(at(i), at(i + kLanes)), hn::Max(at(i + 2 * kLanes), at(i + 3 * kLanes))));
  for (; i + kLanes <= count; i += kLanes) most = hn::Max(most, at(i));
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

// The butterflies between a vector's lanes that lie kStride apart. `partners` has those lanes swapped.
template <int kStride>
HWY_INLINE hn::Vec<D> butterflies(hn::Vec<D> x, hn::Vec<D> partners) {
  const auto is_upper = hn::TestBit(hn::Iota(DI(), 0), hn::Set(DI(), kStride));
  const auto signs = hn::IfThenElse(hn::RebindMask(D(), is_upper), splat(x, -1), splat(x, 1));
  return hn::MulAdd(x, signs, partners);
}

HWY_INLINE hn::Vec<D> transform_lanes(hn::Vec<D> x) {
  x = butterflies<1>(x, hn::Shuffle2301(x));
  x = butterflies<2>(x, hn::Shuffle1032(x));
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  x = butterflies<4>(x, hn::SwapAdjacentBlocks(x));
#endif
#if HWY_TARGET == HWY_AVX3
  x = butterflies<8>(x, hn::ConcatLowerUpper(D(), x, x));
#endif
  return x;
}

// All whole blocks of kBlock, then one of half that size if it fits, and so on.
template <int64_t kBlock>
HWY_INLINE void rotate_blocks(const float* x, const float* factors, int64_t count, float* out) {
  constexpr int kVectors = kBlock / kLanes;
  constexpr int kLevels = std::countr_zero(unsigned{kVectors});
  for (; count >= kBlock; count -= kBlock, x += kBlock, factors += kBlock, out += kBlock) {
    hn::Vec<D> block[kVectors];
    NPURT_UNROLLED for (int v = 0; v < kVectors; ++v) block[v] =
        transform_lanes(hn::Mul(hn::LoadU(D(), x + v * kLanes), hn::LoadU(D(), factors + v * kLanes)));
    NPURT_UNROLLED for (int level = 0; level < kLevels; ++level) {
      const int stride = 1 << level;
      NPURT_UNROLLED for (int v = 0; v < kVectors; ++v) {
        if ((v & stride) != 0) continue;
        const auto difference = hn::Sub(block[v], block[v | stride]);
        block[v] = hn::Add(block[v], block[v | stride]);
        block[v | stride] = difference;
      }
    }
    NPURT_UNROLLED for (int v = 0; v < kVectors; ++v) hn::StoreU(block[v], D(), out + v * kLanes);
  }
  if constexpr (kVectors > 1) {
    rotate_blocks<kBlock / 2>(x, factors, count, out);
  } else if (count != 0) {
    for (int64_t i = 0; i < count; ++i) out[i] = x[i] * factors[i];
    hadamard_transform(out, count);
  }
}

void rotate(const float* x, const float* factors, int64_t count, float* out) {
  rotate_blocks<kHadamardBlock>(x, factors, count, out);
}

}  // namespace

constexpr RowQuantizer kRowQuantizer{by_groups, rotate};

}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npurt::cpu {

RowQuantizer row_quantizer(Isa isa) { return NPURT_FOR_ISA(isa, kRowQuantizer); }

}  // namespace npurt::cpu
#endif
