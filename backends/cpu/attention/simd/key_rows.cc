#include "backends/cpu/attention/simd/key_rows.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/attention/simd/key_rows.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace npurt::cpu::HWY_NAMESPACE {
namespace {

using D = hn::ScalableTag<float>;
using V = hn::Vec<D>;
constexpr int64_t kLanes = hn::MaxLanes(D());
constexpr int64_t kLine = 16;
// Three rows by four vectors of sums leave registers for the operands.
constexpr int64_t kRows = 3;
// What arrives within memory's latency.
constexpr int64_t kAheadFloats = 512;

HWY_INLINE void prefetch_row(const KeyRows& rows, int64_t row, int64_t head) {
  for (int64_t i = 0; i < rows.width; i += kLine)
    __builtin_prefetch(rows.data + row * rows.stride + head * rows.head_stride + i);
}

template <int Rows>
HWY_INLINE void score_key(const float* queries, int64_t stride, const float* key, int64_t width, float* out,
                          int64_t out_stride) {
  const D d;
  V sums[Rows];
  NPURT_UNROLLED
  for (V& sum : sums) sum = hn::Zero(d);
  for (int64_t i = 0; i < width; i += kLanes) {
    const V part = hn::LoadU(d, key + i);
    NPURT_UNROLLED
    for (int row = 0; row < Rows; ++row)
      sums[row] = hn::MulAdd(hn::LoadU(d, queries + row * stride + i), part, sums[row]);
  }
  NPURT_UNROLLED
  for (int row = 0; row < Rows; ++row) out[row * out_stride] = hn::GetLane(hn::SumOfLanes(d, sums[row]));
}

void scores(const QueryRows& group, const KeyRows& shared_keys, const KeyRows& shared_next, int64_t heads) {
  // Local copies, which the stores cannot alias.
  const QueryRows q = group;
  const KeyRows keys = shared_keys;
  const KeyRows next = shared_next;
  const int64_t ahead = std::max<int64_t>(kAheadFloats / (heads * keys.width), 1);
  for (int64_t key = 0; key < keys.count; ++key) {
    for (int64_t head = 0; head < heads; ++head) {
      if (key + ahead < keys.count) prefetch_row(keys, key + ahead, head);
      prefetch_row(next, key, head);
      const float* data = keys.data + key * keys.stride + head * keys.head_stride;
      const float* in = q.in + head * q.count * q.in_stride;
      float* out = q.out + head * q.count * q.out_stride + key;
      int64_t row = 0;
      for (; row + kRows <= q.count; row += kRows)
        score_key<kRows>(in + row * q.in_stride, q.in_stride, data, keys.width, out + row * q.out_stride,
                         q.out_stride);
      for (; row < q.count; ++row)
        score_key<1>(in + row * q.in_stride, 0, data, keys.width, out + row * q.out_stride, 0);
    }
  }
}

template <int Rows, int Vectors>
HWY_INLINE void sum_tile(const QueryRows& weights, int64_t first_row, const KeyRows& values, int64_t column) {
  const D d;
  V sums[Rows * Vectors];
  NPURT_UNROLLED
  for (V& sum : sums) sum = hn::Zero(d);
  const float* in = weights.in + first_row * weights.in_stride;
  for (int64_t key = 0; key < values.count; ++key) {
    const float* value = values.data + key * values.stride + column;
    NPURT_UNROLLED
    for (int row = 0; row < Rows; ++row) {
      const V weight = hn::Set(d, in[row * weights.in_stride + key]);
      NPURT_UNROLLED
      for (int i = 0; i < Vectors; ++i)
        accumulate(sums[row * Vectors + i], weight, hn::LoadU(d, value + i * kLanes));
    }
  }
  float* out = weights.out + first_row * weights.out_stride + column;
  NPURT_UNROLLED
  for (int i = 0; i < Rows * Vectors; ++i)
    hn::StoreU(sums[i], d, out + i / Vectors * weights.out_stride + i % Vectors * kLanes);
}

template <int Rows>
HWY_INLINE void sum_rows(const QueryRows& weights, int64_t first_row, const KeyRows& values) {
  int64_t column = 0;
  for (; column + 4 * kLanes <= values.width; column += 4 * kLanes)
    sum_tile<Rows, 4>(weights, first_row, values, column);
  for (; column < values.width; column += kLanes) sum_tile<Rows, 1>(weights, first_row, values, column);
}

void weighted_sums(const QueryRows& weights, const KeyRows& values) {
  int64_t row = 0;
  for (; row + kRows <= weights.count; row += kRows) sum_rows<kRows>(weights, row, values);
  for (; row < weights.count; ++row) sum_rows<1>(weights, row, values);
}

}  // namespace

constexpr KeyRowKernels kKeyRowKernels{scores, weighted_sums};

}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npurt::cpu {

KeyRowKernels key_row_kernels(Isa isa) { return NPURT_FOR_ISA(isa, kKeyRowKernels); }

}  // namespace npurt::cpu
#endif
