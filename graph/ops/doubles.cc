#include "graph/ops/doubles.h"

#include <Eigen/Core>
#include <cmath>
#include <limits>

#include "base/stop_signal.h"
#include "formats/element.h"

namespace npurt {

void store_doubles(const Tensor& tensor, std::span<const double> values) {
  for (int64_t i = 0; i < std::ssize(values); ++i) store_double(tensor.dtype, tensor.data, i, values[i]);
}

void add_product(double* result, const double* left, const double* right, int64_t rows, int64_t depth,
                 int64_t columns, Transposed transposed) {
  using Matrix = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  using View = Eigen::Map<const Matrix>;
  // In bands of rows, between which a run can be stopped.
  constexpr int64_t kBandProducts = int64_t{1} << 27;
  const int64_t band_rows = std::max<int64_t>(64, kBandProducts / std::max<int64_t>(depth * columns, 1));
  for (int64_t first = 0; first < rows; first += band_rows) {
    poll_stop();
    const int64_t band = std::min(band_rows, rows - first);
    Eigen::Map<Matrix> sums(result + first * columns, band, columns);
    if (transposed == Transposed::kLeft) {
      sums.noalias() +=
          View(left, depth, rows).middleCols(first, band).transpose() * View(right, depth, columns);
    } else if (transposed == Transposed::kRight) {
      sums.noalias() += View(left + first * depth, band, depth) * View(right, columns, depth).transpose();
    } else {
      sums.noalias() += View(left + first * depth, band, depth) * View(right, depth, columns);
    }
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
