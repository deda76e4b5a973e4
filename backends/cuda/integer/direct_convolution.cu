// QuantConv with few filters in a group, such as a depthwise one. Neighbouring threads take neighbouring
// filters, each at a run of kLanes pixels.
#include "backends/cuda/gpu/digits.h"
#include "backends/cuda/gpu/launch.h"
#include "backends/cuda/integer/integer_output.h"

namespace npurt::cuda {
namespace {

using namespace simt;

constexpr int kDirectThreads = 128;

struct Digits {
  Divisor filters, runs, rows, planes;  // Of a thread, the fastest first.
  Divisor group_filters;
  int group_channels;
};

__global__ void __launch_bounds__(kDirectThreads)
    direct_bytes_kernel(const __grid_constant__ IntegerProduct product,
                        const __grid_constant__ Digits digits) {
  begin_kernel();
  const auto& [depth, height, width] = product.window.axes;
  Word item = blockIdx.x * kDirectThreads + threadIdx.x;
  const int filter = take_digit(item, digits.filters);
  const int first = take_digit(item, digits.runs) * kLanes;
  const Long row = item;
  const Long top = take_digit(item, digits.rows) * height.stride - height.pad_begin;
  const Long front = take_digit(item, digits.planes) * depth.stride - depth.pad_begin;
  if (item >= product.window.batch) return;

  // With its top bit flipped, an int8 is a uint8 that is 128 larger.
  const Word flip = product.window.type == Type::kI8 ? 0x80 : 0;
  const Word of_input = input_zero_point(product) + flip;
  const int of_weights = weight_zero_point(product, filter);
  const auto* image = reinterpret_cast<const unsigned char*>(product.window.input) +
                      divide(filter, digits.group_filters) * product.input_group;
  const Long row_terms = width.kernel * digits.group_channels;
  const auto* weights = reinterpret_cast<const signed char*>(product.window.weights) +
                        filter * depth.kernel * height.kernel * row_terms;
  const auto columns = static_cast<Word>(width.input);
  const auto stride = static_cast<Word>(width.stride);
  const auto pixel_bytes = static_cast<Word>(product.input_pixel);
  Word sums[kLanes] = {};
  for (int i = 0; i < depth.kernel; ++i) {
    for (int j = 0; j < height.kernel; ++j, weights += row_terms) {
      const Long z = front + i * depth.dilation;
      const Long y = top + j * height.dilation;
      if (z < 0 || z >= depth.input || y < 0 || y >= height.input) continue;
      const unsigned char* line =
          image + ((item * depth.input + z) * height.input + y) * width.input * pixel_bytes;
#pragma unroll 1
      for (int channel = 0; channel < digits.group_channels; ++channel) {
        Word x = first * stride - static_cast<Word>(width.pad_begin);
#pragma unroll 3
        for (int tap = 0; tap < static_cast<int>(width.kernel);
             ++tap, x += static_cast<Word>(width.dilation)) {
          const Word weight = weights[tap * digits.group_channels + channel] - of_weights;
          NPURT_UNROLL for (int lane = 0; lane < kLanes; ++lane) {
            const Word at = x + lane * stride;
            const Word level =
                at < columns ? line[UnsignedLong{at} * pixel_bytes + channel] ^ flip : of_input;
            sums[lane] += (level - of_input) * weight;
          }
        }
      }
    }
  }
  IntegerOutput(product, filter, min(static_cast<int>(width.output) - first, kLanes), false, false)
      .store((row * width.output + first) * product.output_pixel + filter, sums);
}

}  // namespace

cudaError_t convolve_bytes_directly(const IntegerProduct& product, cudaStream_t stream) {
  const WindowProblem& window = product.window;
  const auto& [depth, height, width] = window.axes;
  const Long runs = parts_of(width.output, kLanes);
  const Digits digits{make_divisor(window.output_channels),
                      make_divisor(runs),
                      make_divisor(height.output),
                      make_divisor(depth.output),
                      make_divisor(window.output_channels / window.groups),
                      static_cast<int>(window.input_channels / window.groups)};
  const Long threads = window.batch * depth.output * height.output * runs * window.output_channels;
  return launch(direct_bytes_kernel,
                {static_cast<unsigned>(parts_of(threads, kDirectThreads)), kDirectThreads}, stream, product,
                digits);
}

}  // namespace npurt::cuda
