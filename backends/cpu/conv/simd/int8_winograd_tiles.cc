#include "backends/cpu/conv/simd/int8_winograd_tiles.h"

#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/conv/simd/int8_winograd_tiles.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/gemm/simd/int8_dots.h"
#include "backends/cpu/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace npurt::cpu::HWY_NAMESPACE {
namespace {

using int8_winograd::GroupArgs;
using int8_winograd::kFilterStride;
using int8_winograd::kGroupTiles;
using int8_winograd::kPositions;
using int8_winograd::ResultArgs;
using int8_winograd::WindowArgs;

constexpr int64_t kLanes = hn::MaxLanes(IntTag());
constexpr int kPerPanel = 16 / kLanes;

// The three transforms along one axis. Each hands its results to put(index, vector).

// The rows of G, times 4, -6, -6, 24, 24 and 1.
template <class Put>
HWY_INLINE void filter_line(Shorts g0, Shorts g1, Shorts g2, const Put& put) {
  const Shorts ends = hn::Add(g0, g2);
  const Shorts weighted = hn::Add(g0, hn::ShiftLeft<2>(g2));
  const Shorts twice = hn::Add(g1, g1);
  put(0, g0);
  put(1, hn::Add(ends, g1));
  put(2, hn::Sub(ends, g1));
  put(3, hn::Add(weighted, twice));
  put(4, hn::Sub(weighted, twice));
  put(5, g2);
}

template <class V, class Put>
HWY_INLINE void window_line(const V* d, const Put& put) {
  const V even = hn::Sub(d[4], hn::ShiftLeft<2>(d[2]));
  const V odd = hn::Sub(d[3], hn::ShiftLeft<2>(d[1]));
  const V even_step = hn::Sub(d[4], d[2]);
  const V odd_step = hn::ShiftLeft<1>(hn::Sub(d[3], d[1]));
  put(0, hn::Add(hn::ShiftLeft<2>(hn::Sub(d[0], d[2])), even_step));
  put(1, hn::Add(even, odd));
  put(2, hn::Sub(even, odd));
  put(3, hn::Add(even_step, odd_step));
  put(4, hn::Sub(even_step, odd_step));
  put(5, hn::Sub(hn::Sub(d[5], d[3]), hn::Add(odd_step, odd_step)));
}

// The columns of A's transpose, times 6, -4, -4, 1, 1 and 24.
template <class Put>
HWY_INLINE void result_line(const int32_t* first, int64_t stride, const Put& put) {
  const IntTag d;
  Ints m[6];
  NPURT_UNROLLED for (int i = 0; i < 6; ++i) m[i] = hn::Load(d, first + i * stride);
  const Ints near_sum = hn::ShiftLeft<2>(hn::Add(m[1], m[2]));
  const Ints near_difference = hn::ShiftLeft<2>(hn::Sub(m[1], m[2]));
  const Ints far_sum = hn::Add(m[3], m[4]);
  const Ints far_difference = hn::Sub(m[3], m[4]);
  put(0, hn::Add(hn::Mul(m[0], hn::Set(d, 6)), hn::Sub(far_sum, near_sum)));
  put(1, hn::Sub(hn::Add(far_difference, far_difference), near_difference));
  put(2, hn::Sub(hn::ShiftLeft<2>(far_sum), near_sum));
  put(3, hn::Add(hn::Mul(m[5], hn::Set(d, 24)), hn::Sub(hn::ShiftLeft<3>(far_difference), near_difference)));
}

void transform_filters(const int8_t* steps, int64_t quads, int16_t* transformed) {
  const hn::ScalableTag<int8_t> d8;
  // Each takes two of every four bytes to both halves of a 16-bit lane.
  alignas(16) static constexpr int8_t kPairs[2][16] = {
      {0, 0, 1, 1, 4, 4, 5, 5, 8, 8, 9, 9, 12, 12, 13, 13},
      {2, 2, 3, 3, 6, 6, 7, 7, 10, 10, 11, 11, 14, 14, 15, 15}};
  for (int64_t pair = 0; pair < 2 * quads; ++pair) {
    const auto picks = hn::LoadDup128(d8, kPairs[pair % 2]);
    for (int64_t lane = 0; lane < 16; lane += kLanes) {
      const int8_t* taps = steps + pair / 2 * 9 * 64 + lane * 4;
      const auto tap = [&](int index) HWY_ATTR {
        return hn::ShiftRight<8>(
            hn::BitCast(ShortTag(), hn::TableLookupBytes(hn::LoadU(d8, taps + index * 64), picks)));
      };
      Shorts columns[3][6];
      NPURT_UNROLLED for (int x = 0; x < 3; ++x)
          filter_line(tap(x), tap(3 + x), tap(6 + x), [&](int y, Shorts g) HWY_ATTR { columns[x][y] = g; });
      int16_t* to = transformed + pair * 32 + lane * 2;
      NPURT_UNROLLED for (int y = 0; y < 6; ++y, to += 6 * kFilterStride)
          filter_line(columns[0][y], columns[1][y], columns[2][y],
                      [&](int x, Shorts g) HWY_ATTR { hn::Store(g, ShortTag(), to + x * kFilterStride); });
    }
  }
}

HWY_INLINE void transform_block(const uint8_t* pixels, int64_t row_stride, int16_t flips, int16_t zero_level,
                                int16_t* transformed, int64_t stride) {
  const hn::CappedTag<int16_t, 16> d;
  using V = hn::Vec<decltype(d)>;
  for (int64_t lane = 0; lane < 16; lane += hn::MaxLanes(d)) {
    V rows[6][6];
    for (int x = 0; x < 6; ++x) {
      V column[6];
      NPURT_UNROLLED for (int y = 0; y < 6; ++y) column[y] = hn::Xor(
          hn::PromoteTo(
              d, hn::LoadU(hn::Rebind<uint8_t, decltype(d)>(), pixels + y * row_stride + x * 16 + lane)),
          hn::Set(d, flips));
      window_line(column, [&](int y, V v) HWY_ATTR { rows[y][x] = v; });
      // A constant reaches only the second of a line's results, six times and negated.
      rows[1][x] = hn::Add(rows[1][x], hn::Set(d, 6 * zero_level));
    }
    for (int y = 0; y < 6; ++y) {
      int16_t* to = transformed + y * 6 * stride + lane;
      window_line(rows[y], [&](int x, V v) HWY_ATTR { hn::Store(v, d, to + x * stride); });
    }
  }
}

void transform_window(const WindowArgs& shared) {
  const WindowArgs args = shared;  // A local copy, which the stores cannot alias.
  const hn::FixedTag<uint8_t, 16> d8;
  const int16_t flips = args.is_signed ? 0x80 : 0;
  const bool is_whole = args.bottom - args.top == 6 && args.right - args.left == 6;
  alignas(16) uint8_t padded[6][6 * 16];
  for (int64_t i = 0; !is_whole && i < kPositions; ++i)
    hn::Store(hn::Set(d8, static_cast<uint8_t>(args.zero_point)), d8, &padded[i / 6][i % 6 * 16]);
  for (int64_t block = 0; block < args.blocks; ++block) {
    const uint8_t* pixels = args.pixels + block * args.block_stride;
    for (int64_t y = args.top; !is_whole && y < args.bottom; ++y) {
      const uint8_t* row = pixels + (y - args.top) * args.row_stride;
      NPURT_UNROLLED for (int64_t x = 0; x < 6; ++x) {
        if (x >= args.left && x < args.right)
          hn::Store(hn::LoadU(d8, row + (x - args.left) * 16), d8, &padded[y][x * 16]);
      }
    }
    transform_block(is_whole ? pixels : reinterpret_cast<const uint8_t*>(padded),
                    is_whole ? args.row_stride : 6 * 16, flips, static_cast<int16_t>(args.zero_point + flips),
                    args.transformed + block * 16, kGroupTiles * args.blocks * 16);
  }
}

// All positions of kRows tiles.
template <int kRows>
HWY_NOINLINE void multiply_tiles(const GroupArgs args, int64_t tile) {
  const ShortTag d;
  const int64_t channels = args.blocks * 16;
  const int64_t ahead_bytes = tile == 0 && args.ahead != nullptr ? args.quads * 16 : 0;
  for (int64_t position = 0; position < kPositions; ++position) {
    for (int64_t i = 0; i < ahead_bytes; i += 64)
      __builtin_prefetch(args.ahead + position * ahead_bytes + i, 0, 2);
    Ints sums[kRows * kPerPanel];
    NPURT_UNROLLED for (Ints& sum : sums) sum = hn::Zero(IntTag());
    const int16_t* windows = args.windows + (position * kGroupTiles + tile) * channels;
    const int16_t* filters = args.filters + position * kFilterStride;
    const int16_t* const end = filters + args.quads * 64;
    do {
      Shorts weights[kPerPanel];
      NPURT_UNROLLED for (int v = 0; v < kPerPanel; ++v) weights[v] = hn::Load(d, filters + v * 2 * kLanes);
      NPURT_UNROLLED for (int r = 0; r < kRows; ++r) {
        const Shorts pair = hn::BitCast(d, repeat_four_bytes(windows + r * channels));
        NPURT_UNROLLED for (int v = 0; v < kPerPanel; ++v)
            add_products(sums[r * kPerPanel + v], pair, weights[v]);
      }
      windows += 2;
      filters += 32;
    } while (filters != end);
    int32_t* products = args.products + (tile * kPositions + position) * 16;
    NPURT_UNROLLED for (int i = 0; i < kRows * kPerPanel; ++i)
        hn::Store(sums[i], IntTag(), products + i / kPerPanel * kPositions * 16 + i % kPerPanel * kLanes);
  }
}

template <int kRows = HWY_TARGET == HWY_SSSE3 ? 2 : kGroupTiles>
void multiply_from(const GroupArgs& args, int64_t tile) {
  for (; tile + kRows <= args.tiles; tile += kRows) multiply_tiles<kRows>(args, tile);
  if constexpr (kRows > 1) multiply_from<kRows - 1>(args, tile);
}

void multiply(const GroupArgs& args) { multiply_from(args, 0); }

void transform_results(const ResultArgs& shared) {
  const ResultArgs args = shared;  // A local copy, which the stores cannot alias.
  const IntTag d;
  constexpr int32_t kInverseOfNine = 0x38e38e39;
  static_assert(uint32_t{kInverseOfNine} * 9 == 1);
  for (int64_t lane = 0; lane < 16; lane += kLanes) {
    alignas(64) int32_t rows[4][6 * kLanes];
    for (int x = 0; x < 6; ++x)
      result_line(args.products + x * 16 + lane, 6 * 16,
                  [&](int y, Ints v) HWY_ATTR { hn::Store(v, d, &rows[y][x * kLanes]); });
    for (int64_t y = 0; y < args.rows; ++y) {
      int32_t* sums = args.sums + y * args.row_stride + lane;
      const int32_t* starts = args.starts != nullptr ? args.starts + lane : sums;
      const int64_t start_stride = args.starts != nullptr ? 0 : 16;
      result_line(rows[y], kLanes, [&](int64_t x, Ints v) HWY_ATTR {
        if (x >= args.columns) return;
        const Ints sum = hn::ShiftRight<6>(hn::Mul(v, hn::Set(d, kInverseOfNine)));
        hn::Store(hn::Add(sum, hn::LoadU(d, starts + x * start_stride)), d, sums + x * 16);
      });
    }
  }
}

}  // namespace

constexpr int8_winograd::Kernels kInt8WinogradKernels{transform_filters, transform_window, multiply,
                                                      transform_results};

}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npurt::cpu {

int8_winograd::Kernels int8_winograd::kernels(Isa isa) { return NPURT_FOR_ISA(isa, kInt8WinogradKernels); }

}  // namespace npurt::cpu
#endif
