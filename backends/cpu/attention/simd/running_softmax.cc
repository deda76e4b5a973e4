#include "backends/cpu/attention/simd/running_softmax.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/attention/simd/running_softmax.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace npurt::cpu::HWY_NAMESPACE {
namespace {

using D = hn::ScalableTag<float>;
using V = hn::Vec<D>;
constexpr int64_t kLanes = hn::MaxLanes(D());

// e^(x - maximum). The difference comes first, so that it is exact for large scores.
HWY_INLINE V weight(V x, V maximum) {
  return exp2_in_range(at_least(hn::Mul(hn::Sub(x, maximum), splat(x, kLog2E)), splat(x, -127)));
}

// Scales and masks one row, hides the keys that it may not see, and returns its maximum. A NaN may be
// lost here: it reaches the sum through its weight.
HWY_INLINE float mask_row(const SoftmaxBlock& block, int64_t row, float* scores, int64_t padded) {
  const D d;
  const int64_t seen = std::clamp<int64_t>(block.visible + row, 0, block.keys);
  const float* mask = block.mask == nullptr ? nullptr : block.mask + row * block.mask_row_stride;
  const int64_t whole = mask == nullptr || block.mask_key_stride == 1 ? seen / kLanes * kLanes : 0;
  const V scale = hn::Set(d, block.scale);
  V top = hn::Set(d, -kInfinity);
  for (int64_t key = 0; key < whole; key += kLanes) {
    V score = hn::Mul(hn::Load(d, scores + key), scale);
    if (mask != nullptr) {
      const V addend = hn::LoadU(d, mask + key);
      score = hn::Add(score, addend);
      if (block.mask_selects) score = hn::IfThenElse(hn::Eq(addend, hn::Set(d, -kInfinity)), addend, score);
    }
    hn::Store(score, d, scores + key);
    top = hn::Max(top, score);
  }
  float largest = hn::GetLane(hn::MaxOfLanes(d, top));
  for (int64_t key = whole; key < seen; ++key) {
    const float addend = mask == nullptr ? 0 : mask[key * block.mask_key_stride];
    scores[key] = block.mask_selects && addend == -kInfinity ? addend : scores[key] * block.scale + addend;
    largest = std::max(largest, scores[key]);
  }
  std::fill(scores + seen, scores + padded, -kInfinity);
  return largest;
}

HWY_INLINE void scale_row(float* values, int64_t count, V factor) {
  for (int64_t i = 0; i < count; i += kLanes)
    hn::Store(hn::Mul(hn::Load(D(), values + i), factor), D(), values + i);
}

void add_block(const SoftmaxBlock& shared) {
  const SoftmaxBlock block = shared;  // A local copy, which the stores cannot alias.
  const D d;
  const int64_t padded = (block.keys + kLanes - 1) / kLanes * kLanes;
  for (int64_t row = 0; row < block.rows; ++row) {
    const float before = block.is_first ? -kInfinity : block.maxima[row];
    block.maxima[row] =
        std::max(before, mask_row(block, row, block.scores + row * block.score_stride, padded));
    if (block.is_first) continue;
    const V correction =
        before == -kInfinity ? hn::Zero(d) : weight(hn::Set(d, before), hn::Set(d, block.maxima[row]));
    block.sums[row] *= hn::GetLane(correction);
    scale_row(block.values + row * block.value_stride, block.value_stride, correction);
  }
  for (int64_t row = 0; row < block.rows; ++row) {
    float* scores = block.scores + row * block.score_stride;
    // Until a row has seen a key, every weight is e^-inf = 0.
    const V maximum = hn::Set(d, block.maxima[row] == -kInfinity ? 0 : block.maxima[row]);
    V sum = hn::Zero(d);
    for (int64_t key = 0; key < padded; key += kLanes) {
      const V w = weight(hn::Load(d, scores + key), maximum);
      hn::Store(w, d, scores + key);
      sum = hn::Add(sum, w);
    }
    block.sums[row] = (block.is_first ? 0 : block.sums[row]) + hn::GetLane(hn::SumOfLanes(d, sum));
  }
}

void normalise(float* values, int64_t count, float sum) { scale_row(values, count, hn::Set(D(), 1 / sum)); }

}  // namespace

constexpr SoftmaxKernels kSoftmaxKernels{add_block, normalise};

}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npurt::cpu {

SoftmaxKernels softmax_kernels(Isa isa) { return NPURT_FOR_ISA(isa, kSoftmaxKernels); }

}  // namespace npurt::cpu
#endif
