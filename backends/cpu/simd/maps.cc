#include "backends/cpu/simd/maps.h"

#include <cmath>

#include "base/error.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/maps.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/map_loop.h"
#include "backends/cpu/simd/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace npurt::cpu::HWY_NAMESPACE {
namespace {

using dvm::Opcode;

template <class V, class Mask>
HWY_INLINE auto as_bools(V /*like*/, Mask mask) {
  const hn::RebindToSigned<hn::DFromV<V>> di;
  return hn::IfThenElseZero(hn::RebindMask(di, mask), hn::Set(di, 1));
}

template <Opcode kOp>
struct Unary {
  template <class V>
  static HWY_INLINE auto apply(V x) {
    if constexpr (kOp == Opcode::kNeg) return hn::Neg(x);
    if constexpr (kOp == Opcode::kAbs) return hn::Abs(x);
    if constexpr (kOp == Opcode::kSqrt) return hn::Sqrt(x);
    if constexpr (kOp == Opcode::kReciprocal) return hn::Div(splat(x, 1), x);
    if constexpr (kOp == Opcode::kExp) return exp(x);
    if constexpr (kOp == Opcode::kLog) return log(x);
    // Emulated rounding loses the sign of a zero.
    if constexpr (kOp == Opcode::kRound) return hn::CopySign(hn::Round(x), x);
    if constexpr (kOp == Opcode::kFloor) return hn::CopySign(hn::Floor(x), x);
    if constexpr (kOp == Opcode::kCeil) return hn::CopySign(hn::Ceil(x), x);
    if constexpr (kOp == Opcode::kTrunc) return hn::CopySign(hn::Trunc(x), x);
    if constexpr (kOp == Opcode::kSigmoid) return sigmoid(x);
    if constexpr (kOp == Opcode::kTanh) return tanh(x);
    if constexpr (kOp == Opcode::kErf) return erf(x);
    if constexpr (kOp == Opcode::kGelu) return gelu(x);
    if constexpr (kOp == Opcode::kGeluTanh) return gelu_tanh(x);
    if constexpr (kOp == Opcode::kSilu) return silu(x);
    if constexpr (kOp == Opcode::kIsNan) return as_bools(x, hn::IsNaN(x));
    if constexpr (kOp == Opcode::kIsFinite) return as_bools(x, hn::IsFinite(x));
    if constexpr (kOp == Opcode::kNot) return hn::Xor(x, hn::Set(hn::DFromV<V>(), 1));
  }
};

template <Opcode kOp>
struct Binary {
  template <class V>
  static HWY_INLINE auto apply(V a, V b) {
    constexpr bool kFloat = hwy::IsFloat<hn::TFromV<V>>();
    if constexpr (kOp == Opcode::kAdd) return hn::Add(a, b);
    if constexpr (kOp == Opcode::kSub) return hn::Sub(a, b);
    if constexpr (kOp == Opcode::kMul) return hn::Mul(a, b);
    if constexpr (kOp == Opcode::kDiv) return hn::Div(a, b);
    if constexpr (kOp == Opcode::kMaximum && kFloat) return maximum(a, b);
    if constexpr (kOp == Opcode::kMinimum && kFloat) return minimum(a, b);
    if constexpr (kOp == Opcode::kMaximum && !kFloat) return hn::Max(a, b);
    if constexpr (kOp == Opcode::kMinimum && !kFloat) return hn::Min(a, b);
    if constexpr (kOp == Opcode::kLess) return as_bools(a, hn::Lt(a, b));
    if constexpr (kOp == Opcode::kGreater) return as_bools(a, hn::Gt(a, b));
    if constexpr (kOp == Opcode::kLessEqual && kFloat) return as_bools(a, hn::Le(a, b));
    if constexpr (kOp == Opcode::kGreaterEqual && kFloat) return as_bools(a, hn::Ge(a, b));
    if constexpr (kOp == Opcode::kLessEqual && !kFloat) return as_bools(a, hn::Not(hn::Gt(a, b)));
    if constexpr (kOp == Opcode::kGreaterEqual && !kFloat) return as_bools(a, hn::Not(hn::Lt(a, b)));
    if constexpr (kOp == Opcode::kEqual) return as_bools(a, hn::Eq(a, b));
    if constexpr (kOp == Opcode::kAnd) return hn::And(a, b);
    if constexpr (kOp == Opcode::kOr) return hn::Or(a, b);
    if constexpr (kOp == Opcode::kXor) return hn::Xor(a, b);
  }
};

struct Select {
  template <class V>
  static HWY_INLINE V apply(V condition, V a, V b) {
    return hn::IfThenElse(hn::Eq(condition, hn::Zero(hn::DFromV<V>())), b, a);
  }
};

// For functions whose every corner the C library gets right, and that models seldom spend time in.
template <Opcode kOp>
void map_by_library(const MapArgs& args) {
  for (int64_t o = 0; o < args.outer; ++o) {
    float* out = reinterpret_cast<float*>(args.out) + o * args.out_stride;
    for (int64_t i = 0; i < args.inner; ++i) {
      const auto in = [&](int k) {
        return reinterpret_cast<const float*>(args.in[k].data)[o * args.in[k].stride + i * args.in[k].step];
      };
      out[i] = kOp == Opcode::kPow ? std::pow(in(0), in(1))
                                   : (kOp == Opcode::kSin ? std::sin(in(0)) : std::cos(in(0)));
    }
  }
}

template <Opcode kOp, class Out = float>
constexpr MapFunction kOfFloat = map_tile<Unary<kOp>, 1, float, Out, 2>;
template <Opcode kOp>
constexpr MapFunction kOfBools = map_tile<Binary<kOp>, 2, int32_t, int32_t>;

template <Opcode kOp>
MapFunction unary(bool floats) {
  return floats ? map_tile<Unary<kOp>, 1, float, float> : map_tile<Unary<kOp>, 1, int32_t, int32_t>;
}

template <Opcode kOp, class FloatResult = float>
MapFunction binary(bool floats) {
  return floats ? map_tile<Binary<kOp>, 2, float, FloatResult> : map_tile<Binary<kOp>, 2, int32_t, int32_t>;
}

}  // namespace

MapFunction find_map(Opcode opcode, bool floats) {
  using enum Opcode;
  // clang-format off
  switch (opcode) {
    case kAdd: return binary<kAdd>(floats);
    case kSub: return binary<kSub>(floats);
    case kMul: return binary<kMul>(floats);
    case kDiv: return map_tile<Binary<kDiv>, 2, float, float>;
    case kPow: return map_by_library<kPow>;
    case kMaximum: return binary<kMaximum>(floats);
    case kMinimum: return binary<kMinimum>(floats);
    case kNeg: return unary<kNeg>(floats);
    case kAbs: return unary<kAbs>(floats);
    case kSqrt: return kOfFloat<kSqrt>;
    case kReciprocal: return kOfFloat<kReciprocal>;
    case kExp: return kOfFloat<kExp>;
    case kLog: return kOfFloat<kLog>;
    case kRound: return kOfFloat<kRound>;
    case kFloor: return kOfFloat<kFloor>;
    case kCeil: return kOfFloat<kCeil>;
    case kTrunc: return kOfFloat<kTrunc>;
    case kSin: return map_by_library<kSin>;
    case kCos: return map_by_library<kCos>;
    case kSigmoid: return kOfFloat<kSigmoid>;
    case kTanh: return kOfFloat<kTanh>;
    case kErf: return kOfFloat<kErf>;
    case kGelu: return kOfFloat<kGelu>;
    case kGeluTanh: return kOfFloat<kGeluTanh>;
    case kSilu: return kOfFloat<kSilu>;
    case kLess: return binary<kLess, int32_t>(floats);
    case kLessEqual: return binary<kLessEqual, int32_t>(floats);
    case kGreater: return binary<kGreater, int32_t>(floats);
    case kGreaterEqual: return binary<kGreaterEqual, int32_t>(floats);
    case kEqual: return binary<kEqual, int32_t>(floats);
    case kIsNan: return kOfFloat<kIsNan, int32_t>;
    case kIsFinite: return kOfFloat<kIsFinite, int32_t>;
    case kAnd: return kOfBools<kAnd>;
    case kOr: return kOfBools<kOr>;
    case kXor: return kOfBools<kXor>;
    case kNot: return map_tile<Unary<kNot>, 1, int32_t, int32_t>;
    case kSelect: return map_tile<Select, 3, int32_t, int32_t>;
    default: fail(ErrorCode::kInternal, "opcode {} is not elementwise", static_cast<int>(opcode));
  }
  // clang-format on
}

}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npurt::cpu {

MapFunction map_function(dvm::Opcode opcode, bool floats, Isa isa) {
  return NPURT_FOR_ISA(isa, find_map)(opcode, floats);
}

}  // namespace npurt::cpu
#endif
