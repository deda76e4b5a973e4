// Floats accumulate in float64, as in the reference, and integers in 64 bits that wrap.
#include <type_traits>

#include "backends/cuda/gpu/block_sum.h"
#include "backends/cuda/gpu/flat_grid.h"
#include "backends/cuda/gpu/launch.h"
#include "backends/cuda/select/cumulative.h"

namespace npurt::cuda {
namespace {

constexpr int kRun = 8;  // Elements that a thread loads at once.

template <typename Total>
class Line {
 public:
  NPURT_SIMT Line(const CumulativeProblem& problem, Long line) : problem_(problem) {
    const Long inner = take_digit(line, problem.inner);
    start_ = (line * problem.length + (problem.is_reversed ? problem.length - 1 : 0)) * problem.inner + inner;
    stride_ = problem.is_reversed ? -problem.inner : problem.inner;
  }

  // Zeros beyond the end.
  NPURT_SIMT void load(Long first, Total (&terms)[kRun]) const {
    NPURT_UNROLL for (int i = 0; i < kRun; ++i) {
      const Long at = start_ + (first + i) * stride_;
      if constexpr (std::is_same_v<Total, double>) {
        terms[i] = first + i < problem_.length ? reinterpret_cast<const float*>(problem_.x)[at] : 0;
      } else {
        terms[i] = first + i < problem_.length ? load_bits(problem_.element.bytes, problem_.x, at) : 0;
      }
    }
  }

  // Stores the results from `first` on, and returns the new total.
  NPURT_SIMT Total continue_from(Total total, Long first, const Total (&terms)[kRun]) const {
    NPURT_UNROLL for (int i = 0; i < kRun; ++i) {
      if (first + i >= problem_.length) break;
      const Total before = total;
      total = problem_.multiplies ? total * terms[i] : total + terms[i];
      const Total result = problem_.is_exclusive ? before : total;
      const Long at = start_ + (first + i) * stride_;
      if constexpr (std::is_same_v<Total, double>) {
        reinterpret_cast<float*>(problem_.y)[at] = static_cast<float>(result);
      } else {
        store_bits(problem_.element.bytes, problem_.y, at, result);
      }
    }
    return total;
  }

 private:
  const CumulativeProblem& problem_;
  Long start_;
  Long stride_;
};

template <typename Total>
__global__ void thread_per_line_kernel(const __grid_constant__ CumulativeProblem problem) {
  begin_kernel();
  for_each_item(problem.lines, [&](Long item) {
    const Line<Total> line(problem, item);
    Total total = problem.multiplies ? 1 : 0;
    for (Long first = 0; first < problem.length; first += kRun) {
      Total terms[kRun];
      line.load(first, terms);
      total = line.continue_from(total, first, terms);
    }
  });
}

template <typename Total>
__global__ void __launch_bounds__(1024)
    block_per_line_kernel(const __grid_constant__ CumulativeProblem problem) {
  begin_kernel();
  const Line<Total> line(problem, blockIdx.x);
  Total total = 0;
  for (Long start = 0; start < problem.length; start += blockDim.x * kRun) {
    const Long first = start + threadIdx.x * kRun;
    Total terms[kRun];
    line.load(first, terms);
    Total own = 0;
    NPURT_UNROLL for (const Total term : terms) own += term;
    const BlockSums<Total> sums = block_sums(own);
    line.continue_from(total + sums.before, first, terms);
    total += sums.total;
  }
}

template <typename Total>
cudaError_t accumulate_in(const CumulativeProblem& problem, cudaStream_t stream) {
  constexpr Long kManyLines = 4096;
  // In another order, a product could overflow where the reference's does not.
  if (problem.multiplies || problem.length <= 4 * kRun ||
      problem.lines >= (problem.inner > 1 ? kManyLines : 1 << 30))
    return launch(thread_per_line_kernel<Total>, {flat_blocks(problem.lines), kFlatThreads}, stream, problem);
  const Long warps = (problem.length + kWarp * kRun - 1) / (kWarp * kRun);
  return launch(block_per_line_kernel<Total>,
                {static_cast<unsigned>(problem.lines), (warps < kWarp ? warps : kWarp) * kWarp}, stream,
                problem);
}

}  // namespace

cudaError_t accumulate(const CumulativeProblem& problem, cudaStream_t stream) {
  return problem.element.is_float ? accumulate_in<double>(problem, stream)
                                  : accumulate_in<Bits>(problem, stream);
}

}  // namespace npurt::cuda
