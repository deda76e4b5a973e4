#include "backends/cpu/conv/simd/winograd_checks.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <type_traits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/conv/simd/winograd_checks.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace npurt::cpu::HWY_NAMESPACE {
namespace {

using D = hn::ScalableTag<float>;
using V = hn::Vec<D>;
constexpr int kLanes = hn::MaxLanes(D());

// Limits on a filter's weights, each taken over its channel's scale and then over the filter's mean. Trained
// ResNets, VGG and Inception have up to 23% of small ones, a largest one of 58, and a weakest tap of 0.24.
constexpr float kSmallWeight = 1.0F / 32;
constexpr float kMostSmall = 1.0F / 4;
constexpr float kLargestWeight = 64;
constexpr float kWeakestTap = 1.0F / 8;
// Multiples of its inverse count as whole numbers, as a binomial filter's weights do. A direct sum is exact
// on them, and models compare or round such sums.
constexpr float kWholeScale = 4096;
// A hole is a weight far smaller than its kernel's largest, as in a masked filter. A window's strong inputs
// may all meet holes, so a tap may have only a few. Chance makes small weights too, but seldom in all filters
// at once; in one filter alone the share is also divided by the number of channels.
constexpr float kHoleShare = 1.0F / 64;
constexpr float kMostHoles = 2;

// A window passes if this many of the 16 lanes reach this share of the tile's largest. One strong lane is not
// enough, since its weight may be small. In those networks, few windows fail on photographs.
constexpr int64_t kStrongLanes = 6;
constexpr float kStrongShare = 1.0F / 10;

HWY_INLINE V magnitude_at(const float* place) { return hn::Abs(hn::LoadU(D(), place)); }

// `Taps` is a number, or a constant for which the loops are unrolled.
template <typename Taps>
HWY_INLINE V kernel_magnitude(const float* kernel, Taps taps) {
  V sum = magnitude_at(kernel);
  for (int tap = 1; tap < taps; ++tap) sum = hn::Add(sum, magnitude_at(kernel + tap * 16));
  return sum;
}

// Every filter has an equal say, whatever its own magnitude.
template <typename Taps>
void find_channel_scales(const float* weights, int64_t filters, int64_t channels, Taps taps, float* shares,
                         float* scales) {
  const D d;
  std::fill_n(shares, channels * 16, 0.0F);
  for (int64_t filter = 0; filter < filters; filter += kLanes) {
    const float* kernels = weights + filter / 16 * channels * taps * 16 + filter % 16;
    V total = hn::Zero(d);
    for (int64_t c = 0; c < channels; ++c)
      total = hn::Add(total, kernel_magnitude(kernels + c * taps * 16, taps));
    const V inverse = hn::Div(hn::Set(d, 1), total);
    const auto counts =
        hn::And(hn::FirstN(d, filters - filter), hn::And(hn::IsFinite(total), hn::IsFinite(inverse)));
    for (int64_t c = 0; c < channels; ++c) {
      const V share =
          hn::IfThenElseZero(counts, hn::Mul(kernel_magnitude(kernels + c * taps * 16, taps), inverse));
      hn::StoreU(hn::Add(hn::LoadU(d, shares + c * 16), share), d, shares + c * 16);
    }
  }
  float largest = 0;
  for (int64_t c = 0; c < channels; ++c) {
    scales[c] = hn::GetLane(hn::SumOfLanes(d, hn::LoadU(d, shares + c * 16)));
    largest = std::max(largest, scales[c]);
  }
  // The least scale has a finite inverse.
  for (int64_t c = 0; c < channels; ++c)
    scales[c] = scales[c] > 0 ? std::max(scales[c] / largest, 1e-30F) : 0;
}

template <typename Taps>
bool have_few_holes(const float* kernels, hn::Mask<D> is_unused, int64_t channels, Taps taps,
                    const float* scales) {
  const D d;
  V holes[kMostWinogradTaps];
  for (int tap = 0; tap < taps; ++tap) holes[tap] = hn::Zero(d);
  for (int64_t c = 0; c < channels; ++c) {
    if (scales[c] == 0) continue;
    const float* kernel = kernels + c * taps * 16;
    V largest = magnitude_at(kernel);
    for (int tap = 1; tap < taps; ++tap) largest = hn::Max(largest, magnitude_at(kernel + tap * 16));
    const V in_all = hn::Mul(largest, hn::Set(d, kHoleShare));
    const V in_one = hn::Mul(in_all, hn::Set(d, 1 / static_cast<float>(channels)));
    for (int tap = 0; tap < taps; ++tap) {
      const V weight = magnitude_at(kernel + tap * 16);
      const V limit = hn::AllTrue(d, hn::Or(is_unused, hn::Le(weight, in_all))) ? in_all : in_one;
      holes[tap] = hn::Add(holes[tap], hn::IfThenElseZero(hn::Le(weight, limit), hn::Set(d, 1)));
    }
  }
  V most = hn::Zero(d);
  for (int tap = 0; tap < taps; ++tap) most = hn::Max(most, holes[tap]);
  return hn::AllTrue(d, hn::Or(is_unused, hn::Le(most, hn::Set(d, kMostHoles))));
}

// For one vector of filters, of which the first `filters` are real.
template <typename Taps>
bool are_ordinary(const float* kernels, int64_t filters, int64_t channels, Taps taps, const float* scales) {
  const D d;
  const V zero = hn::Zero(d);
  V tap_sums[kMostWinogradTaps];
  for (int tap = 0; tap < taps; ++tap) tap_sums[tap] = zero;
  V unscaled = zero;  // The weights of channels that no other filter reads.
  float count = 0;
  for (int64_t c = 0; c < channels; ++c) {
    const float* kernel = kernels + c * taps * 16;
    if (scales[c] == 0) {
      unscaled = hn::Add(unscaled, kernel_magnitude(kernel, taps));
      continue;
    }
    count += static_cast<float>(taps);
    const V inverse = hn::Set(d, 1 / scales[c]);
    for (int tap = 0; tap < taps; ++tap)
      tap_sums[tap] = hn::MulAdd(magnitude_at(kernel + tap * 16), inverse, tap_sums[tap]);
  }
  V total = zero;
  V weakest_tap = hn::Set(d, kInfinity);
  for (int tap = 0; tap < taps; ++tap) {
    total = hn::Add(total, tap_sums[tap]);
    weakest_tap = hn::Min(weakest_tap, tap_sums[tap]);
  }

  const V mean = hn::Div(total, hn::Set(d, count));
  V small = zero;
  V fractions = zero;
  auto is_even = hn::Ge(hn::Mul(weakest_tap, hn::Set(d, static_cast<float>(taps) / kWeakestTap)), total);
  for (int64_t c = 0; c < channels; ++c) {
    if (scales[c] == 0) continue;
    const V usual = hn::Mul(mean, hn::Set(d, scales[c]));
    const V least = hn::Mul(usual, hn::Set(d, kSmallWeight));
    V largest = zero;
    for (int tap = 0; tap < taps; ++tap) {
      const V weight = magnitude_at(kernels + c * taps * 16 + tap * 16);
      small = hn::Add(small, hn::IfThenElseZero(hn::Lt(weight, least), hn::Set(d, 1)));
      largest = hn::Max(largest, weight);
    }
    is_even = hn::And(is_even, hn::Le(largest, hn::Mul(usual, hn::Set(d, kLargestWeight))));
  }
  const auto is_unused = hn::Or(hn::Not(hn::FirstN(d, filters)), hn::Eq(hn::Add(total, unscaled), zero));
  const auto has_fractions = [&]() HWY_ATTR { return hn::Gt(fractions, zero); };
  for (int64_t k = 0; k < channels * taps && !hn::AllTrue(d, hn::Or(is_unused, has_fractions())); ++k) {
    const V scaled = hn::Mul(hn::LoadU(d, kernels + k * 16), hn::Set(d, kWholeScale));
    fractions = hn::Add(fractions, hn::Abs(hn::Sub(scaled, hn::Round(scaled))));
  }
  const auto is_dense = hn::Le(small, hn::Set(d, count * kMostSmall));
  const auto is_scaled = hn::And(hn::IsFinite(total), hn::Eq(unscaled, zero));
  return hn::AllTrue(d, hn::Or(is_unused,
                               hn::And(hn::And(is_even, is_dense), hn::And(is_scaled, has_fractions())))) &&
         have_few_holes(kernels, is_unused, channels, taps, scales);
}

template <typename Taps>
void analyze_with(const float* weights, int64_t filters, int64_t channels, Taps taps, float* work,
                  float* channel_scales, uint8_t* is_ordinary) {
  find_channel_scales(weights, filters, channels, taps, work, channel_scales);
  for (int64_t filter = 0; filter < filters; filter += kLanes) {
    const int64_t panel = filter / 16;
    is_ordinary[panel] = (filter % 16 == 0 || is_ordinary[panel] != 0) &&
                         are_ordinary(weights + panel * channels * taps * 16 + filter % 16, filters - filter,
                                      channels, taps, channel_scales);
  }
}

void analyze_filters(const float* weights, int64_t filters, int64_t channels, int64_t taps, float* work,
                     float* channel_scales, uint8_t* is_ordinary) {
  if (taps != 9) return analyze_with(weights, filters, channels, taps, work, channel_scales, is_ordinary);
  analyze_with(weights, filters, channels, std::integral_constant<int64_t, 9>(), work, channel_scales,
               is_ordinary);
}

// One column of a tile. A pixel's lanes are its channels' scaled magnitudes, summed over the blocks.
struct Column {
  HWY_ALIGN float sums[4][16];  // Of the three pixels in each window.
  HWY_ALIGN float largest[16];
};

// The sums of three neighbours for four windows, which are 1 apart in a side of 6, and 2 in one of 9.
template <int kSide>
HWY_INLINE void sum_windows(const V (&x)[kSide], V (&sums)[4]) {
  if constexpr (kSide == 6) {
    const V first = hn::Add(x[1], x[2]);
    const V second = hn::Add(x[3], x[4]);
    sums[0] = hn::Add(x[0], first);
    sums[1] = hn::Add(first, x[3]);
    sums[2] = hn::Add(x[2], second);
    sums[3] = hn::Add(second, x[5]);
  } else {
    NPURT_UNROLLED for (int64_t i = 0; i < 4; ++i) sums[i] =
        hn::Add(hn::Add(x[2 * i], x[2 * i + 1]), x[2 * i + 2]);
  }
}

template <int kSide>
HWY_INLINE void measure_column(const TileRow& row, const int64_t (&row_offsets)[kSide], const float* scales,
                               int64_t x, Column& column) {
  const D d;
  if (x < 0 || x >= row.width) {
    column = {};
    return;
  }
  NPURT_UNROLLED for (int lane = 0; lane < 16; lane += kLanes) {
    V pixels[kSide];
    NPURT_UNROLLED for (V& pixel : pixels) pixel = hn::Zero(d);
    const float* block = row.image + x * 16 + lane;
    for (int64_t c = lane; c < row.channels; c += 16, block += row.block_stride) {
      const V scale = hn::LoadU(d, scales + c);
      // It drops the sign, and a block's padding, which may hold anything.
      const V bits = hn::IfThenElseZero(hn::Gt(scale, hn::Zero(d)), hn::Not(hn::SignBit(d)));
      NPURT_UNROLLED for (int y = 0; y < kSide; ++y) pixels[y] =
          hn::MulAdd(hn::And(hn::LoadU(d, block + row_offsets[y]), bits), scale, pixels[y]);
    }
    if (row.top < 0 || row.top + kSide > row.height) {
      NPURT_UNROLLED for (int y = 0; y < kSide; ++y) {
        if (row.top + y < 0 || row.top + y >= row.height) pixels[y] = hn::Zero(d);
      }
    }
    V sums[4];
    sum_windows(pixels, sums);
    NPURT_UNROLLED for (int y = 0; y < 4; ++y) hn::Store(sums[y], d, column.sums[y] + lane);
    V largest = pixels[0];
    NPURT_UNROLLED for (int y = 1; y < kSide; ++y) largest = hn::Max(largest, pixels[y]);
    hn::Store(largest, d, column.largest + lane);
  }
}

template <int kSide>
HWY_INLINE uint16_t faint_windows(const Column (&columns)[kSide]) {
  const D d;
  V largest = hn::Zero(d);
  NPURT_UNROLLED for (const Column& column : columns) {
    NPURT_UNROLLED for (int lane = 0; lane < 16; lane += kLanes) largest =
        hn::Max(largest, hn::Load(d, column.largest + lane));
  }
  const V strong = hn::Mul(hn::MaxOfLanes(d, largest), hn::Set(d, kStrongShare));
  // Most tiles pass on the least of their windows, lane by lane.
  HWY_ALIGN float windows[16][16];
  int64_t strong_in_all = 0;
  NPURT_UNROLLED for (int lane = 0; lane < 16; lane += kLanes) {
    V least = strong;
    NPURT_UNROLLED for (int y = 0; y < 4; ++y) {
      V sums[kSide];
      NPURT_UNROLLED for (int x = 0; x < kSide; ++x) sums[x] = hn::Load(d, columns[x].sums[y] + lane);
      V row[4];
      sum_windows(sums, row);
      NPURT_UNROLLED for (int x = 0; x < 4; ++x) hn::Store(row[x], d, windows[y * 4 + x] + lane);
      least = hn::Min(least, hn::Min(hn::Min(row[0], row[1]), hn::Min(row[2], row[3])));
    }
    strong_in_all += static_cast<int64_t>(hn::CountTrue(d, hn::Ge(least, strong)));
  }
  if (strong_in_all >= kStrongLanes) return 0;
  unsigned faint = 0;
  for (int window = 0; window < 16; ++window) {
    int64_t count = 0;
    NPURT_UNROLLED for (int lane = 0; lane < 16; lane += kLanes) count +=
        static_cast<int64_t>(hn::CountTrue(d, hn::Ge(hn::Load(d, windows[window] + lane), strong)));
    faint |= static_cast<unsigned>(count < kStrongLanes) << window;
  }
  return faint;
}

template <int kStride>
void check_tiles(const TileRow& row, const float* channel_scales, uint16_t* faint) {
  constexpr int kStep = 4 * kStride;
  constexpr int kShared = 3 - kStride;
  constexpr int kSide = kStep + kShared;
  int64_t row_offsets[kSide];  // A row of the padding reads the nearest real one, and is then cleared.
  for (int y = 0; y < kSide; ++y)
    row_offsets[y] = std::clamp<int64_t>(row.top + y, 0, row.height - 1) * row.width * 16;
  Column columns[kSide];
  for (int64_t tile = 0; tile < row.tiles; ++tile) {
    for (int x = tile == 0 ? 0 : kShared; x < kSide; ++x)
      measure_column(row, row_offsets, channel_scales, row.left + tile * kStep + x, columns[x]);
    faint[tile] = faint_windows(columns);
    std::copy_n(columns + kStep, kShared, columns);
  }
}

void find_faint_windows(const TileRow& row, const float* channel_scales, uint16_t* faint) {
  (row.stride == 1 ? check_tiles<1> : check_tiles<2>)(row, channel_scales, faint);
}

// The inputs at one step of a tile, measured as a pixel is above, and summed over the kernel's lines.
HWY_INLINE void measure_step(const AxisImage& image, const AxisTile& tile, int64_t step, const float* scales,
                             float* magnitudes) {
  const D d;
  const uint64_t lines = (tile.steps >> step & 1) != 0 ? tile.lines : 0;
  NPURT_UNROLLED for (int lane = 0; lane < 16; lane += kLanes) {
    V sum = hn::Zero(d);
    for (uint64_t left = lines; left != 0; left &= left - 1) {
      const float* block = image.data + (tile.offset + image.line_offsets[std::countr_zero(left)] +
                                         step * image.step_stride + lane);
      for (int64_t c = lane; c < image.channels; c += 16, block += image.block_stride) {
        const V scale = hn::LoadU(d, scales + c);
        sum = hn::MulAdd(hn::IfThenElseZero(hn::Gt(scale, hn::Zero(d)), magnitude_at(block)), scale, sum);
      }
    }
    hn::Store(sum, d, magnitudes + lane);
  }
}

uint8_t find_faint_outputs(const AxisImage& image, const AxisTile& tile, int64_t taps, int64_t outputs,
                           const float* channel_scales) {
  const D d;
  HWY_ALIGN float steps[kMostWinogradTaps][16];
  V largest = hn::Zero(d);
  for (int64_t step = 0; step < taps + outputs - 1; ++step) {
    measure_step(image, tile, step, channel_scales, steps[step]);
    NPURT_UNROLLED for (int lane = 0; lane < 16; lane += kLanes) largest =
        hn::Max(largest, hn::Load(d, steps[step] + lane));
  }
  const V strong = hn::Mul(hn::MaxOfLanes(d, largest), hn::Set(d, kStrongShare));
  unsigned faint = 0;
  for (int64_t output = 0; output < outputs; ++output) {
    int64_t count = 0;
    for (int lane = 0; lane < 16 && count < kStrongLanes; lane += kLanes) {
      V window = hn::Load(d, steps[output] + lane);
      for (int64_t tap = 1; tap < taps; ++tap)
        window = hn::Add(window, hn::Load(d, steps[output + tap] + lane));
      count += static_cast<int64_t>(hn::CountTrue(d, hn::Ge(window, strong)));
    }
    faint |= static_cast<unsigned>(count < kStrongLanes) << output;
  }
  return static_cast<uint8_t>(faint);
}

}  // namespace

constexpr WinogradChecks kWinogradChecks{analyze_filters, find_faint_windows, find_faint_outputs};

}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npurt::cpu {

WinogradChecks winograd_checks(Isa isa) { return NPURT_FOR_ISA(isa, kWinogradChecks); }

}  // namespace npurt::cpu
#endif
