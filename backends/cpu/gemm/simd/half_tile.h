// What the tiles of half_panels.h share: rounding a block's rows, and finishing the sums. A Tile has:
//   kRows, kPanels, kRunBytes  its size, and the runs of its RowTiles
//   kDepthUnit                 16 or 32; rows get zeros up to a multiple of it
//   kScales                    whether it is of float16
//   narrow(from, factor)       16 floats, rounded; they are multiplied first if kScales
//   Guard                      lives while it multiplies
//   multiply(a, b, b_panel_stride, depth, rows, panels, sums)   gives sums[panel][kRows][16]
//
// Like the kernels that include it, it is compiled once for each target, so it has no include guard. It
// follows vector_math.h.
#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <bit>

#include "backends/cpu/gemm/simd/half_panels.h"
#include "backends/cpu/gemm/simd/panel_kernels.h"
#include "backends/cpu/gemm/simd/register_tile.h"
#include "backends/cpu/gemm/simd/row_tiles.h"

HWY_BEFORE_NAMESPACE();
namespace npurt::cpu::HWY_NAMESPACE {

template <typename Tile>
class HalfProduct {
 public:
  static RegisterTile tile(int64_t packed_depths) {
    return {.rows = Tile::kRows,
            .panels = Tile::kPanels,
            .packed_depths = packed_depths,
            .scratch_bytes = scratch_bytes,
            .half_product = run};
  }

 private:
  using D = hn::ScalableTag<float>;
  using Rows = RowTiles<Tile::kRows, Tile::kRunBytes>;
  using Runs = std::array<bool, kHalfBlockDepth / 16>;
  static constexpr int64_t kWidth = hn::MaxLanes(D());

  // The rows' scales come first.
  static int64_t scale_bytes(int64_t rows) { return Tile::kScales ? round_up(rows, 16) * 4 : 0; }
  static int64_t scratch_bytes(int64_t rows, int64_t depth) {
    return scale_bytes(rows) + Rows::bytes(rows, 2 * round_up(depth, Tile::kDepthUnit));
  }

  // A row's 16 elements from k on: in place if they are a run, and else in `spare`.
  static HWY_INLINE const float* sixteen(const ProductArgs& args, const float* row, int64_t k,
                                         const Runs& runs, float* spare) {
    if (runs[k / 16]) return row + args.depths[k];
    for (int64_t i = 0; i < 16; ++i) spare[i] = k + i < args.depth ? row[args.depths[k + i]] : 0;
    return spare;
  }

  // A row with an infinity or a NaN has no finite result, so it does not matter what becomes of the rest.
  static HWY_INLINE float row_divisor(const ProductArgs& args, const float* row, const Runs& runs) {
    const hn::RebindToSigned<D> words;
    auto most = hn::Zero(words);
    float spare[16];
    for (int64_t k = 0; k < args.depth; k += 16) {
      const float* from = sixteen(args, row, k, runs, spare);
      NPURT_UNROLLED for (int64_t i = 0; i < 16; i += kWidth) most =
          hn::Max(most, as_ints(hn::Abs(hn::LoadU(D(), from + i))));
    }
    return std::bit_cast<float>(divisor_bits(hn::GetLane(hn::MaxOfLanes(words, most)), kFloat16RowExponent));
  }

  static void narrow_rows(const ProductArgs& shared, int64_t depth, const Rows rows, float* scales) {
    const ProductArgs args = shared;  // A local copy, which the stores cannot alias.
    Runs runs{};
    for (int64_t k = 0; k < depth; k += 16) runs[k / 16] = is_run<16>(args.depths, k, args.depth);
    for (int64_t r = 0; r < args.row_count; ++r) {
      const float* row = args.a + args.rows[r];
      float factor = 1;
      if constexpr (Tile::kScales) factor /= scales[r] = row_divisor(args, row, runs);
      std::byte* to = rows.row(r);
      float spare[16];
      for (int64_t k = 0; k < depth; k += 16) {
        const auto halves = Tile::narrow(sixteen(args, row, k, runs, spare), factor);
        Rows::template write<32>(to, 2 * k, &halves);
      }
    }
  }

  static void finish(const float* sums, int64_t rows, const float* row_scales, const float* column_scales,
                     const Panels<const float> start, const PanelOutput out) {
    const D d;
    for (int64_t r = 0; r < rows; ++r) {
      NPURT_UNROLLED for (int64_t i = 0; i < 16; i += kWidth) {
        auto x = hn::Load(d, sums + r * 16 + i);
        // One scale after the other could overflow where the result does not.
        if constexpr (Tile::kScales)
          x = hn::Mul(x, hn::Mul(hn::Set(d, row_scales[r]), hn::LoadU(d, column_scales + i)));
        if (start.data != nullptr) x = hn::Add(x, hn::LoadU(d, start.data + r * start.row_stride + i));
        NPURT_UNROLLED for (const Panels<const float>& addend : out.addends) {
          if (addend.data != nullptr) x = hn::Add(x, hn::LoadU(d, addend.data + r * addend.row_stride + i));
        }
        x = at_most(at_least(x, hn::Set(d, out.lowest)), hn::Set(d, out.highest));
        hn::StoreU(x, d, out.target.data + r * out.target.row_stride + i);
      }
    }
  }

  static void run(const ProductArgs& args, const HalfPanels& b, std::byte* scratch) {
    const int64_t depth = round_up(args.depth, Tile::kDepthUnit);
    auto* scales = reinterpret_cast<float*>(scratch);
    const Rows a(scratch + scale_bytes(args.row_count), args.row_count, 2 * depth);
    narrow_rows(args, depth, a, scales);
    [[maybe_unused]] const typename Tile::Guard guard;
    for (int64_t panel = 0; panel < args.panels; panel += Tile::kPanels) {
      const int64_t panels = std::min(Tile::kPanels, args.panels - panel);
      for (int64_t row = 0; row < args.row_count; row += Tile::kRows) {
        const int64_t rows = std::min(Tile::kRows, args.row_count - row);
        alignas(64) float sums[Tile::kPanels * Tile::kRows * 16];
        Tile::multiply(a.row(row), b.data + panel * b.panel_stride, b.panel_stride, depth, rows, panels,
                       sums);
        for (int64_t p = panel; p < panel + panels; ++p) {
          finish(sums + (p - panel) * Tile::kRows * 16, rows, Tile::kScales ? scales + row : nullptr,
                 Tile::kScales ? b.scales + p * 16 : nullptr, args.start.at(row, p), args.out.at(row, p));
        }
      }
    }
  }
};

}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
