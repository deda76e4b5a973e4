// int8 rows times int8 or int4 weights, with exact integer sums within each block.
#include <algorithm>
#include <type_traits>

#include "backends/cpu/gemm/simd/weight_only_panels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm/simd/blockwise_panels.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/gemm/simd/int8_dots.h"
#include "backends/cpu/vector_math.h"
// After those.
#include "backends/cpu/gemm/simd/pair_sums.h"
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

// GCC would otherwise regroup the additions of the unrolled loop, and run out of registers.
HWY_INLINE void keep_in_order([[maybe_unused]] Shorts& sums) {
#if HWY_ARCH_X86
  auto raw = sums.raw;
  asm("" : "+v"(raw));
  sums.raw = raw;
#endif
}

// Weights are the unsigned operand. Sixteen products of a nibble and a byte fit in 16 bits, so without the
// instruction the sums are widened only once in four lines.
template <bool kSigned, bool kInstruction>
struct Nibbles {
  static constexpr int64_t kLineDepth = 8;
  static constexpr float kLevelOffset = kSigned ? 8 : 0;

  static HWY_INLINE Ints levels_of(const Cursor& at, int word, int vector) {
    const Ints both = at.weights(word / 2, vector, kSigned ? 0x88 : 0);
    return hn::And(word % 2 == 0 ? both : hn::ShiftRight<4>(both), hn::Set(IntTag(), 0x0f0f0f0f));
  }

  static void unpack(const Chunk& chunk) {
    Cursor at{.b = chunk.panel.values + chunk.first / kLineDepth * kLine};
    auto* out = reinterpret_cast<int32_t*>(chunk.unpacked);
    for (int64_t left = chunk.end - chunk.first; left > 0; left -= kLineDepth, at.b += kLine) {
      NPURT_UNROLLED for (int i = 0; i < 2 * kPerPanel; ++i, out += kLanes)
          hn::Store(levels_of(at, i / kPerPanel, i % kPerPanel), IntTag(), out);
    }
  }

  template <int kLines, int kRows>
  static HWY_INLINE void add(Sums<kRows>& sums, const Cursor& at) {
    Shorts pairs[kRows][kPerPanel];
    NPURT_UNROLLED for (int word = 0; word < 2 * kLines; ++word) {
      Ints levels[kPerPanel];
      NPURT_UNROLLED for (int v = 0; v < kPerPanel; ++v) levels[v] = levels_of(at, word, v);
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

// A row's total after the exact `sums` of its block `index`.
HWY_INLINE Floats add_block(Floats total, Ints sums, const ActivationRows& rows, int64_t index,
                            const GroupCursor& group, int vector) {
  const FloatTag d;
  const Floats centred = hn::NegMulAdd(hn::LoadU(d, group.zero_points + vector * kLanes),
                                       hn::Set(d, rows.sums[index]), hn::ConvertTo(d, sums));
  return hn::MulAdd(hn::Mul(centred, hn::LoadU(d, group.scales + vector * kLanes)),
                    hn::Set(d, rows.scales[index]), total);
}

// Rows times nibbles that have been unpacked to a byte each. All registers then hold sums of 16 bits, over
// runs of 32 depths, unless there is sdot.
template <bool kInstruction>
struct UnpackedNibbles {
  static constexpr int kMaxRows = HWY_TARGET == HWY_SSSE3 ? 2 : (HWY_TARGET == HWY_AVX3 ? 12 : 6);
  static constexpr int64_t kDepthBytes = 16;
  static constexpr int64_t kRunDepth = HWY_ARCH_ARM && kInstruction ? kChunkBytes / kDepthBytes : 32;

  // In the lanes of `sums`, without the instruction, the products of each half.
  template <bool kStarts, int kRows>
  static HWY_INLINE void add_word(Sums<kRows>& sums, const Cursor& at, int word) {
    Ints levels[kPerPanel];
    NPURT_UNROLLED for (int v = 0; v < kPerPanel; ++v) levels[v] = at.weights(word, v, 0);
    NPURT_UNROLLED for (int r = 0; r < kRows; ++r) {
      const Ints a = at.word(r, word);
      NPURT_UNROLLED for (int v = 0; v < kPerPanel; ++v) {
        if constexpr (kInstruction) {
          if (kStarts) sums[r][v] = hn::Zero(IntTag());
          add_dots<DotForm::kInstruction>(sums[r][v], levels[v], a);
        } else {
          const Shorts pairs = pair_products(levels[v], a);
          if (kStarts) sums[r][v] = hn::BitCast(IntTag(), pairs);
          if (!kStarts) add_halves(sums[r][v], pairs);
        }
      }
    }
  }

  template <int kRows>
  static HWY_INLINE void sum_run(Sums<kRows>& sums, Cursor& at, int64_t depth) {
#if HWY_ARCH_ARM
    if constexpr (kInstruction) {
      NPURT_UNROLLED for (int i = 0; i < kRows * kPerPanel; ++i) sums[i / kPerPanel][i % kPerPanel] =
          hn::Zero(IntTag());
      const int64_t whole = depth & -16;
      add_neon_steps<kRows>(sums, at.a, at.stride, at.b, whole / 4);
      at.a += whole;
      at.b += whole * kDepthBytes;
      for (depth -= whole; depth > 0; depth -= 8, at.a += 8, at.b += 2 * kLine) {
        add_word<false>(sums, at, 0);
        add_word<false>(sums, at, 1);
      }
      return;
    }
#endif
    recompute_offsets(at.a, at.stride);
    add_word<true>(sums, at, 0);
    add_word<false>(sums, at, 1);
    while (at.a += 8, at.b += 2 * kLine, (depth -= 8) > 0) {
      recompute_offsets(at.a, at.stride);
      add_word<false>(sums, at, 0);
      add_word<false>(sums, at, 1);
    }
  }

  template <int kRows>
  static HWY_NOINLINE void tile(const ActivationRows& shared, int64_t row, const Chunk& chunk,
                                float* totals) {
    constexpr int64_t kCount = int64_t{kRows} * kPerPanel;
    const FloatTag d;
    const ActivationRows rows = shared;  // A local copy, which the stores cannot alias.
    Cursor at{rows.values + row * rows.stride + chunk.first, rows.stride, chunk.unpacked};
    GroupCursor group(chunk.panel, chunk.first);
    int64_t block = row * rows.blocks + (chunk.first == 0 ? 0 : chunk.first / rows.block);
    alignas(64) int32_t earlier_runs[kCount * kLanes];
    for (int64_t first = chunk.first; first < chunk.end; first += rows.block, ++block) {
      group.move_to(first, chunk.panel);
      const int64_t length = std::min(rows.block, chunk.end - first);
      for (int64_t done = 0;; done += kRunDepth) {
        Sums<kRows> sums;
        sum_run(sums, at, std::min(length - done, kRunDepth));
        const auto sum = [&](int64_t i) HWY_ATTR -> Ints& { return sums[i / kPerPanel][i % kPerPanel]; };
        if constexpr (!kInstruction) {
          NPURT_UNROLLED for (int64_t i = 0; i < kCount; ++i) sum(i) =
              sum_of_pairs(hn::BitCast(ShortTag(), sum(i)));
        }
        if (done > 0) {
          NPURT_UNROLLED for (int64_t i = 0; i < kCount; ++i) sum(i) =
              hn::Add(sum(i), hn::Load(IntTag(), earlier_runs + i * kLanes));
        }
        if (done + kRunDepth < length) {
          NPURT_UNROLLED for (int64_t i = 0; i < kCount; ++i)
              hn::Store(sum(i), IntTag(), earlier_runs + i * kLanes);
          continue;
        }
        int64_t index = block;
        NPURT_UNROLLED for (int64_t r = 0; r < kRows; ++r, index += rows.blocks) {
          asm("" : "+r"(index));  // As in recompute_offsets().
          Floats row_totals[kPerPanel];
          NPURT_UNROLLED for (int v = 0; v < kPerPanel; ++v) row_totals[v] =
              add_block(hn::Load(d, totals + r * 16 + v * kLanes), sums[r][v], rows, index, group, v);
          NPURT_UNROLLED for (int v = 0; v < kPerPanel; ++v)
              hn::Store(row_totals[v], d, totals + r * 16 + v * kLanes);
        }
        break;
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
    GroupCursor group(panel);
    for (int64_t block = row * rows.blocks, k = 0; k < panel.depth; ++block) {
      Sums<kRows> sums;
      NPURT_UNROLLED for (int i = 0; i < kRows * kPerPanel; ++i) sums[i / kPerPanel][i % kPerPanel] =
          hn::Zero(IntTag());
      const int64_t end = std::min(k + rows.block, panel.depth);
#if HWY_ARCH_ARM
      if constexpr (std::is_same_v<Weights, Bytes<true, true>>) {
        const int64_t whole = (end - k) & -16;
        add_neon_steps<kRows>(sums, at.a, at.stride, at.b, whole / 4, &next);
        k += whole;
        at.a += whole;
        at.b += whole / 4 * kLine;
      }
#endif
      for (; k + 4 * Weights::kLineDepth <= end; k += 4 * Weights::kLineDepth)
        advance<4, kRows>(sums, at, next);
      for (; k < end; k += Weights::kLineDepth) advance<1, kRows>(sums, at, next);

      NPURT_UNROLLED for (int r = 0; r < kRows; ++r) {
        NPURT_UNROLLED for (int v = 0; v < kPerPanel; ++v) totals[r][v] =
            add_block(totals[r][v], sums[r][v], rows, block + r * rows.blocks, group, v);
      }
      group.move_to(k, panel);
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

template <typename Weights, bool kInstruction>
void blockwise_product(const ActivationRows& rows, const QuantizedPanel& panel, const PanelOutput& out) {
  if constexpr (Weights::kLineDepth == 8) {
    // From here on, to unpack the weights once saves more than it costs to store and load them.
    if (rows.count > Blockwise<Weights>::kMaxRows + 1)
      return run_unpacked<UnpackedNibbles<kInstruction>>(rows, panel, out, rows.block, Weights::unpack);
  }
  run_tiles<Blockwise<Weights>>(rows, panel, out);
}

template <typename Weights, bool kInstruction>
RegisterTile tile_of() {
  return {.rows = Blockwise<Weights>::kMaxRows,
          .panels = 1,
          .packed_depths = Weights::kLineDepth,
          .reorder_row = Weights::kLineDepth == 8 ? evens_first : nullptr,
          .weight_only_product = blockwise_product<Weights, kInstruction>,
          .level_offset = Weights::kLevelOffset};
}

template <bool kInstruction>
RegisterTile tile_for(DType b) {
  if (b == DType::kI8) return tile_of<Bytes<true, kInstruction>, kInstruction>();
  if (b == DType::kU8) return tile_of<Bytes<false, kInstruction>, kInstruction>();
  if (b == DType::kI4) return tile_of<Nibbles<true, kInstruction>, kInstruction>();
  return tile_of<Nibbles<false, kInstruction>, kInstruction>();
}

}  // namespace

RegisterTile blockwise_tile(DType b) { return tile_for<false>(b); }
RegisterTile blockwise_dot_tile(DType b) { return tile_for<kMayHaveInt8Dot>(b); }

}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
