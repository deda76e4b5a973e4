#include "graph/ops/tensor/dft.h"

#include <cmath>
#include <numbers>
#include <span>
#include <vector>

#include "backends/cuda/kernel_arguments.h"
#include "backends/cuda/signal/dft.h"
#include "graph/ops/iteration.h"

namespace npurt::cuda {
namespace {

void factorize(DftProblem& problem) {
  int rest = problem.length;
  const auto take = [&](int radix) {
    problem.radices[problem.passes++] = radix;
    rest /= radix;
  };
  if (rest <= kLongestSummedDft) take(rest);
  while (rest % 4 == 0) take(4);
  for (int radix = 2; radix <= rest / radix; ++radix) {
    while (rest % radix == 0) take(radix);
  }
  if (rest > 1) take(rest);
}

// A short transform has the reference's own factors, whose rounding errors vocoders rely on. A long one has
// exact ones at the quarter turns, as the reference's FFT has.
std::vector<DftNumber> list_roots(int64_t length, bool is_inverse) {
  const bool is_summed = length <= kLongestSummedDft;
  const double turn = (is_inverse ? 2 : -2) * std::numbers::pi / static_cast<double>(length);
  std::vector<DftNumber> roots;
  for (int64_t power = 0; power < (is_summed ? length * length : length); ++power) {
    const double angle = turn * static_cast<double>(power);
    DftNumber root{std::cos(angle), std::sin(angle)};
    if (!is_summed && 4 * power % length == 0) root = {std::round(root.real), std::round(root.imaginary)};
    roots.push_back(root);
  }
  return roots;
}

void bind_dft(StepLaunches& step, std::span<const int64_t> symbols) {
  const auto& parameters = step.node().parameters.as<DftParameters>();
  const Operand x = step.input(0);
  const Shape result = step.result_sizes();
  const AroundAxis around(std::span(x.sizes).first(x.sizes.size() - 1), parameters.axis);
  const bool is_inverse = step.node().attributes.integer("inverse") != 0;
  DftProblem problem{.lines = around.outer * around.inner,
                     .inner = around.inner,
                     .input_length = around.size,
                     .output_length = result[parameters.axis],
                     .input_parts = static_cast<int>(x.sizes.back()),
                     .output_parts = static_cast<int>(result.back()),
                     .length = checked_int(step, parameters.length.evaluate(symbols), "elements in a line")};
  factorize(problem);
  if (is_inverse) problem.scale = 1.0 / problem.length;
  const std::vector<DftNumber> roots = list_roots(problem.length, is_inverse);
  problem.roots = static_cast<const DftNumber*>(upload_table(step, std::as_bytes(std::span(roots))));
  problem.root_count = std::ssize(roots);
  add_launch(step, transform, problem,
             {{&DftProblem::x, x.place},
              {&DftProblem::y, output_place(step, 0)},
              {&DftProblem::scratch, step.reserve(dft_scratch_bytes(problem))}});
}

Refusal unless_signal(const Graph& graph, const Node& node) { return unless_float32(graph, node, {0}); }

constexpr OpKernel kKernels[]{
    {.op = "DFT", .refusal = unless_signal, .traits = {.name = "dft"}, .bind_on_symbols = bind_dft}};

}  // namespace

OpKernels dft_kernels() { return kKernels; }

}  // namespace npurt::cuda
