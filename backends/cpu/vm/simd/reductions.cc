#include "backends/cpu/vm/simd/reductions.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/vm/simd/reductions.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace npurt::cpu::HWY_NAMESPACE {
namespace {

using dvm::Opcode;
using Full = hn::ScalableTag<float>;
using One = hn::CappedTag<float, 1>;
constexpr int64_t kLanes = hn::MaxLanes(Full());
constexpr int kTotals = 8;
// The number of rows decides whether shorter ones lie along or across the vectors. They are summed in order
// either way, so that an item has the same bits in any batch.
constexpr int64_t kShortSum = 16;

// Each reduction has its neutral element, add(total, element) and merge(total, total).
template <bool kSquares>
struct Sum {
  static constexpr float kNeutral = 0;
  template <class V>
  static HWY_INLINE V add(V total, V x) {
    return hn::Add(total, kSquares ? hn::Mul(x, x) : x);
  }
  template <class V>
  static HWY_INLINE V merge(V a, V b) {
    return hn::Add(a, b);
  }
  static HWY_INLINE float merge_lanes(hn::Vec<Full> v) { return hn::GetLane(hn::SumOfLanes(Full(), v)); }
};

template <bool kLargest>
struct Extremum {
  static constexpr float kNeutral = kLargest ? -kInfinity : kInfinity;
  // A NaN in the total stays, and one in `x` sets every bit, which is a NaN too.
  template <class V>
  static HWY_INLINE V add(V total, V x) {
    const V kept = kLargest ? at_least(total, x) : at_most(total, x);
    return hn::Or(kept, hn::VecFromMask(hn::DFromV<V>(), hn::IsNaN(x)));
  }
  template <class V>
  static HWY_INLINE V merge(V a, V b) {
    return add(a, b);
  }
  static HWY_INLINE float merge_lanes(hn::Vec<Full> v) {
    if (!hn::AllFalse(Full(), hn::IsNaN(v))) return std::numeric_limits<float>::quiet_NaN();
    return hn::GetLane(kLargest ? hn::MaxOfLanes(Full(), v) : hn::MinOfLanes(Full(), v));
  }
};

// Of `count` vectors that lie `stride` apart, with eight totals so that no step waits for the last.
template <class R, class D>
HWY_INLINE auto reduce_vectors(D d, const float* in, int64_t stride, int64_t count) {
  hn::Vec<D> totals[kTotals];
  NPURT_UNROLLED
  for (auto& total : totals) total = hn::Set(d, R::kNeutral);
  for (; count >= kTotals; count -= kTotals) {
    NPURT_UNROLLED
    for (auto& total : totals) total = R::add(total, hn::LoadU(d, in)), in += stride;
  }
  for (; count > 0; --count, in += stride) totals[0] = R::add(totals[0], hn::LoadU(d, in));
  return R::merge(R::merge(R::merge(totals[0], totals[1]), R::merge(totals[2], totals[3])),
                  R::merge(R::merge(totals[4], totals[5]), R::merge(totals[6], totals[7])));
}

template <class R>
void reduce_inner(const TileOperand& in, int64_t outer, int64_t inner, float* out, bool resume) {
  const One one;
  const int64_t vectors = in.step == 0 || inner < kShortSum ? 0 : inner / kLanes;
  for (int64_t o = 0; o < outer; ++o) {
    const float* row = reinterpret_cast<const float*>(in.data) + o * in.stride;
    auto total = hn::Set(one, R::merge_lanes(reduce_vectors<R>(Full(), row, kLanes, vectors)));
    for (int64_t i = vectors * kLanes; i < inner; ++i) total = R::add(total, hn::Set(one, row[i * in.step]));
    out[o] = hn::GetLane(resume ? R::merge(hn::Set(one, out[o]), total) : total);
  }
}

template <class R, class D>
HWY_INLINE void reduce_columns(D d, const float* in, int64_t stride, int64_t outer, float* out, bool resume) {
  auto total = hn::Set(d, R::kNeutral);
  if (outer >= kShortSum) {
    total = reduce_vectors<R>(d, in, stride, outer);
  } else {
    for (int64_t o = 0; o < outer; ++o) total = R::add(total, hn::LoadU(d, in + o * stride));
  }
  hn::StoreU(resume ? R::merge(hn::LoadU(d, out), total) : total, d, out);
}

template <class R>
void reduce_outer(const TileOperand& in, int64_t outer, int64_t inner, float* out, bool resume) {
  const auto* data = reinterpret_cast<const float*>(in.data);
  int64_t i = 0;
  for (; in.step != 0 && i + kLanes <= inner; i += kLanes)
    reduce_columns<R>(Full(), data + i, in.stride, outer, out + i, resume);
  for (; i < inner; ++i) reduce_columns<R>(One(), data + i * in.step, in.stride, outer, out + i, resume);
}

template <class R>
constexpr ReduceFunctions kFunctions{reduce_inner<R>, reduce_outer<R>};

}  // namespace

ReduceFunctions find_reduction(Opcode opcode, bool of_squares) {
  if (opcode == Opcode::kReduceMax) return kFunctions<Extremum<true>>;
  if (opcode == Opcode::kReduceMin) return kFunctions<Extremum<false>>;
  return of_squares ? kFunctions<Sum<true>> : kFunctions<Sum<false>>;
}

}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npurt::cpu {

ReduceFunctions reduce_functions(dvm::Opcode opcode, bool of_squares, Isa isa) {
  return NPURT_FOR_ISA(isa, find_reduction)(opcode, of_squares);
}

}  // namespace npurt::cpu
#endif
