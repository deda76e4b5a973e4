// Pools, and a plain convolution.
#include "backends/cuda/conv/windows.h"
#include "backends/cuda/gpu/flat_grid.h"
#include "backends/cuda/gpu/launch.h"
#include "backends/simt/memory_access.h"

namespace npurt::cuda {
namespace {

using namespace simt;
using Axis = WindowProblem::Axis;

// A pixel of the result.
struct Position {
  __device__ Position(const WindowProblem& problem, Long pixel) {
    NPURT_UNROLL for (int axis = kWindowAxes - 1; axis >= 0; --axis) at[axis] =
        take_digit(pixel, problem.axes[axis].output);
    item = pixel;
  }
  Long at[kWindowAxes];
  Long item;
};

// Where a tap lies in the input; -1 where it is outside.
NPURT_SIMT Long source_of(const Axis& axis, Long position, Long tap, bool transposed) {
  Long source = position * axis.stride + tap * axis.dilation - axis.pad_begin;
  if (transposed) {
    source = position + axis.pad_begin - tap * axis.dilation;
    if (source < 0 || take_digit(source, axis.stride) != 0) return -1;
  }
  return source >= 0 && source < axis.input ? source : -1;
}

// Calls visit(pixel of the input, number of the tap).
template <typename Visit>
NPURT_SIMT void for_each_tap(const WindowProblem& problem, const Position& position, bool transposed,
                             const Visit& visit) {
  const Axis* axes = problem.axes;
  for (int i = 0; i < axes[0].kernel; ++i) {
    const Long z = source_of(axes[0], position.at[0], i, transposed);
    for (int j = 0; z >= 0 && j < axes[1].kernel; ++j) {
      const Long y = source_of(axes[1], position.at[1], j, transposed);
      const Long row = ((position.item * axes[0].input + z) * axes[1].input + y) * axes[2].input;
      for (int k = 0; y >= 0 && k < axes[2].kernel; ++k) {
        const Long x = source_of(axes[2], position.at[2], k, transposed);
        if (x >= 0) visit(row + x, (i * axes[1].kernel + j) * axes[2].kernel + k);
      }
    }
  }
}

// What overhangs the padding never counts.
NPURT_SIMT Long taps_with_padding(const WindowProblem& problem, const Position& position) {
  Long taps = 1;
  NPURT_UNROLL for (int i = 0; i < kWindowAxes; ++i) {
    const Axis& axis = problem.axes[i];
    const Long room = axis.input + axis.pad_begin + axis.pad_end - position.at[i] * axis.stride;
    taps *= min(axis.kernel, (room + axis.dilation - 1) / axis.dilation);
  }
  return taps;
}

// A thread takes kLanes channels of one pixel.
__global__ void pool_kernel(const __grid_constant__ WindowProblem problem, Pooling pooling, Spread spread,
                            Long items) {
  begin_kernel();
  const Long channels = problem.input_channels;
  const int bytes = bytes_of(problem.type);
  for_each_item(items, [&](Long pixel) {
    const Long channel = take_digit(pixel, (channels + kLanes - 1) / kLanes) * kLanes;
    const auto count = static_cast<int>(min(Long{kLanes}, channels - channel));
    const Position position(problem, pixel);
    float totals[kLanes];
    NPURT_UNROLL for (float& total : totals) total = pooling == Pooling::kMax ? -INFINITY : 0;
    Long taps = 0;
    for_each_tap(problem, position, false, [&](Long source, Long /*tap*/) {
      const Lanes lanes =
          load_lanes(problem.type, spread, problem.input + (source * channels + channel) * bytes, 1, count);
      NPURT_UNROLL for (int lane = 0; lane < kLanes; ++lane) {
        const Word word = lanes.words[lane];
        const float value =
            is_byte(problem.type) ? static_cast<float>(static_cast<int>(word)) : as_float(word);
        totals[lane] = pooling == Pooling::kMax ? maximum(totals[lane], value) : totals[lane] + value;
      }
      ++taps;
    });
    if (pooling != Pooling::kMax) {
      if (pooling == Pooling::kAverageWithPadding) taps = taps_with_padding(problem, position);
      NPURT_UNROLL for (float& total : totals) total /= static_cast<float>(max(taps, Long{1}));
    }
    Lanes result;
    NPURT_UNROLL for (int lane = 0; lane < kLanes; ++lane) result.words[lane] =
        is_byte(problem.type) ? saturate_to(problem.type, totals[lane]) : as_word(totals[lane]);
    store_lanes(problem.type, spread, problem.output + (pixel * channels + channel) * bytes, 1, count,
                result);
  });
}

// Weights are [outputs, taps, inputs of the group], or [inputs, taps, outputs of the group] where transposed.
__global__ void convolution_kernel(const __grid_constant__ WindowProblem problem, bool transposed,
                                   Long items) {
  begin_kernel();
  const Long inputs = problem.input_channels / problem.groups;
  const Long outputs = problem.output_channels / problem.groups;
  const Long taps = problem.axes[0].kernel * problem.axes[1].kernel * problem.axes[2].kernel;
  const int bytes = bytes_of(problem.type);
  const auto load = [&](const char* data, Long index) {
    return as_float(load_element(problem.type, data + index * bytes));
  };
  for_each_item(items, [&](Long item) {
    Long pixel = item;
    const Long channel = take_digit(pixel, problem.output_channels);
    const Long first = channel / outputs * inputs;
    const Long weight_stride = transposed ? taps * outputs : 1;
    float sum = 0;
    for_each_tap(problem, Position(problem, pixel), transposed, [&](Long source, Long tap) {
      const Long weight =
          transposed ? (first * taps + tap) * outputs + channel % outputs : (channel * taps + tap) * inputs;
      for (Long i = 0; i < inputs; ++i) {
        sum = fmaf(load(problem.input, source * problem.input_channels + first + i),
                   load(problem.weights, weight + i * weight_stride), sum);
      }
    });
    store_element(problem.type, problem.output + item * bytes, as_word(sum));
  });
}

Long result_pixels(const WindowProblem& problem) {
  return problem.batch * problem.axes[0].output * problem.axes[1].output * problem.axes[2].output;
}

}  // namespace

cudaError_t pool(const WindowProblem& problem, Pooling pooling, cudaStream_t stream) {
  const Long items = result_pixels(problem) * ((problem.input_channels + kLanes - 1) / kLanes);
  const bool is_aligned =
      problem.input_channels % kLanes == 0 &&
      (reinterpret_cast<size_t>(problem.input) | reinterpret_cast<size_t>(problem.output)) % 16 == 0;
  return launch(pool_kernel, {flat_blocks(items), kFlatThreads}, stream, problem, pooling,
                is_aligned ? Spread::kAlignedRun : Spread::kStrided, items);
}

cudaError_t convolve_directly(const WindowProblem& problem, bool transposed, cudaStream_t stream) {
  const Long items = result_pixels(problem) * problem.output_channels;
  return launch(convolution_kernel, {flat_blocks(items), kFlatThreads}, stream, problem, transposed, items);
}

}  // namespace npurt::cuda
