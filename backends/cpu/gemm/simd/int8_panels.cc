#include "backends/cpu/gemm/simd/int8_panels.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm/simd/int8_panels.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/gemm/simd/int8_dots.h"
#include "backends/cpu/vector_math.h"
#if HWY_ARCH_ARM
#include "backends/cpu/gemm/simd/neon_steps.h"
#endif

HWY_BEFORE_NAMESPACE();
namespace npurt::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kLanes = hn::MaxLanes(IntTag());
constexpr int kPerPanel = 16 / kLanes;
constexpr int kTilePanels = HWY_TARGET == HWY_AVX3 ? 4 : 1;

// The forms that take several instructions need registers for two steps of weights and for products.
constexpr int rows_for(DotForm form) {
  return HWY_TARGET == HWY_SSSE3 ? 2 : (form == DotForm::kInstruction ? 6 : 4);
}

// Products with ones are the sums of the weights, and those of their positive and negative parts bound every
// 16-bit sum.
void find_exact_forms(const int8_t* panel, int64_t steps, int32_t* column_sums, DotForm* forms) {
  const hn::ScalableTag<int8_t> d8;
  const Ints ones = hn::Set(IntTag(), 0x01010101);
  const auto fits = [](Shorts bound) HWY_ATTR {
    return hn::AllFalse(ShortTag(), hn::Gt(bound, hn::Set(ShortTag(), 128)));
  };
  Ints sums[kPerPanel];
  NPURT_UNROLLED for (Ints& sum : sums) sum = hn::Zero(IntTag());
  for (int64_t step = 0; step < steps; step += 2) {
    const int64_t last = std::min(step + 1, steps - 1);
    Shorts quad_bound = hn::Zero(ShortTag());
    Shorts pair_bounds[] = {quad_bound, quad_bound};
    NPURT_UNROLLED for (int v = 0; v < kPerPanel; ++v) {
      Shorts totals = hn::Zero(ShortTag());
      Shorts positives = totals;
      NPURT_UNROLLED for (int64_t i = 0; i < 2; ++i) {
        if (step + i > last) break;
        const auto weights = hn::LoadU(d8, panel + (step + i) * kStepBytes + v * kLanes * kStepDepth);
        const Shorts total = pair_products(ones, hn::BitCast(IntTag(), weights));
        const Shorts positive = pair_products(ones, hn::BitCast(IntTag(), hn::Max(weights, hn::Zero(d8))));
        pair_bounds[i] = hn::Max(pair_bounds[i], hn::Max(positive, hn::Sub(positive, total)));
        totals = hn::Add(totals, total);
        positives = hn::Add(positives, positive);
      }
      quad_bound = hn::Max(quad_bound, hn::Max(positives, hn::Sub(positives, totals)));
      add_pairs(sums[v], totals);
    }
    const auto form_of = [&](Shorts pair_bound) HWY_ATTR {
      return fits(quad_bound) ? DotForm::kQuads : (fits(pair_bound) ? DotForm::kPairs : DotForm::kWidened);
    };
    forms[last] = form_of(pair_bounds[1]);
    forms[step] = form_of(pair_bounds[0]);
  }
  NPURT_UNROLLED for (int v = 0; v < kPerPanel; ++v) hn::StoreU(sums[v], IntTag(), column_sums + v * kLanes);
}

HWY_INLINE void add_quads(Ints& sums, Ints word, Ints weights, Ints next_word, const int8_t* next_weights) {
#if HWY_TARGET == HWY_AVX2
  // GCC would keep these weights in registers too, and spill a sum.
  Shorts products;
  asm("vpmaddubsw %2, %1, %0"
      : "=x"(products.raw)
      : "x"(next_word.raw), "m"(*reinterpret_cast<const __m256i_u*>(next_weights)));
  add_pairs(sums, hn::Add(products, pair_products(word, weights)));
#else
  add_dots<DotForm::kQuads>(sums, word, weights, next_word, load_bytes(next_weights));
#endif
}

[[maybe_unused]] HWY_INLINE void add_swapped_quads(Ints& sums, Ints word, Ints weights, Ints next_word,
                                                   Ints next_weights) {
  const Shorts quads = quad_products(weights, word, next_weights, next_word);
#if HWY_TARGET == HWY_AVX2
  // Here the weights must be in registers, which leaves none for the ones.
  alignas(32) static constexpr int16_t kOnes[] = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
  auto products = quads.raw;
  auto total = sums.raw;
  asm("vpmaddwd %2, %1, %1\n\tvpaddd %1, %0, %0" : "+x"(total), "+x"(products) : "m"(kOnes));
  sums.raw = total;
#else
  add_pairs(sums, quads);
#endif
}

template <DotForm kForm, int kRows, int kVectors>
struct Int8Tile {
  Ints sums[kRows][kVectors];
  const uint8_t* rows[kRows];

  static HWY_INLINE int64_t place(int vector, int64_t panel_stride, int64_t lane_stride = 1) {
    return vector / kPerPanel * panel_stride + vector % kPerPanel * kLanes * lane_stride;
  }

  HWY_INLINE void one_step(int64_t step, const int8_t* b, int64_t panel_stride) {
    Ints weights[kVectors];
    NPURT_UNROLLED for (int v = 0; v < kVectors; ++v) weights[v] =
        load_bytes(b + place(v, panel_stride, kStepDepth));
    NPURT_UNROLLED for (int r = 0; r < kRows; ++r) {
      const Ints word = repeat_four_bytes(rows[r] + step * kStepDepth);
      NPURT_UNROLLED for (int v = 0; v < kVectors; ++v) add_dots<kForm>(sums[r][v], word, weights[v]);
    }
  }

  HWY_INLINE void two_steps(int64_t first, int64_t second, const int8_t* b, int64_t panel_stride) {
    if constexpr (kForm == DotForm::kSwappedQuads) {
      Ints weights[2][kVectors];
      NPURT_UNROLLED for (int i = 0; i < 2 * kVectors; ++i) weights[i / kVectors][i % kVectors] =
          load_bytes(b + i / kVectors * kStepBytes + place(i % kVectors, panel_stride, kStepDepth));
      NPURT_UNROLLED for (int r = 0; r < kRows; ++r) {
        const Ints word = repeat_four_bytes(rows[r] + first * kStepDepth);
        const Ints next = repeat_four_bytes(rows[r] + second * kStepDepth);
        NPURT_UNROLLED for (int v = 0; v < kVectors; ++v)
            add_swapped_quads(sums[r][v], word, weights[0][v], next, weights[1][v]);
      }
    } else if constexpr (kForm != DotForm::kQuads) {
      one_step(first, b, panel_stride);
      one_step(second, b + kStepBytes, panel_stride);
    } else {
      NPURT_UNROLLED for (int r = 0; r < kRows; ++r) {
        const Ints word = repeat_four_bytes(rows[r] + first * kStepDepth);
        const Ints next = repeat_four_bytes(rows[r] + second * kStepDepth);
        NPURT_UNROLLED for (int v = 0; v < kVectors; ++v) {
          const int8_t* weights = b + place(v, panel_stride, kStepDepth);
          add_quads(sums[r][v], word, load_bytes(weights), next, weights + kStepBytes);
        }
      }
    }
  }
};

// What is needed next comes from memory a little in each step.
struct Prefetcher {
  const int8_t* next;
  int64_t stride;  // For every four steps.
};

// All the tiles of kRows from `row` on.
template <DotForm kForm, bool kIsPacked, int kRows, int kPanels, int kVectors = kPanels* kPerPanel>
HWY_NOINLINE void product_tiles(const Int8ProductArgs& args, int64_t row, Prefetcher ahead) {
  // A tile of few rows is the only one, so it must fetch all that it reads.
  constexpr int kLines = kRows == rows_for(kForm) ? 1 : 4;
  // Local copies, which the stores cannot alias.
  const int64_t panel_stride = args.b_panel_stride;
  const int64_t row_count = args.row_count;
  const int64_t step_count = args.step_count;
  const int64_t line_stride = packed_row(4, step_count);
  const Panels<const int32_t> starts = args.start;
  const int32_t* start = starts.data + row * starts.row_stride;
  int32_t* out = args.sums + row * 16;
  for (; row + kRows <= row_count; row += kRows, out += kRows * 16) {
    Int8Tile<kForm, kRows, kVectors> tile;
    const int64_t first = kIsPacked ? (row >> 2) * line_stride + (row & 3) * 4 : 0;
    NPURT_UNROLLED for (int r = 0; r < kRows; ++r, start += starts.row_stride) {
      tile.rows[r] = args.a + (kIsPacked ? first + 4 * r : args.rows[row + r]) * kStepDepth;
      NPURT_UNROLLED for (int v = 0; v < kVectors; ++v) tile.sums[r][v] =
          hn::LoadU(IntTag(), start + tile.place(v, starts.panel_stride));
      if constexpr (is_swapped(kForm)) {
        NPURT_UNROLLED for (Ints& sum : tile.sums[r]) sum =
            hn::Add(sum, hn::Set(IntTag(), args.row_starts[row + r]));
      }
    }
    // Where two threads share a core's decoder, every instruction counts, so this loop has next to none of
    // its own.
    const int8_t* b = args.b;
    const int64_t* steps = args.steps;
    const auto step = [&](int64_t i) { return kIsPacked ? i : steps[i]; };
    for (const int8_t* end = b + (step_count & -4) * kStepBytes; b != end; b += 4 * kStepBytes) {
      NPURT_UNROLLED for (int i = 0; i < kPanels * kLines; ++i)
          __builtin_prefetch(ahead.next + i / kLines * panel_stride + i % kLines * kStepBytes, 0, 2);
      ahead.next += ahead.stride;
      tile.two_steps(step(0), step(1), b, panel_stride);
      tile.two_steps(step(2), step(3), b + 2 * kStepBytes, panel_stride);
      if constexpr (kIsPacked) {
        NPURT_UNROLLED for (const uint8_t*& next : tile.rows) next += packed_step(4) * kStepDepth;
      } else {
        steps += 4;
      }
    }
    for (int64_t i = 0; i < (step_count & 3); ++i) tile.one_step(step(i), b + i * kStepBytes, panel_stride);
    NPURT_UNROLLED for (int i = 0; i < kRows * kVectors; ++i) {
      hn::StoreU(tile.sums[i / kVectors][i % kVectors], IntTag(),
                 out + i / kVectors * 16 + tile.place(i % kVectors, row_count * 16));
    }
    if constexpr (kVectors < kPerPanel) {
      NPURT_UNROLLED for (int r = 0; r < kRows; ++r)
          hn::StoreU(hn::Zero(IntTag()), IntTag(), out + r * 16 + kLanes);
    }
  }
}

template <DotForm kForm, bool kIsPacked, int kPanels, int kRows = rows_for(kForm)>
void product_rows(const Int8ProductArgs& args, int64_t row, Prefetcher ahead) {
  if (const int64_t tiles = (args.row_count - row) / kRows; tiles > 0) {
    product_tiles<kForm, kIsPacked, kRows, kPanels>(args, row, ahead);
    row += tiles * kRows;
    ahead.stride = 0;
  }
  // Packed rows are many, so their last few need no tile of their own.
  if constexpr (kRows > 1)
    product_rows<kForm, kIsPacked, kPanels, kIsPacked ? 1 : kRows - 1>(args, row, ahead);
}

#if HWY_ARCH_ARM
// Tiles of kRows by kVectors, from `row` on. Gives the first row that is left.
template <int kRows, int kVectors>
HWY_NOINLINE int64_t sdot_tiles(const Int8ProductArgs& args, int64_t row, Prefetcher& shared) {
  Prefetcher ahead = shared;
  const auto fetch = [&] {
    // A tile of few rows is the only one, so it must fetch all that it reads.
    NPURT_UNROLLED for (int64_t i = 0; i < (kRows > 6 ? 1 : 4); ++i)
        __builtin_prefetch(ahead.next + i * kStepBytes, 0, 2);
    ahead.next += ahead.stride;
  };
  for (; row + kRows <= args.row_count; row += kRows) {
    const uint8_t* rows[kRows];
    NPURT_UNROLLED for (int r = 0; r < kRows; ++r) rows[r] = args.a + args.rows[row + r] * kStepDepth;
    for (int64_t column = 0; column < 16; column += kVectors * kLanes) {
      Ints sums[kRows][kVectors];
      const int32_t* start = args.start.data + row * args.start.row_stride + column;
      NPURT_UNROLLED for (int i = 0; i < kRows * kVectors; ++i) sums[i / kVectors][i % kVectors] =
          hn::LoadU(IntTag(), start + i / kVectors * args.start.row_stride + i % kVectors * kLanes);
      NeonSteps<kRows, kVectors, 1>::add(sums, rows, args.steps, args.step_count,
                                         args.b + column * kStepDepth, 0, fetch);
      NPURT_UNROLLED for (int i = 0; i < kRows * kVectors; ++i)
          hn::StoreU(sums[i / kVectors][i % kVectors], IntTag(),
                     args.sums + (row + i / kVectors) * 16 + column + i % kVectors * kLanes);
    }
  }
  shared = ahead;
  return row;
}

// A Cortex-A55 loads 32 bits beside a multiplication but not 128, so its tallest tile is half a panel wide.
void sdot_product(const Int8ProductArgs& args) {
  const int64_t tiles = std::max<int64_t>(args.row_count / 12 * 2, 1);
  Prefetcher ahead{args.ahead, (4 * kStepBytes + tiles - 1) / tiles};
  int64_t row = sdot_tiles<12, 2>(args, 0, ahead);
  for (const auto rest : {sdot_tiles<4, 4>, sdot_tiles<2, 4>, sdot_tiles<1, 4>}) {
    if (row > 0) ahead = {args.b, 0};
    if (row < args.row_count) row = rest(args, row, ahead);
  }
}
#endif

template <DotForm kForm, bool kIsPacked = false>
void product_as(const Int8ProductArgs& args) {
  const int64_t tiles = std::max<int64_t>(args.row_count / rows_for(kForm), 1);
  const Prefetcher ahead{args.ahead, (4 * kStepBytes + tiles - 1) / tiles};
  if constexpr (kPerPanel == 2) {
    constexpr int kRows = rows_for(kForm);
    if (args.is_half_panel && args.row_count >= kRows) {
      product_tiles<kForm, kIsPacked, kRows, 1, 1>(args, 0, ahead);
      return product_rows<kForm, kIsPacked, 1>(args, args.row_count / kRows * kRows, {args.b, 0});
    }
  }
  if (args.panels == 1) return product_rows<kForm, kIsPacked, 1>(args, 0, ahead);
  product_rows<kForm, kIsPacked, kTilePanels>(args, 0, ahead);
}

void product(const Int8ProductArgs& args) {
#if HWY_ARCH_ARM
  if (args.form == DotForm::kInstruction) return sdot_product(args);
#else
  if constexpr (kMayHaveInt8Dot) {
    if (args.form == DotForm::kInstruction) return product_as<DotForm::kInstruction>(args);
  }
  if (args.form == DotForm::kSwappedQuads) return product_as<DotForm::kSwappedQuads, true>(args);
  if (args.form == DotForm::kSwappedPairs) return product_as<DotForm::kSwappedPairs, true>(args);
  if (args.is_packed)
    return args.form == DotForm::kQuads ? product_as<DotForm::kQuads, true>(args)
                                        : product_as<DotForm::kPairs, true>(args);
#endif
  if (args.form == DotForm::kQuads) return product_as<DotForm::kQuads>(args);
  if (args.form == DotForm::kPairs) return product_as<DotForm::kPairs>(args);
  product_as<DotForm::kWidened>(args);
}

void subtract_outer_product(int32_t* sums, int64_t rows, const int32_t* row_factors, int64_t stride,
                            const int32_t* column_factors) {
  const IntTag d;
  Ints columns[kPerPanel];
  NPURT_UNROLLED for (int v = 0; v < kPerPanel; ++v) columns[v] = hn::LoadU(d, column_factors + v * kLanes);
  for (int64_t row = 0; row < rows; ++row, sums += 16) {
    const Ints factor = hn::Set(d, row_factors[row * stride]);
    NPURT_UNROLLED for (int v = 0; v < kPerPanel; ++v) hn::StoreU(
        hn::Sub(hn::LoadU(d, sums + v * kLanes), hn::Mul(factor, columns[v])), d, sums + v * kLanes);
  }
}

void flip(const uint8_t* from, int64_t count, uint8_t* to) {
  const hn::ScalableTag<uint8_t> d;
  constexpr int64_t kBytes = hn::MaxLanes(d);
  int64_t i = 0;
  for (; i + kBytes <= count; i += kBytes)
    hn::StoreU(hn::Xor(hn::LoadU(d, from + i), hn::Set(d, 0x80)), d, to + i);
  for (; i < count; ++i) to[i] = from[i] ^ 0x80;
}

void interleave(const uint8_t* first_plane, int64_t plane_stride, int64_t planes, int64_t pixels,
                uint8_t* words) {
  const hn::FixedTag<uint8_t, 16> d;
  const uint8_t* from[kStepDepth];
  for (int64_t c = 0; c < kStepDepth; ++c) from[c] = first_plane + (c < planes ? c * plane_stride : 0);
  int64_t i = 0;
  for (; i + 16 <= pixels; i += 16) {
    hn::StoreInterleaved4(hn::LoadU(d, from[0] + i), hn::LoadU(d, from[1] + i), hn::LoadU(d, from[2] + i),
                          hn::LoadU(d, from[3] + i), d, words + i * kStepDepth);
  }
  for (i *= kStepDepth; i < pixels * kStepDepth; ++i) words[i] = from[i % kStepDepth][i / kStepDepth];
}

void spread(const uint8_t* first_pixel, int64_t channels, int64_t pixels, uint8_t* words) {
  const hn::FixedTag<uint8_t, 16> d;
  const auto source = [&](int64_t i) {
    return i / kStepDepth * channels + (i % kStepDepth < channels ? i % kStepDepth : 0);
  };
  uint8_t sources[16];
  for (int64_t i = 0; i < 16; ++i) sources[i] = source(i);
  const auto order = hn::LoadU(d, sources);
  int64_t i = 0;
  for (; i * channels + 16 <= pixels * channels; i += 4)
    hn::StoreU(hn::TableLookupBytes(hn::LoadU(d, first_pixel + i * channels), order), d,
               words + i * kStepDepth);
  for (i *= kStepDepth; i < pixels * kStepDepth; ++i) words[i] = first_pixel[source(i)];
}

// Several pixels share the walk over the taps.
template <int kPixels>
HWY_INLINE void maxima(const uint8_t* image, uint8_t flips, const int64_t* pixels,
                       std::span<const int64_t> taps, uint8_t* out) {
  const hn::FixedTag<uint8_t, 16> d;
  hn::Vec<decltype(d)> most[kPixels];
  NPURT_UNROLLED for (auto& each : most) each = hn::Zero(d);
  for (const int64_t tap : taps) {
    NPURT_UNROLLED for (int i = 0; i < kPixels; ++i) most[i] = hn::Max(
        most[i], hn::Xor(hn::LoadU(d, image + pixels[i] * kStepDepth + tap * kStepDepth), hn::Set(d, flips)));
  }
  NPURT_UNROLLED for (int i = 0; i < kPixels; ++i)
      hn::StoreU(hn::Xor(most[i], hn::Set(d, flips)), d, out + i * 16);
}

void window_maximum(const uint8_t* image, bool is_signed, std::span<const int64_t> pixels,
                    std::span<const int64_t> taps, uint8_t* out) {
  const uint8_t flips = is_signed ? 0x80 : 0;
  size_t i = 0;
  for (; i + 6 <= pixels.size(); i += 6) maxima<6>(image, flips, &pixels[i], taps, out + i * 16);
  for (; i < pixels.size(); ++i) maxima<1>(image, flips, &pixels[i], taps, out + i * 16);
}

}  // namespace

RegisterTile int8_tile(DType /*b*/) {
  return {.rows = rows_for(DotForm::kPairs),
          .panels = kTilePanels,
          .packed_depths = kStepDepth,
          .int8_product = product};
}

RegisterTile int8_dot_tile(DType b) {
  RegisterTile tile = int8_tile(b);
  tile.rows = HWY_ARCH_ARM ? 12 : rows_for(DotForm::kInstruction);
  tile.has_dot_instruction = true;
  return tile;
}

constexpr Int8PanelKernels kInt8PanelKernels{find_exact_forms, subtract_outer_product, flip, interleave,
                                             spread,           window_maximum};

}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npurt::cpu {

Int8PanelKernels int8_panel_kernels(Isa isa) { return NPURT_FOR_ISA(isa, kInt8PanelKernels); }

}  // namespace npurt::cpu
#endif
