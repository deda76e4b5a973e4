// Takes a product's strongest input channels out of its weights [K, N], to be multiplied in float, as in
// LLM.int8().
//
// Balancing cannot help where a strong channel also meets large weights. A transformer has such channels in
// the layers that make its massive activations, and their rounding noise reaches every other output.
#pragma once

#include <span>
#include <vector>

#include "convert/weights/activation_statistics.h"
#include "formats/tensor.h"

namespace npurt {

inline constexpr int64_t kOutlierChannels = 8;

struct OutlierSplit {
  Tensor channels;            // int64 [kOutlierChannels], rising.
  Tensor rows;                // Their weights.
  Tensor rest;                // [K, N], with zeros in those rows.
  std::vector<float> powers;  // With the median in those channels.
};

// `powers` is what observe_activations() found, and not empty. K is over kOutlierChannels.
OutlierSplit split_outliers(const Tensor& weights, std::span<const float> powers);

// Whether in some token those channels add far more to the outputs than all others usually do. The same
// conditions hold.
bool has_massive_channels(const Tensor& weights, const ActivationStatistics& input);

}  // namespace npurt
