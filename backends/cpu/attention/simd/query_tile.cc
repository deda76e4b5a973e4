#include "backends/cpu/attention/simd/query_tile.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/attention/simd/query_tile.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/vector_math.h"
// After vector_math.h.
#include "backends/cpu/attention/simd/block_merge.h"

HWY_BEFORE_NAMESPACE();
namespace npurt::cpu::HWY_NAMESPACE {
namespace {

using D = hn::ScalableTag<float>;
using V = hn::Vec<D>;
constexpr int64_t kLanes = hn::MaxLanes(D());
constexpr int64_t kWidth = 3 * kLanes;
static_assert(kWidestQueryTile % kWidth == 0);

// They leave registers for the queries and an element of a key. SSSE3 also needs one for the product.
constexpr int kAccumulators = HWY_TARGET == HWY_SSSE3 ? 9 : (HWY_TARGET == HWY_AVX2 ? 12 : 24);

void scale(float* array, int64_t rows, int64_t count, const float* factors) {
  const D d;
  for (int64_t lane = 0; lane < count; lane += kLanes) {
    const V factor = hn::LoadU(d, factors + lane);
    for (float* at = array + lane; at < array + rows * kWidth; at += kWidth)
      hn::Store(hn::Mul(hn::Load(d, at), factor), d, at);
  }
}

// out[r] = the sum, in the order of i, of a[r * row_stride + i * step] b[i]
struct Product {
  const float* a;
  int64_t rows;
  int64_t row_stride;
  int64_t depth;
  int64_t step;
  const float* b;
  const BlockMerge<V>* merges;  // For each vector, with what `out` holds. Null where that is nothing yet.
  float* out;
};

// The last row fills up the last register tile.
template <int kVectors>
HWY_NOINLINE void multiply(const Product& product) {
  constexpr int kRows = std::min(8, kAccumulators / kVectors);
  static_assert(kQueryTileRows % kRows == 0);
  const D d;
  const int64_t step = product.step;
  const float* const end = product.b + product.depth * kWidth;
  for (int64_t first = 0; first < product.rows; first += kRows) {
    float* const out = product.out + first * kWidth;
    const float* rows[kRows];
    V sums[kRows][kVectors];
    NPURT_UNROLLED for (int r = 0; r < kRows; ++r) {
      rows[r] = product.a + std::min(first + r, product.rows - 1) * product.row_stride;
      NPURT_UNROLLED for (V& sum : sums[r]) sum = hn::Zero(d);
    }
    int64_t at = 0;
    _Pragma("GCC unroll 2") for (const float* b = product.b; b != end; b += kWidth, at += step) {
      V lanes[kVectors];
      NPURT_UNROLLED for (int64_t v = 0; v < kVectors; ++v) lanes[v] = hn::Load(d, b + v * kLanes);
      NPURT_UNROLLED for (int r = 0; r < kRows; ++r) {
        const V element = hn::Set(d, rows[r][at]);
        NPURT_UNROLLED for (int v = 0; v < kVectors; ++v) accumulate(sums[r][v], element, lanes[v]);
      }
    }
    if (product.merges != nullptr) {
      NPURT_UNROLLED for (int64_t v = 0; v < kVectors; ++v) {
        const BlockMerge<V> merged = product.merges[v];
        NPURT_UNROLLED for (int64_t r = 0; r < kRows; ++r) sums[r][v] =
            merged(hn::Load(d, out + r * kWidth + v * kLanes), sums[r][v]);
      }
    }
    NPURT_UNROLLED for (int64_t r = 0; r < kRows; ++r) {
      NPURT_UNROLLED for (int64_t v = 0; v < kVectors; ++v)
          hn::Store(sums[r][v], d, out + r * kWidth + v * kLanes);
    }
  }
}

// These four take the vector of queries that starts at `lane`.

HWY_INLINE void apply_scales(const QueryTile& tile, const float* scales, int64_t lane) {
  for (int64_t key = 0; scales != nullptr && key < tile.key_count; ++key) {
    float* at = tile.weights + key * kWidth + lane;
    hn::Store(hn::Mul(hn::Load(D(), at), hn::Set(D(), scales[key])), D(), at);
  }
}

HWY_INLINE void apply_mask(const QueryTile& tile, int64_t lane) {
  const D d;
  const V hidden = hn::Set(d, -kInfinity);
  float* scores = tile.weights + lane;
  for (int64_t key = 0; tile.mask != nullptr && key < tile.key_count; ++key) {
    const V addend = tile.mask_is_per_query ? hn::Load(d, tile.mask + key * kWidth + lane)
                                            : hn::Set(d, tile.mask[key * tile.mask_stride]);
    V score = hn::Add(hn::Load(d, scores + key * kWidth), addend);
    if (tile.mask_selects) score = hn::IfThenElse(hn::Eq(addend, hidden), hidden, score);
    hn::Store(score, d, scores + key * kWidth);
  }
  for (int64_t key = std::max<int64_t>(tile.visible + lane, 0); key < tile.key_count; ++key) {
    const auto is_hidden = hn::FirstN(d, std::min(key - tile.visible - lane + 1, kLanes));
    hn::Store(hn::IfThenElse(is_hidden, hidden, hn::Load(d, scores + key * kWidth)), d,
              scores + key * kWidth);
  }
}

// A NaN may be lost here: it reaches the sum through its weight.
HWY_INLINE V largest_score(const float* scores, int64_t count) {
  V largest = hn::Set(D(), -kInfinity);
  V other = largest;
  for (int64_t key = 0; key < count / 2; ++key) {
    largest = hn::Max(largest, hn::Load(D(), scores + 2 * key * kWidth));
    other = hn::Max(other, hn::Load(D(), scores + (2 * key + 1) * kWidth));
  }
  return hn::Max(hn::Max(largest, other), hn::Load(D(), scores + (count - 1) * kWidth));
}

// Returns the weights' sum.
HWY_INLINE V turn_to_weights(float* scores, int64_t count, V shift) {
  const D d;
  V parts[4] = {hn::Zero(d), hn::Zero(d), hn::Zero(d), hn::Zero(d)};
  // The scratch has room for whole fours.
  for (int64_t key = count; key % 4 != 0; ++key) hn::Store(hn::Set(d, -kInfinity), d, scores + key * kWidth);
  for (; count > 0; count -= 4, scores += 4 * kWidth) {
    V weights[4];
    NPURT_UNROLLED for (int64_t k = 0; k < 4; ++k) weights[k] =
        softmax_weight(hn::Sub(hn::Load(d, scores + k * kWidth), shift));
    NPURT_UNROLLED for (int64_t k = 0; k < 4; ++k) {
      hn::Store(weights[k], d, scores + k * kWidth);
      parts[k] = hn::Add(parts[k], weights[k]);
    }
  }
  return hn::Add(hn::Add(parts[0], parts[1]), hn::Add(parts[2], parts[3]));
}

void add_keys(const QueryTile& shared) {
  const QueryTile tile = shared;  // A local copy, which the stores cannot alias.
  const auto product =
      tile.count > 2 * kLanes ? multiply<3> : (tile.count > kLanes ? multiply<2> : multiply<1>);
  product({tile.keys.data, tile.key_count, tile.keys.stride, tile.keys.width, 1, tile.queries, nullptr,
           tile.weights});
  BlockMerge<V> merges[kWidth / kLanes];
  const D d;
  for (int64_t lane = 0; lane < tile.count; lane += kLanes) {
    apply_scales(tile, tile.keys.scales, lane);
    apply_mask(tile, lane);
    const V own = largest_score(tile.weights + lane, tile.key_count);
    V sum = turn_to_weights(tile.weights + lane, tile.key_count, softmax_shift(own));
    apply_scales(tile, tile.values.scales, lane);
    V largest = tile.is_first ? own : hn::Load(d, tile.maxima + lane);
    if (!tile.is_first) {
      merges[lane / kLanes] = BlockMerge<V>::of(largest, own);
      sum = merges[lane / kLanes](hn::Load(d, tile.sums + lane), sum);
    }
    hn::Store(largest, d, tile.maxima + lane);
    hn::Store(sum, d, tile.sums + lane);
  }
  product({tile.values.data, tile.values.width, 1, tile.key_count, tile.values.stride, tile.weights,
           tile.is_first ? nullptr : merges, tile.results});
}

}  // namespace

constexpr QueryTileKernels kQueryTileKernels{kWidth, scale, add_keys};

}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npurt::cpu {

QueryTileKernels query_tile_kernels(Isa isa) { return NPURT_FOR_ISA(isa, kQueryTileKernels); }

}  // namespace npurt::cpu
#endif
