// int8 rows times int8 or int4 weights, with exact integer sums within each block.
#include <algorithm>

#include "backends/cpu/gemm/simd/weight_only_panels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm/simd/blockwise_panels.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/gemm/simd/int8_dots.h"
#include "backends/cpu/vector_math.h"
// After vector_math.h.
#include "backends/cpu/gemm/simd/weight_only_tile.h"

HWY_BEFORE_NAMESPACE();
namespace npurt::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kLine = 64;  // Bytes: 4 depths of a panel of int8, or 8 of int4.

template <int kRows>
using Sums = Ints[kRows][kPerPanel];

// Row r's bytes are at a + r * stride.
struct Cursor {
  const std::byte* a;
  int64_t stride;
  const std::byte* b;

  HWY_INLINE Ints weights(int64_t line, int vector, uint8_t flip) const {
    const Ints bytes = load_bytes(b + line * kLine + vector * kLanes * 4);
    return flip == 0 ? bytes : hn::Xor(bytes, hn::Set(IntTag(), static_cast<int32_t>(flip * 0x01010101U)));
  }
  HWY_INLINE Ints word(int row, int64_t index) const {
    return repeat_four_bytes(a + row * stride + index * 4);
  }
};

// Weights are the unsigned operand. Sixteen products of a nibble and a byte fit in 16 bits, so without the
// instruction the sums are widened only once in four lines.
template <bool kSigned, bool kInstruction>
struct Nibbles {
  static constexpr int64_t kLineDepth = 8;
  static constexpr float kLevelOffset = kSigned ? 8 : 0;

  template <int kLines, int kRows>
  static HWY_INLINE void add(Sums<kRows>& sums, const Cursor& at) {
    Shorts pairs[kRows][kPerPanel];
    NPURT_UNROLLED for (int word = 0; word < 2 * kLines; ++word) {
      Ints levels[kPerPanel];
      NPURT_UNROLLED for (int v = 0; v < kPerPanel; ++v) {
        const Ints both = at.weights(word / 2, v, kSigned ? 0x88 : 0);
        levels[v] = hn::And(word % 2 == 0 ? both : hn::ShiftRight<4>(both), hn::Set(IntTag(), 0x0f0f0f0f));
      }
      NPURT_UNROLLED for (int r = 0; r < kRows; ++r) {
        const Ints a = at.word(r, word);
        NPURT_UNROLLED for (int v = 0; v < kPerPanel; ++v) {
          if constexpr (kInstruction) {
            add_dots<DotForm::kInstruction>(sums[r][v], levels[v], a);
          } else {
            const Shorts products = pair_products(levels[v], a);
            pairs[r][v] = word == 0 ? products : hn::Add(pairs[r][v], products);
            keep_in_order(pairs[r][v]);
          }
        }
      }
    }
    if constexpr (!kInstruction) {
      NPURT_UNROLLED for (int i = 0; i < kRows * kPerPanel; ++i)
          add_pairs(sums[i / kPerPanel][i % kPerPanel], pairs[i / kPerPanel][i % kPerPanel]);
    }
  }

  // GCC would otherwise regroup the additions of the unrolled loop, and run out of registers.
  static HWY_INLINE void keep_in_order([[maybe_unused]] Shorts& sums) {
#if HWY_ARCH_X86
    asm("" : "+v"(sums.raw));
#endif
  }
};

// Exact for any signed weights. On x86 each weight's sign moves to its activation, after which a pair of
// products fits in 16 bits. That takes activations above -128, as all are whose scale is not denormal.
HWY_INLINE void add_signed_dots(Ints& sums, Ints weights, Ints a) {
#if HWY_ARCH_X86
  const hn::ScalableTag<int8_t> d8;
  const auto w = hn::BitCast(d8, weights);
#if HWY_TARGET == HWY_AVX3
  const Ints signed_a{_mm512_mask_sub_epi8(a.raw, _mm512_movepi8_mask(w.raw), hn::Zero(d8).raw, a.raw)};
#elif HWY_TARGET == HWY_AVX2
  const Ints signed_a{_mm256_sign_epi8(a.raw, w.raw)};
#else
  const Ints signed_a{_mm_sign_epi8(a.raw, w.raw)};
#endif
  add_dots<DotForm::kPairs>(sums, hn::BitCast(IntTag(), hn::Abs(w)), signed_a);
#else
  add_dots<DotForm::kWidened>(sums, weights, a);
#endif
}

template <bool kSigned, bool kInstruction>
struct Bytes {
  static constexpr int64_t kLineDepth = 4;
  static constexpr bool kReadSigned = !kInstruction || kUnsignedShift != 0;
  static constexpr float kLevelOffset = kSigned == kReadSigned ? 0 : (kSigned ? 128 : -128);

  template <int kLines, int kRows>
  static HWY_INLINE void add(Sums<kRows>& sums, const Cursor& at) {
    NPURT_UNROLLED for (int line = 0; line < kLines; ++line) {
      Ints levels[kPerPanel];
      NPURT_UNROLLED for (int v = 0; v < kPerPanel; ++v) levels[v] =
          at.weights(line, v, kLevelOffset == 0 ? 0 : 0x80);
      NPURT_UNROLLED for (int r = 0; r < kRows; ++r) {
        const Ints a = at.word(r, line);
        NPURT_UNROLLED for (int v = 0; v < kPerPanel; ++v) {
          if constexpr (kInstruction) {
            add_dots<DotForm::kInstruction>(sums[r][v], levels[v], a);
          } else {
            add_signed_dots(sums[r][v], levels[v], a);
          }
        }
      }
    }
  }
};

template <typename Weights>
struct Blockwise {
  static constexpr int kMaxRows = (HWY_ARCH_X86 ? 8 : 16) / kPerPanel;

  template <int kLines, int kRows>
  static HWY_INLINE void advance(Sums<kRows>& sums, Cursor& at, NextPanel& next) {
    next.fetch(kLines);
    Weights::template add<kLines, kRows>(sums, at);
    at.a += kLines * Weights::kLineDepth;
    at.b += kLines * kLine;
  }

  template <int kRows>
  static HWY_NOINLINE void tile(const ActivationRows& rows, int64_t row, const QuantizedPanel& panel,
                                const PanelOutput& out, NextPanel next) {
    const FloatTag d;
    Floats totals[kRows][kPerPanel];
    NPURT_UNROLLED for (int i = 0; i < kRows * kPerPanel; ++i) totals[i / kPerPanel][i % kPerPanel] =
        hn::Zero(d);
    Cursor at{rows.values + row * rows.stride, rows.stride, panel.values};
    const float* scales = panel.scales;
    const float* zero_points = panel.zero_points;
    int64_t group_end = panel.group;
    for (int64_t block = row * rows.blocks, k = 0; k < panel.depth; ++block) {
      Sums<kRows> sums;
      NPURT_UNROLLED for (int i = 0; i < kRows * kPerPanel; ++i) sums[i / kPerPanel][i % kPerPanel] =
          hn::Zero(IntTag());
      const int64_t end = std::min(k + rows.block, panel.depth);
      for (; k + 4 * Weights::kLineDepth <= end; k += 4 * Weights::kLineDepth)
        advance<4, kRows>(sums, at, next);
      for (; k < end; k += Weights::kLineDepth) advance<1, kRows>(sums, at, next);

      NPURT_UNROLLED for (int r = 0; r < kRows; ++r) {
        const Floats row_sum = hn::Set(d, rows.sums[block + r * rows.blocks]);
        const Floats row_scale = hn::Set(d, rows.scales[block + r * rows.blocks]);
        NPURT_UNROLLED for (int v = 0; v < kPerPanel; ++v) {
          const Floats centred =
              hn::NegMulAdd(hn::LoadU(d, zero_points + v * kLanes), row_sum, hn::ConvertTo(d, sums[r][v]));
          totals[r][v] =
              hn::MulAdd(hn::Mul(centred, hn::LoadU(d, scales + v * kLanes)), row_scale, totals[r][v]);
        }
      }
      if (k < group_end) continue;
      group_end += panel.group;
      scales += 16;
      zero_points += panel.zero_point_stride;
    }
    store_tile(totals, out, row);
  }
};

// Puts the even bytes of each 8 before the odd ones, as the nibbles of a line are read.
void evens_first(uint8_t* bytes, int64_t count) {
  const hn::ScalableTag<uint8_t> d;
  alignas(16) constexpr uint8_t kOrder[16] = {0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15};
  for (int64_t i = 0; i < count; i += hn::MaxLanes(d))
    hn::StoreU(hn::TableLookupBytes(hn::LoadU(d, bytes + i), hn::LoadDup128(d, kOrder)), d, bytes + i);
}

template <typename Weights>
RegisterTile tile_of() {
  return {.rows = Blockwise<Weights>::kMaxRows,
          .panels = 1,
          .packed_depths = Weights::kLineDepth,
          .reorder_row = Weights::kLineDepth == 8 ? evens_first : nullptr,
          .weight_only_product = run_tiles<Blockwise<Weights>>,
          .level_offset = Weights::kLevelOffset};
}

template <bool kInstruction>
RegisterTile tile_for(DType b) {
  if (b == DType::kI8) return tile_of<Bytes<true, kInstruction>>();
  if (b == DType::kU8) return tile_of<Bytes<false, kInstruction>>();
  if (b == DType::kI4) return tile_of<Nibbles<true, kInstruction>>();
  return tile_of<Nibbles<false, kInstruction>>();
}

}  // namespace

RegisterTile blockwise_tile(DType b) { return tile_for<false>(b); }
RegisterTile blockwise_dot_tile(DType b) { return tile_for<kMayHaveInt8Dot>(b); }

}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
