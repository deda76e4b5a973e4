#include "backends/cpu/vm/simd/reductions.h"

#include <algorithm>
#include <bit>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/vm/simd/reductions.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/vector_math.h"
// This uses the above.
#include "backends/cpu/vm/simd/four_totals.h"

HWY_BEFORE_NAMESPACE();
namespace npurt::cpu::HWY_NAMESPACE {
namespace {

using dvm::Opcode;
using One = hn::CappedTag<float, 1>;

// Each reduction has its neutral element. It takes term(x, first) of each element of a block, joins two by
// merge(), and ends with finish().
template <SumOf kOf>
struct Sum : Adding {
  template <class V>
  static HWY_INLINE V term(V x, V first) {
    return kOf == SumOf::kSquares ? hn::Mul(x, x) : (kOf == SumOf::kDifferences ? hn::Sub(x, first) : x);
  }
  template <class V>
  static HWY_INLINE V finish(V total, V first, int64_t count, float divisor) {
    if (kOf == SumOf::kDifferences)
      return hn::Add(first, hn::Div(total, splat(total, static_cast<float>(count))));
    return divisor == 1 ? total : hn::Div(total, splat(total, divisor));
  }
};

template <bool kLargest>
struct Extremum {
  static constexpr float kNeutral = kLargest ? -kInfinity : kInfinity;
  template <class V>
  static HWY_INLINE V term(V x, V /*first*/) {
    return x;
  }
  // A NaN in `a` stays, and one in `b` sets every bit, which is a NaN too.
  template <class V>
  static HWY_INLINE V merge(V a, V b) {
    const V kept = kLargest ? at_least(a, b) : at_most(a, b);
    return hn::Or(kept, hn::VecFromMask(hn::DFromV<V>(), hn::IsNaN(b)));
  }
  template <class V>
  static HWY_INLINE V finish(V total, V /*first*/, int64_t /*count*/, float /*divisor*/) {
    return total;
  }
};

// Four blocks of one length.
struct Quartet {
  const float* in[4];
  float* out[4];
};

template <class R>
HWY_INLINE void reduce_quartet(const Quartet& blocks, int64_t count, float divisor) {
  const Full d;
  hn::Vec<Full> firsts[4];
  NPURT_UNROLLED for (int k = 0; k < 4; ++k) firsts[k] = hn::Set(d, *blocks.in[k]);
  const auto totals = four_totals<R>(
      count, [&](int k, int64_t at) HWY_ATTR { return R::term(hn::LoadU(d, blocks.in[k] + at), firsts[k]); });
  const Four four;
  const auto two_firsts = [&](int k) HWY_ATTR {
    return hn::InterleaveLower(four, hn::Set(four, *blocks.in[k]), hn::Set(four, *blocks.in[k + 1]));
  };
  const auto first = hn::ConcatLowerLower(four, two_firsts(2), two_firsts(0));
  HWY_ALIGN float results[4];
  hn::Store(R::finish(totals, first, count, divisor), four, results);
  NPURT_UNROLLED for (int k = 0; k < 4; ++k) * blocks.out[k] = results[k];
}

// Of `blocks` blocks in each row, of `count` terms each. The last block fills up the last quartet.
template <class R>
HWY_NOINLINE void reduce_along(const float* in, int64_t rows, int64_t row_stride, int64_t blocks,
                               int64_t count, float* out, float divisor) {
  for (int64_t left = rows * blocks, block = 0; left > 0;) {
    Quartet quartet;
    NPURT_UNROLLED for (int k = 0; k < 4; ++k) {
      quartet.in[k] = in + block * kBlockTerms;
      quartet.out[k] = out + block * rows;
      if (--left > 0 && ++block == blocks) block = 0, in += row_stride, ++out;
    }
    reduce_quartet<R>(quartet, count, divisor);
  }
}

// Of one block in each of a vector's rows. The partial sums are whole vectors.
template <class R, class D>
HWY_INLINE void reduce_across(D d, const float* in, int64_t step, int64_t count, float* out, float divisor) {
  const auto first = hn::LoadU(d, in);
  hn::Vec<D> totals[kLanes];
  NPURT_UNROLLED for (auto& total : totals) total = hn::Set(d, R::kNeutral);
  int64_t left = count;
  for (; left >= kLanes; left -= kLanes) {
    NPURT_UNROLLED for (auto& total : totals) {
      total = R::merge(total, R::term(hn::LoadU(d, in), first));
      in += step;
    }
  }
  NPURT_UNROLLED for (int64_t k = 0; k < kLanes - 1; ++k, in += step) {
    if (k == left) break;
    totals[k] = R::merge(totals[k], R::term(hn::LoadU(d, in), first));
  }
  NPURT_UNROLLED for (int64_t k = kLanes - 1; k > 0; --k) {
    const int64_t partner = k - static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(k)));
    totals[partner] = R::merge(totals[partner], totals[k]);
  }
  hn::StoreU(R::finish(totals[0], first, count, divisor), d, out);
}

template <class R>
void reduce_blocks(const Terms& terms, std::byte* totals, float divisor) {
  const auto* in = reinterpret_cast<const float*>(terms.data);
  auto* out = reinterpret_cast<float*>(totals);
  const auto [unused, rows, row_stride, length, step] = terms;
  if (step == 1 && length >= kLanes) {
    const int64_t whole = length / kBlockTerms;
    if (whole > 0) reduce_along<R>(in, rows, row_stride, whole, kBlockTerms, out, divisor);
    if (const int64_t rest = length % kBlockTerms; rest > 0)
      reduce_along<R>(in + whole * kBlockTerms, rows, row_stride, 1, rest, out + whole * rows, divisor);
    return;
  }
  for (int64_t first = 0; first < length; first += kBlockTerms, out += rows) {
    const int64_t count = std::min(kBlockTerms, length - first);
    const float* block = in + first * step;
    if (row_stride == 1 && rows >= kLanes) {
      // The last vector overlaps the one before it.
      for (int64_t next = 0; next < rows; next += kLanes) {
        const int64_t row = std::min(next, rows - kLanes);
        reduce_across<R>(Full(), block + row, step, count, out + row, divisor);
      }
    } else {
      for (int64_t row = 0; row < rows; ++row)
        reduce_across<R>(One(), block + row * row_stride, step, count, out + row, divisor);
    }
  }
}

}  // namespace

BlockReduction find_float_reduction(Opcode opcode, SumOf sum) {
  if (opcode == Opcode::kReduceMax) return reduce_blocks<Extremum<true>>;
  if (opcode == Opcode::kReduceMin) return reduce_blocks<Extremum<false>>;
  if (sum == SumOf::kDifferences) return reduce_blocks<Sum<SumOf::kDifferences>>;
  return sum == SumOf::kSquares ? reduce_blocks<Sum<SumOf::kSquares>> : reduce_blocks<Sum<SumOf::kTerms>>;
}

}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npurt::cpu {

BlockReduction float_reduction(dvm::Opcode opcode, SumOf sum, Isa isa) {
  return NPURT_FOR_ISA(isa, find_float_reduction)(opcode, sum);
}

}  // namespace npurt::cpu
#endif
