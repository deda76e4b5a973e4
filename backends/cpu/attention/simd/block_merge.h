// Merges the softmax over a block of keys into that over the blocks before it: see attention/key_blocks.h.
//
// Like the kernels that include it, it is compiled once for each target, so it has no include guard. It
// follows vector_math.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace npurt::cpu::HWY_NAMESPACE {

// What a softmax takes off its scores. Where it has seen no key, every weight is then e^-inf = 0.
template <class V>
HWY_INLINE V softmax_shift(V largest) {
  return hn::IfThenZeroElse(hn::Eq(largest, splat(largest, -kInfinity)), largest);
}

template <class V>
struct BlockMerge {
  // Makes `largest`, the maximum of the earlier blocks, that of all.
  static HWY_INLINE BlockMerge of(V& largest, V own) {
    const V before = largest;
    largest = hn::Max(before, own);
    const V shift = softmax_shift(largest);
    return {softmax_weight(hn::Sub(before, shift)), softmax_weight(hn::Sub(own, shift))};
  }

  // For sums of weights, and of weighted values.
  HWY_INLINE V operator()(V before, V own) const { return hn::MulAdd(own, later, hn::Mul(before, earlier)); }

  V earlier;
  V later;
};

}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
