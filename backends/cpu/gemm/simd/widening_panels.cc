// Float rows times quantized weights, which become floats on their way into the multiply-adds.
#include <algorithm>

#include "backends/cpu/gemm/simd/weight_only_panels.h"
#include "formats/element.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm/simd/widening_panels.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/vector_math.h"
// After vector_math.h.
#include "backends/cpu/gemm/simd/weight_only_tile.h"
#include "backends/cpu/narrow_loads.h"

HWY_BEFORE_NAMESPACE();
namespace npurt::cpu::HWY_NAMESPACE {
namespace {

using WordTag = hn::RebindToSigned<FloatTag>;
using Words = hn::Vec<WordTag>;
using Row = Floats[kPerPanel];  // One depth of a panel.

// A decoder's row() gives depth k of the panel at `b`, divided by kFactor.
template <int kWidth>
struct Decoder {
  static constexpr int kBits = kWidth;
  static constexpr int kPackedDepths = 1;
  static constexpr float kFactor = 1;
  static constexpr bool kHasZeroPoints = false;
};

struct F16 : Decoder<16> {
  static HWY_INLINE void row(const std::byte* b, int k, Row& w) {
    NPURT_UNROLLED for (int v = 0; v < kPerPanel; ++v) w[v] = from_f16(b, (k * kPerPanel + v) * kLanes);
  }
};

struct Bf16 : Decoder<16> {
  static HWY_INLINE void row(const std::byte* b, int k, Row& w) {
    NPURT_UNROLLED for (int v = 0; v < kPerPanel; ++v) w[v] = from_bf16(b, (k * kPerPanel + v) * kLanes);
  }
};

// Both pass through halves, whose conversion handles denormals. e5m2 is a half's upper byte.
template <bool kE4M3>
struct Fp8 : Decoder<8> {
  static constexpr float kFactor = kE4M3 ? 256 : 1;

  static HWY_INLINE void row(const std::byte* b, int k, Row& w) {
    const hn::CappedTag<int16_t, 16> d;
    NPURT_UNROLLED for (int v = 0; v < kPerPanel; v += 2) {
      const auto* bytes = reinterpret_cast<const int8_t*>(b) + (k * kPerPanel + v) * kLanes;
      auto x = hn::ShiftLeft < kE4M3
                   ? 7
                   : 8 > (hn::PromoteTo(d, hn::LoadU(hn::Rebind<int8_t, decltype(d)>(), bytes)));
      // Bit 14 repeats the sign. This clears it, unless the code is NaN and carries into it.
      if (kE4M3) x = hn::Xor(x, hn::And(hn::Add(x, hn::Set(d, 0x80)), hn::Set(d, 0x4000)));
#if HWY_TARGET == HWY_AVX3
      w[v] = from_halves(x);
#else
      w[v] = from_halves(hn::LowerHalf(x));
      w[v + 1] = from_halves(hn::UpperHalf(hn::Half<decltype(d)>(), x));
#endif
    }
  }
};

// The four bytes of each column that hold depth k.
template <int kBits>
HWY_INLINE Words words_at(const std::byte* b, int k, int vector) {
  return load_lanes<int32_t>(b, (k / (32 / kBits) * kPerPanel + vector) * kLanes);
}

// Twice an e2m1 number is a small integer, which a table gives.
struct Fp4 : Decoder<4> {
  static constexpr int kPackedDepths = 8;
  static constexpr float kFactor = 0.5;

  static HWY_INLINE void row(const std::byte* b, int k, Row& w) {
    const hn::ScalableTag<int8_t> d8;
    alignas(16) static constexpr int8_t kDoubled[16] = {0, 1,  2,  3,  4,  6,  8,  12,
                                                        0, -1, -2, -3, -4, -6, -8, -12};
    NPURT_UNROLLED for (int v = 0; v < kPerPanel; ++v) {
      const Words both = words_at<4>(b, k, v);
      const Words codes =
          hn::And(k % 2 == 0 ? both : hn::ShiftRight<4>(both), hn::Set(WordTag(), 0x0f0f0f0f));
      const Words bytes =
          hn::BitCast(WordTag(), hn::TableLookupBytes(hn::LoadDup128(d8, kDoubled), hn::BitCast(d8, codes)));
      w[v] = hn::ConvertTo(FloatTag(), hn::ShiftRight<24>(hn::ShiftLeftSame(bytes, 24 - k % 8 / 2 * 8)));
    }
  }
};

template <int kWidth, bool kSigned>
struct Integers : Decoder<kWidth> {
  static constexpr int kPackedDepths = 32 / kWidth;
  static constexpr bool kHasZeroPoints = true;

  static HWY_INLINE void row(const std::byte* b, int k, Row& w) {
    const int low = k * kWidth % 32;
    NPURT_UNROLLED for (int v = 0; v < kPerPanel; ++v) {
      const Words words = words_at<kWidth>(b, k, v);
      w[v] = hn::ConvertTo(
          FloatTag(), kSigned
                          ? hn::ShiftRight<32 - kWidth>(hn::ShiftLeftSame(words, 32 - kWidth - low))
                          : hn::And(hn::ShiftRightSame(words, low), hn::Set(WordTag(), (1 << kWidth) - 1)));
    }
  }
};

constexpr int kMostTurns = 4 / kPerPanel;

// The depths that are summed and then scaled: a group, or an equal part of a long one. A single row has too
// few sums to hide the latency of a multiply-add, so it works on several stretches at once.
int64_t stretch_of(const QuantizedPanel& panel) {
  constexpr int64_t kLongest = kChunkBytes / sizeof(Row);
  if (panel.group >= panel.depth) {
    const int64_t count = (panel.depth + kMostTurns * kLongest - 1) / (kMostTurns * kLongest) * kMostTurns;
    return std::max(panel.depth / count / kGroupStep, int64_t{4}) * kGroupStep;
  }
  int64_t stretch = std::min(panel.group, kLongest);
  while (stretch != panel.group && panel.group % stretch != 0) stretch -= kGroupStep;
  return stretch;
}

template <int kRows, int kSums>
HWY_INLINE void add_depth(Floats (&sums)[kSums], int first_row, const std::byte* a, int64_t stride, int k,
                          const Row& w) {
  NPURT_UNROLLED for (int r = 0; r < kRows; ++r) {
    const Floats x = hn::Set(FloatTag(), reinterpret_cast<const float*>(a + r * stride)[k]);
    NPURT_UNROLLED for (int v = 0; v < kPerPanel; ++v) {
      // GCC keeps an array in memory once assembly has written to one of its elements.
      Floats sum = sums[(first_row + r) * kPerPanel + v];
      accumulate(sum, x, w[v]);
      sums[(first_row + r) * kPerPanel + v] = sum;
    }
  }
}

// Rows times weights that have been widened to [depth][16].
struct Widened {
  static constexpr int kMaxRows = HWY_TARGET == HWY_SSSE3 ? 2 : (HWY_TARGET == HWY_AVX3 ? 12 : 6);
  static constexpr int64_t kDepthBytes = 16 * sizeof(float);

  template <int kRows>
  static HWY_NOINLINE void tile(const ActivationRows& rows, int64_t row, const Chunk& chunk, float* totals) {
    const FloatTag d;
    int64_t stride = rows.stride;
    const std::byte* a = rows.values + row * stride + chunk.first * 4;
    const auto* b = reinterpret_cast<const Row*>(chunk.unpacked);
    GroupCursor group(chunk.panel, chunk.first);
    for (int64_t first = chunk.first; first < chunk.end; first += chunk.stretch) {
      group.move_to(first, chunk.panel);
      Floats sums[kRows * kPerPanel];
      NPURT_UNROLLED for (int i = 0; i < kRows * kPerPanel; ++i) sums[i] = hn::Zero(d);
      int64_t left = std::min(chunk.stretch, chunk.end - first);
#if HWY_ARCH_ARM
      const int64_t whole = left & -4;
      add_neon_steps<kRows>(sums, a, stride, b, whole);
      left -= whole;
      a += whole * int64_t{sizeof(float)};
      b += whole;
#else
      for (; left >= 8; left -= 8, a += 8 * sizeof(float), b += 8) {
        recompute_offsets(a, stride);
        NPURT_UNROLLED for (int k = 0; k < 8; ++k) add_depth<kRows>(sums, 0, a, stride, k, b[k]);
      }
#endif
      for (int k = 0; k < left; ++k) add_depth<kRows>(sums, 0, a, stride, k, b[k]);
      if (chunk.factor != 1) {
        NPURT_UNROLLED for (int i = 0; i < kRows * kPerPanel; ++i) sums[i] =
            hn::Mul(sums[i], hn::Set(d, chunk.factor));
      }
      NPURT_UNROLLED for (int64_t i = 0; i < int64_t{kRows} * kPerPanel; ++i) {
        const Floats scale = hn::LoadU(d, group.scales + i % kPerPanel * kLanes);
        float* total = totals + i * kLanes;
        hn::Store(hn::MulAdd(sums[i], scale, hn::Load(d, total)), d, total);
      }
    }
  }
};

template <typename Weights>
struct Widening {
  // Decoding needs registers too.
  static constexpr int kMaxRows =
      HWY_TARGET == HWY_SSSE3 ? 2 : (HWY_TARGET == HWY_AVX3 ? 12 : (Weights::kBits == 16 ? 6 : 5));
  static constexpr int kStep = Weights::kBits == 4 ? 8 : 4;
  static constexpr int64_t kDepthBytes = 16 * Weights::kBits / 8;

  static HWY_INLINE void decode(const std::byte* b, int k, const float* zero_points, Row& w) {
    Weights::row(b, k, w);
    if constexpr (Weights::kHasZeroPoints) {
      NPURT_UNROLLED for (int v = 0; v < kPerPanel; ++v) w[v] =
          hn::Sub(w[v], hn::LoadU(FloatTag(), zero_points + v * kLanes));
    }
  }

  // Adds kTurns stretches of `length` from depth `first` on, of which `group` is at the one before.
  template <int kTurns, int kRows>
  static HWY_INLINE void add_stretches(Floats (&totals)[kRows][kPerPanel], const std::byte* a, int64_t stride,
                                       const QuantizedPanel& panel, int64_t first, int64_t length,
                                       GroupCursor& group, NextPanel& next) {
    constexpr int kCount = kRows * kPerPanel;
    const FloatTag d;
    Floats sums[kTurns * kCount];
    NPURT_UNROLLED for (int i = 0; i < kTurns * kCount; ++i) sums[i] = hn::Zero(d);
    const float* scales[kTurns];
    const float* zero_points[kTurns];
    NPURT_UNROLLED for (int turn = 0; turn < kTurns; ++turn) {
      group.move_to(first + turn * length, panel);
      scales[turn] = group.scales;
      zero_points[turn] = group.zero_points;
    }
    a += first * 4;
    const std::byte* b = panel.values + first * kDepthBytes;
    int64_t left = length;
    for (; left >= kStep; left -= kStep, a += kStep * sizeof(float), b += kStep * kDepthBytes) {
      next.fetch(kTurns * kStep * kDepthBytes / 64);
      if (kRows > 2) recompute_offsets(a, stride);
      NPURT_UNROLLED for (int turn = 0; turn < kTurns; ++turn) {
        NPURT_UNROLLED for (int k = 0; k < kStep; ++k) {
          Row w;
          decode(b + turn * length * kDepthBytes, k, zero_points[turn], w);
          add_depth<kRows>(sums, turn * kRows, a + turn * length * 4, stride, k, w);
        }
      }
    }
    // Only the last stretch can be ragged, and it comes alone.
    for (int k = 0; kTurns == 1 && k < left; ++k) {
      Row w;
      decode(b, k, zero_points[0], w);
      add_depth<kRows>(sums, 0, a, stride, k, w);
    }

    NPURT_UNROLLED for (int i = 0; i < kTurns * kCount; ++i) {
      const int r = i % kCount / kPerPanel;
      const int v = i % kPerPanel;
      Floats sum = sums[i];
      if (Weights::kFactor != 1) sum = hn::Mul(sum, hn::Set(d, Weights::kFactor));
      totals[r][v] = hn::MulAdd(sum, hn::LoadU(d, scales[i / kCount] + v * kLanes), totals[r][v]);
    }
  }

  template <int kRows>
  static HWY_NOINLINE void tile(const ActivationRows& rows, int64_t row, const QuantizedPanel& panel,
                                const PanelOutput& out, NextPanel next) {
    constexpr int kTurns = kRows <= (Weights::kBits == 16 ? 2 : 1) ? kMostTurns : 1;
    Floats totals[kRows][kPerPanel];
    NPURT_UNROLLED for (int i = 0; i < kRows * kPerPanel; ++i) totals[i / kPerPanel][i % kPerPanel] =
        hn::Zero(FloatTag());
    const int64_t stride = rows.stride;
    const std::byte* a = rows.values + row * stride;
    const int64_t stretch = stretch_of(panel);
    GroupCursor group(panel);
    int64_t first = 0;
    if constexpr (kTurns > 1) {
      for (; first + kTurns * stretch <= panel.depth; first += kTurns * stretch)
        add_stretches<kTurns>(totals, a, stride, panel, first, stretch, group, next);
    }
    for (; first < panel.depth; first += stretch)
      add_stretches<1>(totals, a, stride, panel, first, std::min(stretch, panel.depth - first), group, next);
    store_tile(totals, out, row);
  }

  static void unpack(const Chunk& chunk) {
    const std::byte* b = chunk.panel.values + chunk.first * kDepthBytes;
    auto* out = reinterpret_cast<Row*>(chunk.unpacked);
    GroupCursor group(chunk.panel, chunk.first);
    const auto widen = [&](int k) HWY_ATTR __attribute__((always_inline)) {
      Row w;
      decode(b, k, group.zero_points, w);
      NPURT_UNROLLED for (int v = 0; v < kPerPanel; ++v) out[k][v] = w[v];
    };
    int64_t depth = chunk.first;
    for (const int64_t end = chunk.end; depth < end; depth += kStep, b += kStep * kDepthBytes, out += kStep) {
      group.move_to(depth, chunk.panel);
      if (depth + kStep > end) break;
      NPURT_UNROLLED for (int k = 0; k < kStep; ++k) widen(k);
    }
    for (int k = 0; depth + k < chunk.end; ++k) widen(k);
  }

  static void product(const ActivationRows& rows, const QuantizedPanel& panel, const PanelOutput& out) {
    // Beyond two tiles, to widen the weights once saves more than it costs to store and load them. Not so for
    // halves on x86, where widening takes no turn from the multiplications.
    if ((HWY_ARCH_X86 && Weights::kBits == 16) || rows.count <= 2 * kMaxRows)
      return run_tiles<Widening>(rows, panel, out);
    run_unpacked<Widened>(rows, panel, out, stretch_of(panel), unpack, Weights::kFactor);
  }
};

// A bare exponent, whose lowest code is a denormal and whose highest is NaN.
HWY_INLINE Floats from_e8m0(Words code) {
  const Words half = hn::Set(WordTag(), 1 << 22);
  const Words bits = hn::Max(hn::ShiftLeft<23>(code), half);
  return as_floats(hn::Or(bits, hn::IfThenElseZero(hn::Eq(code, hn::Set(WordTag(), 255)), half)));
}

template <typename Weights>
RegisterTile tile_of() {
  return {.rows = Widening<Weights>::kMaxRows,
          .panels = 1,
          .packed_depths = Weights::kPackedDepths,
          .weight_only_product = Widening<Weights>::product};
}

}  // namespace

RegisterTile widening_tile(DType b) {
  if (b == DType::kF16) return tile_of<F16>();
  if (b == DType::kBF16) return tile_of<Bf16>();
  if (b == DType::kF8E4M3FN) return tile_of<Fp8<true>>();
  if (b == DType::kF8E5M2) return tile_of<Fp8<false>>();
  if (b == DType::kF4E2M1) return tile_of<Fp4>();
  if (b == DType::kI8) return tile_of<Integers<8, true>>();
  if (b == DType::kU8) return tile_of<Integers<8, false>>();
  if (b == DType::kI4) return tile_of<Integers<4, true>>();
  return tile_of<Integers<4, false>>();
}

void widen(DType dtype, const std::byte* from, int64_t count, float offset, float* out) {
  const FloatTag d;
  const auto fill = [&](const auto& load) HWY_ATTR {
    for (int64_t i = 0; i < count; i += kLanes) hn::StoreU(hn::Add(load(i), hn::Set(d, offset)), d, out + i);
  };
  const auto bytes = [&](int64_t i)
                         HWY_ATTR { return hn::PromoteTo(WordTag(), load_lanes<uint8_t>(from, i)); };
  if (dtype == DType::kF16) return fill([&](int64_t i) HWY_ATTR { return from_f16(from, i); });
  if (dtype == DType::kF32) return fill([&](int64_t i) HWY_ATTR { return load_lanes<float>(from, i); });
  if (dtype == DType::kBF16) return fill([&](int64_t i) HWY_ATTR { return from_bf16(from, i); });
  if (dtype == DType::kF8E8M0) return fill([&](int64_t i) HWY_ATTR { return from_e8m0(bytes(i)); });
  if (dtype == DType::kU8) return fill([&](int64_t i) HWY_ATTR { return hn::ConvertTo(d, bytes(i)); });
  for (int64_t i = 0; i < count; ++i) out[i] = static_cast<float>(load_double(dtype, from, i)) + offset;
}

}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npurt::cpu {

WidenNumbers widen_numbers(Isa isa) { return NPURT_FOR_ISA(isa, widen); }

}  // namespace npurt::cpu
#endif
