#include "backends/cpu/conv/simd/pooled_lines.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/conv/simd/pooled_lines.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace npurt::cpu::HWY_NAMESPACE {
namespace {

// With a stride of 0 it takes that of `args`, and one lane.
template <bool kMaximum, int kStride, int64_t kVectors, class D>
HWY_INLINE void pool_piece(D d, const PooledLines& args, const float* in, const float* scales, float* out) {
  constexpr int64_t kLanes = hn::MaxLanes(D());
  const auto load = [&](const float* from, int64_t vector) HWY_ATTR {
    from += vector * kLanes * kStride;
    if constexpr (kStride == 2) return hn::ConcatEven(d, hn::LoadU(d, from + kLanes), hn::LoadU(d, from));
    return hn::LoadU(d, from);
  };
  hn::Vec<D> totals[kVectors];
  NPURT_UNROLLED for (int64_t v = 0; v < kVectors; ++v) totals[v] = load(in + args.taps[0], v);
  for (const int64_t tap : args.taps.subspan(1)) {
    NPURT_UNROLLED for (int64_t v = 0; v < kVectors; ++v) {
      const auto x = load(in + tap, v);
      // A NaN in the total stays, and one in x sets every bit, which is a NaN too.
      totals[v] =
          kMaximum ? hn::Or(at_least(totals[v], x), hn::VecFromMask(d, hn::IsNaN(x))) : hn::Add(totals[v], x);
    }
  }
  NPURT_UNROLLED for (int64_t v = 0; v < kVectors; ++v) {
    if (!kMaximum && scales != nullptr) totals[v] = hn::Mul(totals[v], hn::LoadU(d, scales + v * kLanes));
    hn::StoreU(totals[v], d, out + v * kLanes);
  }
}

// The last piece of a line overlaps the one before it.
template <bool kMaximum, int kStride, int64_t kVectors, class D>
HWY_NOINLINE void pool_pieces(const PooledLines& shared) {
  const PooledLines args = shared;  // A local copy, which the stores cannot alias.
  constexpr int64_t kPiece = kVectors * hn::MaxLanes(D());
  int64_t first = 0;
  for (const int64_t line : args.lines) {
    for (int64_t next = 0; next < args.width; next += kPiece) {
      const int64_t i = std::min(next, args.width - kPiece);
      pool_piece<kMaximum, kStride, kVectors>(D(), args, args.image + line + i * args.stride,
                                              args.scales == nullptr ? nullptr : args.scales + first + i,
                                              args.out + first + i);
    }
    first += args.width;
  }
}

template <bool kMaximum>
void pool_lines(const PooledLines& args) {
  using Full = hn::ScalableTag<float>;
  using Four = hn::FixedTag<float, 4>;
  if (args.stride > 2 || args.width < 4) return pool_pieces<kMaximum, 0, 1, hn::CappedTag<float, 1>>(args);
  if (args.width < 4 * hn::MaxLanes(Full()))
    return (args.stride == 1 ? pool_pieces<kMaximum, 1, 1, Four> : pool_pieces<kMaximum, 2, 1, Four>)(args);
  (args.stride == 1 ? pool_pieces<kMaximum, 1, 4, Full> : pool_pieces<kMaximum, 2, 4, Full>)(args);
}

}  // namespace

PoolLinesFunction find_pool_lines(bool takes_maximum) {
  return takes_maximum ? pool_lines<true> : pool_lines<false>;
}

}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npurt::cpu {

PoolLinesFunction pool_lines_function(bool takes_maximum, Isa isa) {
  return NPURT_FOR_ISA(isa, find_pool_lines)(takes_maximum);
}

}  // namespace npurt::cpu
#endif
