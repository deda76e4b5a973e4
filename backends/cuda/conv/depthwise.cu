// Depthwise convolutions with the common windows, which read each input from memory about once.
//
// A block copies the inputs of a tile of pixels, for a slab of channels, to shared memory. A thread takes two
// channels at a run of pixels, and keeps each row of its inputs in registers for all the taps along it.
#include "backends/cuda/conv/windows.h"
#include "backends/cuda/gpu/digits.h"
#include "backends/cuda/gpu/launch.h"
#include "backends/simt/memory_access.h"

namespace npurt::cuda {
namespace {

using namespace simt;

constexpr int kSlabChannels = 32;
constexpr int kPairs = kSlabChannels / 2;
constexpr int kRunPixels = 8;
constexpr int kMostRuns = 16;  // In a tile.
constexpr int kMostRows = 8;
constexpr int kCopyBytes = 16;

// A tile has `rows` times `runs` runs.
struct Tiling {
  Divisor slabs, across, down;  // A block's digits, the fastest first.
  Divisor rows;
  int runs;
  int input_rows;
  Divisor input_columns;
  int pitch;  // The bytes of an input row in shared memory.
};

template <Type kType>
NPURT_SIMT float2 load_two(const char* at) {
  if constexpr (kType == Type::kWord) return *reinterpret_cast<const float2*>(at);
  const Word bits = *reinterpret_cast<const Word*>(at);
  return make_float2(as_float(widen(kType, bits)), as_float(widen(kType, bits >> 16)));
}

template <Type kType>
NPURT_SIMT void store_two(char* at, float first, float second) {
  if constexpr (kType == Type::kWord) {
    *reinterpret_cast<float2*>(at) = make_float2(first, second);
  } else {
    *reinterpret_cast<Word*>(at) = pack_pair(kType, first, second);
  }
}

// `image` is at the slab's first channel, and the padding becomes zeros.
template <int kBytes>
NPURT_SIMT void copy_inputs(const WindowProblem& problem, const Tiling& tiling, const char* image, int top,
                            int left, int channels, char* tile) {
  constexpr int kCopies = kSlabChannels * kBytes / kCopyBytes;  // Of one pixel.
  const int within = threadIdx.x % kCopies * kCopyBytes;
  if (within >= channels * kBytes) return;
  const auto height = static_cast<Word>(problem.axes[1].input);
  const auto width = static_cast<Word>(problem.axes[2].input);
  const auto pixel_bytes = static_cast<Word>(problem.input_channels * kBytes);
  for (Word pixel = threadIdx.x / kCopies; pixel < tiling.input_rows * tiling.input_columns.value;
       pixel += blockDim.x / kCopies) {
    Word row = pixel;
    const int column = take_digit(row, tiling.input_columns);
    const Word y = top + row;
    const Word x = left + column;
    const bool is_inside = y < height && x < width;
    start_copy(tile + row * tiling.pitch + column * kSlabChannels * kBytes + within,
               image + UnsignedLong{is_inside ? y * width + x : 0} * pixel_bytes + within, is_inside);
  }
}

template <Type kType, int kWidth, int kStride>
__global__ void __launch_bounds__(kPairs* kMostRuns)
    depthwise_kernel(const __grid_constant__ WindowProblem problem, const __grid_constant__ Tiling tiling,
                     const char* bias, bool has_relu) {
  constexpr int kBytes = bytes_of(kType);
  constexpr int kPixelBytes = kSlabChannels * kBytes;
  const auto& [depth, height, width] = problem.axes;
  Word item = blockIdx.x;
  const int first_channel = take_digit(item, tiling.slabs) * kSlabChannels;
  const int left = take_digit(item, tiling.across) * tiling.runs * kRunPixels;
  const int top = take_digit(item, tiling.down) * tiling.rows.value;
  const int channels = min(kSlabChannels, static_cast<int>(problem.input_channels) - first_channel);
  const auto window_rows = static_cast<int>(height.kernel);
  const auto row_stride = static_cast<int>(height.stride);
  const int filter_bytes = window_rows * kWidth * kBytes;
  char* const tile = dynamic_shared<char>();
  char* const filters = tile + tiling.input_rows * tiling.pitch;

  begin_kernel();
  copy_inputs<kBytes>(
      problem, tiling,
      problem.input + (item * height.input * width.input * problem.input_channels + first_channel) * kBytes,
      top * row_stride - static_cast<int>(height.pad_begin),
      left * kStride - static_cast<int>(width.pad_begin), channels, tile);
  for (int at = threadIdx.x * kCopyBytes; at < channels * filter_bytes; at += blockDim.x * kCopyBytes)
    start_copy(filters + at, problem.weights + Long{first_channel} * filter_bytes + at, true);
  const int channel = threadIdx.x % kPairs * 2;
  const float2 addend = bias != nullptr && channel < channels
                            ? load_two<kType>(bias + (first_channel + channel) * kBytes)
                            : make_float2(0, 0);
  await_copies();
  __syncthreads();

  Word run = threadIdx.x / kPairs;
  const int row = take_digit(run, tiling.rows);
  const int x = left + run * kRunPixels;
  if (channel >= channels || run >= tiling.runs || top + row >= height.output || x >= width.output) return;
  const char* inputs =
      tile + row * row_stride * tiling.pitch + run * kRunPixels * kStride * kPixelBytes + channel * kBytes;
  const char* taps = filters + channel * filter_bytes;
  float2 sums[kRunPixels] = {};
#pragma unroll 1
  for (int i = 0; i < window_rows; ++i, inputs += tiling.pitch, taps += kWidth * kBytes) {
    float2 pixels[(kRunPixels - 1) * kStride + kWidth];
    NPURT_UNROLL for (int j = 0; j < (kRunPixels - 1) * kStride + kWidth; ++j) pixels[j] =
        load_two<kType>(inputs + j * kPixelBytes);
    NPURT_UNROLL for (int tap = 0; tap < kWidth; ++tap) {
      const float first = as_float(load_element(kType, taps + tap * kBytes));
      const float second = as_float(load_element(kType, taps + filter_bytes + tap * kBytes));
      NPURT_UNROLL for (int j = 0; j < kRunPixels; ++j) {
        sums[j].x = fmaf(pixels[j * kStride + tap].x, first, sums[j].x);
        sums[j].y = fmaf(pixels[j * kStride + tap].y, second, sums[j].y);
      }
    }
  }

  const Long pixel = (item * height.output + top + row) * width.output + x;
  char* result = problem.output + (pixel * problem.output_channels + first_channel + channel) * kBytes;
  const int count = static_cast<int>(width.output) - x;
  const auto finished = [&](float sum) { return has_relu ? maximum(sum, 0) : sum; };
  NPURT_UNROLL for (int j = 0; j < kRunPixels; ++j, result += problem.output_channels * kBytes) {
    if (j < count) store_two<kType>(result, finished(sums[j].x + addend.x), finished(sums[j].y + addend.y));
  }
}

template <Type kType, int kStride>
auto kernel_of_width(Long width) {
  if (width == 3) return depthwise_kernel<kType, 3, kStride>;
  return width == 5 ? depthwise_kernel<kType, 5, kStride> : depthwise_kernel<kType, 7, kStride>;
}

template <Type kType>
auto kernel_along(const WindowProblem::Axis& axis) {
  return axis.stride == 1 ? kernel_of_width<kType, 1>(axis.kernel) : kernel_of_width<kType, 2>(axis.kernel);
}

Long element_bytes(const WindowProblem& problem) { return problem.type == Type::kWord ? 4 : 2; }

Tiling choose_tiling(const WindowProblem& problem) {
  constexpr Long kManyBlocks = 512;
  const auto& [depth, height, width] = problem.axes;
  const Long slabs = parts_of(problem.input_channels, kSlabChannels);
  const Long down = parts_of(height.output, kMostRows);
  const Long rows = parts_of(height.output, down);
  const Long all_runs = parts_of(width.output, kRunPixels);
  // Smaller tiles copy more of their neighbours' inputs, but give a small image more of the GPU.
  const bool is_large = problem.batch * slabs * down * all_runs * rows >= kManyBlocks * kMostRuns;
  const Long most = is_large && height.stride * width.stride == 1 ? kMostRuns : kMostRuns / 2;
  const Long across = parts_of(all_runs, most / rows);
  const Long runs = parts_of(all_runs, across);
  const Long columns = (runs * kRunPixels - 1) * width.stride + width.kernel;
  // The halves of a warp read rows a stride apart, which the pitch puts in different banks.
  const Long pitch =
      parts_of(columns * kSlabChannels * element_bytes(problem), 128) * 128 + 64 / height.stride;
  return {make_divisor(slabs),    make_divisor(across),
          make_divisor(down),     make_divisor(rows),
          static_cast<int>(runs), static_cast<int>((rows - 1) * height.stride + height.kernel),
          make_divisor(columns),  static_cast<int>(pitch)};
}

}  // namespace

bool is_common_depthwise(const WindowProblem& problem) {
  const auto& [depth, height, width] = problem.axes;
  // Pixels of one image and blocks are counted in 32 bits.
  constexpr Long kMost = Long{1} << 28;
  const auto is_common = [](const WindowProblem::Axis& axis) {
    return axis.kernel <= 7 && axis.stride <= 2 && axis.dilation == 1 &&
           axis.input + axis.pad_begin + axis.pad_end < kMost;
  };
  const Long channels = problem.input_channels;
  return problem.groups == channels && problem.output_channels == channels && channels % kLanes == 0 &&
         depth.input * depth.output * depth.kernel == 1 && depth.pad_begin == 0 && is_common(height) &&
         is_common(width) && width.kernel >= 3 && width.kernel % 2 == 1 &&
         height.input * width.input < kMost &&
         problem.batch * height.output * width.output < kMost / channels * kLanes && channels < kMost;
}

cudaError_t convolve_depthwise(const WindowProblem& problem, const char* bias, bool has_relu,
                               cudaStream_t stream) {
  const auto& [depth, height, width] = problem.axes;
  const Tiling tiling = choose_tiling(problem);
  const auto choose =
      problem.type == Type::kWord
          ? kernel_along<Type::kWord>
          : (problem.type == Type::kF16 ? kernel_along<Type::kF16> : kernel_along<Type::kBF16>);
  const Long blocks = problem.batch * tiling.slabs.value * tiling.across.value * tiling.down.value;
  const Long threads = parts_of(kPairs * tiling.rows.value * tiling.runs, kWarp) * kWarp;
  const Long filter_bytes = kSlabChannels * height.kernel * width.kernel * element_bytes(problem);
  return launch(choose(width),
                {static_cast<unsigned>(blocks), threads, tiling.input_rows * tiling.pitch + filter_bytes},
                stream, problem, tiling, bias, has_relu);
}

}  // namespace npurt::cuda
