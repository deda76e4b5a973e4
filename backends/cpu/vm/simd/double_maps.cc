// Sin, Cos and Pow of floats, computed in double: a float has too few bits for an angle modulo pi, and for
// the logarithm of a power. The polynomials are minimax fits, good to a tenth of a float's last place.
#include <algorithm>
#include <cmath>

#include "backends/cpu/vm/simd/maps.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/vm/simd/double_maps.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace npurt::cpu::HWY_NAMESPACE {
namespace {

using D = hn::ScalableTag<float>;
using V = hn::Vec<D>;
using Mask = hn::Mask<D>;
using WideD = hn::ScalableTag<double>;
using Wide = hn::Vec<WideD>;
using BitsD = hn::RebindToUnsigned<WideD>;
constexpr int64_t kLanes = hn::MaxLanes(D());

// As kRounder is for floats.
constexpr double kWideRounder = 0x1.8p52;

HWY_INLINE Wide wide(double value) { return hn::Set(WideD(), value); }
HWY_INLINE auto bits_of(Wide x) { return hn::BitCast(BitsD(), x); }
HWY_INLINE Wide from_bits(hn::Vec<BitsD> bits) { return hn::BitCast(WideD(), bits); }

template <class... Rest>
HWY_INLINE Wide wide_polynomial(Wide x, double first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return wide(first);
  } else {
    return hn::MulAdd(wide_polynomial(x, rest...), x, wide(first));
  }
}

template <class Function, class... Vectors>
HWY_INLINE V in_double(Vectors... x) {
  const hn::Half<D> half;
  const Wide low = Function::of_doubles(hn::PromoteTo(WideD(), hn::LowerHalf(half, x))...);
  const Wide high = Function::of_doubles(hn::PromoteTo(WideD(), hn::UpperHalf(half, x))...);
  return hn::Combine(D(), hn::DemoteTo(half, high), hn::DemoteTo(half, low));
}

// A function has vector code for the lanes that it covers(), and leaves the others to the C library.
template <bool kCosine>
struct Sine {
  static constexpr int kArity = 1;
  // Below this, a multiple of pi has at most 24 bits, so that its product with kPiHigh is exact.
  static constexpr float kLimit = 0x1p24F;
  static constexpr double kPiHigh = 0x1.921fb54p+1;
  static constexpr double kPiLow = 0x1.10b4611a62633p-29;

  // sin(r + n pi) = (-1)^n sin r, and cos x = sin(x + pi / 2).
  static HWY_INLINE Wide of_doubles(Wide x) {
    const Wide shifted = kCosine ? hn::Add(hn::MulAdd(x, wide(M_1_PI), wide(0.5)), wide(kWideRounder))
                                 : hn::MulAdd(x, wide(M_1_PI), wide(kWideRounder));
    Wide multiple = hn::Sub(shifted, wide(kWideRounder));
    if (kCosine) multiple = hn::Sub(multiple, wide(0.5));
    const Wide r = hn::NegMulAdd(multiple, wide(kPiLow), hn::NegMulAdd(multiple, wide(kPiHigh), x));
    const Wide ratio = wide_polynomial(hn::Mul(r, r), 1.0, -1.6666659549115e-1, 8.3330662091761e-3,
                                       -1.9809599992027e-4, 2.6057737945303e-6);
    return hn::Mul(ratio, hn::Xor(r, from_bits(hn::ShiftLeft<63>(bits_of(shifted)))));
  }

  static HWY_INLINE V of_vectors(V x, V /*unused*/) { return in_double<Sine>(x); }
  static HWY_INLINE Mask covers(V x, V /*unused*/) { return hn::Lt(hn::Abs(x), splat(x, kLimit)); }
  static float by_library(float x, float /*unused*/) { return kCosine ? std::cos(x) : std::sin(x); }
};

struct Power {
  static constexpr int kArity = 2;

  // x = m 2^e with m from sqrt(1/2) to sqrt(2), and log m = 2 atanh((m - 1) / (m + 1)). For 0 it gives a
  // number whose product with any float but 0 is out of range.
  static HWY_INLINE Wide log2(Wide x) {
    const auto biased =
        hn::ShiftRight<52>(hn::Add(bits_of(x), hn::Sub(bits_of(wide(1)), bits_of(wide(M_SQRT1_2)))));
    const Wide e = hn::Sub(from_bits(hn::Or(biased, bits_of(wide(0x1p52)))), wide(0x1p52 + 1023));
    const Wide m = from_bits(hn::Sub(hn::Add(bits_of(x), bits_of(wide(1))), hn::ShiftLeft<52>(biased)));
    const Wide s = hn::Div(hn::Sub(m, wide(1)), hn::Add(m, wide(1)));
    const Wide ratio = wide_polynomial(hn::Mul(s, s), 2.8853900817901, 0.96179667333934, 0.57708358545927,
                                       0.41167268766548, 0.34073071705952);
    return hn::MulAdd(s, ratio, hn::IfThenElse(hn::Eq(x, wide(0)), wide(-1e100), e));
  }

  // For x >= 0. Beyond 2^200 either way, the float is infinite or 0.
  static HWY_INLINE Wide of_doubles(Wide x, Wide y) {
    const Wide exponent = hn::Min(hn::Max(hn::Mul(y, log2(x)), wide(-200)), wide(200));
    const Wide shifted = hn::Add(exponent, wide(kWideRounder));
    const Wide power = wide_polynomial(hn::Sub(exponent, hn::Sub(shifted, wide(kWideRounder))), 1.0,
                                       6.9314720286205e-1, 2.4022647913241e-1, 5.5503324547659e-2,
                                       9.6184373490457e-3, 1.3398881257947e-3, 1.5353381022841e-4);
    return from_bits(hn::Add(bits_of(power), hn::ShiftLeft<52>(bits_of(shifted))));
  }

  // An odd exponent keeps the base's sign, and a negative number has no power to a fraction.
  static HWY_INLINE V of_vectors(V x, V y) {
    const V size = in_double<Power>(hn::Abs(x), y);
    const Mask is_whole = hn::Eq(hn::Trunc(y), y);
    const V half = hn::Mul(y, splat(y, 0.5F));
    const Mask is_odd = hn::AndNot(hn::Eq(hn::Trunc(half), half), is_whole);
    return hn::IfThenElse(hn::AndNot(is_whole, hn::Lt(x, hn::Zero(D()))), hn::NaN(D()),
                          hn::CopySignToAbs(size, hn::IfThenElseZero(is_odd, x)));
  }

  static HWY_INLINE Mask covers(V x, V y) { return hn::And(hn::IsFinite(x), hn::IsFinite(y)); }
  static float by_library(float x, float y) { return std::pow(x, y); }
};

struct Row {
  HWY_INLINE float at(int64_t i) const { return data[i * step]; }
  HWY_INLINE V load(int64_t i) const { return step == 0 ? hn::Set(D(), *data) : hn::LoadU(D(), data + i); }

  const float* data;
  int64_t step;
};

template <class Function>
HWY_NOINLINE void mend_uncovered(Row x, Row y, float* out, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    if (hn::AllFalse(D(), Function::covers(hn::Set(D(), x.at(i)), hn::Set(D(), y.at(i)))))
      out[i] = Function::by_library(x.at(i), y.at(i));
  }
}

// For at least a vector's worth. The last vector overlaps the one before it.
template <class Function>
HWY_NOINLINE void map_row(Row x, Row y, float* out, int64_t count) {
  Mask covered = hn::FirstN(D(), kLanes);
  for (int64_t next = 0; next < count; next += kLanes) {
    const int64_t i = std::min(next, count - kLanes);
    const V first = x.load(i);
    const V second = y.load(i);
    covered = hn::And(covered, Function::covers(first, second));
    hn::StoreU(Function::of_vectors(first, second), D(), out + i);
  }
  if (!hn::AllTrue(D(), covered)) mend_uncovered<Function>(x, y, out, count);
}

template <class Function>
void map_tile(const MapArgs& args) {
  for (int64_t o = 0; o < args.outer; ++o) {
    const auto row_of = [&](const TileOperand& in) {
      return Row{reinterpret_cast<const float*>(in.data) + o * in.stride, in.step};
    };
    const Row x = row_of(args.in[0]);
    const Row y = row_of(args.in[Function::kArity - 1]);
    float* out = reinterpret_cast<float*>(args.out) + o * args.out_stride;
    if (args.inner >= kLanes) {
      map_row<Function>(x, y, out, args.inner);
      continue;
    }
    float padded[3][kLanes] = {};
    for (int64_t i = 0; i < args.inner; ++i) padded[0][i] = x.at(i), padded[1][i] = y.at(i);
    map_row<Function>({padded[0], 1}, {padded[1], 1}, padded[2], kLanes);
    std::copy_n(padded[2], args.inner, out);
  }
}

}  // namespace

constexpr MapFunction kSinMap = map_tile<Sine<false>>;
constexpr MapFunction kCosMap = map_tile<Sine<true>>;
constexpr MapFunction kPowMap = map_tile<Power>;

}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npurt::cpu {

MapFunction map_function(dvm::Opcode opcode, Isa isa) {
  if (opcode == dvm::Opcode::kSin) return NPURT_FOR_ISA(isa, kSinMap);
  if (opcode == dvm::Opcode::kCos) return NPURT_FOR_ISA(isa, kCosMap);
  return opcode == dvm::Opcode::kPow ? NPURT_FOR_ISA(isa, kPowMap) : nullptr;
}

}  // namespace npurt::cpu
#endif
