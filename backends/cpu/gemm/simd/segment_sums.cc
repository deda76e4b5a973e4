#include "backends/cpu/gemm/simd/segment_sums.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm/simd/segment_sums.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/gemm/simd/int8_dots.h"
#include "backends/cpu/vector_math.h"

#if HWY_TARGET == HWY_AVX2
HWY_BEFORE_NAMESPACE();
namespace npurt::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kLanes = hn::MaxLanes(IntTag());
constexpr int kVectors = 16 / kLanes;
constexpr int kTileRows = 5;
constexpr int64_t kSegmentBytes = kSegmentSteps * kStepBytes;
constexpr int64_t kSaturated = 65535;

HWY_INLINE Ints load_weights(const int8_t* segment, int step, int vector) {
  return load_bytes(segment + step * kStepBytes + vector * kLanes * kStepDepth);
}

// The sum of the squares of each lane's two int8 values, which is 32768 at most.
template <typename D>
HWY_INLINE hn::Vec<D> pair_squares(D d, hn::Vec<D> pairs) {
  const auto both = hn::BitCast(hn::RebindToSigned<D>(), pairs);
  const auto low = hn::ShiftRight<8>(hn::ShiftLeft<8>(both));
  const auto high = hn::ShiftRight<8>(both);
  return hn::Add(hn::BitCast(d, hn::Mul(low, low)), hn::BitCast(d, hn::Mul(high, high)));
}

// A segment is a 128-bit block, so a vector has two.
void measure_row(const uint8_t* row, int64_t segments, uint16_t* squares) {
  static_assert(kSegmentSteps * kStepDepth == 16);
  const auto measure = [&](auto d, int64_t i) HWY_ATTR {
    const hn::Repartition<uint8_t, decltype(d)> d8;
    auto sums = pair_squares(d, hn::BitCast(d, hn::Xor(hn::LoadU(d8, row + 16 * i), hn::Set(d8, 0x80))));
    sums = hn::SaturatedAdd(sums, hn::ShiftRightLanes<4>(d, sums));
    sums = hn::SaturatedAdd(sums, hn::ShiftRightLanes<2>(d, sums));
    return hn::Max(sums, hn::ShiftRightLanes<1>(d, sums));
  };
  const hn::FixedTag<uint16_t, 8> block;
  int64_t i = 0;
  for (; i + 2 <= segments; i += 2) {
    const auto two = measure(hn::ScalableTag<uint16_t>(), i);
    squares[i] = hn::GetLane(two);
    squares[i + 1] = hn::GetLane(hn::UpperHalf(block, two));
  }
  if (i < segments) squares[i] = hn::GetLane(measure(block, i));
}

void measure_panel(const int8_t* panel, int64_t segments, uint16_t* limits) {
  const hn::ScalableTag<uint16_t> d;
  for (int64_t i = 0; i < segments; ++i, panel += kSegmentBytes) {
    auto most = hn::Set(d, 1);
    NPURT_UNROLLED for (int v = 0; v < kVectors; ++v) {
      auto sums = hn::Zero(d);
      NPURT_UNROLLED for (int step = 0; step < kSegmentSteps; ++step) {
        const Ints weights = load_weights(panel, step, v);
        sums = hn::SaturatedAdd(sums, pair_squares(d, hn::BitCast(d, weights)));
      }
      most = hn::Max(most, sums);
    }
    const Ints halves = hn::BitCast(IntTag(), most);
    const Ints mask = hn::Set(IntTag(), 0xffff);
    const int32_t square = hn::GetLane(
        hn::MaxOfLanes(IntTag(), hn::Max(hn::And(halves, mask), hn::And(hn::ShiftRight<16>(halves), mask))));
    limits[i] = square == kSaturated ? 0 : std::min<int64_t>(32767 * 32767 / square, kSaturated - 1);
  }
}

// Of each half of a segment, for one vector of columns.
HWY_INLINE Shorts weight_sums(const int8_t* b, int vector) {
  const Ints ones = hn::Set(IntTag(), 0x01010101);
  Shorts sums = hn::Zero(ShortTag());
  NPURT_UNROLLED for (int step = 0; step < kSegmentSteps; ++step) sums =
      hn::Add(sums, pair_products(ones, load_weights(b, step, vector)));
  return sums;
}

// The activations are stored with 128 added. This is what that adds to each column's product.
HWY_INLINE Ints shifts_of(Shorts weight_sums) {
  Ints shifts = hn::Zero(IntTag());
  add_products(shifts, weight_sums, hn::Set(ShortTag(), 128));
  return shifts;
}

// A 16-bit sum starts at minus its shift, so that its total is small. Callers expect the shifts in the
// product, so they are added up here.
void find_starts(const int8_t* b, int64_t segments, int16_t* starts, Ints (&shifts)[kVectors]) {
  NPURT_UNROLLED for (Ints& shift : shifts) shift = hn::Zero(IntTag());
  for (int64_t i = 0; i < segments; ++i, b += kSegmentBytes, starts += 32) {
    NPURT_UNROLLED for (int v = 0; v < kVectors; ++v) {
      const Shorts sums = weight_sums(b, v);
      hn::StoreU(hn::Neg(hn::ShiftLeft<7>(sums)), ShortTag(), starts + v * 2 * kLanes);
      shifts[v] = hn::Add(shifts[v], shifts_of(sums));
    }
  }
}

// These two are in assembly, since GCC would regroup the additions and run out of registers.
HWY_INLINE Shorts add_wrapping(Shorts totals, Ints word, Ints weights) {
  Shorts result;
  asm volatile("vpmaddubsw %2, %1, %0\n\tvpaddw %3, %0, %0"
               : "=&x"(result.raw)
               : "x"(word.raw), "x"(weights.raw), "x"(totals.raw));
  return result;
}

HWY_INLINE void add_to_memory(int32_t* sums, Shorts totals) {
  asm volatile("vpmaddwd %2, %1, %1\n\tvpaddd %0, %1, %1\n\tvmovdqu %1, %0"
               : "+m"(*reinterpret_cast<__m256i_u*>(sums)), "+x"(totals.raw)
               : "xm"(hn::Set(ShortTag(), 1).raw));
}

// The 32-bit sums stay in memory, as the 16-bit ones fill the registers.
template <int kRows>
HWY_INLINE void add_segment(const uint8_t* const (&rows)[kRows], int64_t place, const int8_t* b,
                            const int16_t* starts, int32_t* sums) {
  asm volatile("" : "+r"(sums));  // GCC would keep each sum's address in a register of its own.
  Shorts totals[kRows][kVectors];
  NPURT_UNROLLED for (int step = 0; step < kSegmentSteps; ++step) {
    Ints weights[kVectors];
    NPURT_UNROLLED for (int v = 0; v < kVectors; ++v) weights[v] = load_weights(b, step, v);
    NPURT_UNROLLED for (int r = 0; r < kRows; ++r) {
      const Ints word = repeat_four_bytes(rows[r] + place + step * kStepDepth);
      NPURT_UNROLLED for (int v = 0; v < kVectors; ++v) {
        if (step == 0) totals[r][v] = hn::LoadU(ShortTag(), starts + v * 2 * kLanes);
        totals[r][v] = add_wrapping(totals[r][v], word, weights[v]);
        if (step == kSegmentSteps - 1) add_to_memory(sums + r * 16 + v * kLanes, totals[r][v]);
      }
    }
  }
}

// The same where the bound fails. It too leaves the shifts out.
template <int kRows>
HWY_INLINE void add_segment_by_pairs(const uint8_t* const (&rows)[kRows], int64_t place, const int8_t* b,
                                     int32_t* sums) {
  asm volatile("" : "+r"(sums));
  NPURT_UNROLLED for (int v = 0; v < kVectors; ++v) {
    const Ints shifts = shifts_of(weight_sums(b, v));
    NPURT_UNROLLED for (int r = 0; r < kRows; ++r) {
      Ints total = hn::Sub(hn::LoadU(IntTag(), sums + r * 16 + v * kLanes), shifts);
      NPURT_UNROLLED for (int step = 0; step < kSegmentSteps; ++step) add_dots<DotForm::kPairs>(
          total, repeat_four_bytes(rows[r] + place + step * kStepDepth), load_weights(b, step, v));
      hn::StoreU(total, IntTag(), sums + r * 16 + v * kLanes);
    }
  }
}

// For each segment, by how much the largest of the rows' squares passes the limit.
template <int kRows>
HWY_INLINE void find_excesses(const uint16_t* const (&squares)[kRows], const uint16_t* limits,
                              int64_t segments, uint16_t* excesses) {
  const hn::ScalableTag<uint16_t> d;
  static_assert(hn::MaxLanes(d) <= kSegmentPadding);
  for (int64_t i = 0; i < segments; i += hn::MaxLanes(d)) {
    auto most = hn::LoadU(d, squares[0] + i);
    NPURT_UNROLLED for (int r = 1; r < kRows; ++r) most = hn::Max(most, hn::LoadU(d, squares[r] + i));
    hn::StoreU(hn::SaturatedSub(most, hn::LoadU(d, limits + i)), d, excesses + i);
  }
}

// All the tiles of kRows from `row` on.
template <int kRows>
HWY_NOINLINE void product_tiles(const Int8ProductArgs& shared, const SegmentBounds bounds, int64_t row,
                                const Ints (&shifts)[kVectors]) {
  const Int8ProductArgs args = shared;  // A local copy, which the stores cannot alias.
  const int64_t segments = args.step_count / kSegmentSteps;
  const int64_t tiles = std::max<int64_t>(args.row_count / kTileRows, 1);
  const int64_t ahead_stride = row == 0 ? (kSegmentBytes + tiles - 1) / tiles : 0;
  const int8_t* ahead = args.ahead;
  for (; row + kRows <= args.row_count; row += kRows) {
    int32_t* const sums = args.sums + row * 16;
    const uint8_t* rows[kRows];
    const uint16_t* squares[kRows];
    NPURT_UNROLLED for (int r = 0; r < kRows; ++r) {
      const auto word = static_cast<uint64_t>(args.rows[row + r] + args.steps[0]);
      rows[r] = args.a + word * kStepDepth;
      squares[r] = bounds.squares + word / kSegmentSteps;
      const int32_t* start = args.start.data + (row + r) * args.start.row_stride;
      NPURT_UNROLLED for (int v = 0; v < kVectors; ++v) hn::StoreU(
          hn::Add(hn::LoadU(IntTag(), start + v * kLanes), shifts[v]), IntTag(), sums + r * 16 + v * kLanes);
    }
    HWY_ALIGN uint16_t excesses[kMostSegments + kSegmentPadding];
    find_excesses(squares, bounds.limits, segments, excesses);
    const uint16_t* excess = excesses;
    const int8_t* b = args.b;
    const int16_t* starts = bounds.scratch;
    for (int64_t place = 0; place != args.step_count * kStepDepth; place += kSegmentSteps * kStepDepth) {
      __builtin_prefetch(ahead, 0, 2);
      if (HWY_LIKELY(*excess++ == 0)) {
        add_segment(rows, place, b, starts, sums);
      } else {
        add_segment_by_pairs(rows, place, b, sums);
      }
      ahead += ahead_stride;
      b += kSegmentBytes;
      starts += 32;
    }
  }
}

template <int kRows = kTileRows>
void product_rows(const Int8ProductArgs& args, const SegmentBounds& bounds, int64_t row,
                  const Ints (&shifts)[kVectors]) {
  const int64_t tiles = (args.row_count - row) / kRows;
  if (tiles > 0) product_tiles<kRows>(args, bounds, row, shifts);
  if constexpr (kRows > 1) product_rows<kRows - 1>(args, bounds, row + tiles * kRows, shifts);
}

void product(const Int8ProductArgs& args, const SegmentBounds& bounds) {
  Ints shifts[kVectors];
  find_starts(args.b, args.step_count / kSegmentSteps, bounds.scratch, shifts);
  product_rows(args, bounds, 0, shifts);
}

}  // namespace

constexpr SegmentKernels kSegmentKernels{measure_row, measure_panel, product};

RegisterTile int8_tile(DType b);

// With any other target, or with the dot product instruction, another form is as quick.
RegisterTile int8_segment_tile(DType b) {
  RegisterTile tile = int8_tile(b);
  tile.segments = &kSegmentKernels;
  return tile;
}

}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
