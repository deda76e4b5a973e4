// Where RoiAlign samples a region, for its reference and its kernels.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>

#include "graph/attributes.h"

namespace npurt {

// Two neighbours along one axis.
struct RoiSample {
  std::array<int64_t, 2> sources{};
  std::array<double, 2> weights{};
};

// A region along one axis of an image.
struct RoiAxis {
  // Empty beyond the image, where the op takes a RoiSample{}.
  std::optional<RoiSample> sample(int64_t bin, int64_t index) const {
    const double within = (static_cast<double>(index) + 0.5) / static_cast<double>(samples);
    const double position = start + (static_cast<double>(bin) + within) * bin_width;
    if (position < -1 || position > static_cast<double>(size)) return std::nullopt;
    const double inside = std::clamp(position, 0.0, static_cast<double>(size - 1));
    const auto low = static_cast<int64_t>(inside);
    const double fraction = inside - static_cast<double>(low);
    return RoiSample{{low, std::min(low + 1, size - 1)}, {1 - fraction, fraction}};
  }

  int64_t size;
  double start;
  double bin_width;
  int64_t samples;  // In each bin; there may be none.
};

struct RoiAlignSettings {
  // Along one axis of one bin. A region that needs more is far larger than any image.
  static constexpr int64_t kMaxSamples = 1 << 14;

  // Refuses unknown modes.
  explicit RoiAlignSettings(const Attributes& attributes);

  // Refuses edges that are not finite, and too many samples.
  RoiAxis axis(double from, double to, int64_t size, int64_t bins) const;

  bool takes_maximum;
  bool is_half_pixel;
  int64_t sampling_ratio;  // Unless it is positive, samples lie at most a pixel apart.
  float scale;
};

// Refuses an item outside the batch.
int64_t roi_item(double item, int64_t batch);

}  // namespace npurt
