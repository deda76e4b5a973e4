#include "convert/weights/outlier_channels.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "formats/element.h"

namespace npurt {

namespace {

// Rounding noise follows a token's largest terms, so such a token gets about four times the usual error.
constexpr double kMassiveRatio = 20;

std::vector<double> row_squares(const Tensor& weights) {
  const int64_t columns = weights.shape[1];
  std::vector<double> squares(weights.shape[0]);
  for (int64_t k = 0; k < weights.shape[0]; ++k) {
    for (const double w : std::span(weights.as<float>() + k * columns, columns)) squares[k] += w * w;
  }
  return squares;
}

// Those that add the most power to the outputs, rising.
std::vector<int64_t> strongest_channels(std::span<const double> squares, std::span<const float> powers) {
  std::vector<int64_t> channels(squares.size());
  std::iota(channels.begin(), channels.end(), 0);
  std::ranges::stable_sort(channels, std::greater(), [&](int64_t k) { return squares[k] * powers[k]; });
  channels.resize(kOutlierChannels);
  std::ranges::sort(channels);
  return channels;
}

}  // namespace

bool has_massive_channels(const Tensor& weights, const ActivationStatistics& input) {
  const std::vector<double> squares = row_squares(weights);
  const std::vector<int64_t> channels = strongest_channels(squares, input.powers);
  double massive = 0;
  double others = 0;
  for (int64_t k = 0; k < std::ssize(squares); ++k) {
    if (std::ranges::binary_search(channels, k)) {
      massive += squares[k] * input.peaks[k];
    } else {
      others += squares[k] * input.powers[k];
    }
  }
  return massive > kMassiveRatio * others;
}

OutlierSplit split_outliers(const Tensor& weights, std::span<const float> powers) {
  const int64_t columns = weights.shape[1];
  const std::vector<int64_t> channels = strongest_channels(row_squares(weights), powers);
  OutlierSplit split{.channels = from_ints(DType::kI64, {kOutlierChannels}, channels),
                     .rows = Tensor::allocate(DType::kF32, {kOutlierChannels, columns}),
                     .rest = Tensor::copy_of(DType::kF32, weights.shape, weights.bytes()),
                     .powers = {powers.begin(), powers.end()}};
  for (int64_t i = 0; i < kOutlierChannels; ++i) {
    const std::span row(split.rest.as<float>() + channels[i] * columns, columns);
    std::ranges::copy(row, split.rows.as<float>() + i * columns);
    std::ranges::fill(row, 0.0F);
    split.powers[channels[i]] = 1;
  }
  return split;
}

}  // namespace npurt
