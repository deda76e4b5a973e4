// Depthwise convolutions whose tiles and slabs of channels end at every kind of edge.
#include <doctest/doctest.h>

#include "device/device_case.h"

namespace npurt {
namespace {

void check_depthwise(const Shape& image, const Shape& window, const Shape& strides, const Shape& pads) {
  INFO(shape_text(image), " by ", shape_text(window), " at ", shape_text(strides));
  DeviceCase c;
  const ValueId x = c.input(image);
  c.poison(x);
  Shape filters{image[1], 1};
  filters.insert(filters.end(), window.begin(), window.end());
  const ValueId y = c.op("Conv", {x, c.scaled_weights(filters, element_count(window)), c.weights({image[1]})},
                         {{"group", image[1]}, {"strides", strides}, {"pads", pads}});
  c.set_outputs({strides[0] == 1 ? y : c.relu(y)});
  c.check_in(Precision::kF32, 1e-5);
  c.check_in(Precision::kF16, 5e-3);
  c.check_in(Precision::kBF16, 4e-2);
}

TEST_CASE("depthwise windows of 3, 5 and 7 at strides of 1 and 2") {
  for (const int64_t side : {3, 5, 7}) {
    for (const int64_t stride : {1, 2})
      check_depthwise({1, 40, 9 * stride, 10 * stride - 1}, {side, side}, {stride, stride},
                      Shape(4, side / 2));
  }
}

TEST_CASE("depthwise windows that are not square, with uneven padding") {
  check_depthwise({3, 8, 7, 7}, {7, 7}, {1, 1}, {3, 3, 3, 3});
  check_depthwise({2, 16, 5, 37}, {2, 5}, {2, 1}, {0, 6, 1, 0});
  check_depthwise({1, 8, 11, 6}, {6, 3}, {1, 2}, {7, 0, 0, 1});
  check_depthwise({2, 8, 150}, {7}, {1}, {6, 0});
  if (is_real_device()) check_depthwise({8, 96, 56, 56}, {7, 7}, {1, 1}, {3, 3, 3, 3});
}

}  // namespace
}  // namespace npurt
