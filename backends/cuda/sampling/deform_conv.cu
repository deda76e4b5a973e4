// A tiled product of the weights with samples that are interpolated straight into shared memory.
#include "backends/cuda/gpu/flat_grid.h"
#include "backends/cuda/gpu/launch.h"
#include "backends/cuda/sampling/deform_conv.h"

namespace npurt::cuda {
namespace {

using namespace simt;

constexpr int kThreads = 256;
constexpr int kPixels = kWarp;
constexpr int kDepths = kWarp;
constexpr int kFilters = 128;
constexpr int kOwn = 4;  // A thread sums so many pixels of so many filters.

NPURT_SIMT float number_at(const char* data, Long index) {
  return reinterpret_cast<const float*>(data)[index];
}

// A point's two neighbours along one axis.
struct Neighbours {
  NPURT_SIMT Neighbours(const DeformConvProblem::Axis& axis, Long position, int tap, float offset) {
    const float whole = floorf(fminf(fmaxf(offset, -0x1p61F), 0x1p61F));
    low = position * axis.stride + tap * axis.dilation - axis.pad_begin + static_cast<Long>(whole);
    fraction = offset - whole;
  }
  NPURT_SIMT float weight(int side) const { return side == 0 ? 1 - fraction : fraction; }

  Long low;
  float fraction;
};

// The image is zero outside.
NPURT_SIMT float sample(const DeformConvProblem& problem, Long item, int channel, int tap, Long y, Long x) {
  const SampledImages& images = problem.images;
  const SampledImages::Axis& height = images.axes[1];
  const SampledImages::Axis& width = images.axes[2];
  const int columns = problem.window[1].kernel;
  const int sharing = problem.groups * problem.group_inputs / problem.offset_groups;
  const Long pixels = height.output * width.output;
  const Long pixel = y * width.output + x;
  const Long field =
      (item * problem.offset_groups + channel / sharing) * problem.window[0].kernel * columns + tap;
  const Neighbours row(problem.window[0], y, tap / columns,
                       number_at(problem.offsets, 2 * field * pixels + pixel));
  const Neighbours column(problem.window[1], x, tap % columns,
                          number_at(problem.offsets, (2 * field + 1) * pixels + pixel));
  if (row.fraction != row.fraction) return NAN;
  const Type type = images.channels.x.type;
  const Long plane = item * images.batch.x_stride + channel * images.channels.x.stride;
  float sum = 0;
  NPURT_UNROLL for (int i = 0; i < 2; ++i) {
    if (row.low + i < 0 || row.low + i >= height.input) continue;
    if (column.fraction != column.fraction) return NAN;
    NPURT_UNROLL for (int j = 0; j < 2; ++j) {
      if (column.low + j < 0 || column.low + j >= width.input) continue;
      const Long at = plane + (row.low + i) * height.x_stride + (column.low + j) * width.x_stride;
      sum = fmaf(row.weight(i) * column.weight(j),
                 as_float(load_element(type, problem.x + at * bytes_of(type))), sum);
    }
  }
  return problem.mask != nullptr ? sum * number_at(problem.mask, field * pixels + pixel) : sum;
}

__global__ void __launch_bounds__(kThreads)
    deform_conv_kernel(const __grid_constant__ DeformConvProblem problem, Long pixel_tiles,
                       Long filter_tiles) {
  __shared__ __align__(16) float samples[kDepths][kPixels];
  __shared__ float weights[kFilters][kDepths + 1];
  begin_kernel();
  const SampledImages& images = problem.images;
  const Long width = images.axes[2].output;
  const Long pixels = images.axes[1].output * width;
  const int taps = problem.window[0].kernel * problem.window[1].kernel;
  const int depths = problem.group_inputs * taps;
  Long item = blockIdx.x;
  const Long first_pixel = take_digit(item, pixel_tiles) * kPixels;
  const Long first_filter = take_digit(item, filter_tiles) * kFilters;
  const auto group = static_cast<int>(take_digit(item, problem.groups));
  const Long filters_before = Long{group} * problem.group_filters + first_filter;
  const Long filters = problem.group_filters - first_filter;

  const int lane = threadIdx.x % kWarp;
  const int own_pixel = threadIdx.x % (kPixels / kOwn) * kOwn;
  const int own_filter = threadIdx.x / (kPixels / kOwn) * kOwn;
  Long sampled_y = min(first_pixel + lane, pixels - 1);
  const Long sampled_x = take_digit(sampled_y, width);
  float sums[kOwn][kOwn] = {};
  for (int first = 0; first < depths; first += kDepths) {
    for (int row = threadIdx.x / kWarp; row < kDepths; row += kThreads / kWarp) {
      const int depth = first + row;
      samples[row][lane] = depth < depths ? sample(problem, item, group * problem.group_inputs + depth / taps,
                                                   depth % taps, sampled_y, sampled_x)
                                          : 0;
    }
#pragma unroll 8
    for (int filter = threadIdx.x / kWarp; filter < kFilters; filter += kThreads / kWarp) {
      weights[filter][lane] =
          filter < filters && first + lane < depths
              ? number_at(problem.weights, (filters_before + filter) * depths + first + lane)
              : 0;
    }
    __syncthreads();
#pragma unroll 8
    for (int depth = 0; depth < kDepths; ++depth) {
      NPURT_UNROLL for (int i = 0; i < kOwn; ++i) {
        NPURT_UNROLL for (int j = 0; j < kOwn; ++j) sums[i][j] =
            fmaf(weights[own_filter + i][depth], samples[depth][own_pixel + j], sums[i][j]);
      }
    }
    __syncthreads();
  }

  const ChannelAccess& target = images.channels.y;
  NPURT_UNROLL for (int j = 0; j < kOwn; ++j) {
    Long y = first_pixel + own_pixel + j;
    if (y >= pixels) break;
    const Long x = take_digit(y, width);
    const Long start =
        item * images.batch.y_stride + y * images.axes[1].y_stride + x * images.axes[2].y_stride;
    NPURT_UNROLL for (int i = 0; i < kOwn; ++i) {
      if (own_filter + i >= filters) break;
      const Long filter = filters_before + own_filter + i;
      const float bias = problem.bias != nullptr ? number_at(problem.bias, filter) : 0;
      store_element(target.type, problem.y + (start + filter * target.stride) * bytes_of(target.type),
                    as_word(sums[i][j] + bias));
    }
  }
}

}  // namespace

cudaError_t convolve_deformed(const DeformConvProblem& problem, cudaStream_t stream) {
  const SampledImages& images = problem.images;
  const Long pixel_tiles = (images.axes[1].output * images.axes[2].output + kPixels - 1) / kPixels;
  const Long filter_tiles = (problem.group_filters + kFilters - 1) / kFilters;
  const auto blocks =
      static_cast<unsigned>(images.batch.output * problem.groups * filter_tiles * pixel_tiles);
  return launch(deform_conv_kernel, {blocks, kThreads}, stream, problem, pixel_tiles, filter_tiles);
}

}  // namespace npurt::cuda
