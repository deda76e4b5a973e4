#include "convert/calibration/filter_codes.h"

#include "base/checked.h"
#include "formats/element.h"

namespace npurt {

FilterCodes encode_filters(const Tensor& weights, std::span<const double> input_means, bool full_range,
                           ThreadPool& pool) {
  const int64_t filters = weights.shape[0];
  const int64_t channels = weights.shape[1];
  const int64_t taps = weights.count() / (filters * channels);
  // The matrix has the kernel's order of depths, since the scales depend on which weights are neighbours
  // there.
  const auto for_each_weight = [&](const auto& visit) {
    for (int64_t filter = 0, index = 0; filter < filters; ++filter) {
      for (int64_t channel = 0; channel < channels; ++channel) {
        for (int64_t tap = 0; tap < taps; ++tap)
          visit(filter, channel, index++, ((channel / 4 * taps + tap) * 4 + channel % 4) * filters + filter);
      }
    }
  };
  const Tensor matrix = Tensor::allocate(DType::kF32, {round_up(channels, 4) * taps, filters});
  const auto* reals = weights.as<float>();
  for_each_weight(
      [&](int64_t, int64_t, int64_t index, int64_t place) { matrix.as<float>()[place] = reals[index]; });
  const WeightCodes rounded =
      encode_weights(matrix, {WeightType::kInt8, 0, full_range ? Int8Range::kFull : Int8Range::kQuads}, pool);

  FilterCodes codes{Tensor::allocate(DType::kI8, weights.shape), to_doubles(rounded.scales),
                    std::vector<double>(filters)};
  const int64_t group_filters = filters / (std::ssize(input_means) / channels);
  for_each_weight([&](int64_t filter, int64_t channel, int64_t index, int64_t place) {
    const int8_t level = codes.values.as<int8_t>()[index] = rounded.values.as<int8_t>()[place];
    codes.losses[filter] += (reals[index] - level * codes.scales[filter]) *
                            input_means[filter / group_filters * channels + channel];
  });
  return codes;
}

}  // namespace npurt
