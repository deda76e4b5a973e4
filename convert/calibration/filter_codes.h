// Rounds a convolution's float32 filters to int8, with a scale for each.
#pragma once

#include <span>

#include "convert/weights/weight_codes.h"

namespace npurt {

struct FilterCodes {
  Tensor values;               // As the weights.
  std::vector<double> scales;  // For each filter.
  // What the rounding takes from each output channel's mean, which belongs in its bias.
  std::vector<double> losses;
};

// The weights are finite and not empty, and `input_means` has an entry for each channel of all the groups.
FilterCodes encode_filters(const Tensor& weights, std::span<const double> input_means, bool full_range,
                           ThreadPool& pool);

}  // namespace npurt
