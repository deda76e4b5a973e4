// What the int8 tiles on matrix instructions share: gathering a block's rows, and adding the start to the
// sums. A Tile has kRows, kPanels, kRunBytes, Guard and multiply() as in half_tile.h, and:
//   kStepUnit                   4 or 16; both operands get zeros up to a multiple of it
//   panels(args, first, count, steps, room)   b as multiply() takes it, in place or in `room`
//
// Like the kernels that include it, it is compiled once for each target, so it has no include guard. It
// follows vector_math.h.
#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "backends/cpu/gemm/simd/int8_panels.h"
#include "backends/cpu/gemm/simd/row_tiles.h"

HWY_BEFORE_NAMESPACE();
namespace npurt::cpu::HWY_NAMESPACE {

RegisterTile int8_dot_tile(DType b);

template <typename Tile>
class Int8MatrixProduct {
 public:
  // It takes all of a block's panels at once, so that the rows are gathered once for them.
  static RegisterTile tile() {
    return {.rows = Tile::kRows,
            .panels = kMostInt8Panels,
            .packed_depths = kStepDepth,
            .scratch_bytes = scratch_bytes,
            .int8_product = run,
            .has_dot_instruction = true};
  }

 private:
  using Rows = RowTiles<Tile::kRows, Tile::kRunBytes>;

  // With fewer, the copies take more instructions than the matrix instructions save. The sums are the same.
  static constexpr int64_t kLeastRows = 8;
  static constexpr int64_t kLeastSteps = 16;

  // The room for b comes first.
  static int64_t room_bytes(int64_t steps) { return Tile::kPanels * steps * kStepBytes; }
  static int64_t scratch_bytes(int64_t rows, int64_t depth) {
    const int64_t steps = round_up(ceil_div(depth, kStepDepth), Tile::kStepUnit);
    return room_bytes(steps) + Rows::bytes(rows, steps * kStepDepth);
  }

  static void run_dot_tile(const Int8ProductArgs& args) {
    const RegisterTile dot = int8_dot_tile(DType::kI8);
    Int8ProductArgs part = args;
    for (int64_t panel = 0; panel < args.panels; panel += part.panels) {
      part.panels = dot.panels_at_once(args.panels - panel);
      part.b = args.b + panel * args.b_panel_stride;
      part.ahead =
          panel + part.panels < args.panels ? part.b + part.panels * args.b_panel_stride : args.ahead;
      part.start = args.start.at(0, panel);
      part.sums = args.sums + panel * args.row_count * 16;
      dot.int8_product(part);
    }
  }

  static void gather_rows(const Int8ProductArgs& shared, int64_t steps, const Rows rows) {
    const Int8ProductArgs args = shared;  // A local copy, which the stores cannot alias.
    std::array<bool, kMostSteps / 4> runs{};
    for (int64_t k = 0; k < steps; k += 4) runs[k / 4] = is_run<4>(args.steps, k, args.step_count);
    for (int64_t r = 0; r < args.row_count; ++r) {
      const uint8_t* row = args.a + args.rows[r] * kStepDepth;
      std::byte* to = rows.row(r);
      int64_t k = 0;
      for (; k + 4 <= args.step_count; k += 4) {
        if (runs[k / 4]) {
          Rows::template write<4 * kStepDepth>(to, k * kStepDepth, row + args.steps[k] * kStepDepth);
          continue;
        }
        NPURT_UNROLLED for (int64_t i = 0; i < 4; ++i)
            Rows::template write<kStepDepth>(to, (k + i) * kStepDepth, row + args.steps[k + i] * kStepDepth);
      }
      for (constexpr uint8_t kZeros[kStepDepth]{}; k < steps; ++k)
        Rows::template write<kStepDepth>(to, k * kStepDepth,
                                         k < args.step_count ? row + args.steps[k] * kStepDepth : kZeros);
    }
  }

  static void finish(const int32_t* sums, int64_t rows, const Panels<const int32_t> start, int32_t* to) {
    const hn::ScalableTag<int32_t> d;
    for (int64_t r = 0; r < rows; ++r) {
      NPURT_UNROLLED for (int64_t i = 0; i < 16; i += hn::MaxLanes(d)) hn::StoreU(
          hn::Add(hn::Load(d, sums + r * 16 + i), hn::LoadU(d, start.data + r * start.row_stride + i)), d,
          to + r * 16 + i);
    }
  }

  static void run(const Int8ProductArgs& args) {
    if (args.row_count < kLeastRows || args.step_count < kLeastSteps) return run_dot_tile(args);
    const int64_t steps = round_up(args.step_count, Tile::kStepUnit);
    const Rows a(args.scratch + room_bytes(steps), args.row_count, steps * kStepDepth);
    gather_rows(args, steps, a);
    [[maybe_unused]] const typename Tile::Guard guard;
    for (int64_t panel = 0; panel < args.panels; panel += Tile::kPanels) {
      const int64_t panels = std::min(Tile::kPanels, args.panels - panel);
      const Panels<const int8_t> b =
          Tile::panels(args, panel, panels, steps, reinterpret_cast<int8_t*>(args.scratch));
      for (int64_t row = 0; row < args.row_count; row += Tile::kRows) {
        const int64_t rows = std::min(Tile::kRows, args.row_count - row);
        alignas(64) int32_t sums[Tile::kPanels * Tile::kRows * 16];
        Tile::multiply(a.row(row), b.data, b.panel_stride, steps * kStepDepth, rows, panels, sums);
        for (int64_t p = panel; p < panel + panels; ++p) {
          finish(sums + (p - panel) * Tile::kRows * 16, rows, args.start.at(row, p),
                 args.sums + (p * args.row_count + row) * 16);
        }
      }
    }
  }
};

}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
