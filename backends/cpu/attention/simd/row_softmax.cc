#include "backends/cpu/attention/simd/row_softmax.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/attention/simd/row_softmax.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace npurt::cpu::HWY_NAMESPACE {
namespace {

using D = hn::ScalableTag<float>;
using V = hn::Vec<D>;
constexpr int64_t kLanes = hn::MaxLanes(D());

// Scales and masks one row, and returns its maximum. A NaN may be lost here: it reaches the sum through its
// weight.
HWY_INLINE float mask_row(const SoftmaxBlock& block, int64_t row, float* scores, int64_t padded) {
  const D d;
  const int64_t seen = block.keys;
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

void weigh(const SoftmaxBlock& shared) {
  const SoftmaxBlock block = shared;  // A local copy, which the stores cannot alias.
  const D d;
  const int64_t padded = (block.keys + kLanes - 1) / kLanes * kLanes;
  for (int64_t row = 0; row < block.rows; ++row)
    block.maxima[row] = mask_row(block, row, block.scores + row * block.score_stride, padded);
  for (int64_t row = 0; row < block.rows; ++row) {
    float* scores = block.scores + row * block.score_stride;
    // Where a row sees no key, every weight is e^-inf = 0.
    const V maximum = hn::Set(d, block.maxima[row] == -kInfinity ? 0 : block.maxima[row]);
    V sum = hn::Zero(d);
    for (int64_t key = 0; key < padded; key += kLanes) {
      const V w = softmax_weight(hn::Sub(hn::Load(d, scores + key), maximum));
      hn::Store(w, d, scores + key);
      sum = hn::Add(sum, w);
    }
    block.sums[row] = hn::GetLane(hn::SumOfLanes(d, sum));
  }
}

void normalise(float* values, int64_t count, float sum) {
  const V factor = hn::Set(D(), 1 / sum);
  for (int64_t i = 0; i < count; i += kLanes)
    hn::Store(hn::Mul(hn::Load(D(), values + i), factor), D(), values + i);
}

}  // namespace

constexpr SoftmaxKernels kSoftmaxKernels{weigh, normalise};

}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npurt::cpu {

SoftmaxKernels softmax_kernels(Isa isa) { return NPURT_FOR_ISA(isa, kSoftmaxKernels); }

}  // namespace npurt::cpu
#endif
