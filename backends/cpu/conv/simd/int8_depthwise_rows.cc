#include "backends/cpu/conv/simd/int8_depthwise_rows.h"

#include <algorithm>
#include <array>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/conv/simd/int8_depthwise_rows.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/gemm/simd/int8_dots.h"
#include "backends/cpu/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace npurt::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kLanes = hn::MaxLanes(IntTag());
constexpr int kPerPixel = 16 / kLanes;
// Their sums fill 14 of 16 registers, or on NEON 28 of 32.
constexpr int kRunPixels = HWY_TARGET == HWY_SSSE3 ? 3 : 7;

// In each lane, sums += the products of both halves.
HWY_INLINE void add_tap_pair(Ints& sums, Ints entry, Ints weights) {
  const Shorts a = hn::BitCast(ShortTag(), entry);
  const Shorts b = hn::BitCast(ShortTag(), weights);
#if HWY_ARCH_X86
  add_products(sums, a, b);
#else
  sums = hn::Add(sums, Ints(vpaddq_s32(vmull_s16(vget_low_s16(a.raw), vget_low_s16(b.raw)),
                                       vmull_high_s16(a.raw, b.raw))));
#endif
}

// The entry of two pixels. Signed bytes gain 128.
template <bool kSigned>
HWY_INLINE void widen_pair(const uint8_t* first, const uint8_t* second, int32_t* entry) {
  // AVX2's widening crosses the halves of a register, which is slower than to load the bytes into both.
  constexpr bool kRepeats = HWY_TARGET == HWY_AVX2;
  const hn::FixedTag<uint8_t, kRepeats ? 32 : 16> d;
  const auto load = [&](const uint8_t* pixel) HWY_ATTR {
    return kSigned ? hn::Xor(hn::LoadDup128(d, pixel), hn::Set(d, 0x80)) : hn::LoadDup128(d, pixel);
  };
  const auto a = load(first);
  const auto b = load(second);
  const hn::Vec<decltype(d)> halves[] = {hn::InterleaveLower(d, a, b), hn::InterleaveUpper(d, a, b)};
  NPURT_UNROLLED for (const auto bytes : halves) {
    auto* out = reinterpret_cast<uint8_t*>(entry);
#if HWY_TARGET == HWY_AVX2
    alignas(32) static constexpr uint8_t kSpread[] = {0,   128, 1,   128, 2,   128, 3,   128, 4,   128, 5,
                                                      128, 6,   128, 7,   128, 8,   128, 9,   128, 10,  128,
                                                      11,  128, 12,  128, 13,  128, 14,  128, 15,  128};
    hn::StoreU(hn::TableLookupBytesOr0(bytes, hn::Load(d, kSpread)), d, out);
#elif HWY_TARGET == HWY_AVX3
    hn::StoreU(hn::BitCast(hn::FixedTag<uint8_t, 32>(), hn::PromoteTo(hn::FixedTag<uint16_t, 16>(), bytes)),
               hn::FixedTag<uint8_t, 32>(), out);
#else
    hn::StoreU(hn::InterleaveLower(d, bytes, hn::Zero(d)), d, out);
    hn::StoreU(hn::InterleaveUpper(d, bytes, hn::Zero(d)), d, out + 16);
#endif
    entry += 8;
  }
}

// The entries of one run that have both of their pixels in the image.
Range inner_entries(const WindowAxis& across, int64_t first, int64_t count) {
  const auto entries_before = [&](int64_t column) {
    const int64_t distance = std::max<int64_t>(column - first, 0);
    return std::min(across.stride == 1 ? distance : ceil_div(distance, across.stride), count);
  };
  const int64_t begin = entries_before(0);
  return {begin, std::max(begin, entries_before(across.length - across.dilation))};
}

template <bool kSigned>
void widen_rows_of(const Int8DepthwiseArgs& args, Range rows) {
  const PairedWindow window = args.window;  // A local copy, which the stores cannot alias.
  const WindowAxis& across = window.across;
  const int64_t count = args.columns.size() + (window.pairs - window.runs) * window.pair_entries;
  const int64_t step = across.stride * 16;
  const int64_t apart = across.dilation * 16;
  const int64_t row_bytes = across.length * 16;
  std::array<uint8_t, 16> padding;
  padding.fill(static_cast<uint8_t>(args.zero_point));
  for (int64_t run = 0; run < window.runs; ++run) {
    const int64_t first = args.columns.begin * across.stride - across.pad + 2 * run * across.dilation;
    const Range inner = inner_entries(across, first, count);
    int32_t* const ring = args.ring + run * window.pair_entries * 16;
    const uint8_t* row = args.image + rows.begin * row_bytes;
    for (int64_t y = rows.begin; y < rows.end; ++y, row += row_bytes) {
      int32_t* const entries = ring + window.row_places[y];
      int32_t* entry = entries;
      int64_t place = first * 16;
      const auto pixel = [&](int64_t at) {
        return static_cast<uint64_t>(at) < static_cast<uint64_t>(row_bytes) ? row + at : padding.data();
      };
      for (; entry != entries + inner.begin * 16; entry += 16, place += step)
        widen_pair<kSigned>(pixel(place), pixel(place + apart), entry);
      for (; entry != entries + inner.end * 16; entry += 16, place += step)
        widen_pair<kSigned>(row + place, row + apart + place, entry);
      for (; entry != entries + count * 16; entry += 16, place += step)
        widen_pair<kSigned>(pixel(place), pixel(place + apart), entry);
    }
  }
}

void widen_rows(const Int8DepthwiseArgs& args, Range rows) {
  args.is_signed ? widen_rows_of<true>(args, rows) : widen_rows_of<false>(args, rows);
}

// Each row's columns from `first` on, in runs of kPixels and then in shorter ones.
template <int kPixels = kRunPixels>
HWY_NOINLINE void sum_columns(const Int8DepthwiseArgs& args, Range rows, int64_t first, int32_t* out) {
  const IntTag d;
  const int64_t columns = args.columns.size();
  const int64_t end = columns - (columns - first) % kPixels;
  const int64_t tap_count = args.window.down.taps * args.window.pairs;
  const int32_t* const filter = args.filter;
  const int32_t* const ring = args.ring;
  const int64_t* taps = args.window.tap_places + rows.begin * tap_count;
  for (int64_t row = 0; row < rows.size() && first < end; ++row, taps += tap_count) {
    for (int64_t column = first; column < end; column += kPixels) {
      Ints sums[kPerPixel][kPixels];
      NPURT_UNROLLED for (int v = 0; v < kPerPixel; ++v) {
        NPURT_UNROLLED for (Ints& sum : sums[v]) sum = hn::LoadU(d, filter + v * kLanes);
      }
      int64_t tap = 0;
      do {
        const int32_t* entries = ring + column * 16 + taps[tap++];
        asm("" : "+r"(entries));  // GCC would otherwise keep each offset from it in a register of its own.
        NPURT_UNROLLED for (int v = 0; v < kPerPixel; ++v) {
          const Ints weights = hn::LoadU(d, filter + tap * 16 + v * kLanes);
          NPURT_UNROLLED for (int64_t p = 0; p < kPixels; ++p)
              add_tap_pair(sums[v][p], hn::LoadU(d, entries + p * 16 + v * kLanes), weights);
        }
      } while (tap < tap_count);
      NPURT_UNROLLED for (int i = 0; i < kPixels * kPerPixel; ++i)
          hn::StoreU(sums[i % kPerPixel][i / kPerPixel], d, out + (row * columns + column) * 16 + i * kLanes);
    }
  }
  if constexpr (kPixels > 1) {
    if (end < columns) sum_columns<kPixels - 1>(args, rows, end, out);
  }
}

void sum_rows(const Int8DepthwiseArgs& args, Range rows, int32_t* sums) { sum_columns(args, rows, 0, sums); }

// The weights' zero points are taken out here, and the image's through the start of each sum.
void begin(const Int8DepthwiseArgs& args, const Int8DepthwiseFilter& filter) {
  const IntTag d;
  const PairedWindow window = args.window;
  int32_t* const ring = args.ring;
  const int32_t zero = args.zero_point + (args.is_signed ? 128 : 0);
  for (int64_t lane = 0; lane < 16; lane += kLanes) {
    const Ints weight_zero = hn::LoadU(d, filter.zero_points + lane);
    const int8_t* weights = filter.weights + lane * 4;
    Ints total = hn::Zero(d);
    const auto next_tap = [&]() HWY_ATTR {
      const Ints tap = hn::Sub(hn::ShiftRight<24>(hn::ShiftLeft<24>(load_bytes(weights))), weight_zero);
      weights += 16 * 4;
      total = hn::Add(total, tap);
      return tap;
    };
    int32_t* pair = args.filter + 16 + lane;
    for (int64_t row = 0; row < window.down.taps; ++row) {
      for (int64_t left = window.across.taps; left > 0; left -= 2, pair += 16) {
        const Ints low = hn::And(next_tap(), hn::Set(d, 0xffff));
        hn::StoreU(left > 1 ? hn::Or(low, hn::ShiftLeft<16>(next_tap())) : low, d, pair);
      }
    }
    hn::StoreU(hn::Sub(hn::LoadU(d, filter.bias + lane), hn::Mul(total, hn::Set(d, zero))), d,
               args.filter + lane);
  }
  for (int64_t i = 0; i < window.row_entries * 16; i += kLanes)
    hn::StoreU(hn::Set(d, zero * 0x10001), d, ring + i);
}

// Adds whole vectors of bytes from `first` on, and returns where they end. Even and odd channels have sums of
// 16 bits.
template <class D>
HWY_INLINE int64_t add_bytes(D d, const uint8_t* image, bool is_signed, int64_t first, int64_t end,
                             int64_t* sums) {
  constexpr int64_t kHalves = hn::MaxLanes(D());
  const auto flips = hn::Set(d, is_signed ? 0x8080 : 0);
  while (first + 2 * kHalves <= end) {
    auto even = hn::Zero(d);
    auto odd = even;
    for (const int64_t last = std::min(end - 2 * kHalves, first + 255 * 2 * kHalves); first <= last;
         first += 2 * kHalves) {
      const auto pairs =
          hn::Xor(hn::BitCast(d, hn::LoadU(hn::Repartition<uint8_t, D>(), image + first)), flips);
      even = hn::Add(even, hn::And(pairs, hn::Set(d, 0xff)));
      odd = hn::Add(odd, hn::ShiftRight<8>(pairs));
    }
    std::array<uint16_t, 2 * kHalves> halves;
    hn::StoreU(even, d, halves.data());
    hn::StoreU(odd, d, halves.data() + kHalves);
    NPURT_UNROLLED for (int64_t channel = 0; channel < 16; ++channel) {
      NPURT_UNROLLED for (int64_t i = channel / 2; i < kHalves; i += 8) sums[channel] +=
          halves[channel % 2 * kHalves + i];
    }
  }
  return first;
}

void sum_plane(const uint8_t* image, bool is_signed, int64_t pixels, int64_t* sums) {
  std::fill_n(sums, 16, 0);
  const int64_t done = add_bytes(hn::ScalableTag<uint16_t>(), image, is_signed, 0, pixels * 16, sums);
  add_bytes(hn::FixedTag<uint16_t, 8>(), image, is_signed, done, pixels * 16, sums);
}

}  // namespace

constexpr Int8DepthwiseKernels kInt8DepthwiseKernels{begin, widen_rows, sum_rows, sum_plane};

}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npurt::cpu {

Int8DepthwiseKernels int8_depthwise_kernels(Isa isa) { return NPURT_FOR_ISA(isa, kInt8DepthwiseKernels); }

}  // namespace npurt::cpu
#endif
