#include "backends/cpu/movement/simd/roi_bins.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/movement/simd/roi_bins.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace npurt::cpu::HWY_NAMESPACE {
namespace {

// Taps come in pairs, so two rows go together. A maximum passes over NaN, as the op's does.
template <int kPixel, bool kMaximum>
void pool_bins(const RoiBins& rows, const RoiBins& columns, const float* plane, float* out) {
  const hn::CappedTag<float, kPixel> d;
  using V = hn::Vec<decltype(d)>;
  constexpr int kLanes = hn::MaxLanes(decltype(d)());
  constexpr int kVectors = kPixel / kLanes;
  for (int64_t y = 0; y < rows.count; ++y) {
    for (int64_t x = 0; x < columns.count; ++x, out += kPixel) {
      const RoiTap* const first = columns.taps + columns.starts[x];
      const RoiTap* const end = columns.taps + columns.starts[x + 1];
      V pooled[kVectors];
      NPURT_UNROLLED
      for (V& vector : pooled) vector = hn::Set(d, kMaximum ? -kInfinity : 0);
      for (const RoiTap* row = rows.taps + rows.starts[y]; row != rows.taps + rows.starts[y + 1]; row += 2) {
        V sums[2 * kVectors];
        NPURT_UNROLLED
        for (V& sum : sums) sum = hn::Zero(d);
        for (const RoiTap* column = first; column != end; ++column) {
          NPURT_UNROLLED
          for (int i = 0; i < 2 * kVectors; ++i) {
            const RoiTap& own = row[i / kVectors];
            const V pixel = hn::LoadU(d, plane + own.offset + column->offset + i % kVectors * kLanes);
            if (kMaximum) {
              const V term = hn::Mul(pixel, hn::Set(d, own.weight * column->weight));
              V& largest = pooled[i % kVectors];
              largest = hn::IfThenElse(hn::Gt(term, largest), term, largest);
            } else {
              sums[i] = hn::MulAdd(pixel, hn::Set(d, column->weight), sums[i]);
            }
          }
        }
        NPURT_UNROLLED
        for (int i = 0; i < (kMaximum ? 0 : 2 * kVectors); ++i)
          pooled[i % kVectors] =
              hn::MulAdd(sums[i], hn::Set(d, row[i / kVectors].weight), pooled[i % kVectors]);
      }
      NPURT_UNROLLED
      for (int i = 0; i < kVectors; ++i) hn::StoreU(pooled[i], d, out + i * kLanes);
    }
  }
}

}  // namespace

constexpr PoolBins kPoolBins[2][2] = {{pool_bins<1, false>, pool_bins<1, true>},
                                      {pool_bins<16, false>, pool_bins<16, true>}};

}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npurt::cpu {

PoolBins pool_bins_function(bool blocked, bool maximum, Isa isa) {
  return NPURT_FOR_ISA(isa, kPoolBins)[blocked ? 1 : 0][maximum ? 1 : 0];
}

}  // namespace npurt::cpu
#endif
