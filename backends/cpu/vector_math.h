// Elementary functions on Highway vectors of float, right on NaN, infinities, zeros and denormals, which
// Highway's own are not. The polynomials are weighted minimax fits.
//
// Like the kernels that include it, it is compiled once for each target, so it has no include guard.
#include <hwy/highway.h>

#include <limits>

// Vectors in an array stay in registers only if every loop over them is unrolled.
#define NPURT_UNROLLED _Pragma("GCC unroll 32")

HWY_BEFORE_NAMESPACE();
namespace npurt::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class V>
HWY_INLINE V splat(V /*like*/, float value) {
  return hn::Set(hn::DFromV<V>(), value);
}

template <class V>
HWY_INLINE auto as_ints(V v) {
  return hn::BitCast(hn::RebindToSigned<hn::DFromV<V>>(), v);
}

template <class V>
HWY_INLINE auto as_floats(V v) {
  return hn::BitCast(hn::Rebind<float, hn::DFromV<V>>(), v);
}

// These keep a NaN in `x`. x86's instructions return their second operand for one.
template <class V>
HWY_INLINE V at_least(V x, V bound) {
  return HWY_ARCH_X86 ? hn::Max(bound, x) : hn::IfThenElse(hn::Lt(x, bound), bound, x);
}

template <class V>
HWY_INLINE V at_most(V x, V bound) {
  return HWY_ARCH_X86 ? hn::Min(bound, x) : hn::IfThenElse(hn::Gt(x, bound), bound, x);
}

// These keep a NaN in either.
template <class V>
HWY_INLINE V maximum(V a, V b) {
  return hn::IfThenElse(hn::IsNaN(b), b, at_least(a, b));
}

template <class V>
HWY_INLINE V minimum(V a, V b) {
  return hn::IfThenElse(hn::IsNaN(b), b, at_most(a, b));
}

template <class V>
HWY_INLINE V sqrt(V x) {
  return hn::Sqrt(x);
}

template <class V>
HWY_INLINE V reciprocal(V x) {
  return hn::Div(splat(x, 1), x);
}

// Emulated rounding loses the sign of a zero.
template <class V>
HWY_INLINE V round(V x) {
  return hn::CopySign(hn::Round(x), x);
}

template <class V>
HWY_INLINE V floor(V x) {
  return hn::CopySign(hn::Floor(x), x);
}

template <class V>
HWY_INLINE V ceil(V x) {
  return hn::CopySign(hn::Ceil(x), x);
}

template <class V>
HWY_INLINE V trunc(V x) {
  return hn::CopySign(hn::Trunc(x), x);
}

// sum += a b. In unrolled code, GCC would pick the instruction's other forms and then move sums between
// registers.
template <class V>
HWY_INLINE void accumulate(V& sum, V a, V b) {
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  asm("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#else
  sum = hn::MulAdd(a, b, sum);
#endif
}

// sum += factor b. AVX-512 spreads the factor as it reads it, in the same instruction.
template <class V>
HWY_INLINE void accumulate_scaled(V& sum, const float& factor, V b) {
#if HWY_TARGET == HWY_AVX3
  asm("vfmadd231ps %2%{1to16%}, %1, %0" : "+v"(sum.raw) : "v"(b.raw), "m"(factor));
#else
  accumulate(sum, splat(b, factor), b);
#endif
}

// The constant term comes first.
template <class V, class... Rest>
HWY_INLINE V polynomial(V x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat(x, first);
  } else {
    return hn::MulAdd(polynomial(x, rest...), x, splat(x, first));
  }
}

constexpr float kLog2E = 1.442695041F;
constexpr float kLn2High = 0.693359375F;  // Few bits, so that its product with an exponent is exact.
constexpr float kLn2Low = -2.12194440e-4F;
constexpr float kInfinity = std::numeric_limits<float>::infinity();
// Adding it rounds to a whole number, and leaves that number in the low bits.
constexpr float kRounder = 12582912.0F;

// 2^x for x from -1/2 to 1/2.
template <class V>
HWY_INLINE V exp2_of_fraction(V x) {
  return polynomial(x, 1.0F, 6.931469777e-1F, 2.402224209e-1F, 5.550733508e-2F, 9.671512917e-3F,
                    1.326481090e-3F);
}

// 2^x for x from -127 to 128, where the ends give 0 and infinity.
template <class V>
HWY_INLINE V exp2_in_range(V x) {
  const V shifted = hn::Add(x, splat(x, kRounder + 127));
  const V fraction = hn::Sub(x, hn::Sub(shifted, splat(x, kRounder + 127)));
  return hn::Mul(exp2_of_fraction(fraction), as_floats(hn::ShiftLeft<23>(as_ints(shifted))));
}

// 2^(slope x) = the result times `power`, in that same range.
template <class V>
HWY_INLINE V split_exp2(V x, float slope, V& power) {
  const V shifted = hn::MulAdd(x, splat(x, slope), splat(x, kRounder + 127));
  power = as_floats(hn::ShiftLeft<23>(as_ints(shifted)));
  return exp2_of_fraction(hn::MulSub(x, splat(x, slope), hn::Sub(shifted, splat(x, kRounder + 127))));
}

// 1 + e^(factor x). Beside the 1, the lower end of the range and a few bits there do not count.
template <class V>
HWY_INLINE V one_plus_exp(V x, float factor) {
  const float slope = factor * kLog2E;
  x = at_most(at_least(x, splat(x, (slope > 0 ? -127 : 128) / slope)),
              splat(x, (slope > 0 ? 128 : -127) / slope));
  V power;
  const V rest = split_exp2(x, slope, power);
  return hn::MulAdd(rest, power, splat(x, 1));
}

// e^x for x <= 0, as a term of a sum that holds a 1. It is 0 from about 2^-126 down.
template <class V>
HWY_INLINE V softmax_weight(V x) {
  V power;
  const V rest = split_exp2(at_least(x, splat(x, -127 / kLog2E)), kLog2E, power);
  return hn::Mul(rest, power);
}

// x - n log 2 for the whole n that brings it nearest to 0. `shifted` holds n in its low bits.
template <class V>
HWY_INLINE V modulo_ln2(V x, V& shifted) {
  shifted = hn::MulAdd(x, splat(x, kLog2E), splat(x, kRounder));
  const V whole = hn::Sub(shifted, splat(x, kRounder));
  return hn::NegMulAdd(whole, splat(x, kLn2Low), hn::NegMulAdd(whole, splat(x, kLn2High), x));
}

// e^x = power x 2^n, where `shifted` holds n in its low bits.
template <class V>
HWY_INLINE V split_exp(V x, V& shifted) {
  return polynomial(modulo_ln2(x, shifted), 1.0F, 1.0F, 4.999999348e-1F, 1.666652076e-1F, 4.166838254e-2F,
                    8.368702868e-3F, 1.381484262e-3F);
}

constexpr float kNormalExpRange = 86;

// As exp(), for |x| under kNormalExpRange.
template <class V>
HWY_INLINE V normal_exp(V x) {
  V shifted;
  const V power = split_exp(x, shifted);
  return as_floats(hn::Add(as_ints(power), hn::ShiftLeft<23>(as_ints(shifted))));
}

template <class V>
HWY_INLINE V exp(V x) {
  const auto vanishes = hn::Lt(x, splat(x, -104));
  V shifted;
  const V power = split_exp(at_most(hn::IfThenZeroElse(vanishes, x), splat(x, 89)), shifted);
  // Two factors, each a normal number, reach both the denormals and the largest floats.
  const auto both = hn::Add(as_ints(shifted), hn::Set(hn::DFromV<decltype(as_ints(x))>(), 254));
  const auto half = hn::ShiftRight<1>(both);
  const V first = as_floats(hn::ShiftLeft<23>(half));
  const V second = as_floats(hn::ShiftLeft<23>(hn::Sub(both, half)));
  return hn::IfThenZeroElse(vanishes, hn::Mul(hn::Mul(power, first), second));
}

// e^x - 1 = 2^n (e^r - 1) + (2^n - 1), with Taylor's series for e^r - 1. Below -20 it rounds to -1.
template <class V>
HWY_INLINE V expm1(V x) {
  V shifted;
  const V r = modulo_ln2(at_most(at_least(x, splat(x, -20)), splat(x, 89)), shifted);
  const V series = polynomial(r, 1.0F / 2, 1.0F / 6, 1.0F / 24, 1.0F / 120, 1.0F / 720, 1.0F / 5040);
  const V small = hn::MulAdd(hn::Mul(r, r), series, r);
  // It is computed in halves, as 2^128 is no float. They would lose a denormal's last bit, where n is 0.
  const V half_power = as_floats(hn::Add(as_ints(splat(x, 0.5F)), hn::ShiftLeft<23>(as_ints(shifted))));
  const V half = hn::MulAdd(half_power, small, hn::Sub(half_power, splat(x, 0.5F)));
  return hn::CopySign(hn::IfThenElse(hn::Eq(shifted, splat(x, kRounder)), small, hn::Add(half, half)), x);
}

template <class V>
HWY_INLINE V log(V x) {
  const hn::DFromV<V> d;
  const hn::RebindToSigned<decltype(d)> di;
  const auto is_denormal = hn::Lt(x, splat(x, std::numeric_limits<float>::min()));
  const auto bits = as_ints(hn::IfThenElse(is_denormal, hn::Mul(x, splat(x, 0x1p23F)), x));
  // x = m 2^e with m from sqrt(1/2) to sqrt(2), and log m = 2 atanh((m - 1) / (m + 1)).
  const auto e = hn::ShiftRight<23>(hn::Sub(bits, hn::Set(di, 0x3f3504f3)));
  const V m = as_floats(hn::Sub(bits, hn::ShiftLeft<23>(e)));
  const V exponent = hn::Sub(hn::ConvertTo(d, e), hn::IfThenElseZero(is_denormal, splat(x, 23)));
  const V s = hn::Div(hn::Sub(m, splat(x, 1)), hn::Add(m, splat(x, 1)));
  const V log_m =
      hn::Mul(s, polynomial(hn::Mul(s, s), 2.0F, 6.666677710e-1F, 3.997744339e-1F, 2.987459811e-1F));
  const V result = hn::MulAdd(exponent, splat(x, kLn2High), hn::MulAdd(exponent, splat(x, kLn2Low), log_m));
  const V edge = hn::IfThenElse(hn::Eq(x, hn::Zero(d)), splat(x, -kInfinity), hn::NaN(d));
  return hn::IfThenElse(hn::Gt(x, hn::Zero(d)), hn::IfThenElse(hn::Eq(x, splat(x, kInfinity)), x, result),
                        edge);
}

// What the sum rounded away is added back, to first order. At -1 and at infinity that term is NaN.
template <class V>
HWY_INLINE V log1p(V x) {
  const V sum = hn::Add(x, splat(x, 1));
  const V lost = hn::Div(hn::Sub(x, hn::Sub(sum, splat(x, 1))), sum);
  return hn::CopySign(hn::Add(log(sum), hn::IfThenZeroElse(hn::IsNaN(lost), lost)), x);
}

template <class V>
HWY_INLINE V sigmoid(V x) {
  return hn::Div(splat(x, 1), one_plus_exp(x, -1));
}

template <class V>
HWY_INLINE V silu(V x) {
  return hn::Div(x, one_plus_exp(x, -1));
}

template <class V>
HWY_INLINE V tanh(V x) {
  const V size = hn::Abs(x);
  const V small = hn::Mul(size, polynomial(hn::Mul(x, x), 1.0F, -3.333331805e-1F, 1.333260168e-1F,
                                           -5.385385761e-2F, 2.107775685e-2F, -6.282471017e-3F));
  const V large = hn::Sub(splat(x, 1), hn::Div(splat(x, 2), one_plus_exp(size, 2)));
  return hn::CopySignToAbs(hn::IfThenElse(hn::Lt(size, splat(x, 0.55F)), small, large), x);
}

// The chance that a standard normal variable exceeds z >= 0. Its logarithm is nearly a polynomial.
template <class V>
HWY_INLINE V normal_tail(V z) {
  const V tail =
      exp2_in_range(polynomial(z, -1.0F, -1.151117068F, -4.590888482e-1F, -5.287841333e-2F, 7.613452373e-3F,
                               -5.410154267e-4F, -2.949193593e-5F, 8.954322334e-6F, -5.072864511e-7F));
  return hn::IfThenZeroElse(hn::Gt(z, splat(z, 6)), tail);
}

template <class V>
HWY_INLINE V erf(V x) {
  const V size = hn::Abs(x);
  const V small = hn::Mul(size, polynomial(hn::Mul(x, x), 1.128379166F, -3.761261992e-1F, 1.128339298e-1F,
                                           -2.683543469e-2F, 5.115981904e-3F, -6.761096889e-4F));
  const V large = hn::NegMulAdd(splat(x, 2), normal_tail(hn::Mul(size, splat(x, 1.414213562F))), splat(x, 1));
  return hn::CopySignToAbs(hn::IfThenElse(hn::Lt(size, splat(x, 0.75F)), small, large), x);
}

// The eighth root of the normal distribution's tail is nearly a polynomial, which needs no exponential. The
// relative error is 1e-6 from -1 up, 1e-4 at -5, and 2e-2 at -6, where the result is under 1e-8.
template <class V>
HWY_INLINE V gelu(V x) {
  const V size = hn::Abs(x);
  const V z = as_floats(hn::Min(as_ints(size), as_ints(splat(x, 8))));
  const V root = hn::Mul(hn::Sub(splat(x, 8), z),
                         polynomial(z, 1.146255061e-1F, 2.895906102e-3F, -3.628610168e-3F, -5.382346571e-4F,
                                    1.212951101e-4F, 1.923093987e-5F, -5.084569693e-6F, 2.961278653e-7F));
  const V square = hn::Mul(root, root);
  const V fourth = hn::Mul(square, square);
  const V step = hn::AndNot(as_floats(hn::BroadcastSignBit(as_ints(x))), splat(x, 1));
  return hn::Mul(size, hn::NegMulAdd(fourth, fourth, step));
}

// (1 + tanh u) / 2 is the sigmoid of 2u.
template <class V>
HWY_INLINE V gelu_tanh(V x) {
  const V twice_u = hn::Mul(x, polynomial(hn::Mul(x, x), 1.595769122F, 1.595769122F * 0.044715F));
  return hn::Div(x, one_plus_exp(twice_u, -1));
}

}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
