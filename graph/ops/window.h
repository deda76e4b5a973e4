// The sliding window of convolutions and pools, as their rules leave it in Node::resolved.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "formats/shape.h"

namespace npurt {

// Each member has one entry for each spatial axis. The pads are the declared or automatic ones: a
// ceil_mode window may reach beyond them, and ConvTranspose's may be negative.
struct Window {
  Shape kernel, strides, dilations, pads_begin, pads_end;
};

Window read_window(std::span<const int64_t> resolved);

// The sizes after the batch and the channels.
inline Shape spatial_sizes(const Shape& sizes) { return {sizes.begin() + 2, sizes.end()}; }

// For each of the window's `positions`, row-major, the offset in `image` that the kernel's element
// `tap` lies on, or kOutside. A transposed convolution's positions are its input's.
std::vector<int64_t> tap_offsets(const Window& window, const Shape& image, const Shape& positions,
                                 int64_t tap);

}  // namespace npurt
