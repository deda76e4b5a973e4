// What each link of a chain computes on one vector. Compiled once for each target, after vector_math.h, so
// it has no include guard.
#include <hwy/highway.h>

#include "fusion/dvm/bytecode.h"

HWY_BEFORE_NAMESPACE();
namespace npurt::cpu::HWY_NAMESPACE {

using dvm::Opcode;

template <class V, class Mask>
HWY_INLINE auto as_bools(V /*like*/, Mask mask) {
  const hn::RebindToSigned<hn::DFromV<V>> di;
  return hn::IfThenElseZero(hn::RebindMask(di, mask), hn::Set(di, 1));
}

template <Opcode kOp, class V>
HWY_INLINE auto apply(V x) {
  if constexpr (kOp == Opcode::kMul) return hn::Mul(x, x);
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

template <Opcode kOp, class V>
HWY_INLINE auto apply(V a, V b) {
  constexpr bool kFloat = hwy::IsFloat<hn::TFromV<V>>();
  if constexpr (kOp == Opcode::kLoad) return b;
  if constexpr (kOp == Opcode::kAdd) return hn::Add(a, b);
  if constexpr (kOp == Opcode::kSub) return hn::Sub(a, b);
  if constexpr (kOp == Opcode::kMul) return hn::Mul(a, b);
  if constexpr (kOp == Opcode::kDiv) return hn::Div(a, b);
  if constexpr (kOp == Opcode::kMaximum && kFloat) return maximum(a, b);
  if constexpr (kOp == Opcode::kMinimum && kFloat) return minimum(a, b);
  if constexpr (kOp == Opcode::kMaximum && !kFloat) return hn::Max(a, b);
  if constexpr (kOp == Opcode::kMinimum && !kFloat) return hn::Min(a, b);
  if constexpr (kOp == Opcode::kLess) return as_bools(a, hn::Lt(a, b));
  if constexpr (kOp == Opcode::kLessEqual && kFloat) return as_bools(a, hn::Le(a, b));
  if constexpr (kOp == Opcode::kLessEqual && !kFloat) return as_bools(a, hn::Not(hn::Gt(a, b)));
  if constexpr (kOp == Opcode::kEqual) return as_bools(a, hn::Eq(a, b));
  if constexpr (kOp == Opcode::kAnd) return hn::And(a, b);
  if constexpr (kOp == Opcode::kOr) return hn::Or(a, b);
  if constexpr (kOp == Opcode::kXor) return hn::Xor(a, b);
}

}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
