// A sampling kernel's thread finds its taps once, and applies them to kLanes channels.
#pragma once

#include "backends/cuda/gpu/elements.h"

namespace npurt::cuda {

struct ChannelAccess {
  simt::Type type = simt::Type::kWord;
  simt::Spread spread = simt::Spread::kStrided;
  Long stride = 0;
};

// Of the input x and the result y.
struct Channels {
  Long count = 1;
  Long groups = 1;  // Of kLanes.
  ChannelAccess x, y;
};

inline constexpr int kGridAxes = 3;

// Fewer axes are filled up at the front.
struct SampledImages {
  struct Axis {
    Long input = 1, output = 1, x_stride = 0, y_stride = 0;
  };
  Axis batch;
  Axis axes[kGridAxes];
  Channels channels;
};

// One thread's channels.
class ChannelGroup {
 public:
  NPURT_SIMT ChannelGroup(const Channels& channels, Long group)
      : channels_(channels),
        first_(group * simt::kLanes),
        count_(static_cast<int>(channels.count - first_ < simt::kLanes ? channels.count - first_
                                                                       : simt::kLanes)) {}

  // The offsets are those of channel 0.
  NPURT_SIMT simt::Lanes load(const char* x, Long offset) const {
    const ChannelAccess& access = channels_.x;
    return simt::load_lanes(access.type, access.spread,
                            x + (offset + first_ * access.stride) * simt::bytes_of(access.type),
                            access.stride, count_);
  }

  NPURT_SIMT void store(char* y, Long offset, const simt::Lanes& lanes) const {
    const ChannelAccess& access = channels_.y;
    simt::store_lanes(access.type, access.spread,
                      y + (offset + first_ * access.stride) * simt::bytes_of(access.type), access.stride,
                      count_, lanes);
  }

 private:
  const Channels& channels_;
  Long first_;
  int count_;
};

NPURT_SIMT void add_weighted(simt::Lanes& sums, float weight, const simt::Lanes& terms) {
  NPURT_UNROLL for (int lane = 0; lane < simt::kLanes; ++lane) sums.words[lane] =
      simt::as_word(fmaf(weight, simt::as_float(terms.words[lane]), simt::as_float(sums.words[lane])));
}

}  // namespace npurt::cuda
