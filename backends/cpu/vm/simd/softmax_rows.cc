#include "backends/cpu/vm/simd/softmax_rows.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/vm/simd/softmax_rows.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/vector_math.h"
// This uses the above.
#include "backends/cpu/vm/simd/four_totals.h"

HWY_BEFORE_NAMESPACE();
namespace npurt::cpu::HWY_NAMESPACE {
namespace {

using V = hn::Vec<Full>;

// A NaN may be lost here: it reaches the sum through its weight.
struct Largest {
  static constexpr float kNeutral = -kInfinity;
  template <class Vector>
  static HWY_INLINE Vector merge(Vector a, Vector b) {
    return hn::Max(a, b);
  }
};

// Writes four at a time.
HWY_NOINLINE void find_maxima(const float* in, int64_t stride, int64_t rows, int64_t length, float* maxima) {
  for (int64_t first = 0; first < rows; first += 4) {
    const float* row[4];
    NPURT_UNROLLED for (int k = 0; k < 4; ++k) row[k] = in + std::min(first + k, rows - 1) * stride;
    const auto load = [&](int k, int64_t at) HWY_ATTR { return hn::LoadU(Full(), row[k] + at); };
    hn::StoreU(four_totals<Largest>(length, load), Four(), maxima + first);
  }
}

// Of one row, in four parts, which may overlap.
HWY_INLINE float find_maximum(const float* row, int64_t length) {
  float parts[4];
  find_maxima(row, length / 4, 4, length / 4 + length % 4, parts);
  return std::max(std::max(parts[0], parts[1]), std::max(parts[2], parts[3]));
}

// LogSoftmax is composed with a plain Exp. What that gives below its normal range is lost beside the sum's 1.
template <bool kLogarithm>
HWY_INLINE V weight(V x) {
  if (!kLogarithm) return softmax_weight(x);
  V shifted;
  const V power = split_exp(at_least(x, splat(x, -127 / kLog2E)), shifted);
  const auto exponent = hn::Add(as_ints(shifted), hn::Set(hn::RebindToSigned<Full>(), 127));
  return hn::Mul(power, as_floats(hn::ShiftLeft<23>(exponent)));
}

// Sums the weights of `blocks` blocks of `count` in each row, from the column `first` on. A softmax's weights
// are also stored. Meanwhile the next group is prefetched.
template <bool kLogarithm>
HWY_NOINLINE void weigh_blocks(const SoftmaxRows& group, const float* maxima, int64_t first, int64_t blocks,
                               int64_t count, float* totals) {
  const Full d;
  const int64_t rows = group.rows;
  const int64_t in_ahead = rows * group.in_stride;
  const bool is_staged = group.weights != nullptr;
  float* const target = is_staged ? group.weights : group.out;
  const int64_t target_stride = is_staged ? group.length : group.out_stride;
  const int64_t out_ahead = is_staged ? 0 : rows * group.out_stride;
  for (int64_t left = rows * blocks, row = 0, block = 0; left > 0;) {
    const float* in[4];
    float* out[4];
    float* total[4];
    V maximum[4];
    NPURT_UNROLLED for (int k = 0; k < 4; ++k) {
      in[k] = group.in + row * group.in_stride + first + block * kBlockTerms;
      out[k] = target + row * target_stride + first + block * kBlockTerms;
      total[k] = totals + block * rows + row;
      maximum[k] = hn::Set(d, maxima[row]);
      if (--left > 0 && ++block == blocks) block = 0, ++row;
    }
    const auto term = [&](int k, int64_t at) HWY_ATTR __attribute__((always_inline)) {
      const V weights = weight<kLogarithm>(hn::Sub(hn::LoadU(d, in[k] + at), maximum[k]));
      if (!kLogarithm) hn::StoreU(weights, d, out[k] + at);
      __builtin_prefetch(in[k] + at + in_ahead, 0, 2);
      __builtin_prefetch(out[k] + at + (kLogarithm ? 0 : out_ahead), 0, 2);
      return weights;
    };
    HWY_ALIGN float sums[4];
    hn::Store(four_totals<Adding>(count, term), Four(), sums);
    NPURT_UNROLLED for (int k = 0; k < 4; ++k) * total[k] = sums[k];
  }
}

// The last vector overlaps the one before it, so it is read first: `in` may be `out`.
template <class Function>
HWY_INLINE void map_row(const float* in, float* out, int64_t length, const Function& function) {
  const Full d;
  const V last = function(hn::LoadU(d, in + length - kLanes));
  _Pragma("GCC unroll 2") for (int64_t i = 0; i < length - kLanes; i += kLanes)
      hn::StoreU(function(hn::LoadU(d, in + i)), d, out + i);
  hn::StoreU(last, d, out + length - kLanes);
}

template <bool kLogarithm>
HWY_INLINE void run_group(const SoftmaxRows& group) {
  const Full d;
  const int64_t length = group.length;
  HWY_ALIGN float maxima[kSoftmaxGroupRows];
  HWY_ALIGN float sums[kSoftmaxGroupRows];
  NPURT_UNROLLED for (int64_t row = 0; row < kSoftmaxGroupRows; row += kLanes)
      hn::Store(hn::Set(d, 1), d, sums + row);
  if (group.rows == 1 && length >= 4 * kLanes) {
    maxima[0] = find_maximum(group.in, length);
  } else {
    find_maxima(group.in, group.in_stride, group.rows, length, maxima);
  }

  const int64_t whole = length / kBlockTerms;
  float* totals = length > kBlockTerms ? group.totals : sums;
  if (whole > 0) weigh_blocks<kLogarithm>(group, maxima, 0, whole, kBlockTerms, totals);
  if (const int64_t rest = length % kBlockTerms; rest > 0)
    weigh_blocks<kLogarithm>(group, maxima, length - rest, 1, rest, totals + whole * group.rows);
  if (totals != sums)
    group.sum.finish(group.rows, length, reinterpret_cast<std::byte*>(totals),
                     reinterpret_cast<std::byte*>(sums));

  for (int64_t row = 0; row < group.rows; row += kLanes) {
    const V sum = hn::Load(d, sums + row);
    hn::Store(kLogarithm ? log(sum) : reciprocal(sum), d, sums + row);
  }
  for (int64_t row = 0; row < group.rows; ++row) {
    const V maximum = hn::Set(d, maxima[row]);
    const V scalar = hn::Set(d, sums[row]);
    float* out = group.out + row * group.out_stride;
    if (group.weights != nullptr) {
      const float* weights = group.weights + row * length;
      for (int64_t i = 0; i < length; i += kLanes)
        hn::Stream(hn::Mul(hn::Load(d, weights + i), scalar), d, out + i);
      continue;
    }
    map_row(kLogarithm ? group.in + row * group.in_stride : out, out, length, [&](V x) HWY_ATTR {
      return kLogarithm ? hn::Sub(hn::Sub(x, maximum), scalar) : hn::Mul(x, scalar);
    });
  }
}

template <bool kLogarithm>
void run_rows(const SoftmaxRows& all) {
  const int64_t most = softmax_group_rows(all.length);
  for (int64_t row = 0; row < all.rows; row += most) {
    run_group<kLogarithm>({all.in + row * all.in_stride, all.in_stride, all.out + row * all.out_stride,
                           all.out_stride, std::min(most, all.rows - row), all.length, all.sum, all.totals,
                           all.weights});
  }
}

}  // namespace

SoftmaxFunction find_softmax(bool gives_logarithm) {
  return gives_logarithm ? run_rows<true> : run_rows<false>;
}

}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npurt::cpu {

SoftmaxFunction softmax_function(bool gives_logarithm, Isa isa) {
  return NPURT_FOR_ISA(isa, find_softmax)(gives_logarithm);
}

}  // namespace npurt::cpu
#endif
