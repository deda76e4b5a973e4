// The order in which terms that lie along vectors are reduced; see reductions.h. Compiled once for each
// target, after vector_math.h, so it has no include guard.
#include <hwy/highway.h>

#include <cstdint>

HWY_BEFORE_NAMESPACE();
namespace npurt::cpu::HWY_NAMESPACE {
namespace {

using Full = hn::ScalableTag<float>;
using Four = hn::FixedTag<float, 4>;
constexpr int64_t kLanes = hn::MaxLanes(Full());

// What an R below has.
struct Adding {
  static constexpr float kNeutral = 0;
  template <class V>
  static HWY_INLINE V merge(V a, V b) {
    return hn::Add(a, b);
  }
};

template <class R, class D>
HWY_INLINE hn::Vec<Four> fold_to_four(D /*d*/, hn::Vec<D> v) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    return v;
  } else {
    const hn::Half<D> half;
    return fold_to_four<R>(half, R::merge(hn::LowerHalf(half, v), hn::UpperHalf(half, v)));
  }
}

// Lane k of the result is the total of vector k.
template <class R>
HWY_INLINE hn::Vec<Four> fold_lanes(const hn::Vec<Full> (&totals)[4]) {
  const Four four;
  hn::Vec<Four> pairs[2];
  NPURT_UNROLLED for (int64_t k = 0; k < 2; ++k) {
    const auto a = fold_to_four<R>(Full(), totals[2 * k]);
    const auto b = fold_to_four<R>(Full(), totals[2 * k + 1]);
    pairs[k] = R::merge(hn::ConcatLowerLower(four, b, a), hn::ConcatUpperUpper(four, b, a));
  }
  return R::merge(hn::ConcatEven(four, pairs[1], pairs[0]), hn::ConcatOdd(four, pairs[1], pairs[0]));
}

// Reduces four runs of `count` terms together, so that no step waits for the last, and they share the
// folding. terms(k, i) is the vector of run k from term i on. The last one ends with the run, so it may
// overlap the one before it, and begins before a run that is shorter than a vector.
template <class R, class TermsAt>
HWY_INLINE hn::Vec<Four> four_totals(int64_t count, const TermsAt& terms) {
  const Full d;
  hn::Vec<Full> totals[4];
  NPURT_UNROLLED for (auto& total : totals) total = hn::Set(d, R::kNeutral);
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    NPURT_UNROLLED for (int k = 0; k < 4; ++k) totals[k] = R::merge(totals[k], terms(k, i));
  }
  if (i < count) {
    const hn::RebindToSigned<Full> di;
    const auto lanes = hn::Add(hn::Iota(di, 0), hn::Set(di, static_cast<int32_t>(kLanes - (count - i))));
    const auto turn = hn::IndicesFromVec(d, hn::And(lanes, hn::Set(di, kLanes - 1)));
    const auto is_new = hn::FirstN(d, count - i);
    NPURT_UNROLLED for (int k = 0; k < 4; ++k) {
      const auto last = hn::TableLookupLanes(terms(k, count - kLanes), turn);
      totals[k] = R::merge(totals[k], hn::IfThenElse(is_new, last, hn::Set(d, R::kNeutral)));
    }
  }
  return fold_lanes<R>(totals);
}

}  // namespace
}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
