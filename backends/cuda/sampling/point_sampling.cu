// Positions are computed as the references compute them, since a tap jumps with their last bit.
#include "backends/cuda/gpu/flat_grid.h"
#include "backends/cuda/gpu/index_fault.h"
#include "backends/cuda/gpu/launch.h"
#include "backends/cuda/sampling/point_sampling.h"

namespace npurt::cuda {
namespace {

using namespace simt;
using Axis = SampledImages::Axis;

// A thread's part of the result. Neighbours share a point where the input has its channels last.
struct Point {
  NPURT_SIMT Point(const SampledImages& images, Long index) {
    const bool are_channels_last = images.channels.x.stride == 1;
    if (are_channels_last) group = take_digit(index, images.channels.groups);
    Long points = 1;
    NPURT_UNROLL for (int axis = kGridAxes - 1; axis >= 0; --axis) {
      at[axis] = take_digit(index, images.axes[axis].output);
      y += at[axis] * images.axes[axis].y_stride;
      number += at[axis] * points;
      points *= images.axes[axis].output;
    }
    if (!are_channels_last) group = take_digit(index, images.channels.groups);
    item = index;
    y += item * images.batch.y_stride;
    number += item * points;
  }

  Long at[kGridAxes];
  Long item;
  Long group = 0;
  Long number = 0;  // Among all items' points.
  Long y = 0;
};

Long point_groups(const SampledImages& images) {
  return images.batch.output * images.axes[0].output * images.axes[1].output * images.axes[2].output *
         images.channels.groups;
}

NPURT_SIMT float cubic_weight(double distance) {
  constexpr double kCoefficient = -0.75;
  if (distance <= 1) return ((kCoefficient + 2) * distance - (kCoefficient + 3)) * distance * distance + 1;
  return distance < 2 ? kCoefficient * (distance - 1) * (distance - 2) * (distance - 2) : 0;
}

// A point's taps along one axis.
struct GridTaps {
  NPURT_SIMT GridTaps(const GridSampleProblem& problem, const Point& point, int axis) {
    if (axis < kGridAxes - problem.axis_count) return;
    const double coordinate = reinterpret_cast<const float*>(
        problem.grid)[point.number * problem.axis_count + kGridAxes - 1 - axis];
    const auto length = static_cast<double>(problem.images.axes[axis].input);
    position =
        problem.aligns_corners ? (coordinate + 1) / 2 * (length - 1) : ((coordinate + 1) * length - 1) / 2;
    if (position != position) {
      count = problem.taps == 1 ? 0 : 1;
      return;
    }
    position = fmin(fmax(position, -0x1p52), 0x1p52);
    count = problem.taps;
    first = count == 1 ? static_cast<Long>(rintf(static_cast<float>(position)))
                       : static_cast<Long>(floor(position)) + 1 - count / 2;
  }

  // Negative outside the image.
  NPURT_SIMT Long source(const GridSampleProblem& problem, int tap, Long size) const {
    const Long index = first + tap;
    if (index >= 0 && index < size) return index;
    if (problem.padding == GridSampleProblem::Padding::kZeros) return -1;
    if (problem.padding == GridSampleProblem::Padding::kBorder || size == 1) return index < 0 ? 0 : size - 1;
    const Long period = problem.aligns_corners ? 2 * (size - 1) : 2 * size;
    Long phase = index % period;
    phase += phase < 0 ? period : 0;
    return phase < size ? phase : period - phase - (problem.aligns_corners ? 0 : 1);
  }

  NPURT_SIMT float weight(int tap) const {
    if (count == 1) return position != position ? NAN : 1;
    const double distance = fabs(position - static_cast<double>(first + tap));
    return count == 2 ? static_cast<float>(1 - distance) : cubic_weight(distance);
  }

  double position = 0;
  Long first = 0;
  int count = 1;
};

__global__ void grid_sample_kernel(const __grid_constant__ GridSampleProblem problem, Long items) {
  begin_kernel();
  const Axis* axes = problem.images.axes;
  for_each_item(items, [&](Long item) {
    const Point point(problem.images, item);
    const ChannelGroup group(problem.images.channels, point.group);
    const GridTaps planes(problem, point, 0), rows(problem, point, 1), columns(problem, point, 2);
    Lanes sums{};
    for (int i = 0; i < planes.count; ++i) {
      const Long plane = planes.source(problem, i, axes[0].input);
      for (int j = 0; plane >= 0 && j < rows.count; ++j) {
        const Long row = rows.source(problem, j, axes[1].input);
        const Long start =
            point.item * problem.images.batch.x_stride + plane * axes[0].x_stride + row * axes[1].x_stride;
        const float weight = planes.weight(i) * rows.weight(j);
        for (int k = 0; row >= 0 && k < columns.count; ++k) {
          const Long column = columns.source(problem, k, axes[2].input);
          if (column < 0) continue;
          const Lanes terms = group.load(problem.x, start + column * axes[2].x_stride);
          if (problem.taps == 1) {
            sums = terms;
          } else {
            add_weighted(sums, weight * columns.weight(k), terms);
          }
        }
      }
    }
    group.store(problem.y, point.y, sums);
  });
}

// Two neighbours along one axis. Beyond the image both have the weight 0.
struct RoiSample {
  Long offsets[2];
  float weights[2];
};

// A region along one axis. One that cannot be sampled is reported, and has no samples.
struct RoiSpan {
  NPURT_SIMT RoiSpan(const RoiAlignProblem& problem, const Axis& axis, float from, float to, bool reports) {
    const float shift = problem.is_half_pixel ? 0.5F : 0;
    from *= problem.scale;
    to *= problem.scale;
    start = from - shift;
    const float length = to - shift - start;
    bin_width = (problem.is_half_pixel ? length : fmaxf(length, 1)) / static_cast<float>(axis.output);
    const double wanted =
        problem.sampling_ratio > 0 ? static_cast<double>(problem.sampling_ratio) : ceilf(bin_width);
    const char* fault = !isfinite(from) || !isfinite(to)                        ? problem.coordinate_text
                        : !isfinite(bin_width) || wanted > problem.most_samples ? problem.samples_text
                                                                                : nullptr;
    if (fault != nullptr && reports) record_message(*problem.fault, fault);
    samples = fault != nullptr || wanted < 0 ? 0 : static_cast<int>(wanted);
  }

  NPURT_SIMT RoiSample sample(const Axis& axis, Long bin, int index) const {
    const double position = start + (static_cast<double>(bin) + (index + 0.5) / samples) * bin_width;
    if (position < -1 || position > static_cast<double>(axis.input)) return {};
    const double inside = fmin(fmax(position, 0.0), static_cast<double>(axis.input - 1));
    const auto low = static_cast<Long>(inside);
    const double fraction = inside - static_cast<double>(low);
    return {{low * axis.x_stride, min(low + 1, axis.input - 1) * axis.x_stride},
            {static_cast<float>(1 - fraction), static_cast<float>(fraction)}};
  }

  float start;
  float bin_width;
  int samples;  // In each bin.
};

__global__ void roi_align_kernel(const __grid_constant__ RoiAlignProblem problem, Long items) {
  begin_kernel();
  const SampledImages& images = problem.images;
  for_each_item(items, [&](Long index) {
    const Point point(images, index);
    const ChannelGroup group(images.channels, point.group);
    const bool reports = point.group == 0 && point.at[1] == 0 && point.at[2] == 0;
    const float* box = reinterpret_cast<const float*>(problem.regions) + 4 * point.item;
    const RoiSpan rows(problem, images.axes[1], box[1], box[3], reports);
    const RoiSpan columns(problem, images.axes[2], box[0], box[2], reports);
    Long item = load_integer(problem.item_element, problem.items, point.item);
    if (item < 0 || item >= images.batch.input) {
      if (reports) record_first(*problem.fault, {problem.item_text, item, images.batch.input});
      item = 0;
    }
    const int samples = rows.samples * columns.samples;
    float totals[kLanes];
    NPURT_UNROLL for (float& total : totals) total = problem.takes_maximum && samples > 0 ? -INFINITY : 0;
    for (int i = 0; i < rows.samples; ++i) {
      const RoiSample row = rows.sample(images.axes[1], point.at[1], i);
      for (int j = 0; j < columns.samples; ++j) {
        const RoiSample column = columns.sample(images.axes[2], point.at[2], j);
        NPURT_UNROLL for (int corner = 0; corner < 4; ++corner) {
          const Lanes terms = group.load(
              problem.x, item * images.batch.x_stride + row.offsets[corner / 2] + column.offsets[corner % 2]);
          const float weight = row.weights[corner / 2] * column.weights[corner % 2];
          NPURT_UNROLL for (int lane = 0; lane < kLanes; ++lane) {
            const float term = weight * as_float(terms.words[lane]);
            totals[lane] = problem.takes_maximum ? fmaxf(totals[lane], term) : totals[lane] + term;
          }
        }
      }
    }
    const float factor = problem.takes_maximum ? 1 : 1.0F / static_cast<float>(max(samples, 1));
    Lanes result;
    NPURT_UNROLL for (int lane = 0; lane < kLanes; ++lane) result.words[lane] =
        as_word(totals[lane] * factor);
    group.store(problem.y, point.y, result);
  });
}

}  // namespace

cudaError_t grid_sample(const GridSampleProblem& problem, cudaStream_t stream) {
  const Long items = point_groups(problem.images);
  return launch(grid_sample_kernel, {flat_blocks(items), kFlatThreads}, stream, problem, items);
}

cudaError_t roi_align(const RoiAlignProblem& problem, cudaStream_t stream) {
  const Long items = point_groups(problem.images);
  return launch(roi_align_kernel, {flat_blocks(items), kFlatThreads}, stream, problem, items);
}

}  // namespace npurt::cuda
