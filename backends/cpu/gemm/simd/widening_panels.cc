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

HWY_BEFORE_NAMESPACE();
namespace npurt::cpu::HWY_NAMESPACE {
namespace {

using WordTag = hn::RebindToSigned<FloatTag>;
using Words = hn::Vec<WordTag>;
using Row = Floats[kPerPanel];  // One depth of a panel.

template <typename T>
HWY_INLINE auto load_lanes(const std::byte* from, int64_t index) {
  return hn::LoadU(hn::Rebind<T, FloatTag>(), reinterpret_cast<const T*>(from) + index);
}

template <class V>
HWY_INLINE Floats from_halves(V bits) {
  const Floats x = hn::PromoteTo(FloatTag(), hn::BitCast(hn::Rebind<hwy::float16_t, FloatTag>(), bits));
  // Highway's emulation takes infinities and NaNs for numbers from 65536 up.
  if (HWY_TARGET != HWY_SSSE3) return x;
  return hn::Or(x, hn::IfThenElseZero(hn::Ge(hn::Abs(x), splat(x, 65536)), splat(x, kInfinity)));
}

HWY_INLINE Floats from_bf16(const std::byte* from, int64_t index) {
  return as_floats(hn::ShiftLeft<16>(hn::PromoteTo(WordTag(), load_lanes<uint16_t>(from, index))));
}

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
    NPURT_UNROLLED for (int v = 0; v < kPerPanel; ++v) w[v] =
        from_halves(load_lanes<uint16_t>(b, (k * kPerPanel + v) * kLanes));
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

template <typename Weights>
struct Widening {
  // Decoding needs registers too.
  static constexpr int kMaxRows =
      HWY_TARGET == HWY_SSSE3 ? 2 : (HWY_TARGET == HWY_AVX3 ? 12 : (Weights::kBits == 16 ? 6 : 5));
  static constexpr int kStep = Weights::kBits == 4 ? 8 : 4;
  static constexpr int64_t kStepBytes = kStep * 16 * Weights::kBits / 8;

  template <int kRows>
  static HWY_INLINE void add_depth(Floats (&sums)[kRows][kPerPanel], const float* a, int64_t stride,
                                   const std::byte* b, int k, const float* zero_points) {
    Row w;
    Weights::row(b, k, w);
    if constexpr (Weights::kHasZeroPoints) {
      NPURT_UNROLLED for (int v = 0; v < kPerPanel; ++v) w[v] =
          hn::Sub(w[v], hn::LoadU(FloatTag(), zero_points + v * kLanes));
    }
    NPURT_UNROLLED for (int r = 0; r < kRows; ++r) {
      const Floats x = hn::Set(FloatTag(), a[r * stride + k]);
      NPURT_UNROLLED for (int v = 0; v < kPerPanel; ++v) accumulate(sums[r][v], x, w[v]);
    }
  }

  template <int kRows>
  static HWY_NOINLINE void tile(const ActivationRows& rows, int64_t row, const QuantizedPanel& panel,
                                const PanelOutput& out, NextPanel next) {
    // A single row has too few sums to hide the latency of a multiply-add, so depths take turns.
    constexpr int kTurns = kRows == 1 ? 4 / std::max(kPerPanel / 2, 1) : 1;
    constexpr int kCount = kRows * kPerPanel;
    const FloatTag d;
    Floats totals[kRows][kPerPanel];
    NPURT_UNROLLED for (int i = 0; i < kCount; ++i) totals[i / kPerPanel][i % kPerPanel] = hn::Zero(d);
    const int64_t stride = rows.stride / int64_t{sizeof(float)};
    const float* a = reinterpret_cast<const float*>(rows.values) + row * stride;
    const std::byte* b = panel.values;
    const float* scales = panel.scales;
    const float* zero_points = panel.zero_points;
    for (int64_t first = 0; first < panel.depth; first += panel.group) {
      Floats sums[kTurns][kRows][kPerPanel];
      NPURT_UNROLLED for (int i = 0; i < kTurns * kCount; ++i)
          sums[i / kCount][i % kCount / kPerPanel][i % kPerPanel] = hn::Zero(d);
      int64_t left = std::min(panel.group, panel.depth - first);
      for (; left >= kStep; left -= kStep, a += kStep, b += kStepBytes) {
        next.fetch(kStepBytes / 64);
        NPURT_UNROLLED for (int k = 0; k < kStep; ++k)
            add_depth(sums[k % kTurns], a, stride, b, k, zero_points);
      }
      for (int k = 0; k < left; ++k) add_depth(sums[0], a, stride, b, k, zero_points);

      NPURT_UNROLLED for (int i = 0; i < kCount; ++i) {
        const int r = i / kPerPanel;
        const int v = i % kPerPanel;
        Floats sum = sums[0][r][v];
        NPURT_UNROLLED for (int turn = 1; turn < kTurns; ++turn) sum = hn::Add(sum, sums[turn][r][v]);
        if (Weights::kFactor != 1) sum = hn::Mul(sum, hn::Set(d, Weights::kFactor));
        totals[r][v] = hn::MulAdd(sum, hn::LoadU(d, scales + v * kLanes), totals[r][v]);
      }
      scales += 16;
      zero_points += panel.zero_point_stride;
    }
    store_tile(totals, out, row);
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
          .weight_only_product = run_tiles<Widening<Weights>>};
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
  if (dtype == DType::kF16)
    return fill([&](int64_t i) HWY_ATTR { return from_halves(load_lanes<uint16_t>(from, i)); });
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
