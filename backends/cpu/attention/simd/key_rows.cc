#include "backends/cpu/attention/simd/key_rows.h"

#include <algorithm>
#include <type_traits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/attention/simd/key_rows.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace npurt::cpu::HWY_NAMESPACE {
namespace {

using D = hn::ScalableTag<float>;
using V = hn::Vec<D>;
constexpr int64_t kLanes = hn::MaxLanes(D());
constexpr int64_t kLine = 16;
// A tile is up to three queries by four keys, or by four vectors of a value. That leaves registers for the
// operands.
constexpr int kTileWidth = 4;
// All heads take so many values before any takes the next, so that memory is read nearly in order.
constexpr int64_t kValueRun = 16;

// A burst of prefetches would stall the arithmetic behind it.
constexpr int kLinesInStep = 4;

// Goes through some rows in step with the arithmetic, as so many equal parts side by side.
template <int kStreams>
class Prefetcher {
 public:
  // So many tiles read each key, and all of them call step().
  Prefetcher(const KeyRows& rows, int64_t heads, int64_t tiles)
      : data_(rows.data),
        stride_(rows.stride),
        part_(rows.count / kStreams * rows.stride),
        width_(heads * rows.width),
        rows_left_(rows.count / kStreams + rows.count % kStreams),
        period_(tiles) {}

  HWY_INLINE void step() {
    if (rows_left_ <= 0 || --wait_ != 0) return;
    wait_ = period_;
    NPURT_UNROLLED
    for (int i = 0; i < kLinesInStep; ++i)
      __builtin_prefetch(data_ + row_ + column_ + i % kStreams * part_ + i / kStreams * kLine);
    for (column_ += kLinesInStep / kStreams * kLine; column_ >= width_; column_ -= width_) {
      row_ += stride_;
      --rows_left_;
    }
  }

 private:
  const float* data_;
  int64_t stride_;
  int64_t part_;
  int64_t width_;
  int64_t rows_left_;
  int64_t period_;
  int64_t wait_ = 1;
  int64_t row_ = 0;
  int64_t column_ = 0;
};

// From memory, a core draws twice as much in four streams as in one.
using FarPrefetcher = Prefetcher<4>;
// For the next tile's keys, which may not have been prefetched from afar.
using NearPrefetcher = Prefetcher<1>;

// Lane i is the sum of the lanes of sums[i], in one order for every i.
HWY_INLINE auto sums_of_lanes(const V (&sums)[kTileWidth]) {
  const D d;
  const hn::Repartition<uint64_t, D> pairs;
  const auto join = [&](V a, V b) HWY_ATTR {
    return hn::BitCast(pairs, hn::Add(hn::InterleaveLower(d, a, b), hn::InterleaveUpper(d, a, b)));
  };
  const auto low = join(sums[0], sums[1]);
  const auto high = join(sums[2], sums[3]);
  return hn::Add(hn::BitCast(d, hn::InterleaveLower(pairs, low, high)),
                 hn::BitCast(d, hn::InterleaveUpper(pairs, low, high)));
}

template <class Tag>
HWY_INLINE void store_folded(Tag d, hn::Vec<Tag> blocks, float* out) {
  if constexpr (hn::MaxLanes(Tag()) == kTileWidth) {
    hn::StoreU(blocks, d, out);
  } else {
    const hn::Half<Tag> half;
    store_folded(half, hn::Add(hn::LowerHalf(half, blocks), hn::UpperHalf(half, blocks)), out);
  }
}

int64_t tile_count(int64_t group) { return (group + 2) / 3; }

// Cuts a head's queries into tiles, and calls tile(its height as a type, its first query).
// A single row would wait for its own sums, so four go as two and two.
template <typename Tile>
HWY_INLINE void for_each_tile(int64_t head, int64_t group, const Tile& tile) {
  const int64_t first = head * group;
  if (group == 1) return tile(std::integral_constant<int, 1>(), first);
  for (int64_t row = 0; row < group;) {
    if (const int64_t left = group - row; left == 2 || left == 4) {
      tile(std::integral_constant<int, 2>(), first + row);
      row += 2;
    } else {
      tile(std::integral_constant<int, 3>(), first + row);
      row += 3;
    }
  }
}

template <int kRows>
HWY_INLINE void score_tile(const QueryRows& q, int64_t first_row, const float* const (&keys)[kTileWidth],
                           int64_t width, int64_t first_key, NearPrefetcher& near_keys, FarPrefetcher& next) {
  const D d;
  V sums[kRows][kTileWidth];
  NPURT_UNROLLED
  for (int i = 0; i < kRows * kTileWidth; ++i) sums[i / kTileWidth][i % kTileWidth] = hn::Zero(d);
  const float* in = q.in + first_row * q.in_stride;
  for (int64_t line = 0; line < width; line += kLine) {
    next.step();
    near_keys.step();
    NPURT_UNROLLED
    for (int64_t lane = 0; lane < kLine; lane += kLanes) {
      V queries[kRows];
      NPURT_UNROLLED
      for (int row = 0; row < kRows; ++row) queries[row] = hn::LoadU(d, in + row * q.in_stride + line + lane);
      NPURT_UNROLLED
      for (int key = 0; key < kTileWidth; ++key) {
        const V part = hn::LoadU(d, keys[key] + line + lane);
        NPURT_UNROLLED
        for (int row = 0; row < kRows; ++row) accumulate(sums[row][key], queries[row], part);
      }
    }
  }
  NPURT_UNROLLED
  for (int row = 0; row < kRows; ++row)
    store_folded(d, sums_of_lanes(sums[row]), q.out + (first_row + row) * q.out_stride + first_key);
}

void scores(const QueryRows& group, const KeyRows& shared_keys, const KeyRows& next_rows, int64_t heads) {
  // Local copies, which the stores cannot alias.
  const QueryRows q = group;
  const KeyRows keys = shared_keys;
  FarPrefetcher next(next_rows, heads, tile_count(q.count));
  NearPrefetcher near_keys(keys.after(std::min<int64_t>(kTileWidth, keys.count)), heads, tile_count(q.count));
  for (int64_t key = 0; key < keys.count; key += kTileWidth) {
    for (int64_t head = 0; head < heads; ++head) {
      // The last key stands in for those beyond it.
      const float* rows[kTileWidth];
      NPURT_UNROLLED
      for (int i = 0; i < kTileWidth; ++i)
        rows[i] = keys.data + std::min(key + i, keys.count - 1) * keys.stride + head * keys.head_stride;
      for_each_tile(head, q.count, [&](auto height, int64_t row) HWY_ATTR {
        score_tile<height.value>(q, row, rows, keys.width, key, near_keys, next);
      });
    }
  }
}

// Adds the values [first_key, end_key) of one head.
template <int kRows, int kVectors>
HWY_INLINE void sum_tile(const QueryRows& weights, int64_t first_row, const float* values, int64_t stride,
                         int64_t column, int64_t first_key, int64_t end_key, FarPrefetcher& next) {
  const D d;
  const float* in = weights.in + first_row * weights.in_stride;
  float* out = weights.out + first_row * weights.out_stride + column;
  const auto place = [&](int i) { return out + i / kVectors * weights.out_stride + i % kVectors * kLanes; };
  constexpr int64_t kKeysInStep = kLinesInStep * kLine / (kVectors * kLanes);
  V sums[kRows * kVectors];
  NPURT_UNROLLED
  for (int i = 0; i < kRows * kVectors; ++i) sums[i] = first_key == 0 ? hn::Zero(d) : hn::LoadU(d, place(i));
  for (int64_t key = first_key; key < end_key; ++key) {
    if (key % kKeysInStep == 0) next.step();
    V spread[kRows];
    NPURT_UNROLLED
    for (int row = 0; row < kRows; ++row) spread[row] = hn::Set(d, in[row * weights.in_stride + key]);
    NPURT_UNROLLED
    for (int i = 0; i < kVectors; ++i) {
      const V part = hn::LoadU(d, values + key * stride + column + i * kLanes);
      NPURT_UNROLLED
      for (int row = 0; row < kRows; ++row) accumulate(sums[row * kVectors + i], spread[row], part);
    }
  }
  NPURT_UNROLLED
  for (int i = 0; i < kRows * kVectors; ++i) hn::StoreU(sums[i], d, place(i));
}

void weighted_sums(const QueryRows& group, const KeyRows& shared_values, const KeyRows& next_rows,
                   int64_t heads) {
  const QueryRows weights = group;
  const KeyRows values = shared_values;
  FarPrefetcher next(next_rows, heads, tile_count(weights.count));
  for (int64_t key = 0; key < values.count; key += kValueRun) {
    const int64_t end = std::min(key + kValueRun, values.count);
    for (int64_t head = 0; head < heads; ++head) {
      const float* data = values.data + head * values.head_stride;
      for_each_tile(head, weights.count, [&](auto height, int64_t row) HWY_ATTR {
        int64_t column = 0;
        for (; column + kTileWidth * kLanes <= values.width; column += kTileWidth * kLanes)
          sum_tile<height.value, kTileWidth>(weights, row, data, values.stride, column, key, end, next);
        for (; column < values.width; column += kLine)
          sum_tile<height.value, kLine / kLanes>(weights, row, data, values.stride, column, key, end, next);
      });
    }
  }
}

}  // namespace

constexpr KeyRowKernels kKeyRowKernels{scores, weighted_sums};

}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npurt::cpu {

KeyRowKernels key_row_kernels(Isa isa) { return NPURT_FOR_ISA(isa, kKeyRowKernels); }

}  // namespace npurt::cpu
#endif
