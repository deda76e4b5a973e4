// What the products of weight_only_panels.h share: cutting rows into register tiles, prefetching, and
// storing.
//
// Like the kernels that include it, it is compiled once for each target, so it has no include guard. It
// follows vector_math.h.
#include <hwy/highway.h>

#include <algorithm>

#include "backends/cpu/gemm/simd/weight_only_panels.h"
#if HWY_ARCH_ARM
#include "backends/cpu/gemm/simd/neon_steps.h"
#endif

HWY_BEFORE_NAMESPACE();
namespace npurt::cpu::HWY_NAMESPACE {

using FloatTag = hn::ScalableTag<float>;
using Floats = hn::Vec<FloatTag>;
constexpr int64_t kLanes = hn::MaxLanes(FloatTag());
constexpr int kPerPanel = 16 / kLanes;

// For a loop over the depth. GCC would otherwise keep the offset of each row and depth in a register, and
// spill them.
template <typename T>
HWY_INLINE void recompute_offsets(const T*& rows, int64_t& stride) {
  asm("" : "+r"(rows), "+r"(stride));
}

// Fetches the next panel while this one is in use. Each tile of rows takes a share of it.
struct NextPanel {
  const std::byte* place;
  int64_t stride;  // For each 64 bytes that a tile reads.

  HWY_INLINE void fetch(int lines) {
    NPURT_UNROLLED for (int line = 0; line < lines; ++line, place += stride) __builtin_prefetch(place, 0, 2);
  }
};

#if HWY_ARCH_ARM
// Adds so many steps of neon_steps.h, a multiple of 4, for rows that are `stride` bytes apart.
template <int kRows, typename Sums>
HWY_INLINE void add_neon_steps(Sums& sums, const std::byte* a, int64_t stride, const void* b, int64_t steps,
                               NextPanel* next = nullptr) {
  const std::byte* rows[kRows];
  NPURT_UNROLLED for (int r = 0; r < kRows; ++r) rows[r] = a + r * stride;
  NeonSteps<kRows, kPerPanel, 4>::add(sums, rows, ConsecutiveSteps(), steps, b, 0, [&] {
    if (next != nullptr) next->fetch(4);
  });
}
#endif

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
  if constexpr (kRows > 1) run_tiles_from<Product, (kRows + 1) / 2>(row, rows, panel, out, next);
}

// A panel is unpacked in chunks of up to so many bytes, which stay in the first-level cache beside the totals
// of so many rows.
constexpr int64_t kChunkBytes = 16 << 10;
constexpr int64_t kChunkRows = 180;

// Some of a panel's depths, as a Product's unpack() writes them and its tile<kRows>() adds them to
// totals[row][16]. With kPrefetches, a tile also gets its share of the next panel's lines.
struct Chunk {
  const QuantizedPanel& panel;
  int64_t stretch;  // The depths that are summed and then scaled. The chunk starts with one.
  int64_t first;
  int64_t end;
  std::byte* unpacked;
  float factor;  // Of each sum, before its scale.
};

template <typename Product, int kRows = Product::kMaxRows>
HWY_INLINE void add_chunk(const ActivationRows& rows, int64_t row, int64_t end, const Chunk& chunk,
                          float* totals, NextPanel next, int lines) {
  for (; row + kRows <= end; row += kRows, totals += int64_t{kRows} * 16) {
    if constexpr (requires { Product::kPrefetches; }) {
      Product::template tile<kRows>(rows, row, chunk, totals, next.place, lines);
      next.place += lines * next.stride;
    } else {
      for (int line = 0; line < lines; ++line) next.fetch(1);
      Product::template tile<kRows>(rows, row, chunk, totals);
    }
  }
  if constexpr (kRows > 1) add_chunk<Product, (kRows + 1) / 2>(rows, row, end, chunk, totals, next, lines);
}

template <typename Product>
HWY_NOINLINE void run_unpacked(const ActivationRows& rows, const QuantizedPanel& panel,
                               const PanelOutput& out, int64_t stretch, void (*unpack)(const Chunk&),
                               float factor = 1) {
  alignas(64) std::byte unpacked[kChunkBytes];
  alignas(64) Floats totals[kChunkRows][1][kPerPanel];
  const int64_t chunk_depth = kChunkBytes / Product::kDepthBytes / stretch * stretch;
  const int64_t chunks = (panel.depth + chunk_depth - 1) / chunk_depth;
  for (int64_t row = 0; row < rows.count; row += kChunkRows) {
    const int64_t count = std::min(kChunkRows, rows.count - row);
    for (int64_t i = 0; i < count * kPerPanel; ++i)
      totals[i / kPerPanel][0][i % kPerPanel] = hn::Zero(FloatTag());
    const int64_t tiles = (count + Product::kMaxRows - 1) / Product::kMaxRows;
    const int64_t lines = panel.bytes / 64 / (chunks * tiles) + 1;
    NextPanel next{panel.values + panel.bytes, 64};
    for (int64_t first = 0; first < panel.depth; first += chunk_depth, next.place += tiles * lines * 64) {
      const Chunk chunk{panel, stretch, first, std::min(first + chunk_depth, panel.depth), unpacked, factor};
      unpack(chunk);
      add_chunk<Product>(rows, row, row + count, chunk, reinterpret_cast<float*>(totals), next,
                         static_cast<int>(lines));
    }
    for (int64_t i = 0; i < count; ++i) store_tile(totals[i], out, row + i);
  }
}

// The scales and zero points of a stretch of depths.
struct GroupCursor {
  explicit GroupCursor(const QuantizedPanel& panel, int64_t depth = 0) {
    const int64_t index = depth == 0 ? 0 : depth / panel.group;
    scales = panel.scales + index * 16;
    zero_points = panel.zero_points + index * panel.zero_point_stride;
    end = (index + 1) * panel.group;
  }

  // To the stretch after this one.
  HWY_INLINE void move_to(int64_t depth, const QuantizedPanel& panel) {
    if (depth < end) return;
    end += panel.group;
    scales += 16;
    zero_points += panel.zero_point_stride;
  }

  const float* scales;
  const float* zero_points;
  int64_t end;
};

template <typename Product>
void run_tiles(const ActivationRows& rows, const QuantizedPanel& panel, const PanelOutput& out) {
  const int64_t tiles = (rows.count + Product::kMaxRows - 1) / Product::kMaxRows;
  run_tiles_from<Product, Product::kMaxRows>(0, rows, panel, out,
                                             {panel.values + panel.bytes, (64 + tiles - 1) / tiles});
}

}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
