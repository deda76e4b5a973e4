#include "backends/cpu/attention/simd/key_rows.h"

#include <algorithm>
#include <cstring>

#include "formats/copy/transpose.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/attention/simd/key_rows.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/vector_math.h"
// After vector_math.h.
#include "backends/cpu/narrow_loads.h"

HWY_BEFORE_NAMESPACE();
namespace npurt::cpu::HWY_NAMESPACE {
namespace {

using D = hn::ScalableTag<float>;
using V = hn::Vec<D>;
constexpr int64_t kLanes = hn::MaxLanes(D());
constexpr int64_t kLineBytes = 64;
// A tile is up to three queries by four vectors of keys, or of a value. That leaves registers for the
// operands.
constexpr int kTileVectors = 4;
constexpr int64_t kTileWidth = kTileVectors * kLanes;
constexpr int64_t kNarrowWidth = 16;
// All heads take so many keys or values before any takes the next, so that memory is read nearly in order.
constexpr int64_t kRun = std::max<int64_t>(kTileWidth, 32);
static_assert(kRun <= kMostTurnedKeys);

template <DType kType>
constexpr int64_t kBytes = kType == DType::kF32 ? 4 : (kType == DType::kI8 ? 1 : 2);

template <DType kType>
HWY_INLINE V load_widened(const std::byte* row, int64_t index) {
  if constexpr (kType == DType::kF16) return from_f16(row, index);
  if constexpr (kType == DType::kBF16) return from_bf16(row, index);
  if constexpr (kType == DType::kI8) return hn::ConvertTo(D(), load_as_ints<int8_t>(row, index));
  return load_lanes<float>(row, index);
}

// Goes through some rows in step with the arithmetic, as a burst would stall it. From memory, a core draws
// twice as much in four streams as in one.
class Prefetcher {
 public:
  // So many tiles read each key.
  Prefetcher(const KeyRows& rows, int64_t row_bytes, int64_t tiles)
      : row_(rows.data),
        stride_(rows.stride),
        part_(rows.count / kStreams * rows.stride),
        row_bytes_(row_bytes),
        rows_left_(rows.count / kStreams + rows.count % kStreams),
        cost_(kStreams * kLineBytes * tiles) {}

  // After a tile has read so much.
  HWY_INLINE void follow(int64_t bytes) {
    for (credit_ += bytes; credit_ >= cost_ && rows_left_ > 0; credit_ -= cost_) {
      NPURT_UNROLLED for (int i = 0; i < kStreams; ++i) __builtin_prefetch(row_ + column_ + i * part_, 0, 2);
      if ((column_ += kLineBytes) < row_bytes_) continue;
      column_ = 0;
      row_ += stride_;
      --rows_left_;
    }
  }

 private:
  static constexpr int kStreams = 4;

  const std::byte* row_;
  int64_t stride_;
  int64_t part_;
  int64_t row_bytes_;
  int64_t rows_left_;
  int64_t cost_;
  int64_t credit_ = 0;
  int64_t column_ = 0;
};

// out[q][c] = the sum, in the order of i, of in[q][i] rows[i][c]. With `adds`, it goes on from `out`.
template <DType kType, int kQueries, int kVectors>
HWY_NOINLINE void multiply_tile(const QueryRows& queries, const KeyRows& rows, int64_t column, bool adds,
                                Prefetcher& next) {
  constexpr int64_t kRowsInStep = 8;
  const D d;
  const int64_t in_stride = queries.in_stride;
  const int64_t out_stride = queries.out_stride;
  const int64_t stride = rows.stride;
  float* const out = queries.out + column;
  V sums[kQueries * kVectors];
  NPURT_UNROLLED for (int64_t i = 0; i < int64_t{kQueries} * kVectors; ++i) sums[i] =
      adds ? hn::LoadU(d, out + i / kVectors * out_stride + i % kVectors * kLanes) : hn::Zero(d);
  const std::byte* row = rows.data + column * kBytes<kType>;
  for (const float* in = queries.in, *end = in + rows.count; in != end;) {
    next.follow(kRowsInStep * kVectors * kLanes * kBytes<kType>);
    const float* const step_end = in + std::min<int64_t>(kRowsInStep, end - in);
    do {
      V spread[kQueries];
      NPURT_UNROLLED for (int q = 0; q < kQueries; ++q) spread[q] = hn::Set(d, in[q * in_stride]);
      NPURT_UNROLLED for (int v = 0; v < kVectors; ++v) {
        const V part = load_widened<kType>(row, v * kLanes);
        NPURT_UNROLLED for (int q = 0; q < kQueries; ++q) accumulate(sums[q * kVectors + v], spread[q], part);
      }
      row += stride;
    } while (++in != step_end);
  }
  NPURT_UNROLLED for (int64_t i = 0; i < int64_t{kQueries} * kVectors; ++i)
      hn::StoreU(sums[i], d, out + i / kVectors * out_stride + i % kVectors * kLanes);
}

template <DType kType, int kQueries>
HWY_INLINE void multiply_columns(const QueryRows& queries, const KeyRows& rows, bool adds, Prefetcher& next) {
  int64_t column = 0;
  for (; column + kTileWidth <= rows.width; column += kTileWidth)
    multiply_tile<kType, kQueries, kTileVectors>(queries, rows, column, adds, next);
  for (; column < rows.width; column += kNarrowWidth)
    multiply_tile<kType, kQueries, kNarrowWidth / kLanes>(queries, rows, column, adds, next);
}

int64_t tile_count(int64_t group) { return (group + 2) / 3; }

// A single query would wait for its own sums, so four go as two and two.
template <DType kType>
HWY_NOINLINE void multiply(QueryRows left, const KeyRows& rows, bool adds, Prefetcher& next) {
  if (left.count == 1) return multiply_columns<kType, 1>(left, rows, adds, next);
  while (left.count > 0) {
    const int64_t height = left.count == 2 || left.count == 4 ? 2 : 3;
    if (height == 2) multiply_columns<kType, 2>(left, rows, adds, next);
    if (height == 3) multiply_columns<kType, 3>(left, rows, adds, next);
    left.in += height * left.in_stride;
    left.out += height * left.out_stride;
    left.count -= height;
  }
}

QueryRows of_head(QueryRows group, int64_t head, int64_t first_in, int64_t first_out) {
  group.in += head * group.count * group.in_stride + first_in;
  group.out += head * group.count * group.out_stride + first_out;
  return group;
}

// The keys are transposed, still narrow, so that each has a lane and its score is summed in order.
template <DType kType>
void scores(const QueryRows& group, const KeyRows& keys, const KeyRows& next_rows, int64_t heads,
            std::byte* turned) {
  constexpr int64_t kSize = kBytes<kType>;
  const TransposeFunction turn = transpose_function(kSize);
  Prefetcher next(next_rows, heads * next_rows.width * kSize, tile_count(group.count));
  for (int64_t key = 0; key < keys.count; key += kRun) {
    const int64_t count = std::min(kRun, keys.count - key);
    const int64_t lanes = (count + kNarrowWidth - 1) / kNarrowWidth * kNarrowWidth;
    if (count < lanes) std::memset(turned, 0, keys.width * lanes * kSize);
    for (int64_t head = 0; head < heads; ++head) {
      turn(count, keys.width, keys.data + key * keys.stride + head * keys.head_stride, keys.stride / kSize,
           turned, lanes);
      multiply<kType>(of_head(group, head, 0, key), {turned, lanes * kSize, keys.width, lanes}, false, next);
    }
  }
}

template <DType kType>
void weighted_sums(const QueryRows& group, const KeyRows& values, const KeyRows& next_rows, int64_t heads) {
  Prefetcher next(next_rows, heads * next_rows.width * kBytes<kType>, tile_count(group.count));
  for (int64_t key = 0; key < values.count; key += kRun) {
    for (int64_t head = 0; head < heads; ++head) {
      const KeyRows run{values.data + key * values.stride + head * values.head_stride, values.stride,
                        std::min(kRun, values.count - key), values.width};
      multiply<kType>(of_head(group, head, key, 0), run, key > 0, next);
    }
  }
}

template <DType kType>
void widen(const KeyRows& shared, float* out, int64_t out_stride) {
  const KeyRows rows = shared;  // A local copy, which the stores cannot alias.
  for (int64_t key = 0; key < rows.count; ++key, out += out_stride) {
    for (int64_t i = 0; i < rows.width; i += kLanes)
      hn::StoreU(load_widened<kType>(rows.data + key * rows.stride, i), D(), out + i);
  }
}

template <DType kType>
constexpr KeyRowKernels kKernels{scores<kType>, weighted_sums<kType>, widen<kType>};

}  // namespace

KeyRowKernels key_rows_of(DType dtype) {
  if (dtype == DType::kF16) return kKernels<DType::kF16>;
  if (dtype == DType::kBF16) return kKernels<DType::kBF16>;
  return dtype == DType::kI8 ? kKernels<DType::kI8> : kKernels<DType::kF32>;
}

}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npurt::cpu {

KeyRowKernels key_row_kernels(DType dtype, Isa isa) { return NPURT_FOR_ISA(isa, key_rows_of)(dtype); }

}  // namespace npurt::cpu
#endif
