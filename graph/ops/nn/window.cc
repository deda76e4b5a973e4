#include "graph/ops/nn/window.h"

#include "base/stop_signal.h"
#include "graph/ops/nn/grid_offsets.h"

namespace npurt {

Window WindowDims::evaluate(std::span<const int64_t> symbols) const {
  const auto numbers = [&](const Dims& dims) { return npurt::evaluate(dims, symbols); };
  return {numbers(kernel), numbers(strides), numbers(dilations), numbers(pads_begin), numbers(pads_end)};
}

std::vector<int64_t> tap_offsets(const Window& window, const Shape& image, const Shape& positions,
                                 int64_t tap) {
  poll_stop();  // A pool may have billions of taps, even on a small image.
  const Shape tap_strides = dense_strides(window.kernel);
  std::vector<int64_t> offsets{0};
  for (size_t axis = 0; axis < image.size(); ++axis) {
    const int64_t first =
        tap / tap_strides[axis] % window.kernel[axis] * window.dilations[axis] - window.pads_begin[axis];
    std::vector<int64_t> coordinates(positions[axis]);
    for (int64_t i = 0; i < positions[axis]; ++i) coordinates[i] = first + i * window.strides[axis];
    offsets = extend_offsets(offsets, image[axis], coordinates);
  }
  return offsets;
}

}  // namespace npurt
