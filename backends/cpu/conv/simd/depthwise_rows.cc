#include "backends/cpu/conv/simd/depthwise_rows.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/conv/simd/depthwise_rows.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace npurt::cpu::HWY_NAMESPACE {
namespace {

using D = hn::ScalableTag<float>;
using V = hn::Vec<D>;
constexpr int kLanes = hn::MaxLanes(D());

// With a row of seven weights and one input, its sums fill 15 of 16 registers.
constexpr int kShortRun = 7;

// One run of pixels. Only the rows of the kernel that meet the image count.
struct Run {
  const float* row;  // The first of them, where the run's first input would be.
  const float* weights;
  int64_t row_count;
  int64_t row_stride;
  int64_t first_inside;  // The inputs of a row that lie in the image.
  int64_t end_inside;
  const float* bias;
  int64_t channels;
};

template <int kWidth, int kStride, int kRun, bool kAtEdge>
HWY_NOINLINE void sum_run(const Run& run, const PanelOutput& out, int64_t pixel) {
  constexpr int kInputs = (kRun - 1) * kStride + kWidth;
  int64_t lane = 0;
  for (; lane < run.channels; lane += kLanes) {
    V sums[kRun];
    const V bias = run.bias != nullptr ? hn::LoadU(D(), run.bias + lane) : hn::Zero(D());
    NPURT_UNROLLED for (V& sum : sums) sum = bias;
    const float* row = run.row + lane;
    const float* weight = run.weights + lane;
    for (int64_t left = run.row_count; left > 0;
         --left, row += run.row_stride, weight += int64_t{kWidth} * 16) {
      V weights[kWidth];
      NPURT_UNROLLED for (int64_t k = 0; k < kWidth; ++k) weights[k] = hn::LoadU(D(), weight + k * 16);
      NPURT_UNROLLED for (int64_t x = 0; x < kInputs; ++x) {
        if (kAtEdge &&
            ((x < kWidth / 2 && x < run.first_inside) || (x >= kInputs - kWidth / 2 && x >= run.end_inside)))
          continue;
        const V input = hn::LoadU(D(), row + x * 16);
        NPURT_UNROLLED for (int64_t k = x % kStride; k < kWidth; k += kStride) {
          if (const int64_t p = (x - k) / kStride; k <= x && p < kRun) accumulate(sums[p], input, weights[k]);
        }
      }
    }
    NPURT_UNROLLED for (const Panels<const float>& addend : out.addends) {
      if (addend.data == nullptr) continue;
      NPURT_UNROLLED for (int p = 0; p < kRun; ++p) sums[p] =
          hn::Add(sums[p], hn::LoadU(D(), addend.data + (pixel + p) * addend.row_stride + lane));
    }
    if (const V lowest = hn::Set(D(), out.lowest); out.lowest != -kInfinity || out.highest != kInfinity) {
      NPURT_UNROLLED for (V& sum : sums) sum = at_most(at_least(sum, lowest), hn::Set(D(), out.highest));
    }
    const int64_t stride = out.target.row_stride;
    float* target = out.target.data + pixel * stride + lane;
    NPURT_UNROLLED for (int p = 0; p < kRun; ++p, target += stride) hn::StoreU(sums[p], D(), target);
  }
  // What an earlier step left there might be denormal, and slow the next one down.
  for (; lane < 16; lane += kLanes) {
    NPURT_UNROLLED for (int p = 0; p < kRun; ++p)
        hn::StoreU(hn::Zero(D()), D(), out.target.data + (pixel + p) * out.target.row_stride + lane);
  }
}

template <int kWidth, int kStride, int kRun = kShortRun>
void sum_rows(const DepthwiseArgs& args) {
  const Window& window = *args.window;
  const int64_t pad_left = window.pads_begin[1];
  for (int64_t row = 0; row < args.rows; ++row) {
    const int64_t top = (args.first_row + row) * window.strides[0] - window.pads_begin[0];
    const int64_t skipped = std::max<int64_t>(-top, 0);
    Run run{nullptr,
            args.weights + skipped * kWidth * 16,
            std::min(window.kernel[0], args.height - top) - skipped,
            args.width * 16,
            0,
            0,
            args.bias,
            args.channels};
    for (int64_t next = 0; next < args.columns; next += kRun) {
      // The last run of a row overlaps the one before it.
      const int64_t column = std::min(next, args.columns - kRun);
      const int64_t left = column * kStride - pad_left;
      run.row = args.image + (top + skipped) * run.row_stride + left * 16;
      run.first_inside = -left;
      run.end_inside = args.width - left;
      const bool at_edge = left < 0 || run.end_inside < (kRun - 1) * kStride + kWidth;
      (at_edge ? sum_run<kWidth, kStride, kRun, true>
               : sum_run<kWidth, kStride, kRun, false>)(run, args.out, row * args.columns + column);
    }
  }
}

}  // namespace

DepthwiseFunction find_depthwise(const Window& window, int64_t columns) {
  if (window.kernel.size() != 2 || window.dilations != Shape{1, 1}) return nullptr;
  const int64_t width = window.kernel[1];
  const int64_t stride = window.strides[1];
  if (stride > 2 || window.pads_begin[1] > width / 2 || window.pads_end[1] > width / 2) return nullptr;
  // The last layers of a small network.
  if (columns < kShortRun) {
    if (width == 3 && columns == 6) return stride == 1 ? sum_rows<3, 1, 6> : sum_rows<3, 2, 6>;
    if (width == 3 && columns >= 3) return stride == 1 ? sum_rows<3, 1, 3> : sum_rows<3, 2, 3>;
    return width == 5 && stride == 1 && columns == 6 ? sum_rows<5, 1, 6> : nullptr;
  }
  // Runs of eight suit the rows of images whose sides are powers of two.
  if (stride == 1 && width <= 5 && columns >= 8 &&
      (columns + 7) / 8 < (columns + kShortRun - 1) / kShortRun) {
    if (width == 3) return sum_rows<3, 1, 8>;
    if (width == 5) return sum_rows<5, 1, 8>;
  }
  if (width == 3) return stride == 1 ? sum_rows<3, 1> : sum_rows<3, 2>;
  if (width == 5) return stride == 1 ? sum_rows<5, 1> : sum_rows<5, 2>;
  if (width == 7) return stride == 1 ? sum_rows<7, 1> : sum_rows<7, 2>;
  return nullptr;
}

}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npurt::cpu {

DepthwiseFunction depthwise_function(const Window& window, int64_t columns, Isa isa) {
  return NPURT_FOR_ISA(isa, find_depthwise)(window, columns);
}

}  // namespace npurt::cpu
#endif
