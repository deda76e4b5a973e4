// What the products of weight_only_panels.h share: cutting rows into register tiles, prefetching, and
// storing.
//
// Like the kernels that include it, it is compiled once for each target, so it has no include guard. It
// follows vector_math.h.
#include <hwy/highway.h>

#include "backends/cpu/gemm/simd/weight_only_panels.h"

HWY_BEFORE_NAMESPACE();
namespace npurt::cpu::HWY_NAMESPACE {

using FloatTag = hn::ScalableTag<float>;
using Floats = hn::Vec<FloatTag>;
constexpr int64_t kLanes = hn::MaxLanes(FloatTag());
constexpr int kPerPanel = 16 / kLanes;

// Fetches the next panel while this one is in use. Each tile of rows takes a share of it.
struct NextPanel {
  const std::byte* place;
  int64_t stride;  // For each 64 bytes that a tile reads.

  HWY_INLINE void fetch(int lines) {
    NPURT_UNROLLED for (int line = 0; line < lines; ++line, place += stride) __builtin_prefetch(place, 0, 2);
  }
};

template <int kRows>
HWY_INLINE void store_tile(const Floats (&totals)[kRows][kPerPanel], const PanelOutput& out,
                           int64_t first_row) {
  const FloatTag d;
  for (int64_t i = 0; i < int64_t{kRows} * kPerPanel; ++i) {
    const int64_t row = first_row + i / kPerPanel;
    const int64_t lane = i % kPerPanel * kLanes;
    Floats x = totals[i / kPerPanel][i % kPerPanel];
    for (const Panels<const float>& addend : out.addends) {
      if (addend.data != nullptr) x = hn::Add(x, hn::LoadU(d, addend.data + row * addend.row_stride + lane));
    }
    x = at_most(at_least(x, hn::Set(d, out.lowest)), hn::Set(d, out.highest));
    hn::StoreU(x, d, out.target.data + row * out.target.row_stride + lane);
  }
}

// Tiles of kRows, then of half as many, and so on. Product::tile<kRows>() computes one.
template <typename Product, int kRows>
HWY_INLINE void run_tiles_from(int64_t row, const ActivationRows& rows, const QuantizedPanel& panel,
                               const PanelOutput& out, NextPanel next) {
  for (; row + kRows <= rows.count; row += kRows) {
    Product::template tile<kRows>(rows, row, panel, out, next);
    next.place += panel.bytes * next.stride / 64;
  }
  if constexpr (kRows > 1) run_tiles_from<Product, kRows / 2>(row, rows, panel, out, next);
}

template <typename Product>
void run_tiles(const ActivationRows& rows, const QuantizedPanel& panel, const PanelOutput& out) {
  const int64_t tiles = (rows.count + Product::kMaxRows - 1) / Product::kMaxRows;
  run_tiles_from<Product, Product::kMaxRows>(0, rows, panel, out,
                                             {panel.values + panel.bytes, (64 + tiles - 1) / tiles});
}

}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
