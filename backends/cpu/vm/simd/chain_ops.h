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
  if constexpr (kOp == Opcode::kExp) return exp(x);
#define NPURT_ROW(Name, name) \
  if constexpr (kOp == Opcode::k##Name) return name(x);
  NPURT_DVM_FUNCTIONS(NPURT_ROW)
#undef NPURT_ROW
  if constexpr (kOp == Opcode::kIsNan) return as_bools(x, hn::IsNaN(x));
  if constexpr (kOp == Opcode::kIsFinite) return as_bools(x, hn::IsFinite(x));
  if constexpr (kOp == Opcode::kNot) return hn::Xor(x, hn::Set(hn::DFromV<V>(), 1));
}

template <Opcode kOp, class V>
HWY_INLINE auto apply(V a, V b) {
  if constexpr (kOp == Opcode::kLoad) return b;
  if constexpr (kOp == Opcode::kAdd) return hn::Add(a, b);
  if constexpr (kOp == Opcode::kSub) return hn::Sub(a, b);
  if constexpr (kOp == Opcode::kMul) return hn::Mul(a, b);
  if constexpr (kOp == Opcode::kDiv) return hn::Div(a, b);
  if constexpr (kOp == Opcode::kMaximum) return maximum(a, b);
  if constexpr (kOp == Opcode::kMinimum) return minimum(a, b);
  if constexpr (kOp == Opcode::kLess) return as_bools(a, hn::Lt(a, b));
  if constexpr (kOp == Opcode::kLessEqual) return as_bools(a, hn::Le(a, b));
  if constexpr (kOp == Opcode::kEqual) return as_bools(a, hn::Eq(a, b));
  if constexpr (kOp == Opcode::kAnd) return hn::And(a, b);
  if constexpr (kOp == Opcode::kOr) return hn::Or(a, b);
  if constexpr (kOp == Opcode::kXor) return hn::Xor(a, b);
}

}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
