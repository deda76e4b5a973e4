#include "backends/cpu/select/simd/box_overlap.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/select/simd/box_overlap.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace npurt::cpu::HWY_NAMESPACE {
namespace {

using D = hn::ScalableTag<float>;
using V = hn::Vec<D>;

// The operands stand in the reference's order, which decides what becomes of a NaN.
HWY_INLINE V shared_length(const float* box, const float* kept, BoxField low, BoxField high) {
  const D d;
  const V end = at_most(hn::LoadU(d, kept + high * kBoxBlock), hn::Set(d, box[high]));
  const V start = at_least(hn::LoadU(d, kept + low * kBoxBlock), hn::Set(d, box[low]));
  return at_least(hn::Sub(end, start), hn::Zero(d));
}

}  // namespace

bool overlaps_any(const float* box, const float* kept, int64_t count, float threshold) {
  const D d;
  for (int64_t i = 0; i < count; i += hn::MaxLanes(d)) {
    const float* lanes = kept + i / kBoxBlock * kBoxFields * kBoxBlock + i % kBoxBlock;
    const V shared =
        hn::Mul(shared_length(box, lanes, kLowY, kHighY), shared_length(box, lanes, kLowX, kHighX));
    const V areas = hn::Add(hn::LoadU(d, lanes + kArea * kBoxBlock), hn::Set(d, box[kArea]));
    const V overlap =
        hn::IfThenElseZero(hn::Gt(shared, hn::Zero(d)), hn::Div(shared, hn::Sub(areas, shared)));
    const auto exceeds = hn::Gt(overlap, hn::Set(d, threshold));
    if (!hn::AllFalse(d, exceeds)) return i + hn::FindFirstTrue(d, exceeds) < count;
  }
  return false;
}

}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npurt::cpu {

OverlapTest overlap_test(Isa isa) { return NPURT_FOR_ISA(isa, overlaps_any); }

}  // namespace npurt::cpu
#endif
