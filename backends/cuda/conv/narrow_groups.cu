// Convolutions whose groups have few channels, such as depthwise ones. cuDNN's fast kernels for them fill the
// gaps between groups with zero weights, through which a NaN crosses.
//
// A block takes a slab of channels, whose weights it keeps in shared memory. A thread takes kLanes of them,
// which are whole groups, at a run of neighbouring pixels.
#include "backends/cuda/conv/windows.h"
#include "backends/cuda/gpu/flat_grid.h"
#include "backends/cuda/gpu/launch.h"
#include "backends/simt/memory_access.h"

namespace npurt::cuda {
namespace {

using namespace simt;

constexpr int kSlab = 64;
constexpr int kSlabThreads = kSlab / kLanes;
constexpr int kRun = 4;
constexpr int kRunsPerBlock = 16;
constexpr int kThreads = kSlabThreads * kRunsPerBlock;
constexpr int kMaxBlocks = 2048;
constexpr int kMaxTerms = 176;  // Of one result's sum.

// For one tap and one input of the group. The padding spreads the stores over the banks.
struct SlabWeights {
  Chunk<4> halves[2][kSlabThreads];
  Chunk<4> padding;
};
static_assert(kMaxTerms * sizeof(SlabWeights) <= 48 << 10);

template <Type kType>
NPURT_SIMT Lanes load_run(const char* at) {
  return load_as<kType>(Spread::kAlignedRun, at, 1, kLanes);
}

template <Type kType>
NPURT_SIMT void load_weights(const WindowProblem& problem, int terms) {
  const Long first = Long{blockIdx.y} * kSlab;
  const auto count = static_cast<int>(min(Long{kSlab}, problem.output_channels - first)) * terms;
  for (int index = threadIdx.x * kLanes; index < count; index += kThreads * kLanes) {
    const Lanes weights = load_run<kType>(problem.weights + (first * terms + index) * bytes_of(kType));
    int channel = index / terms;
    int term = index % terms;
    NPURT_UNROLL for (const Word weight : weights.words) {
      dynamic_shared<SlabWeights>()[term].halves[channel / 4 % 2][channel / kLanes].words[channel % 4] =
          weight;
      term = term + 1 < terms ? term + 1 : 0;
      channel += term == 0 ? 1 : 0;
    }
  }
  __syncthreads();
}

template <Type kType, int kGroup>
class PixelRun {
 public:
  __device__ PixelRun(const WindowProblem& problem, Long channel, Long first_x)
      : problem_(problem), channel_(channel), first_x_(static_cast<int>(first_x)) {}

  // Takes in the taps that lie on one row of the input.
  NPURT_SIMT void add_row(Long row, const SlabWeights* weights) {
    const WindowProblem::Axis& axis = problem_.axes[2];
    const auto width = static_cast<unsigned>(axis.input);
    const auto stride = static_cast<unsigned>(axis.stride);
    auto x = static_cast<unsigned>(first_x_ * axis.stride - axis.pad_begin);
    for (int tap = 0; tap < axis.kernel; ++tap, x += axis.dilation, weights += kGroup) {
      Lanes pixels[kRun] = {};
      NPURT_UNROLL for (int i = 0; i < kRun; ++i) {
        if (x + i * stride < width)
          pixels[i] = load_run<kType>(problem_.input + offset(row * width + (x + i * stride)));
      }
      NPURT_UNROLL for (int member = 0; member < kGroup; ++member) add_term(pixels, member, weights[member]);
    }
  }

  NPURT_SIMT void store(Long row, const char* bias, bool has_relu) const {
    const Lanes addends = bias != nullptr ? load_run<kType>(bias + offset(0)) : Lanes{};
    const Long width = problem_.axes[2].output;
    NPURT_UNROLL for (int i = 0; i < kRun; ++i) {
      Lanes result;
      NPURT_UNROLL for (int lane = 0; lane < kLanes; ++lane) {
        const float sum = sums_[i][lane] + as_float(addends.words[lane]);
        result.words[lane] = as_word(has_relu ? maximum(sum, 0) : sum);
      }
      if (first_x_ + i < width)
        store_as<kType>(Spread::kAlignedRun, problem_.output + offset(row * width + first_x_ + i), 1, kLanes,
                        result);
    }
  }

 private:
  NPURT_SIMT Long offset(Long pixel) const {
    return (pixel * problem_.input_channels + channel_) * bytes_of(kType);
  }

  NPURT_SIMT void add_term(const Lanes (&pixels)[kRun], int member, const SlabWeights& weights) {
    NPURT_UNROLL for (int half = 0; half < 2; ++half) {
      const Chunk<4> factors = weights.halves[half][threadIdx.x % kSlabThreads];
      NPURT_UNROLL for (int i = 0; i < 4 * kRun; ++i) {
        const int lane = 4 * half + i % 4;
        float& sum = sums_[i / 4][lane];
        sum = fmaf(as_float(pixels[i / 4].words[lane / kGroup * kGroup + member]),
                   as_float(factors.words[i % 4]), sum);
      }
    }
  }

  const WindowProblem& problem_;
  Long channel_;
  int first_x_;
  float sums_[kRun][kLanes] = {};
};

template <Type kType, int kGroup>
__global__ void __launch_bounds__(kThreads)
    narrow_groups_kernel(const __grid_constant__ WindowProblem problem, int terms, Long runs,
                         const char* bias, bool has_relu) {
  begin_kernel();
  load_weights<kType>(problem, terms);
  const Long channel = Long{blockIdx.y} * kSlab + threadIdx.x % kSlabThreads * kLanes;
  if (channel >= problem.output_channels) return;
  const auto& [depth, height, width] = problem.axes;
  for (Long run = blockIdx.x * kRunsPerBlock + threadIdx.x / kSlabThreads; run < runs;
       run += gridDim.x * kRunsPerBlock) {
    Long row = run;
    PixelRun<kType, kGroup> pixels(problem, channel,
                                   take_digit(row, (width.output + kRun - 1) / kRun) * kRun);
    Long item = row;
    const Long first_y = take_digit(item, height.output) * height.stride - height.pad_begin;
    const Long first_z = take_digit(item, depth.output) * depth.stride - depth.pad_begin;
    for (int i = 0; i < depth.kernel; ++i) {
      const Long z = first_z + i * depth.dilation;
      for (int j = 0; z >= 0 && z < depth.input && j < height.kernel; ++j) {
        const Long y = first_y + j * height.dilation;
        if (y < 0 || y >= height.input) continue;
        pixels.add_row((item * depth.input + z) * height.input + y,
                       dynamic_shared<SlabWeights>() + (i * height.kernel + j) * width.kernel * kGroup);
      }
    }
    pixels.store(row, bias, has_relu);
  }
}

template <Type kType>
auto kernel_for(Long group) {
  if (group <= 2) return group == 1 ? narrow_groups_kernel<kType, 1> : narrow_groups_kernel<kType, 2>;
  return group == 4 ? narrow_groups_kernel<kType, 4> : narrow_groups_kernel<kType, 8>;
}

Long terms_of(const WindowProblem& problem) {
  const auto& [depth, height, width] = problem.axes;
  return depth.kernel * height.kernel * width.kernel * (problem.input_channels / problem.groups);
}

}  // namespace

bool has_narrow_groups(const WindowProblem& problem) {
  const Long channels = problem.input_channels;
  const WindowProblem::Axis& width = problem.axes[2];
  // Positions along a row are 32 bits wide, and the grid's second axis 16.
  constexpr Long kLongest = 1 << 28;
  return problem.groups > 1 && channels == problem.output_channels && channels % kLanes == 0 &&
         kLanes % (channels / problem.groups) == 0 && terms_of(problem) <= kMaxTerms &&
         channels / kSlab < 0xffff && width.stride < kLongest &&
         width.input + width.pad_begin + width.pad_end < kLongest;
}

cudaError_t convolve_narrow_groups(const WindowProblem& problem, const char* bias, bool has_relu,
                                   cudaStream_t stream) {
  const auto& [depth, height, width] = problem.axes;
  const Long runs = problem.batch * depth.output * height.output * ((width.output + kRun - 1) / kRun);
  const dim3 grid(min((runs + kRunsPerBlock - 1) / kRunsPerBlock, Long{kMaxBlocks}),
                  (problem.output_channels + kSlab - 1) / kSlab);
  const auto choose = problem.type == Type::kWord
                          ? kernel_for<Type::kWord>
                          : (problem.type == Type::kF16 ? kernel_for<Type::kF16> : kernel_for<Type::kBF16>);
  const auto kernel = choose(problem.input_channels / problem.groups);
  const auto terms = static_cast<int>(terms_of(problem));
  return launch(kernel, {grid, kThreads, terms * sizeof(SlabWeights)}, stream, problem, terms, runs, bias,
                has_relu);
}

}  // namespace npurt::cuda
