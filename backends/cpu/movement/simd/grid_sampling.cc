// Positions are doubles, as in the op's reference: a float would move a weight in a wide image, and a pick at
// a tie.
#include "backends/cpu/movement/simd/grid_sampling.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/movement/simd/grid_sampling.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace npurt::cpu::HWY_NAMESPACE {
namespace {

using D = hn::ScalableTag<float>;
using V = hn::Vec<D>;
using WideD = hn::ScalableTag<double>;
using Wide = hn::Vec<WideD>;
using HalfD = hn::Rebind<float, WideD>;
constexpr int64_t kLanes = hn::MaxLanes(D());
constexpr int64_t kPoints = GridTaps::kPoints;

// As a row or a column, it makes any offset negative.
constexpr double kNowhere = -0x1p40;

HWY_INLINE Wide wide(double value) { return hn::Set(WideD(), value); }

// For linear mode, the pixels on both sides of a position. Nearest mode has only the first.
struct Neighbours {
  Wide sources[2];
  Wide weights[2];
};

class Axis {
 public:
  Axis(const GridSampling& sampling, int64_t size)
      : padding_(size == 1 && sampling.padding == Padding::kReflection ? Padding::kBorder : sampling.padding),
        last_(static_cast<double>(size - 1)),
        margin_(sampling.align_corners ? 0 : 1) {}

  HWY_INLINE Wide nearest(Wide coordinate) const {
    const Wide at = position(coordinate);
    const Wide index = hn::PromoteTo(WideD(), hn::Round(hn::DemoteTo(HalfD(), at)));
    return hn::IfThenElse(hn::IsNaN(at), wide(kNowhere), source(index));
  }

  // A position that is NaN has one pixel, whose weight is NaN.
  HWY_INLINE Neighbours linear(Wide coordinate) const {
    const Wide at = position(coordinate);
    const Wide low = hn::Floor(at);
    const Wide fraction = hn::Sub(at, low);
    return {{hn::IfThenZeroElse(hn::IsNaN(at), source(low)),
             hn::IfThenElse(hn::IsNaN(at), wide(kNowhere), source(hn::Add(low, wide(1))))},
            {hn::Sub(wide(1), fraction), fraction}};
  }

 private:
  using Padding = GridSampling::Padding;

  HWY_INLINE Wide position(Wide coordinate) const {
    const Wide twice = hn::Sub(hn::Mul(hn::Add(coordinate, wide(1)), wide(last_ + margin_)), wide(margin_));
    return at_most(at_least(hn::Mul(twice, wide(0.5)), wide(-0x1p52)), wide(0x1p52));
  }

  HWY_INLINE Wide source(Wide index) const {
    const Wide inside = hn::Min(hn::Max(index, wide(0)), wide(last_));
    if (padding_ == Padding::kZeros) return hn::IfThenElse(hn::Eq(index, inside), index, wide(kNowhere));
    if (padding_ == Padding::kBorder) return inside;
    // Indices are small enough that the quotient never rounds up to a whole number.
    const Wide period = wide(2 * (last_ + margin_));
    const Wide phase = hn::NegMulAdd(hn::Floor(hn::Div(index, period)), period, index);
    return hn::Min(phase, hn::Sub(hn::Sub(period, wide(margin_)), phase));
  }

  Padding padding_;
  double last_;
  double margin_;  // How much further -1 and 1 lie apart than the outer pixels' centres.
};

HWY_INLINE void store_ints(Wide numbers, int32_t* out) {
  const hn::RebindToSigned<HalfD> di;
  hn::StoreU(hn::DemoteTo(di, numbers), di, out);
}

// For the points from `i` on.
HWY_INLINE void store_linear_taps(const Neighbours& row, const Neighbours& column, Wide width, int64_t i,
                                  GridTaps& taps) {
  const Wide pair = hn::Max(hn::Sub(hn::Max(column.sources[0], column.sources[1]), wide(1)), wide(0));
  NPURT_UNROLLED
  for (int side = 0; side < 2; ++side) {
    store_ints(hn::MulAdd(hn::Max(row.sources[side], wide(0)), width, pair), taps.offsets[side] + i);
    store_ints(hn::IfThenElseZero(hn::Gt(column.sources[side], pair), wide(-1)), taps.is_second[side] + i);
  }
  NPURT_UNROLLED
  for (int tap = 0; tap < 4; ++tap) {
    const auto is_outside = hn::Lt(hn::Min(row.sources[tap / 2], column.sources[tap % 2]), wide(0));
    const Wide weights = hn::Abs(hn::Mul(row.weights[tap / 2], column.weights[tap % 2]));
    hn::StoreU(hn::DemoteTo(HalfD(), hn::IfThenElse(is_outside, wide(-0.0), weights)), HalfD(),
               taps.weights[tap] + i);
  }
}

void find_taps(const GridSampling& sampling, const float* grid, int64_t points, GridTaps* taps) {
  const Axis rows(sampling, sampling.height);
  const Axis columns(sampling, sampling.width);
  const Wide width = wide(static_cast<double>(sampling.width));
  float padded[2 * kPoints] = {};
  for (; points > 0; points -= kPoints, grid += 2 * kPoints, ++taps) {
    const float* pairs = grid;
    if (points < kPoints) pairs = std::copy_n(grid, 2 * points, padded) - 2 * points;
    for (int64_t i = 0; i < kPoints; i += kLanes / 2) {
      const V both = hn::LoadU(D(), pairs + 2 * i);
      const Wide x = hn::PromoteTo(WideD(), hn::LowerHalf(HalfD(), hn::ConcatEven(D(), both, both)));
      const Wide y = hn::PromoteTo(WideD(), hn::LowerHalf(HalfD(), hn::ConcatOdd(D(), both, both)));
      if (sampling.is_linear) {
        store_linear_taps(rows.linear(y), columns.linear(x), width, i, *taps);
      } else {
        store_ints(hn::Max(hn::MulAdd(rows.nearest(y), width, columns.nearest(x)), wide(-1)),
                   taps->offsets[0] + i);
      }
    }
  }
}

using Ints = hn::RebindToSigned<D>;

HWY_INLINE V nearest_pixels(const GridTaps& taps, int64_t i, const float* plane) {
  const auto offsets = hn::LoadU(Ints(), taps.offsets[0] + i);
  const auto outside = hn::BroadcastSignBit(offsets);
  return hn::AndNot(as_floats(outside), hn::GatherIndex(D(), plane, hn::AndNot(outside, offsets)));
}

// Two floats from each offset.
template <class Tag>
HWY_INLINE hn::Vec<Tag> load_pairs(Tag d, const float* plane, const int32_t* offsets) {
  if constexpr (hn::MaxLanes(Tag()) == 2) {
    return hn::LoadU(d, plane + *offsets);
  } else {
    const hn::Half<Tag> half;
    return hn::Combine(d, load_pairs(half, plane, offsets + hn::MaxLanes(d) / 4),
                       load_pairs(half, plane, offsets));
  }
}

// An image that is one pixel wide has no pairs.
template <bool kHasPairs>
HWY_INLINE V blended_pixels(const GridTaps& taps, int64_t i, const float* plane) {
  V sum = hn::Zero(D());
  NPURT_UNROLLED
  for (int row = 0; row < 2; ++row) {
    const int32_t* offsets = taps.offsets[row] + i;
    V first;
    V second;
    if constexpr (kHasPairs) {
      const V low = load_pairs(D(), plane, offsets);
      const V high = load_pairs(D(), plane, offsets + kLanes / 2);
      first = hn::ConcatEven(D(), high, low);
      second = hn::ConcatOdd(D(), high, low);
    } else {
      first = second = hn::GatherIndex(D(), plane, hn::LoadU(Ints(), offsets));
    }
    NPURT_UNROLLED
    for (int column = 0; column < 2; ++column) {
      const V pixels =
          hn::IfVecThenElse(as_floats(hn::LoadU(Ints(), taps.is_second[column] + i)), second, first);
      const V weights = hn::LoadU(D(), taps.weights[2 * row + column] + i);
      const V outside = as_floats(hn::BroadcastSignBit(as_ints(weights)));
      sum = hn::MulAdd(hn::AndNot(outside, pixels), weights, sum);
    }
  }
  return sum;
}

template <V (*kPixels)(const GridTaps&, int64_t, const float*)>
void sample(const GridTaps* taps, int64_t points, const float* plane, float* out) {
  float padded[kPoints];
  for (; points > 0; points -= kPoints, out += kPoints, ++taps) {
    for (int64_t i = 0; i < kPoints; i += kLanes)
      hn::StoreU(kPixels(*taps, i, plane), D(), (points < kPoints ? padded : out) + i);
    if (points < kPoints) std::copy_n(padded, points, out);
  }
}

}  // namespace

GridKernels choose_grid_kernels(const GridSampling& sampling) {
  if (!sampling.is_linear) return {find_taps, sample<nearest_pixels>};
  return {find_taps, sampling.width > 1 ? sample<blended_pixels<true>> : sample<blended_pixels<false>>};
}

}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npurt::cpu {

GridKernels grid_kernels(const GridSampling& sampling, Isa isa) {
  return NPURT_FOR_ISA(isa, choose_grid_kernels)(sampling);
}

}  // namespace npurt::cpu
#endif
