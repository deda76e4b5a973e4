// The register tile of integer products and convolutions, and what goes before and after it.
//
// Weights are panels [step][16 columns][4 depths] of int8. A step's four activations are one word, reached
// through tables of offsets as in panel_kernels.h. They are uint8 on x86 and int8 on Arm. Sums wrap.
#pragma once

#include <cstdint>
#include <span>

#include "backends/cpu/gemm/simd/dot_form.h"
#include "backends/cpu/gemm/simd/panel_kernels.h"
#include "backends/cpu/gemm/simd/register_tile.h"

namespace npurt::cpu {

inline constexpr int64_t kStepDepth = 4;
inline constexpr int64_t kStepBytes = 16 * kStepDepth;
// In a cache block.
inline constexpr int64_t kMostSteps = 288;
inline constexpr int64_t kMostInt8Panels = 8;

// Packed rows are in lines of 4 rows by 4 steps. The lines of those rows follow one another, and take an odd
// number of places so that they spread over the cache's sets.
constexpr int64_t packed_row(int64_t row, int64_t steps) {
  return row / 4 * ((steps + 3) / 4 | 1) * 16 + row % 4 * 4;
}
constexpr int64_t packed_step(int64_t step) { return step / 4 * 16 + step % 4; }

// sums[p][r][l] = start + the sum over k of the dot product of word rows[r] + steps[k] of a with b[p][k][l]
struct Int8ProductArgs {
  const uint8_t* a;
  const int64_t* rows;
  int64_t row_count;
  const int64_t* steps;
  int64_t step_count;
  const int8_t* b;
  int64_t b_panel_stride;
  int64_t panels;  // From RegisterTile::panels_at_once().
  DotForm form;
  Panels<const int32_t> start;
  int32_t* sums;
  const int8_t* ahead;  // As much as the product reads of one panel is prefetched from here.
  std::byte* scratch;   // Of the tile's scratch_bytes(), if it has any.
  // For x86's kQuads and kPairs, and always with a swapped form: packed_row() and packed_step() stand for the
  // tables.
  bool is_packed;
  const int32_t* row_starts;  // With a swapped form, these are added too.
  bool is_half_panel;  // There is one panel, whose last 8 sums are not wanted and may be given as zeros.
};

struct Int8PanelKernels {
  // Sums each column of a panel, and finds for each step the quickest form without kInstruction that is
  // exact. Steps 2 i and 2 i + 1 take kQuads both or neither.
  void (*find_exact_forms)(const int8_t* panel, int64_t steps, int32_t* column_sums, DotForm* forms);
  // sums[r][l] -= row_factors[r * stride] * column_factors[l]
  void (*subtract_outer_product)(int32_t* sums, int64_t rows, const int32_t* row_factors, int64_t stride,
                                 const int32_t* column_factors);
  // Flips the top bit of each byte, which turns int8 into uint8 with 128 added, and back.
  void (*flip)(const uint8_t* from, int64_t count, uint8_t* to);
  // Makes a word of each pixel of up to four planes. Its other bytes repeat the first.
  void (*interleave)(const uint8_t* first_plane, int64_t plane_stride, int64_t planes, int64_t pixels,
                     uint8_t* words);
  // The same for pixels of up to four consecutive bytes.
  void (*spread)(const uint8_t* first_pixel, int64_t channels, int64_t pixels, uint8_t* words);
  // out[r][l] = the largest of image[4 (pixels[r] + taps[k]) + l] over k, for 16 lanes.
  void (*window_maximum)(const uint8_t* image, bool is_signed, std::span<const int64_t> pixels,
                         std::span<const int64_t> taps, uint8_t* out);
};

Int8PanelKernels int8_panel_kernels(Isa isa);

}  // namespace npurt::cpu
