#include "backends/cpu/simd/reductions.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/reductions.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace npurt::cpu::HWY_NAMESPACE {
namespace {

using dvm::Opcode;
using Full = hn::ScalableTag<float>;
using One = hn::CappedTag<float, 1>;
constexpr int64_t kLanes = hn::MaxLanes(Full());

template <Opcode kOp>
constexpr float kNeutral = kOp == Opcode::kReduceSum ? 0
                                                     : (kOp == Opcode::kReduceMax ? -kInfinity : kInfinity);

template <Opcode kOp, class V>
HWY_INLINE V combine(V a, V b) {
  if constexpr (kOp == Opcode::kReduceSum) return hn::Add(a, b);
  if constexpr (kOp == Opcode::kReduceMax) return maximum(a, b);
  if constexpr (kOp == Opcode::kReduceMin) return minimum(a, b);
}

template <Opcode kOp>
HWY_INLINE float combine_lanes(hn::Vec<Full> v) {
  const Full d;
  if (kOp == Opcode::kReduceSum) return hn::GetLane(hn::SumOfLanes(d, v));
  if (!hn::AllFalse(d, hn::IsNaN(v))) return std::numeric_limits<float>::quiet_NaN();
  return hn::GetLane(kOp == Opcode::kReduceMax ? hn::MaxOfLanes(d, v) : hn::MinOfLanes(d, v));
}

template <Opcode kOp>
void reduce_inner(const TileOperand& in, int64_t outer, int64_t inner, float* out, bool resume) {
  const Full d;
  const One one;
  const int64_t whole = in.step == 0 ? 0 : inner / kLanes * kLanes;
  for (int64_t o = 0; o < outer; ++o) {
    const float* row = reinterpret_cast<const float*>(in.data) + o * in.stride;
    auto a = hn::Set(d, kNeutral<kOp>);
    auto b = a;
    auto c = a;
    auto e = a;
    int64_t i = 0;
    for (; i + 4 * kLanes <= whole; i += 4 * kLanes) {
      a = combine<kOp>(a, hn::LoadU(d, row + i));
      b = combine<kOp>(b, hn::LoadU(d, row + i + kLanes));
      c = combine<kOp>(c, hn::LoadU(d, row + i + 2 * kLanes));
      e = combine<kOp>(e, hn::LoadU(d, row + i + 3 * kLanes));
    }
    for (; i < whole; i += kLanes) a = combine<kOp>(a, hn::LoadU(d, row + i));
    auto total = hn::Set(one, combine_lanes<kOp>(combine<kOp>(combine<kOp>(a, b), combine<kOp>(c, e))));
    for (; i < inner; ++i) total = combine<kOp>(total, hn::Set(one, row[i * in.step]));
    out[o] = hn::GetLane(resume ? combine<kOp>(hn::Set(one, out[o]), total) : total);
  }
}

template <Opcode kOp, class D>
HWY_INLINE void reduce_columns(D d, const float* in, int64_t stride, int64_t outer, float* out, bool resume) {
  auto a = hn::Set(d, kNeutral<kOp>);
  auto b = a;
  auto c = a;
  auto e = a;
  int64_t o = 0;
  for (; o + 4 <= outer; o += 4) {
    a = combine<kOp>(a, hn::LoadU(d, in + o * stride));
    b = combine<kOp>(b, hn::LoadU(d, in + (o + 1) * stride));
    c = combine<kOp>(c, hn::LoadU(d, in + (o + 2) * stride));
    e = combine<kOp>(e, hn::LoadU(d, in + (o + 3) * stride));
  }
  for (; o < outer; ++o) a = combine<kOp>(a, hn::LoadU(d, in + o * stride));
  const auto total = combine<kOp>(combine<kOp>(a, b), combine<kOp>(c, e));
  hn::StoreU(resume ? combine<kOp>(hn::LoadU(d, out), total) : total, d, out);
}

template <Opcode kOp>
void reduce_outer(const TileOperand& in, int64_t outer, int64_t inner, float* out, bool resume) {
  const auto* data = reinterpret_cast<const float*>(in.data);
  int64_t i = 0;
  for (; in.step != 0 && i + kLanes <= inner; i += kLanes)
    reduce_columns<kOp>(Full(), data + i, in.stride, outer, out + i, resume);
  for (; i < inner; ++i) reduce_columns<kOp>(One(), data + i * in.step, in.stride, outer, out + i, resume);
}

template <Opcode kOp>
constexpr ReduceFunctions kFunctions{reduce_inner<kOp>, reduce_outer<kOp>};

}  // namespace

ReduceFunctions find_reduction(Opcode opcode) {
  if (opcode == Opcode::kReduceMax) return kFunctions<Opcode::kReduceMax>;
  if (opcode == Opcode::kReduceMin) return kFunctions<Opcode::kReduceMin>;
  return kFunctions<Opcode::kReduceSum>;
}

}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npurt::cpu {

ReduceFunctions reduce_functions(dvm::Opcode opcode, Isa isa) {
  return NPURT_FOR_ISA(isa, find_reduction)(opcode);
}

}  // namespace npurt::cpu
#endif
