#include "graph/ops/doubles.h"

#include <Eigen/Core>
#include <cmath>
#include <limits>

#include "formats/element.h"

namespace npurt {

void store_doubles(const Tensor& tensor, std::span<const double> values) {
  for (int64_t i = 0; i < std::ssize(values); ++i) store_double(tensor.dtype, tensor.data, i, values[i]);
}

void add_product(double* result, const double* left, const double* right, int64_t rows, int64_t depth,
                 int64_t columns, Transposed transposed) {
  using Matrix = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  using View = Eigen::Map<const Matrix>;
  Eigen::Map<Matrix> sums(result, rows, columns);
  if (transposed == Transposed::kLeft) {
    sums.noalias() += View(left, depth, rows).transpose() * View(right, depth, columns);
  } else if (transposed == Transposed::kRight) {
    sums.noalias() += View(left, rows, depth) * View(right, columns, depth).transpose();
  } else {
    sums.noalias() += View(left, rows, depth) * View(right, depth, columns);
  }
}

void softmax(double* values, int64_t count, int64_t stride) {
  double largest = -std::numeric_limits<double>::infinity();
  for (int64_t i = 0; i < count; ++i) largest = std::max(largest, values[i * stride]);
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) {
    values[i * stride] = std::exp(values[i * stride] - largest);
    sum += values[i * stride];
  }
  for (int64_t i = 0; i < count; ++i) values[i * stride] /= sum;
}

}  // namespace npurt
