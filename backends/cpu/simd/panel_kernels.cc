#include "backends/cpu/simd/panel_kernels.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/panel_kernels.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/vector_math.h"

// The accumulators stay in registers only if every loop over them is unrolled.
#define NPURT_UNROLLED _Pragma("GCC unroll 32")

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

// Few rows take more panels, to keep enough sums in flight.
constexpr int panels_for(int rows) { return std::clamp(kAccumulators / (rows * kPerPanel), 1, 4); }

template <int kRows, int kPanels>
struct Tile {
  static constexpr int kVectors = kPanels * kPerPanel;
  V sums[kRows][kVectors];

  template <typename T>
  static HWY_INLINE T* address(const Panels<T>& panels, int row, int vector) {
    return panels.data + row * panels.row_stride + vector / kPerPanel * panels.panel_stride +
           vector % kPerPanel * kLanes;
  }

  HWY_INLINE void fill(float value) {
    NPURT_UNROLLED for (int i = 0; i < kRows * kVectors; ++i) sums[i / kVectors][i % kVectors] =
        hn::Set(D(), value);
  }

  HWY_INLINE void load(const Panels<const float> source) {
    NPURT_UNROLLED for (int i = 0; i < kRows * kVectors; ++i) {
      sums[i / kVectors][i % kVectors] = hn::LoadU(D(), address(source, i / kVectors, i % kVectors));
    }
  }

  HWY_INLINE void add(const Panels<const float> addend) {
    NPURT_UNROLLED for (int i = 0; i < kRows * kVectors; ++i) {
      V& sum = sums[i / kVectors][i % kVectors];
      sum = hn::Add(sum, hn::LoadU(D(), address(addend, i / kVectors, i % kVectors)));
    }
  }

  HWY_INLINE void finish(const PanelOutput& out, int64_t row, int64_t panel) {
    if (out.addends[0].data != nullptr) add(out.addends[0].at(row, panel));
    if (out.addends[1].data != nullptr) add(out.addends[1].at(row, panel));
    const V lowest = hn::Set(D(), out.lowest);
    const V highest = hn::Set(D(), out.highest);
    const Panels<float> target = out.target.at(row, panel);
    NPURT_UNROLLED for (int i = 0; i < kRows * kVectors; ++i) {
      hn::StoreU(at_most(at_least(sums[i / kVectors][i % kVectors], lowest), highest), D(),
                 address(target, i / kVectors, i % kVectors));
    }
  }

  HWY_INLINE void multiply_add(const float* const (&rows)[kRows], int64_t offset,
                               const Panels<const float> b) {
    V weights[kVectors];
    NPURT_UNROLLED for (int v = 0; v < kVectors; ++v) weights[v] = hn::LoadU(D(), address(b, 0, v));
    NPURT_UNROLLED for (int r = 0; r < kRows; ++r) {
      const V element = hn::Set(D(), rows[r][offset]);
      NPURT_UNROLLED for (int v = 0; v < kVectors; ++v) sums[r][v] =
          hn::MulAdd(element, weights[v], sums[r][v]);
    }
  }
};

// The next panel of b comes from memory a little in each step, while this one is multiplied.
struct Prefetch {
  const char* address;
  int64_t step;
};

template <int kRows, int kPanels>
HWY_NOINLINE void product_tile(const ProductArgs& args, int64_t row, int64_t panel, Prefetch& prefetch) {
  Tile<kRows, kPanels> tile;
  if (args.start.data != nullptr) {
    tile.load(args.start.at(row, panel));
  } else {
    tile.fill(0);
  }
  const float* rows[kRows];
  NPURT_UNROLLED for (int r = 0; r < kRows; ++r) rows[r] = args.a + args.rows[row + r];

  const int64_t panel_stride = args.b_panel_stride;
  const float* b = args.b + panel * panel_stride;
  const int64_t* depth = args.depths;
  const char* ahead = prefetch.address;
  const int64_t step = prefetch.step;
  for (const int64_t* end = depth + (args.depth & ~1); depth != end; depth += 2, b += 32, ahead += step) {
    __builtin_prefetch(ahead, 0, 2);
    tile.multiply_add(rows, depth[0], {b, 0, panel_stride});
    tile.multiply_add(rows, depth[1], {b + 16, 0, panel_stride});
  }
  if (args.depth % 2 != 0) tile.multiply_add(rows, depth[0], {b, 0, panel_stride});
  prefetch.address = ahead;
  tile.finish(args.out, row, panel);
}

using TileFunction = void (*)(const ProductArgs&, int64_t, int64_t, Prefetch&);

// A tile of `rows` that is one panel wide, or else as wide as its rows allow.
template <int kRows = kMaxRows>
TileFunction tile_function(int64_t rows, int64_t panels) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return tile_function<kRows - 1>(rows, panels);
  }
  return panels == 1 ? product_tile<kRows, 1> : product_tile<kRows, panels_for(kRows)>;
}

void product(const ProductArgs& args) {
  // Rows are shared out evenly, since a last tile of one or two would leave the multipliers idle.
  const int64_t tiles = (args.row_count + kMaxRows - 1) / kMaxRows;
  const int64_t short_rows = args.row_count / tiles;
  const int64_t tall_tiles = args.row_count % tiles;
  const int64_t wide = panels_for(static_cast<int>(short_rows));
  const bool same_width = tall_tiles == 0 || panels_for(static_cast<int>(short_rows) + 1) == wide;
  const int64_t step = std::min<int64_t>(64, (128 + tiles - 1) / tiles);

  for (int64_t panel = 0; panel < args.panels;) {
    const int64_t width = same_width && panel + wide <= args.panels ? wide : 1;
    const TileFunction short_tile = tile_function(short_rows, width);
    const TileFunction tall_tile = tile_function(short_rows + 1, width);
    const bool is_last = panel + width == args.panels;
    const float* next = is_last ? args.next_b : args.b + (panel + width) * args.b_panel_stride;
    Prefetch prefetch{reinterpret_cast<const char*>(next != nullptr ? next : args.b),
                      next != nullptr ? step : 0};
    int64_t row = 0;
    for (int64_t tile = 0; tile < tall_tiles; ++tile, row += short_rows + 1)
      tall_tile(args, row, panel, prefetch);
    for (; row < args.row_count; row += short_rows) short_tile(args, row, panel, prefetch);
    panel += width;
  }
}

template <WindowOp kOp, int kPixels>
HWY_INLINE void window_tile(const WindowArgs& args, int64_t first) {
  Tile<kPixels, 1> tile;
  if (args.bias != nullptr) {
    tile.load({args.bias});
  } else {
    tile.fill(kOp == WindowOp::kMax ? -kInfinity : 0);
  }
  const float* pixels[kPixels];
  NPURT_UNROLLED for (int p = 0; p < kPixels; ++p) pixels[p] = args.image + args.pixels[first + p];
  for (int64_t k = 0; k < args.tap_count; ++k) {
    const int64_t tap = args.taps[k];
    NPURT_UNROLLED for (int i = 0; i < kPixels * kPerPanel; ++i) {
      const int lane = i / kPixels * kLanes;
      V& sum = tile.sums[i % kPixels][i / kPixels];
      const V x = hn::LoadU(D(), pixels[i % kPixels] + tap + lane);
      if constexpr (kOp == WindowOp::kWeightedSum)
        sum = hn::MulAdd(x, hn::LoadU(D(), args.weights + k * 16 + lane), sum);
      if constexpr (kOp == WindowOp::kScaledSum) sum = hn::Add(sum, x);
      if constexpr (kOp == WindowOp::kMax) sum = maximum(sum, x);
    }
  }
  if constexpr (kOp == WindowOp::kScaledSum) {
    NPURT_UNROLLED for (int i = 0; i < kPixels * kPerPanel; ++i) {
      V& sum = tile.sums[i % kPixels][i / kPixels];
      sum = hn::Mul(sum, hn::Set(D(), args.weights[first + i % kPixels]));
    }
  }
  tile.finish(args.out, first, 0);
}

template <WindowOp kOp>
void window_pixels(const WindowArgs& shared) {
  const WindowArgs args = shared;  // A local copy, which the stores cannot alias.
  int64_t pixel = 0;
  for (; pixel + kMaxRows <= args.pixel_count; pixel += kMaxRows) window_tile<kOp, kMaxRows>(args, pixel);
  for (; pixel < args.pixel_count; ++pixel) window_tile<kOp, 1>(args, pixel);
}

void window(const WindowArgs& args) {
  if (args.op == WindowOp::kWeightedSum) window_pixels<WindowOp::kWeightedSum>(args);
  if (args.op == WindowOp::kScaledSum) window_pixels<WindowOp::kScaledSum>(args);
  if (args.op == WindowOp::kMax) window_pixels<WindowOp::kMax>(args);
}

}  // namespace

constexpr PanelKernels kPanelKernels{product, window};

}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npurt::cpu {

PanelKernels panel_kernels(Isa isa) { return NPURT_FOR_ISA(isa, kPanelKernels); }

}  // namespace npurt::cpu
#endif
