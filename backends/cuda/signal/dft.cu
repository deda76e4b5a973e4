// A block transforms a line by Stockham's mixed-radix FFT, in float64, which keeps the faint bins of a loud
// frame. A line that is too long for shared memory goes through the scratch memory.
#include "backends/cuda/gpu/flat_grid.h"
#include "backends/cuda/gpu/launch.h"
#include "backends/cuda/signal/dft.h"

namespace npurt::cuda {
namespace {

constexpr int kLongestShared = 2048;
constexpr int kMostBlocksOnScratch = 256;

NPURT_SIMT DftNumber read_number(const DftProblem& problem, Long outer, Long inner, int index) {
  // The second half of a real signal's spectrum mirrors the first.
  const bool is_mirrored = problem.output_parts == 1 && index > 0 && 2 * Long{index} >= problem.length;
  if (is_mirrored) index = problem.length - index;
  if (index >= problem.input_length) return {0, 0};
  const float* parts = reinterpret_cast<const float*>(problem.x) +
                       ((outer * problem.input_length + index) * problem.inner + inner) * problem.input_parts;
  const float imaginary = problem.input_parts == 2 ? parts[1] : 0;
  return {parts[0], is_mirrored ? -imaginary : imaginary};
}

// Joins transforms of the length `done` into ones that are `radix` times as long.
NPURT_SIMT void run_pass(const DftProblem& problem, int done, int radix, const DftNumber* from,
                         DftNumber* to) {
  const int joined = done * radix;
  const int stride = problem.length / radix;
  const auto roots = static_cast<unsigned>(problem.root_count);
  for (int index = threadIdx.x; index < problem.length; index += blockDim.x) {
    const int bin = index % joined;
    const DftNumber* terms = from + index / joined * done + bin % done;
    const unsigned turn = bin * (problem.length / joined);
    DftNumber sum{0, 0};
    unsigned power = 0;
    for (int term = 0; term < radix; ++term) {
      const DftNumber a = terms[term * stride];
      const DftNumber b = problem.roots[power];
      sum.real += a.real * b.real - a.imaginary * b.imaginary;
      sum.imaginary += a.real * b.imaginary + a.imaginary * b.real;
      power += turn;
      if (power >= roots) power -= roots;
    }
    to[index] = sum;
  }
}

__global__ void dft_kernel(const __grid_constant__ DftProblem problem) {
  begin_kernel();
  DftNumber* from = problem.length <= kLongestShared ? dynamic_shared<DftNumber>()
                                                     : reinterpret_cast<DftNumber*>(problem.scratch) +
                                                           Long{blockIdx.x} * 2 * problem.length;
  DftNumber* to = from + problem.length;
  for (Long line = blockIdx.x; line < problem.lines; line += gridDim.x) {
    Long outer = line;
    const Long inner = take_digit(outer, problem.inner);
    for (int i = threadIdx.x; i < problem.length; i += blockDim.x)
      from[i] = read_number(problem, outer, inner, i);
    __syncthreads();
    for (int pass = 0, done = 1; pass < problem.passes; done *= problem.radices[pass++]) {
      run_pass(problem, done, problem.radices[pass], from, to);
      DftNumber* const written = to;
      to = from;
      from = written;
      __syncthreads();
    }
    for (int i = threadIdx.x; i < problem.output_length; i += blockDim.x) {
      float* parts = reinterpret_cast<float*>(problem.y) +
                     ((outer * problem.output_length + i) * problem.inner + inner) * problem.output_parts;
      parts[0] = static_cast<float>(from[i].real * problem.scale);
      if (problem.output_parts == 2) parts[1] = static_cast<float>(from[i].imaginary * problem.scale);
    }
    __syncthreads();
  }
}

unsigned blocks_for(const DftProblem& problem) {
  const Long most = problem.length <= kLongestShared ? 1 << 22 : kMostBlocksOnScratch;
  return static_cast<unsigned>(problem.lines < most ? problem.lines : most);
}

Long line_bytes(const DftProblem& problem) { return 2 * sizeof(DftNumber) * problem.length; }

}  // namespace

Long dft_scratch_bytes(const DftProblem& problem) {
  return problem.length <= kLongestShared ? 0 : blocks_for(problem) * line_bytes(problem);
}

cudaError_t transform(const DftProblem& problem, cudaStream_t stream) {
  const int threads =
      problem.length < kFlatThreads ? (problem.length + kWarp - 1) / kWarp * kWarp : kFlatThreads;
  return launch(dft_kernel,
                {blocks_for(problem), threads, problem.length <= kLongestShared ? line_bytes(problem) : 0},
                stream, problem);
}

}  // namespace npurt::cuda
