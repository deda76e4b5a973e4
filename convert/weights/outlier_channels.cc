#include "convert/weights/outlier_channels.h"

#include <algorithm>
#include <numeric>

#include "formats/element.h"

namespace npurt {

OutlierSplit split_outliers(const Tensor& weights, std::span<const float> powers) {
  const int64_t depth = weights.shape[0];
  const int64_t columns = weights.shape[1];
  // How much power each channel adds to the outputs.
  std::vector<double> shares(depth);
  for (int64_t k = 0; k < depth; ++k) {
    for (const double w : std::span(weights.as<float>() + k * columns, columns)) shares[k] += w * w;
    shares[k] *= powers[k];
  }
  std::vector<int64_t> channels(depth);
  std::iota(channels.begin(), channels.end(), 0);
  std::ranges::stable_sort(channels, std::greater(), [&](int64_t k) { return shares[k]; });
  channels.resize(kOutlierChannels);
  std::ranges::sort(channels);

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
