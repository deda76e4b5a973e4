#include "backends/cpu/gemm/simd/panel_kernels.h"

#include <algorithm>

#include "backends/cpu/gemm/micro_kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm/simd/panel_kernels.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/gemm/simd/float_tile.h"
#if HWY_ARCH_ARM
#include "backends/cpu/gemm/simd/neon_steps.h"
#endif

HWY_BEFORE_NAMESPACE();
namespace npurt::cpu::HWY_NAMESPACE {
namespace {

// A tile of one panel whose rows need no register each. Six would leave AVX-512's multipliers waiting.
constexpr int kMaxBlockedRows = kPerPanel == 1 ? 14 : kMaxRows;
constexpr int kMinBlockedRows = kPerPanel == 1 ? 4 : kMaxRows - 1;

// Few rows take more panels, to keep enough sums in flight.
constexpr int panels_for(int rows) { return std::clamp(kAccumulators / (rows * kPerPanel), 1, 4); }

constexpr int kStepsPerPrefetch = 4;

// One group of panels, as its tiles see it.
struct Strip {
  const float* a;
  const int64_t* rows;
  const int64_t* depths;
  uint64_t depth;
  const float* b;
  int64_t b_panel_stride;
  Panels<const float> start;
  PanelOutput out;
  // What is needed next comes from memory a little in each step.
  const char* ahead;
  int64_t ahead_step;
  bool fetches_a;  // The first panel meets it outside the first-level cache.
};

// Inlined into a loop over tiles, its addresses would be strength-reduced into more variables than there are
// registers.
template <int kRows, int kVectors, bool kInRuns>
HWY_NOINLINE void product_tile(Strip& strip, int64_t row) {
  constexpr int kPanels = (kVectors + kPerPanel - 1) / kPerPanel;
  Tile<kRows, kVectors> tile;
  if (strip.start.data != nullptr) {
    tile.load(strip.start, row);
  } else {
    tile.fill(0);
  }
  NPURT_UNROLLED for (const Panels<const float>& cold : strip.out.cold) {
    if (cold.data == nullptr) continue;
    NPURT_UNROLLED for (int i = 0; i < kRows * kPanels; ++i) __builtin_prefetch(
        cold.data + (row + i / kPanels) * cold.row_stride + i % kPanels * cold.panel_stride, 0, 2);
  }
  const float* rows[kRows];
  NPURT_UNROLLED for (int r = 0; r < kRows; ++r) rows[r] = strip.a + strip.rows[row + r];
  const float* b = strip.b;
  const char* ahead = strip.ahead;
  const int64_t* depth = strip.depths;
  const int64_t panel_stride = strip.b_panel_stride;
  const int64_t ahead_step = strip.ahead_step;
#if HWY_ARCH_ARM
  constexpr int kSteps = kInRuns ? 4 : 1;
  const int64_t whole = strip.depth / kSteps * kSteps;
  NeonSteps<kRows, kVectors, kSteps>::add(tile.sums, rows, depth, whole, b,
                                          panel_stride * int64_t{sizeof(float)},
                                          [&] { __builtin_prefetch(ahead += ahead_step, 0, 2); });
  depth += whole;
  b += whole * 16;
#else
  // Every instruction that is not a multiply-add counts where two threads share a core's decoder.
  constexpr int kSteps = kInRuns ? kDepthRun : kStepsPerPrefetch;
  for (const int64_t* end = depth + strip.depth / kSteps * kSteps; depth != end;
       depth += kSteps, b += int64_t{kSteps} * 16) {
    NPURT_UNROLLED for (int64_t k = 0; k < kSteps; ++k) {
      if (k % kStepsPerPrefetch == 0) __builtin_prefetch(ahead += ahead_step, 0, 2);
      tile.multiply_add(rows, kInRuns ? depth[0] : depth[k], kInRuns ? k : 0, b + k * 16, panel_stride);
    }
  }
#endif
  for (const int64_t* end = strip.depths + strip.depth; depth != end; ++depth, b += 16)
    tile.multiply_add(rows, *depth, 0, b, panel_stride);
  strip.ahead = ahead;
  tile.finish(strip.out, row);
}

// Tiles where every operand is blocked, as in a pointwise convolution. All rows are 16 apart, so
// a tile needs few addresses, which counts where the depth is small.
template <int kRows, int kVectors = kPerPanel>
HWY_NOINLINE void blocked_tiles(Strip& strip, int64_t row, int64_t end_row) {
  PanelOutput out = strip.out;
  out.target.row_stride = out.addends[0].row_stride = out.addends[1].row_stride = 16;
  const int64_t panel_stride = strip.b_panel_stride;
  const float* a = strip.a + strip.rows[0] + row * 16;
  const char* ahead = strip.ahead;
  const int64_t ahead_step = strip.ahead_step;
  const int64_t* const end = strip.depths + strip.depth;
  const bool fetches_a = strip.fetches_a;
  for (; row < end_row; row += kRows, a += int64_t{kRows} * 16) {
    Tile<kRows, kVectors> tile;
    if (strip.start.data == nullptr) {
      tile.fill(0);
    } else if (strip.start.row_stride == 0) {
      tile.load({strip.start.data, 0, strip.start.panel_stride}, 0);
    } else {
      tile.load({strip.start.data, 16, strip.start.panel_stride}, row);
    }
    const float* b = strip.b;
    for (const int64_t* depth = strip.depths; depth != end;
         depth += kDepthRun, b += int64_t{kDepthRun} * 16) {
      const float* rows[kRows];
      NPURT_UNROLLED for (int64_t r = 0; r < kRows; ++r) rows[r] = a + *depth + r * 16;
      if (fetches_a) {
        // The two runs of a block each fetch half the rows of a later tile.
        const int64_t later_row = int64_t{2} * kRows + ((*depth & kDepthRun) != 0 ? kRows / 2 : 0);
        const float* later = rows[0] + later_row * 16;
        NPURT_UNROLLED for (int64_t r = 0; r < (kRows + 1) / 2; ++r) __builtin_prefetch(later + r * 16, 0, 3);
      }
      NPURT_UNROLLED for (int64_t k = 0; k < kDepthRun; ++k) {
        if (k % kStepsPerPrefetch == 0) __builtin_prefetch(ahead += ahead_step, 0, 2);
        tile.multiply_add(rows, 0, k, b + k * 16, panel_stride);
      }
    }
    tile.finish(out, row);
  }
  strip.ahead = ahead;
}

// NEON has registers for the addresses of any rows.
bool is_blocked(const ProductArgs& args) {
  const auto fits = [](const auto& panels) { return panels.data == nullptr || panels.row_stride == 16; };
  return HWY_ARCH_X86 && args.rows_are_blocked && args.depths_in_runs && args.depth % kDepthRun == 0 &&
         fits(args.out.target) && fits(args.out.addends[0]) && fits(args.out.addends[1]) &&
         (args.start.row_stride == 0 || fits(args.start));
}

using TileFunction = void (*)(Strip&, int64_t);

// A tile of `rows` that is one or two panels wide, or else as wide as its rows allow.
template <int kRows = kMaxRows>
TileFunction tile_function(int64_t rows, int64_t panels, bool in_runs) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return tile_function<kRows - 1>(rows, panels, in_runs);
  }
  constexpr int kWidest = panels_for(kRows) * kPerPanel;
  if constexpr (panels_for(kRows) > 2) {
    if (panels == 2)
      return in_runs ? product_tile<kRows, 2 * kPerPanel, true> : product_tile<kRows, 2 * kPerPanel, false>;
  }
  if (in_runs) return panels == 1 ? product_tile<kRows, kPerPanel, true> : product_tile<kRows, kWidest, true>;
  return panels == 1 ? product_tile<kRows, kPerPanel, false> : product_tile<kRows, kWidest, false>;
}

using BlockedFunction = void (*)(Strip&, int64_t, int64_t);

template <int kRows = kMaxBlockedRows>
BlockedFunction blocked_function(int64_t rows) {
  if constexpr (kRows > kMinBlockedRows) {
    if (rows < kRows) return blocked_function<kRows - 1>(rows);
  }
  return blocked_tiles<kRows>;
}

// Sizes within a block are small, and many x86 cores take three times as long to divide 64 bits.
int64_t quotient(int64_t a, int64_t b) { return static_cast<uint32_t>(a) / static_cast<uint32_t>(b); }

// Rows are shared out evenly, since a last tile of one or two would leave the multipliers idle.
struct RowSplit {
  RowSplit(int64_t rows, int64_t most)
      : tiles(quotient(rows + most - 1, most)),
        short_rows(quotient(rows, tiles)),
        tall_tiles(rows - tiles * short_rows) {}

  int64_t tiles;
  int64_t short_rows;
  int64_t tall_tiles;  // The first ones, with a row more.
};

// The step in bytes with which so many tiles prefetch so many floats.
int64_t prefetch_step(int64_t floats, int64_t tiles, int64_t depth) {
  const int64_t steps = std::max<int64_t>(tiles * depth / kStepsPerPrefetch, 1);
  return std::min<int64_t>(64, quotient(floats * int64_t{sizeof(float)} + steps - 1, steps));
}

void run_blocked(Strip& strip, const RowSplit& split, int64_t row_count) {
  const int64_t tall_rows = split.tall_tiles * (split.short_rows + 1);
  if (tall_rows != 0) blocked_function(split.short_rows + 1)(strip, 0, tall_rows);
  blocked_function(split.short_rows)(strip, tall_rows, row_count);
}

// The prefetch moves on to the next panel after every `turn` tiles.
void run_tiles(Strip& strip, const RowSplit& split, int64_t width, bool in_runs, int64_t turn) {
  const TileFunction tall_tile = tile_function(split.short_rows + 1, width, in_runs);
  const TileFunction short_tile = tile_function(split.short_rows, width, in_runs);
  const char* fetched_panel = strip.ahead;
  for (int64_t tile = 0, row = 0, next_turn = turn; tile < split.tiles; ++tile) {
    if (tile == next_turn) {
      strip.ahead = fetched_panel += strip.b_panel_stride * int64_t{sizeof(float)};
      next_turn += turn;
    }
    const bool is_tall = tile < split.tall_tiles;
    (is_tall ? tall_tile : short_tile)(strip, row);
    row += split.short_rows + (is_tall ? 1 : 0);
  }
}

void whole_panels(const ProductArgs& args) {
  const RowSplit split(args.row_count, kMaxRows);
  const RowSplit blocked_split(args.row_count, kMaxBlockedRows);
  const bool blocked = blocked_split.short_rows >= kMinBlockedRows && is_blocked(args);
  const bool shares_a = args.a_panel_stride == 0;
  const int64_t wide = panels_for(static_cast<int>(split.short_rows));
  const bool same_width = split.tall_tiles == 0 || panels_for(static_cast<int>(split.short_rows) + 1) == wide;
  Strip strip{.rows = args.rows,
              .depths = args.depths,
              .depth = static_cast<uint64_t>(args.depth),
              .b_panel_stride = args.b_panel_stride};

  for (int64_t panel = 0; panel < args.panels;) {
    const int64_t widest = shares_a && same_width ? std::min(wide, args.panels - panel) : 1;
    const int64_t width = widest == wide ? wide : std::min<int64_t>(widest, 2);
    const bool in_blocks = blocked && width == 1;
    const int64_t tiles = in_blocks ? blocked_split.tiles : split.tiles;
    const int64_t turn = width == 1 ? tiles : quotient(tiles + width - 1, width);
    strip.a = args.a + panel * args.a_panel_stride;
    strip.b = args.b + panel * args.b_panel_stride;
    strip.start = args.start.at(0, panel);
    strip.out = args.out.at(0, panel);
    if (shares_a && panel + width < args.panels) {
      strip.ahead = reinterpret_cast<const char*>(strip.b + width * args.b_panel_stride);
      strip.ahead_step = prefetch_step(args.depth * 16, turn, args.depth);
    } else if (shares_a || panel == 0) {
      strip.ahead = reinterpret_cast<const char*>(args.ahead != nullptr ? args.ahead : strip.b);
      strip.ahead_step = prefetch_step(args.ahead_floats, shares_a ? turn : tiles * args.panels, args.depth);
    }
    strip.fetches_a = panel == 0 && shares_a;
    panel += width;
    if (in_blocks) {
      run_blocked(strip, blocked_split, args.row_count);
    } else {
      run_tiles(strip, split, width, args.depths_in_runs, turn);
    }
  }
}

// The panels [first, first + count), from a row on.
[[maybe_unused]] ProductArgs part_of(ProductArgs args, int64_t row, int64_t first, int64_t count) {
  args.a += first * args.a_panel_stride;
  args.rows += row;
  args.row_count -= row;
  args.b += first * args.b_panel_stride;
  args.panels = count;
  args.start = args.start.at(row, first);
  args.out = args.out.at(row, first);
  return args;
}

// Half a panel, or one and a half. Only blocked rows need no register each, so those tiles may be taller.
// The rows that fill no tile take whole panels.
template <int kVectors, int kRows, int kBlockedRows>
void half_panels(const ProductArgs& args) {
  const bool blocked = is_blocked(args);
  const int64_t height = blocked ? kBlockedRows : kRows;
  const int64_t tiles = quotient(args.row_count, height);
  Strip strip{.a = args.a,
              .rows = args.rows,
              .depths = args.depths,
              .depth = static_cast<uint64_t>(args.depth),
              .b = args.b,
              .b_panel_stride = args.b_panel_stride,
              .start = args.start,
              .out = args.out,
              .ahead = reinterpret_cast<const char*>(args.ahead != nullptr ? args.ahead : args.b),
              .ahead_step = prefetch_step(args.ahead_floats, tiles, args.depth),
              .fetches_a = args.a_panel_stride == 0};
  if (blocked) {
    blocked_tiles<kBlockedRows, kVectors>(strip, 0, tiles * height);
  } else {
    const TileFunction tile =
        args.depths_in_runs ? product_tile<kRows, kVectors, true> : product_tile<kRows, kVectors, false>;
    for (int64_t row = 0; row < tiles * height; row += height) tile(strip, row);
  }
  if (tiles * height < args.row_count) whole_panels(part_of(args, tiles * height, 0, args.panels));
}

// A vector of AVX-512 is a whole panel, and SSSE3 has too few registers.
template <int kHalf = kAccumulators >= 12 ? kPerPanel / 2 : 0>
void product(const ProductArgs& args) {
  if constexpr (kHalf > 0) {
    constexpr int kTallest = 12;
    if (args.ends_in_half_panel && args.row_count >= kTallest) {
      if (args.panels == 1 || args.a_panel_stride != 0) {
        for (int64_t panel = 0; panel < args.panels; ++panel)
          half_panels<kHalf, 8, kTallest>(part_of(args, 0, panel, 1));
        return;
      }
      const ProductArgs last = part_of(args, 0, args.panels - 2, 2);
      if (args.panels > 2) {
        ProductArgs first = part_of(args, 0, 0, args.panels - 2);
        first.ahead = last.b;
        first.ahead_floats = args.depth * 16;
        whole_panels(first);
      }
      return half_panels<3 * kHalf, 4, 4>(last);
    }
  }
  whole_panels(args);
}

template <WindowOp kOp, int kPixels>
HWY_INLINE void window_tile(const WindowArgs& args, int64_t first) {
  Tile<kPixels, kPerPanel> tile;
  if (args.bias != nullptr) {
    tile.load({args.bias}, 0);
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
  tile.finish(args.out, first);
}

template <WindowOp kOp>
void window_pixels(const WindowArgs& shared) {
  const WindowArgs args = shared;  // A local copy, which the stores cannot alias.
  cover_rows<kMaxRows>(args.pixel_count,
                       [&]<int kPixels>(int64_t first) HWY_ATTR { window_tile<kOp, kPixels>(args, first); });
}

void window(const WindowArgs& args) {
  if (args.op == WindowOp::kWeightedSum) window_pixels<WindowOp::kWeightedSum>(args);
  if (args.op == WindowOp::kScaledSum) window_pixels<WindowOp::kScaledSum>(args);
  if (args.op == WindowOp::kMax) window_pixels<WindowOp::kMax>(args);
}

}  // namespace

RegisterTile float_tile(DType /*b*/) {
  return {.rows = kMaxRows, .panels = panels_for(kMaxRows), .float_product = product<>};
}

}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npurt::cpu {

PanelKernels panel_kernels(Isa isa) {
  return {float_micro_kernel(isa).tile.float_product, NPURT_FOR_ISA(isa, window)};
}

}  // namespace npurt::cpu
#endif
