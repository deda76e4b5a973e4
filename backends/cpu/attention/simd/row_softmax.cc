#include "backends/cpu/attention/simd/row_softmax.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/attention/simd/row_softmax.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/vector_math.h"
// After vector_math.h.
#include "backends/cpu/attention/simd/block_merge.h"

HWY_BEFORE_NAMESPACE();
namespace npurt::cpu::HWY_NAMESPACE {
namespace {

using D = hn::ScalableTag<float>;
using V = hn::Vec<D>;
constexpr int64_t kLanes = hn::MaxLanes(D());

void scale_row(const float* row, int64_t count, const float* factors, int64_t step, float* out) {
  const D d;
  for (int64_t i = 0; i < count; i += kLanes) {
    const V factor = step == 0 ? hn::Set(d, *factors) : hn::LoadU(d, factors + i);
    hn::StoreU(hn::Mul(hn::LoadU(d, row + i), factor), d, out + i);
  }
}

// Masks one row, and returns its maximum. A NaN may be lost here: it reaches the sum through its
// weight.
HWY_INLINE float mask_row(const SoftmaxBlock& block, int64_t row, float* scores, int64_t padded) {
  const D d;
  const int64_t seen = block.keys;
  const float* mask = block.mask == nullptr ? nullptr : block.mask + row * block.mask_row_stride;
  const int64_t whole = mask == nullptr || block.mask_key_stride == 1 ? seen / kLanes * kLanes : 0;
  V top = hn::Set(d, -kInfinity);
  for (int64_t key = 0; key < whole; key += kLanes) {
    V score = hn::Load(d, scores + key);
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
    scores[key] = block.mask_selects && addend == -kInfinity ? addend : scores[key] + addend;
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
    const V shift = softmax_shift(hn::Set(d, block.maxima[row]));
    const hn::Full128<float> four;
    auto parts = hn::Zero(four);
    for (int64_t key = 0; key < padded; key += kLanes) {
      hn::Store(softmax_weight(hn::Sub(hn::Load(d, scores + key), shift)), d, scores + key);
      NPURT_UNROLLED for (int64_t i = 0; i < kLanes; i += 4) parts =
          hn::Add(parts, hn::Load(four, scores + key + i));
    }
    parts = hn::Add(parts, hn::Shuffle2301(parts));
    block.sums[row] = hn::GetLane(hn::Add(parts, hn::Shuffle1032(parts)));
  }
}

float merge(const BlockResults& shared, float* out) {
  const BlockResults all = shared;
  const D d;
  V largest = hn::Set(d, all.maxima[0]);
  V sum = hn::Set(d, all.sums[0]);
  const float* so_far = all.values;
  for (int64_t at = all.stride; at < all.blocks * all.stride; at += all.stride, so_far = out) {
    const auto merged = BlockMerge<V>::of(largest, hn::Set(d, all.maxima[at]));
    sum = merged(sum, hn::Set(d, all.sums[at]));
    for (int64_t i = 0; i < all.width; i += kLanes)
      hn::StoreU(merged(hn::LoadU(d, so_far + i), hn::LoadU(d, all.values + at * all.width + i)), d, out + i);
  }
  const V factor = reciprocal(sum);
  for (int64_t i = 0; i < all.width; i += kLanes)
    hn::StoreU(hn::Mul(hn::LoadU(d, so_far + i), factor), d, out + i);
  return hn::GetLane(sum);
}

}  // namespace

constexpr SoftmaxKernels kSoftmaxKernels{scale_row, weigh, merge};

}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npurt::cpu {

SoftmaxKernels softmax_kernels(Isa isa) { return NPURT_FOR_ISA(isa, kSoftmaxKernels); }

}  // namespace npurt::cpu
#endif
