// The sliding window of convolutions and pools, which is their parameters.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "graph/parameters.h"

namespace npurt {

// Each member has one entry for each spatial axis. The pads are the declared or automatic ones: a
// ceil_mode window may reach beyond them, and ConvTranspose's may be negative.
struct Window {
  Shape kernel, strides, dilations, pads_begin, pads_end;
};

// A Window whose numbers may depend on open sizes.
struct WindowDims {
  Dims kernel, strides, dilations, pads_begin, pads_end;

  // How much of the image the dilated kernel spans.
  Dim extent(size_t axis) const { return (kernel[axis] - 1) * dilations[axis] + 1; }
  Window evaluate(std::span<const int64_t> symbols) const;

  Dims sizes() const { return join_dims({kernel, strides, dilations, pads_begin, pads_end}); }
  bool operator==(const WindowDims&) const = default;
};

inline Window read_window(const Parameters& parameters, std::span<const int64_t> symbols) {
  return parameters.as<WindowDims>().evaluate(symbols);
}

// The sizes after the batch and the channels.
inline Shape spatial_sizes(const Shape& sizes) { return {sizes.begin() + 2, sizes.end()}; }

// For each of the window's `positions`, row-major, the offset in `image` that the kernel's element
// `tap` lies on, or kOutside. A transposed convolution's positions are its input's.
std::vector<int64_t> tap_offsets(const Window& window, const Shape& image, const Shape& positions,
                                 int64_t tap);

}  // namespace npurt
