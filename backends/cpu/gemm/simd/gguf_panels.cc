// int8 rows times panels of GGUF's blocks. Each run has exact integer sums, which add_run() scales and adds
// in the same way for one row, whose weights are unpacked in registers, as for many.
#include <algorithm>
#include <cstring>

#include "backends/cpu/gemm/simd/weight_only_panels.h"
#include "formats/quantized/blocks.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm/simd/gguf_panels.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/gemm/simd/int8_dots.h"
#include "backends/cpu/vector_math.h"
// After those.
#include "backends/cpu/gemm/simd/pair_sums.h"
#include "backends/cpu/gemm/simd/weight_only_tile.h"
#include "backends/cpu/narrow_loads.h"

HWY_BEFORE_NAMESPACE();
namespace npurt::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kLine = 64;

enum class Sums {
  // Each half of a lane sums 16 products of 5 bits, or 8 of 6. Those fit once the centre is taken off, and
  // may
  // wrap until then.
  kPairs,
  kWide,  // Both operands have 16 bits: the even depths of a word, and then the odd ones.
  kInstruction,
};

// What the types differ in once they are unpacked.
struct Arithmetic {
  Sums sums;
  bool has_starts;  // Whether the sums start with minus the centre times the activations, and not with 0.
  bool has_offsets;
  int parts;  // Of a run, each with a scale.

  constexpr int words() const { return sums == Sums::kWide ? 16 : 8; }
};

// What the starts take off each level.
constexpr int centre_of(const BlockFormat& format, bool has_instruction) {
  if (format.bits == 8) return has_instruction && kUnsignedShift == 0 ? 128 : 0;
  return format.has_offsets && format.bits == 5 && !has_instruction ? 16 : format.centre();
}

constexpr Arithmetic arithmetic_of(const BlockFormat& format, bool has_instruction) {
  return {has_instruction ? Sums::kInstruction : (format.bits == 8 ? Sums::kWide : Sums::kPairs),
          centre_of(format, has_instruction) != 0, format.has_offsets, format.scales_in_run()};
}

// A run of one row.
template <int kWords>
struct RowRun {
  int32_t words[kWords];
  int32_t starts[2];
  float scale;
  float sum;  // Of the activations that the words stand for.
};

// `halves` has the sum of the first two bytes of each word, and that of the last two.
template <Sums kSums>
HWY_INLINE int32_t start_of(int32_t halves, int centre) {
  const int32_t low = -centre * static_cast<int16_t>(halves);
  const int32_t high = -centre * (halves >> 16);
  return kSums == Sums::kPairs ? (low & 0xffff) | high << 16 : low + high;
}

template <Sums kSums, int kCentre, int kParts>
void pack_row(const int8_t* values, const float* scales, int64_t runs, std::byte* packed,
              int64_t run_stride) {
  const hn::Full128<int16_t> d16;
  const hn::Full128<int32_t> d32;
  for (int64_t run = 0; run < runs; ++run, packed += run_stride) {
    auto& out = *reinterpret_cast<RowRun<Arithmetic{kSums}.words()>*>(packed);
    hn::Vec<decltype(d16)> halves[2];
    NPURT_UNROLLED for (int64_t part = 0; part < 2; ++part, values += 16) {
      const auto bytes = hn::BitCast(d16, hn::LoadU(hn::Full128<int8_t>(), values));
      const auto first = hn::ShiftRight<8>(hn::ShiftLeft<8>(bytes));
      const auto second = hn::ShiftRight<8>(bytes);
      if constexpr (kSums == Sums::kWide) {
        const auto evens = hn::BitCast(d32, first);
        const auto odds = hn::BitCast(d32, second);
        hn::StoreU(hn::InterleaveLower(d32, evens, odds), d32, out.words + 8 * part);
        hn::StoreU(hn::InterleaveUpper(d32, evens, odds), d32, out.words + 8 * part + 4);
      } else {
        hn::StoreU(hn::BitCast(d32, bytes), d32, out.words + 4 * part);
      }
      halves[part] = hn::Add(first, second);
    }
    if (kParts == 1) halves[0] = hn::Add(halves[0], halves[1]);
    NPURT_UNROLLED for (int part = 0; part < kParts; ++part) {
      auto sums = halves[part];
      sums = hn::Add(sums, hn::BitCast(d16, hn::Shuffle1032(hn::BitCast(d32, sums))));
      sums = hn::Add(sums, hn::BitCast(d16, hn::Shuffle2301(hn::BitCast(d32, sums))));
      const int32_t both = hn::GetLane(hn::BitCast(d32, sums));
      out.starts[part] = start_of<kSums>(both, kCentre);
      if (kParts == 1) out.sum = scales[run] * static_cast<float>(start_of<Sums::kInstruction>(both, -1));
    }
    out.scale = scales[run];
  }
}

// A run of a panel, as a file holds it.
template <BlockType kType, bool kInstruction>
struct StoredRun {
  static constexpr BlockFormat kFormat = format_of(kType);
  static constexpr Arithmetic kArithmetic = arithmetic_of(kFormat, kInstruction);
  static constexpr int kCentre = centre_of(kFormat, kInstruction);

  HWY_INLINE Ints line(int64_t index, int v) const {
    return load_bytes(lines + index * kLine + v * kLanes * 4);
  }
  static HWY_INLINE Ints each_byte(Ints x, int32_t mask) {
    return hn::And(x, hn::Set(IntTag(), mask * 0x01010101));
  }

  HWY_INLINE Ints word(int w, int v) const {
    if constexpr (kArithmetic.sums == Sums::kWide) {
      const Shorts both = hn::BitCast(ShortTag(), line(w / 2, v));
      return hn::BitCast(IntTag(), hn::ShiftRight<8>(w % 2 == 0 ? hn::ShiftLeft<8>(both) : both));
    } else if constexpr (kFormat.bits == 8) {
      return kCentre == 0 ? line(w, v)
                          : hn::Xor(line(w, v), hn::Set(IntTag(), static_cast<int32_t>(0x80808080)));
    } else {
      const Ints low = each_byte(w % 2 == 0 ? line(w / 2, v) : hn::ShiftRight<4>(line(w / 2, v)), 15);
      if constexpr (kFormat.bits == 4) return low;
      const int bit = w * (kFormat.bits - 4);
      Ints high = line(4 + bit / 8, v);
      if (bit % 8 < 4) high = hn::ShiftLeftSame(high, 4 - bit % 8);
      if (bit % 8 > 4) high = hn::ShiftRightSame(high, bit % 8 - 4);
      return hn::Or(low, each_byte(high, (1 << kFormat.bits) - 16));
    }
  }

  template <typename T>
  HWY_INLINE Ints plane(int64_t number, int v) const {
    return load_as_ints<T>(header, (kFormat.header_bytes() - kFormat.planes + number) * 16 + v * kLanes);
  }

  HWY_INLINE Floats scale(int part, int v) const {
    const Floats shared = from_f16(header, v * kLanes);
    if constexpr (kFormat.planes == 0) return shared;
    const Ints factor = kFormat.has_offsets ? hn::And(plane<uint8_t>(index, v), hn::Set(IntTag(), 63))
                                            : plane<int8_t>(2 * index + part, v);
    return hn::Mul(shared, hn::ConvertTo(FloatTag(), factor));
  }

  // The weight whose level is kCentre.
  HWY_INLINE Floats offset(int v) const {
    const FloatTag d;
    Floats offset = from_f16(header, 16 + v * kLanes);
    if constexpr (kFormat.planes != 0) {
      const Ints nibbles = hn::ShiftRightSame(plane<uint8_t>(8 + index / 2, v), index % 2 * 4);
      const Ints factor =
          hn::Or(hn::ShiftLeft<2>(each_byte(nibbles, 15)), hn::ShiftRight<6>(plane<uint8_t>(index, v)));
      offset = hn::Mul(hn::Neg(offset), hn::ConvertTo(d, factor));
    }
    return kCentre == 0 ? offset : hn::MulAdd(scale(0, v), hn::Set(d, kCentre), offset);
  }

  // Calls visit(run) for those of the depths from `first` to `end`, which lie between blocks.
  template <typename Visit>
  static HWY_INLINE void for_each(const QuantizedPanel& panel, int64_t first, int64_t end,
                                  const Visit& visit) {
    const std::byte* place = panel.values + first / kFormat.depth() * kFormat.bytes() * 16;
    for (; first < end; first += kFormat.depth()) {
      const std::byte* header = place;
      place += kFormat.header_bytes() * 16;
      _Pragma("GCC unroll 1") for (uint32_t index = 0; index < kFormat.runs; ++index) {
        visit(StoredRun{header, place, index});
        place += kFormat.run_bytes() * 16;
      }
    }
  }

  const std::byte* header;
  const std::byte* lines;
  uint32_t index;  // In its block.
};

// The same, unpacked into the first-level cache.
template <int kWords>
struct UnpackedRun {
  HWY_INLINE Ints word(int w, int v) const { return words[w][v]; }
  HWY_INLINE Floats scale(int part, int v) const { return numbers[part][v]; }
  HWY_INLINE Floats offset(int v) const { return numbers[1][v]; }

  Ints words[kWords][kPerPanel];
  Floats numbers[2][kPerPanel];
};

template <Sums kSums>
HWY_INLINE void add_word(Ints& sums, Ints weights, Ints a, bool is_first) {
  if constexpr (kSums == Sums::kInstruction) {
    // GCC keeps an array in memory once assembly has written to one of its elements.
    Ints sum = is_first ? hn::Zero(IntTag()) : sums;
    add_dots<DotForm::kInstruction>(sum, weights, a);
    sums = sum;
  } else if constexpr (kSums == Sums::kWide) {
    if (is_first) sums = hn::Zero(IntTag());
    add_products(sums, hn::BitCast(ShortTag(), weights), hn::BitCast(ShortTag(), a));
  } else if (is_first) {
    sums = hn::BitCast(IntTag(), pair_products(weights, a));
  } else {
    add_halves(sums, pair_products(weights, a));
  }
}

// Adds a run to totals[row * kPerPanel + vector].
template <Arithmetic kHow, int kRows, typename Run>
HWY_INLINE void add_run(Floats* totals, const RowRun<kHow.words()>* rows, const Run& run) {
  constexpr int kPartWords = kHow.words() / kHow.parts;
  const FloatTag d;
  NPURT_UNROLLED for (int part = 0; part < kHow.parts; ++part) {
    Ints sums[kRows][kPerPanel];
    NPURT_UNROLLED for (int i = 0; i < kPartWords; ++i) {
      Ints weights[kPerPanel];
      NPURT_UNROLLED for (int v = 0; v < kPerPanel; ++v) weights[v] = run.word(part * kPartWords + i, v);
      NPURT_UNROLLED for (int r = 0; r < kRows; ++r) {
        const Ints a = hn::Set(IntTag(), rows[r].words[part * kPartWords + i]);
        NPURT_UNROLLED for (int v = 0; v < kPerPanel; ++v) {
          if (i == 0 && kHow.has_starts) sums[r][v] = hn::Set(IntTag(), rows[r].starts[part]);
          add_word<kHow.sums>(sums[r][v], weights[v], a, i == 0 && !kHow.has_starts);
        }
      }
    }
    NPURT_UNROLLED for (int r = 0; r < kRows; ++r) {
      NPURT_UNROLLED for (int v = 0; v < kPerPanel; ++v) {
        const Ints sum =
            kHow.sums == Sums::kPairs ? sum_of_pairs(hn::BitCast(ShortTag(), sums[r][v])) : sums[r][v];
        const Floats scale = hn::Mul(run.scale(part, v), hn::Set(d, rows[r].scale));
        Floats total = hn::MulAdd(hn::ConvertTo(d, sum), scale, totals[r * kPerPanel + v]);
        if constexpr (kHow.has_offsets) total = hn::MulAdd(run.offset(v), hn::Set(d, rows[r].sum), total);
        totals[r * kPerPanel + v] = total;
      }
    }
  }
}

// With six rows AVX2 spills, and is up to a third slower. Each height is more code, so SSSE3 has just one.
constexpr int kTileRows = HWY_TARGET == HWY_SSSE3 ? 1 : (HWY_TARGET == HWY_AVX3 ? 6 : 4);
static_assert(kChunkRows % kTileRows == 0, "a chunk's rows start with a packed tile");

template <Arithmetic kHow>
struct UnpackedRuns {
  using Run = UnpackedRun<kHow.words()>;
  static constexpr int kMaxRows = kTileRows;
  static constexpr int64_t kDepthBytes = sizeof(Run) / kRunDepths;
  static constexpr bool kPrefetches = true;

  template <int kRows>
  static HWY_NOINLINE void tile(const ActivationRows& rows, int64_t row, const Chunk& chunk,
                                float* shared_totals, const std::byte* ahead, int lines) {
    const int64_t first_row = row - row % kMaxRows;
    const int64_t height = std::min<int64_t>(kMaxRows, rows.count - first_row);
    const auto* a = reinterpret_cast<const RowRun<kHow.words()>*>(rows.values + first_row * rows.stride) +
                    chunk.first / kRunDepths * height + (row - first_row);
    const auto* run = reinterpret_cast<const Run*>(chunk.unpacked);
    const auto runs = static_cast<int>((chunk.end - chunk.first) / kRunDepths);
    const int64_t ahead_step = lines * static_cast<int>(kLine) / runs;
    auto* totals = reinterpret_cast<Floats*>(shared_totals);
    for (const Run* end = run + runs; run != end; ++run, a += height, ahead += ahead_step) {
      int64_t line = 0;
      do __builtin_prefetch(ahead + line, 0, 2);
      while ((line += kLine) < ahead_step);
      add_run<kHow, kRows>(totals, a, *run);
    }
  }
};

template <typename Stored>
void unpack(const Chunk& chunk) {
  constexpr Arithmetic kHow = Stored::kArithmetic;
  constexpr int kWords = kHow.words();
  auto* out = reinterpret_cast<UnpackedRun<kWords>*>(chunk.unpacked);
  Stored::for_each(
      chunk.panel, chunk.first, chunk.end, [&](Stored run) HWY_ATTR __attribute__((always_inline)) {
        _Pragma("GCC unroll 1") for (int v = 0; v < kPerPanel; ++v) {
          NPURT_UNROLLED for (int w = 0; w < kWords; ++w) out->words[w][v] = run.word(w, v);
          NPURT_UNROLLED for (int part = 0; part < kHow.parts; ++part) out->numbers[part][v] =
              run.scale(part, v);
          if constexpr (kHow.has_offsets) out->numbers[1][v] = run.offset(v);
        }
        ++out;
      });
}

template <typename Stored>
void single_row(const ActivationRows& rows, const QuantizedPanel& panel, const PanelOutput& out) {
  constexpr Arithmetic kHow = Stored::kArithmetic;
  constexpr int64_t kStep = Stored::kFormat.bytes() * 16 / Stored::kFormat.runs;
  Floats totals[1][kPerPanel];
  NPURT_UNROLLED for (Floats& total : totals[0]) total = hn::Zero(FloatTag());
  const auto* a = reinterpret_cast<const RowRun<kHow.words()>*>(rows.values);
  // On small models a page ahead into the first-level cache is about 4% quicker than a panel into the second.
  const std::byte* ahead = panel.values + 4096;
  Stored::for_each(
      panel, 0, panel.depth, [&](Stored run) HWY_ATTR __attribute__((always_inline)) {
        NPURT_UNROLLED for (int64_t line = 0; line < kStep; line += kLine)
            __builtin_prefetch(ahead + line, 0, 3);
        ahead += kStep;
        add_run<kHow, 1>(totals[0], a++, run);
      });
  store_tile(totals, out, 0);
}

template <typename Stored>
void gguf_product(const ActivationRows& rows, const QuantizedPanel& panel, const PanelOutput& out) {
  // SSSE3 does without, for the library's size.
  if constexpr (HWY_TARGET != HWY_SSSE3) {
    if (rows.count == 1) return single_row<Stored>(rows, panel, out);
  }
  run_unpacked<UnpackedRuns<Stored::kArithmetic>>(rows, panel, out, Stored::kFormat.depth(), unpack<Stored>);
}

template <bool kInstruction, size_t kIndex = 0>
RegisterTile tile_for(BlockType type) {
  if constexpr (kIndex + 1 < kBlockFormats.size()) {
    if (static_cast<size_t>(type) != kIndex) return tile_for<kInstruction, kIndex + 1>(type);
  }
  using Stored = StoredRun<static_cast<BlockType>(kIndex), kInstruction>;
  constexpr Arithmetic kHow = Stored::kArithmetic;
  return {.rows = kTileRows,
          .panels = 1,
          .packed_run_bytes = sizeof(RowRun<kHow.words()>),
          .pack_row = pack_row<kHow.sums, Stored::kCentre, kHow.parts>,
          .weight_only_product = gguf_product<Stored>};
}

}  // namespace

// A processor with AVX-512 and no VNNI takes AVX2's.
#if HWY_TARGET != HWY_AVX3
RegisterTile gguf_tile(BlockType b) { return tile_for<false>(b); }
#endif
#if HWY_TARGET != HWY_SSSE3
RegisterTile gguf_dot_tile(BlockType b) { return tile_for<true>(b); }
#endif

}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
