// Float32 sums in registers, a few rows of one or more panels, and their way out through a PanelOutput.
//
// It is compiled once for each target, so it has no include guard.
#include <algorithm>

#include "backends/cpu/gemm/simd/panel_kernels.h"
#include "backends/cpu/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace npurt::cpu::HWY_NAMESPACE {
namespace {

using D = hn::ScalableTag<float>;
using V = hn::Vec<D>;
constexpr int kLanes = hn::MaxLanes(D());
constexpr int kPerPanel = 16 / kLanes;

// Accumulators, leaving registers for a row of b and an element of a: 6 x 16 on AVX2 and NEON, 6 x 64 on
// AVX-512, and 2 x 16 on SSSE3, which also needs a register for the product.
constexpr int kAccumulators = HWY_TARGET == HWY_SSSE3 ? 8 : (HWY_TARGET == HWY_AVX2 ? 12 : 24);
constexpr int kMaxRows = std::min(6, kAccumulators / kPerPanel);

template <int kRows, int kVectors>
struct Tile {
  V sums[kRows][kVectors];

  static HWY_INLINE int64_t place(int vector, int64_t panel_stride) {
    return vector / kPerPanel * panel_stride + int64_t{vector % kPerPanel} * kLanes;
  }

  HWY_INLINE void fill(float value) {
    NPURT_UNROLLED for (int i = 0; i < kRows * kVectors; ++i) sums[i / kVectors][i % kVectors] =
        hn::Set(D(), value);
  }

  // Calls visit(sum, its place in `panels`) for each sum.
  template <typename T, typename Visit>
  HWY_INLINE void for_each(const Panels<T>& panels, int64_t first_row, const Visit& visit) {
    const Panels<T> local = panels;  // A copy, which the stores cannot alias.
    T* row = local.data + first_row * local.row_stride;
    NPURT_UNROLLED for (int r = 0; r < kRows; ++r, row += local.row_stride) {
      NPURT_UNROLLED for (int v = 0; v < kVectors; ++v) visit(sums[r][v], row + place(v, local.panel_stride));
    }
  }

  HWY_INLINE void load(const Panels<const float>& source, int64_t row) {
    for_each(source, row, [](V& sum, const float* from) HWY_ATTR { sum = hn::LoadU(D(), from); });
  }

  HWY_INLINE void add(const Panels<const float>& addend, int64_t row) {
    for_each(addend, row,
             [](V& sum, const float* from) HWY_ATTR { sum = hn::Add(sum, hn::LoadU(D(), from)); });
  }

  HWY_INLINE void finish(const PanelOutput& out, int64_t row) {
    NPURT_UNROLLED for (const Panels<const float>& addend : out.addends) {
      if (addend.data != nullptr) add(addend, row);
    }
    if (const V lowest = hn::Set(D(), out.lowest); out.lowest != -kInfinity) {
      for_each(out.target, row, [&](V& sum, float* /*to*/) HWY_ATTR { sum = at_least(sum, lowest); });
    }
    if (const V highest = hn::Set(D(), out.highest); out.highest != kInfinity) {
      for_each(out.target, row, [&](V& sum, float* /*to*/) HWY_ATTR { sum = at_most(sum, highest); });
    }
    for_each(out.target, row, [](V& sum, float* to) HWY_ATTR { hn::StoreU(sum, D(), to); });
    // What an earlier step left in the rest of a panel might be denormal, and slow the next one down.
    NPURT_UNROLLED for (int v = kVectors; v % kPerPanel != 0; ++v) {
      float* const to = out.target.data + place(v, out.target.panel_stride);
      const int64_t stride = out.target.row_stride;
      NPURT_UNROLLED for (int r = 0; r < kRows; ++r) hn::StoreU(hn::Zero(D()), D(), to + (row + r) * stride);
    }
  }

  HWY_INLINE void multiply_add(const float* const (&rows)[kRows], int64_t offset, int64_t further,
                               const float* b, int64_t panel_stride) {
    V weights[kVectors];
    NPURT_UNROLLED for (int v = 0; v < kVectors; ++v) weights[v] = hn::LoadU(D(), b + place(v, panel_stride));
    NPURT_UNROLLED for (int r = 0; r < kRows; ++r) {
      const float& element = (rows[r] + offset)[further];
      if constexpr (kVectors == 1) {
        accumulate_scaled(sums[r][0], element, weights[0]);
      } else {
        const V spread = hn::Set(D(), element);
        NPURT_UNROLLED for (int v = 0; v < kVectors; ++v) accumulate(sums[r][v], spread, weights[v]);
      }
    }
  }
};

// Calls visit.operator()<rows>(first) for tiles that cover so many rows. The last overlaps the one before it,
// so a tile must not read what it writes.
template <int kRows, typename Visit>
HWY_INLINE void cover_rows(int64_t count, const Visit& visit) {
  if (count < kRows) {
    for (int64_t row = 0; row < count; ++row) visit.template operator()<1>(row);
    return;
  }
  for (int64_t row = 0; row < count; row += kRows)
    visit.template operator()<kRows>(std::min(row, count - kRows));
}

}  // namespace
}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
