#include "backends/cpu/attention/simd/key_rows.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <type_traits>
#include <utility>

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
// A tile is up to three queries by kTileKeys keys, or by four vectors of a value. That leaves registers for
// the operands. SSSE3 takes single queries, for the library's size.
constexpr int kTileQueries = HWY_TARGET == HWY_SSSE3 ? 1 : 3;
constexpr int kTileVectors = 4;
constexpr int64_t kTileWidth = kTileVectors * kLanes;
constexpr int64_t kNarrowWidth = 16;
// All heads take so many values before any takes the next, so that memory is read nearly in order.
constexpr int64_t kValueRun = 32;
// A tile's keys that lie a multiple of this apart evict each other from the first-level cache, so they are
// copied.
constexpr int64_t kAliasingStride = 2048;

// Elements are float, int8_t, or uint16_t for the bits of a float16.
template <typename T>
constexpr int64_t kBytes = sizeof(T);

template <class Stored>
HWY_INLINE V widened(Stored x) {
  using T = hn::TFromV<Stored>;
  if constexpr (std::is_same_v<T, uint16_t>) {
    return from_halves(x);
  } else if constexpr (std::is_same_v<T, int8_t>) {
    return hn::ConvertTo(D(), hn::PromoteTo(hn::RebindToSigned<D>(), x));
  } else {
    return x;
  }
}

// GCC keeps an array in memory once assembly has written to one of its elements.
HWY_INLINE void add_product(V& sum, V a, V b) {
  V own = sum;
  accumulate(own, a, b);
  sum = own;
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

// Four elements from `row`, then the same four of every fourth row after it.
template <class Tag>
HWY_INLINE hn::Vec<Tag> load_fours(Tag d, const std::byte* row, int64_t stride) {
  if constexpr (hn::MaxLanes(Tag()) == 4) {
    return hn::LoadU(d, reinterpret_cast<const hn::TFromD<Tag>*>(row));
  } else {
    constexpr int64_t kHalf = hn::MaxLanes(Tag()) / 2;
    const hn::Half<Tag> half;
    return hn::Combine(d, load_fours(half, row + kHalf * stride, stride), load_fours(half, row, stride));
  }
}

// Four depths of as many keys as there are lanes, transposed so that each key has a lane.
template <typename T>
HWY_INLINE void load_depths(const std::byte* row, int64_t stride, V (&depths)[4]) {
  const D d;
  const hn::Repartition<uint64_t, D> pairs;
  const auto fours = [&](int key) HWY_ATTR {
    return widened(load_fours(hn::Rebind<T, D>(), row + key * stride, stride));
  };
  const auto join = [&](V a, V b, V* out) HWY_ATTR {
    out[0] = hn::BitCast(d, hn::InterleaveLower(pairs, hn::BitCast(pairs, a), hn::BitCast(pairs, b)));
    out[1] = hn::BitCast(d, hn::InterleaveUpper(pairs, hn::BitCast(pairs, a), hn::BitCast(pairs, b)));
  };
  const V keys[4] = {fours(0), fours(1), fours(2), fours(3)};
  join(hn::InterleaveLower(d, keys[0], keys[1]), hn::InterleaveLower(d, keys[2], keys[3]), depths);
  join(hn::InterleaveUpper(d, keys[0], keys[1]), hn::InterleaveUpper(d, keys[2], keys[3]), depths + 2);
}

// out[q][k] = the sum, in the order of i, of in[q][i] rows[k][i], for kTileKeys rows.
template <typename T, int kQueries>
void score_tile(const QueryRows& queries, const KeyRows& rows, bool /*adds*/, Prefetcher& next) {
  constexpr int kVectors = kTileKeys / kLanes;
  const D d;
  const int64_t in_stride = queries.in_stride;
  const int64_t stride = rows.stride;
  V sums[kQueries * kVectors];
  NPURT_UNROLLED for (V& sum : sums) sum = hn::Zero(d);
  const std::byte* row = rows.data;
  for (const float* in = queries.in, *end = in + rows.width; in != end; in += 4, row += 4 * kBytes<T>) {
    next.follow(4 * kTileKeys * kBytes<T>);
    V depths[kVectors][4];
    NPURT_UNROLLED for (int v = 0; v < kVectors; ++v)
        load_depths<T>(row + v * kLanes * stride, stride, depths[v]);
    NPURT_UNROLLED for (int i = 0; i < 4; ++i) {
      NPURT_UNROLLED for (int q = 0; q < kQueries; ++q) {
        const V spread = hn::Set(d, in[q * in_stride + i]);
        NPURT_UNROLLED for (int v = 0; v < kVectors; ++v)
            add_product(sums[q * kVectors + v], spread, depths[v][i]);
      }
    }
  }
  float* const out = queries.out;
  const int64_t out_stride = queries.out_stride;
  NPURT_UNROLLED for (int64_t i = 0; i < int64_t{kQueries} * kVectors; ++i)
      hn::StoreU(sums[i], d, out + i / kVectors * out_stride + i % kVectors * kLanes);
}

// out[q][c] = the sum, in the order of k, of in[q][k] rows[k][c]. With `adds`, it goes on from `out`.
template <typename T, int kQueries, int kVectors>
void sum_tile(const QueryRows& queries, const KeyRows& rows, bool adds, Prefetcher& next) {
  constexpr int64_t kRowsInStep = 8;
  const D d;
  const int64_t in_stride = queries.in_stride;
  const int64_t out_stride = queries.out_stride;
  const int64_t stride = rows.stride;
  float* const out = queries.out;
  V sums[kQueries * kVectors];
  NPURT_UNROLLED for (V& sum : sums) sum = hn::Zero(d);
  if (adds) {
    NPURT_UNROLLED for (int64_t i = 0; i < int64_t{kQueries} * kVectors; ++i) sums[i] =
        hn::LoadU(d, out + i / kVectors * out_stride + i % kVectors * kLanes);
  }
  const std::byte* row = rows.data;
  for (const float* in = queries.in, *end = in + rows.count; in != end;) {
    next.follow(kRowsInStep * kVectors * kLanes * kBytes<T>);
    const float* const step_end = in + std::min<int64_t>(kRowsInStep, end - in);
    do {
      V spread[kQueries];
      NPURT_UNROLLED for (int q = 0; q < kQueries; ++q) spread[q] = hn::Set(d, in[q * in_stride]);
      NPURT_UNROLLED for (int v = 0; v < kVectors; ++v) {
        const V part = widened(load_lanes<T>(row, v * kLanes));
        NPURT_UNROLLED for (int q = 0; q < kQueries; ++q)
            add_product(sums[q * kVectors + v], spread[q], part);
      }
      row += stride;
    } while (++in != step_end);
  }
  NPURT_UNROLLED for (int64_t i = 0; i < int64_t{kQueries} * kVectors; ++i)
      hn::StoreU(sums[i], d, out + i / kVectors * out_stride + i % kVectors * kLanes);
}

// For one query, for two and so on.
using Tiles = std::array<void (*)(const QueryRows&, const KeyRows&, bool adds, Prefetcher&), kTileQueries>;

struct TilesOfType {
  int64_t element_bytes;
  Tiles scores;
  Tiles wide_sums;
  Tiles narrow_sums;
};

template <typename T, int... kIndex>
constexpr TilesOfType list_tiles(std::integer_sequence<int, kIndex...>) {
  return {kBytes<T>,
          {score_tile<T, kIndex + 1>...},
          {sum_tile<T, kIndex + 1, kTileVectors>...},
          {sum_tile<T, kIndex + 1, kNarrowWidth / kLanes>...}};
}

template <typename T>
constexpr TilesOfType kTiles = list_tiles<T>(std::make_integer_sequence<int, kTileQueries>());

int64_t tile_count(int64_t group) { return (group + kTileQueries - 1) / kTileQueries; }

// Takes a head's queries through the rows. A single query would wait for its own sums, so four go as two and
// two.
HWY_INLINE void run_tiles(const Tiles& tiles, QueryRows left, const KeyRows& rows, bool adds,
                          Prefetcher& next) {
  while (left.count > 0) {
    const int64_t height = std::min<int64_t>(kTileQueries, left.count == 4 ? 2 : left.count);
    tiles[height - 1](left, rows, adds, next);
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

HWY_NOINLINE void run_scores(const QueryRows& group, const KeyRows& keys, const KeyRows& next_rows,
                             int64_t heads, std::byte* spare, const TilesOfType& tiles) {
  const int64_t row_bytes = keys.width * tiles.element_bytes;
  Prefetcher next(next_rows, heads * next_rows.width * tiles.element_bytes, tile_count(group.count));
  for (int64_t key = 0; key < keys.count; key += kTileKeys) {
    for (int64_t head = 0; head < heads; ++head) {
      KeyRows rows{keys.data + key * keys.stride + head * keys.head_stride, keys.stride, kTileKeys,
                   keys.width};
      const int64_t left = std::min(kTileKeys, keys.count - key);
      if (left < kTileKeys || keys.stride % kAliasingStride == 0) {
        for (int64_t i = 0; i < left; ++i)
          std::memcpy(spare + i * row_bytes, rows.data + i * rows.stride, row_bytes);
        std::memset(spare + left * row_bytes, 0, (kTileKeys - left) * row_bytes);
        rows = {spare, row_bytes, kTileKeys, keys.width};
      }
      run_tiles(tiles.scores, of_head(group, head, 0, key), rows, false, next);
    }
  }
}

HWY_NOINLINE void run_sums(const QueryRows& group, const KeyRows& values, const KeyRows& next_rows,
                           int64_t heads, const TilesOfType& tiles) {
  Prefetcher next(next_rows, heads * next_rows.width * tiles.element_bytes, tile_count(group.count));
  for (int64_t key = 0; key < values.count; key += kValueRun) {
    for (int64_t head = 0; head < heads; ++head) {
      const std::byte* first = values.data + key * values.stride + head * values.head_stride;
      for (int64_t column = 0; column < values.width;) {
        const bool is_wide = column + kTileWidth <= values.width;
        const KeyRows run{first + column * tiles.element_bytes, values.stride,
                          std::min(kValueRun, values.count - key), is_wide ? kTileWidth : kNarrowWidth};
        run_tiles(is_wide ? tiles.wide_sums : tiles.narrow_sums, of_head(group, head, key, column), run,
                  key > 0, next);
        column += run.width;
      }
    }
  }
}

template <typename T>
void scores(const QueryRows& group, const KeyRows& keys, const KeyRows& next, int64_t heads,
            std::byte* spare) {
  run_scores(group, keys, next, heads, spare, kTiles<T>);
}

template <typename T>
void weighted_sums(const QueryRows& group, const KeyRows& values, const KeyRows& next, int64_t heads) {
  run_sums(group, values, next, heads, kTiles<T>);
}

template <typename T>
void widen(const KeyRows& shared, float* out, int64_t out_stride) {
  const KeyRows rows = shared;  // A local copy, which the stores cannot alias.
  for (int64_t key = 0; key < rows.count; ++key, out += out_stride) {
    for (int64_t i = 0; i < rows.width; i += kLanes)
      hn::StoreU(widened(load_lanes<T>(rows.data + key * rows.stride, i)), D(), out + i);
  }
}

template <typename T>
constexpr KeyRowKernels kKernels{scores<T>, weighted_sums<T>, widen<T>};

}  // namespace

KeyRowKernels key_rows_of(DType dtype) {
  if (dtype == DType::kF16) return kKernels<uint16_t>;
  return dtype == DType::kI8 ? kKernels<int8_t> : kKernels<float>;
}

}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npurt::cpu {

KeyRowKernels key_row_kernels(DType dtype, Isa isa) { return NPURT_FOR_ISA(isa, key_rows_of)(dtype); }

}  // namespace npurt::cpu
#endif
