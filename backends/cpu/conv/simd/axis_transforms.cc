#include "backends/cpu/conv/simd/axis_transforms.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/conv/simd/axis_transforms.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/gemm/simd/float_tile.h"

HWY_BEFORE_NAMESPACE();
namespace npurt::cpu::HWY_NAMESPACE {
namespace {

// y + c x
HWY_INLINE V plus(V y, float c, V x) { return hn::MulAdd(hn::Set(D(), c), x, y); }
HWY_INLINE V times(float c, V x) { return hn::Mul(hn::Set(D(), c), x); }

HWY_INLINE void store_pair(V even, V odd, float* first, int64_t stride) {
  hn::StoreU(hn::Add(even, odd), D(), first);
  hn::StoreU(hn::Sub(even, odd), D(), first + stride);
}

HWY_INLINE void store_input_points(const V (&d)[kAxisPoints], float* points, int64_t stride) {
  hn::StoreU(plus(hn::Sub(d[0], d[6]), 5.25F, hn::Sub(d[4], d[2])), D(), points);
  hn::StoreU(plus(hn::Sub(d[7], d[1]), 5.25F, hn::Sub(d[3], d[5])), D(), points + stride);
  store_pair(plus(hn::Add(d[2], d[6]), -4.25F, d[4]), plus(hn::Add(d[1], d[5]), -4.25F, d[3]),
             points + 2 * stride, stride);
  const V middle = times(-2.5F, d[3]);
  store_pair(plus(plus(d[6], 0.25F, d[2]), -1.25F, d[4]), plus(plus(middle, 0.5F, d[1]), 2, d[5]),
             points + 4 * stride, stride);
  store_pair(plus(plus(d[6], 4, d[2]), -5, d[4]), plus(plus(middle, 2, d[1]), 0.5F, d[5]),
             points + 6 * stride, stride);
}

// The inputs that only a chunk's missing taps would meet count as zeros, and so does a block's padding.
void transform_input(const AxisImage& image, const AxisTerm& term, int64_t outputs,
                     std::span<const AxisTile> tiles, float* points, int64_t point_stride) {
  const float* const data = image.data;
  const int64_t stride = image.step_stride;
  const int64_t offset =
      term.block * image.block_stride + image.line_offsets[term.line] + term.first_tap * stride;
  const uint64_t used = (uint64_t{1} << (outputs + term.taps - 1)) - 1;
  const AxisTerm own = term;  // A copy, which the stores cannot alias.
  for (const AxisTile tile : tiles) {
    const uint64_t steps = (tile.lines >> own.line & 1) != 0 ? tile.steps >> own.first_tap & used : 0;
    for (int64_t lane = 0; lane < 16; lane += kLanes) {
      const int64_t first = tile.offset + offset + lane;
      V d[kAxisPoints];
      if (steps == 0xFF && own.channels == 16) {
        NPURT_UNROLLED for (int i = 0; i < kAxisPoints; ++i) d[i] =
            hn::LoadU(D(), data + (first + i * stride));
      } else {
        const auto is_real = hn::FirstN(D(), std::max<int64_t>(own.channels - lane, 0));
        NPURT_UNROLLED for (int i = 0; i < kAxisPoints; ++i) {
          d[i] = (steps >> i & 1) != 0
                     ? hn::IfThenElseZero(is_real, hn::LoadU(D(), data + (first + i * stride)))
                     : hn::Zero(D());
        }
      }
      store_input_points(d, points + lane, point_stride);
    }
    points += 16;
  }
}

template <int kChunk>
void transform_chunk_input(const AxisImage& image, const AxisTerm& term, std::span<const AxisTile> tiles,
                           float* points, int64_t point_stride) {
  transform_input(image, term, kAxisPoints + 1 - kChunk, tiles, points, point_stride);
}

// A chunk's points are the values of its polynomial, over their Lagrange denominators.
template <int kChunk>
void transform_weights(const float* panel, const AxisTerm& term, int64_t channel_stride, int64_t tap_stride,
                       int pair, float* points, int64_t point_stride) {
  constexpr float kPlaces[]{0, 1, 2, 0.5F};
  constexpr float kScales[]{1, -2.0F / 9, 1.0F / 90, 32.0F / 45};
  // The weights are finite, so a missing tap may read the last one and multiply it by zero.
  V factors[kChunk];
  int64_t taps[kChunk];
  float factor = kScales[pair];
  NPURT_UNROLLED for (int64_t tap = 0; tap < kChunk; ++tap) {
    factors[tap] = hn::Set(D(), tap < term.taps ? factor : 0);
    taps[tap] = std::min(tap, term.taps - 1) * tap_stride;
    factor *= pair == 0 ? 1 : kPlaces[pair];
  }
  const float* weights = panel + term.weights;
  float* const end = points + int64_t{16} * 16;
  for (const float* real_end = points + term.channels * 16; points != real_end;
       points += 16, weights += channel_stride) {
    NPURT_UNROLLED for (int lane = 0; lane < 16; lane += kLanes) {
      const auto tap = [&](int i) HWY_ATTR { return hn::LoadU(D(), weights + taps[i] + lane); };
      if (pair == 0) {
        hn::StoreU(tap(0), D(), points + lane);
        hn::StoreU(hn::Mul(tap(kChunk - 1), factors[kChunk - 1]), D(), points + point_stride + lane);
        continue;
      }
      V sums[2]{hn::Mul(tap(0), factors[0]), hn::Mul(tap(1), factors[1])};
      NPURT_UNROLLED for (int i = 2; i < kChunk; ++i) sums[i % 2] =
          hn::MulAdd(tap(i), factors[i], sums[i % 2]);
      store_pair(sums[0], sums[1], points + lane, point_stride);
    }
  }
  for (; points != end; points += kLanes) store_pair(hn::Zero(D()), hn::Zero(D()), points, point_stride);
}

template <int kChunk>
void transform_output(float* points, int64_t point_stride, int64_t tiles, uint8_t* redo) {
  constexpr int kOutputs = kAxisPoints + 1 - kChunk;
  for (int64_t tile = 0; tile < tiles; ++tile) {
    V total = hn::Zero(D());
    for (int lane = 0; lane < 16; lane += kLanes, points += kLanes) {
      V m[kAxisPoints];
      NPURT_UNROLLED for (int i = 0; i < kAxisPoints; ++i) m[i] = hn::LoadU(D(), points + i * point_stride);
      const V pairs[2][3]{{hn::Add(m[2], m[3]), hn::Add(m[4], m[5]), hn::Add(m[6], m[7])},
                          {hn::Sub(m[2], m[3]), hn::Sub(m[4], m[5]), hn::Sub(m[6], m[7])}};
      NPURT_UNROLLED for (int i = 0; i < kOutputs; ++i) {
        const auto power = static_cast<float>(1 << i);
        V output = plus(plus(pairs[i % 2][0], power, pairs[i % 2][1]), 1 / power, pairs[i % 2][2]);
        if (i == 0) output = hn::Add(output, m[0]);
        if (i == kOutputs - 1) output = hn::Add(output, m[1]);
        total = hn::Add(total, output);
        hn::StoreU(output, D(), points + i * point_stride);
      }
    }
    if (!hn::AllTrue(D(), hn::IsFinite(total))) redo[tile] = 0xFF;
  }
}

template <int kChunk>
constexpr AxisTransforms kTransforms{transform_chunk_input<kChunk>, transform_weights<kChunk>,
                                     transform_output<kChunk>};

}  // namespace

AxisTransforms find_axis_transforms(int64_t chunk) {
  return chunk == 3 ? kTransforms<3> : (chunk == 4 ? kTransforms<4> : kTransforms<5>);
}

}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npurt::cpu {

AxisTransforms axis_transforms(int64_t chunk, Isa isa) {
  return NPURT_FOR_ISA(isa, find_axis_transforms)(chunk);
}

}  // namespace npurt::cpu
#endif
