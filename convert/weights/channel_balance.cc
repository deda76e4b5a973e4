#include "convert/weights/channel_balance.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "formats/element.h"
#include "formats/quantized/hadamard.h"

namespace npurt {
namespace {

// Trained rows whose inputs share their units seldom differ from the median by more than this factor.
constexpr double kOrdinarySpread = 4;
// A row within this factor costs its group too little to be worth a pass over the input.
constexpr double kHarmlessSpread = 8;
// Keeps the factors normal numbers.
constexpr double kWidestSpread = 1e30;
constexpr double kMostGain = 128;

// Of those that are not zero; 1 if all are.
double median_of(std::vector<double> sizes) {
  std::erase(sizes, 0.0);
  if (sizes.empty()) return 1;
  const auto middle = sizes.begin() + std::ssize(sizes) / 2;
  std::ranges::nth_element(sizes, middle);
  return *middle;
}

// Each row's mean magnitude as a multiple of the median, or 0. Large columns count as much as the median one,
// since they have scales of their own. A row is small only if its largest weight is too.
std::vector<double> row_sizes(const Tensor& weights) {
  const int64_t depth = weights.shape[0];
  const int64_t columns = weights.shape[1];
  std::vector<double> shares(columns);
  for (int64_t k = 0; k < depth; ++k) {
    const float* row = weights.as<float>() + k * columns;
    for (int64_t n = 0; n < columns; ++n) shares[n] += std::abs(row[n]);
  }
  const double median_column = median_of(shares);
  for (double& share : shares) share = 1 / std::max(share, median_column);

  std::vector<double> sizes(depth);
  std::vector<double> peaks(depth);
  for (int64_t k = 0; k < depth; ++k) {
    const float* row = weights.as<float>() + k * columns;
    double sum = 0;
    double peak = 0;
    for (int64_t n = 0; n < columns; ++n) {
      const double magnitude = std::abs(row[n]) * shares[n];
      sum += magnitude;
      peak = std::max(peak, magnitude);
    }
    sizes[k] = sum;
    peaks[k] = peak;
  }
  const double median_size = median_of(sizes);
  const double median_peak = median_of(peaks);
  for (int64_t k = 0; k < depth; ++k) {
    if (sizes[k] == 0) continue;
    const double least = std::clamp(peaks[k] / median_peak / 2, 1 / kWidestSpread, 1.0);
    sizes[k] = std::clamp(sizes[k] / median_size, least, kWidestSpread);
  }
  return sizes;
}

// A row whose divisor is 0 holds only zeros.
Tensor divided_rows(const Tensor& weights, std::span<const double> divisors) {
  const Tensor divided = Tensor::allocate(DType::kF32, weights.shape);
  const int64_t columns = weights.shape[1];
  for (int64_t k = 0; k < weights.shape[0]; ++k) {
    const auto factor = static_cast<float>(divisors[k] == 0 ? 0 : 1 / divisors[k]);
    const std::span row(weights.as<float>() + k * columns, columns);
    std::ranges::transform(row, divided.as<float>() + k * columns, [&](float w) { return w * factor; });
  }
  return divided;
}

// By how much each channel's RMS stands out. One that holds much of the whole input's power gets more, as
// such channels are larger still in a few tokens. Generated inputs may mislead, so the gains average 2.25 at
// most: where all are wrong, the rounding noise grows by no more than half.
std::vector<double> bounded_gains(std::span<const float> powers, int64_t depth) {
  std::vector<double> gains(depth, 1);
  if (powers.empty()) return gains;
  const auto mean = [&](const auto& all) {
    return std::accumulate(all.begin(), all.end(), 0.0) / static_cast<double>(depth);
  };
  for (int64_t k = 0; k < depth; ++k) gains[k] = std::clamp<double>(std::sqrt(powers[k]), 1, kMostGain);
  const double excess = std::max(mean(gains) - 1, 1.0);
  const double mean_power = mean(powers);
  for (int64_t k = 0; k < depth; ++k)
    gains[k] = std::max(1 + (gains[k] - 1) / excess, std::min(powers[k] / mean_power / 4, kMostGain));
  return gains;
}

}  // namespace

BalancedWeights balance_outlying_rows(const Tensor& weights, std::span<const float> powers) {
  std::vector<double> factors = row_sizes(weights);
  for (double& factor : factors) {
    if (factor > 1 / kHarmlessSpread && factor < kHarmlessSpread) factor = 1;
  }
  // Weights that meet strong inputs are enlarged, so that they get more of their group's few levels.
  // Enlarging more would coarsen the rest of the group.
  std::vector<float> importance;
  for (size_t k = 0; k < powers.size(); ++k) {
    const double power = factors[k] < 1 ? std::max(powers[k] * factors[k] * factors[k], 1.0) : powers[k];
    factors[k] *= std::pow(power, -0.125);
    importance.push_back(static_cast<float>(std::pow(power, 0.75)));
  }
  if (std::ranges::all_of(factors, [](double factor) { return factor == 1; })) return {weights};
  return {divided_rows(weights, factors), from_doubles(DType::kF32, {weights.shape[0]}, factors),
          std::move(importance)};
}

// After the transform, rounding noise is in proportion to the input's norm times the weights'. That is least
// where the factor is the root of the row's size over the channel's. A row beyond the ordinary spread is
// taken to make up for its channel's units, and is evened out whole.
BalancedWeights balance_and_rotate(const Tensor& weights, std::span<const float> powers) {
  const int64_t depth = weights.shape[0];
  const std::vector<double> gains = bounded_gains(powers, depth);
  std::vector<double> factors = row_sizes(weights);
  std::vector<double> divisors(depth);
  // Without random signs, the transform would gather a row's mean in one element.
  std::mt19937 random(static_cast<unsigned>(depth));
  for (int64_t first = 0; first < depth; first += hadamard_block(depth - first)) {
    const int64_t block = hadamard_block(depth - first);
    for (int64_t k = first; k < first + block; ++k) {
      factors[k] /= std::sqrt(std::clamp(factors[k], 1 / kOrdinarySpread, kOrdinarySpread));
      factors[k] *= (random() % 2 == 0 ? 1 : -1) / std::sqrt(gains[k] * static_cast<double>(block));
      divisors[k] = factors[k] * static_cast<double>(block);
    }
  }
  const Tensor matrix = divided_rows(weights, divisors);
  hadamard_transform(matrix.as<float>(), depth, weights.shape[1]);
  return {matrix, from_doubles(DType::kF32, {depth}, factors)};
}

}  // namespace npurt
