// Det: the determinant of each square matrix in the last two axes.
#include <algorithm>
#include <cmath>

#include "base/stop_signal.h"
#include "formats/element.h"
#include "graph/ops/doubles.h"
#include "graph/ops/operand_checks.h"

namespace npurt {
namespace {

void det_rule(RuleContext& context) {
  require_floats(context, {0});
  const Dims& x = context.dims(0);
  context.require(x.size() >= 2 && context.env().expect_equal(x.back(), x[x.size() - 2]),
                  "the last two axes must form a square");
  context.set_dims(0, {x.begin(), x.end() - 2});
}

// Gaussian elimination with row pivoting, in place.
double determinant(double* matrix, int64_t size) {
  double result = 1;
  for (int64_t k = 0; k < size; ++k) {
    poll_stop();
    double* pivot = matrix + k * size;
    double* best = pivot;
    for (int64_t i = k + 1; i < size; ++i) {
      if (!(std::abs(matrix[i * size + k]) <= std::abs(best[k]))) best = matrix + i * size;
    }
    if (best != pivot) {
      std::swap_ranges(pivot, pivot + size, best);
      result = -result;
    }
    result *= pivot[k];
    for (int64_t i = k + 1; i < size && pivot[k] != 0; ++i) {
      const double factor = matrix[i * size + k] / pivot[k];
      for (int64_t j = k + 1; j < size; ++j) matrix[i * size + j] -= factor * pivot[j];
    }
  }
  return result;
}

void det_reference(const ReferenceArgs& args) {
  const int64_t size = args.inputs[0].shape.back();
  std::vector<double> x = to_doubles(args.inputs[0]);
  std::vector<double> y(args.outputs[0].count());
  for (int64_t i = 0; i < std::ssize(y); ++i) y[i] = determinant(x.data() + i * size * size, size);
  store_doubles(args.outputs[0], y);
}

}  // namespace

std::vector<OpDef> determinant_ops() {
  return {
      {.name = "Det", .rule = det_rule, .reference = det_reference},
  };
}

}  // namespace npurt
