// PNG and JPEG files as model inputs.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace npurt {

struct ImageOptions {
  bool operator==(const ImageOptions&) const = default;

  // A height and a width; or the length of the shorter side, and then the centre is cut to the port's sizes.
  std::optional<Shape> resize;
  bool bgr = false;
  // A float is (level * pixel_max - mean) / deviation, for a level from 0 to 1. The lists have one number, or
  // one for each channel in the port's order. Left out, these are 1, 0 and 1.
  std::optional<double> pixel_max;
  std::vector<double> mean;
  std::vector<double> deviation;
};

void check_image_options(const ImageOptions& options);

// One upright image, grey, RGB or RGBA and with its channels first or last as `port` declares. A uint8 runs
// from 0 to 255.
Tensor image_input(std::span<const std::byte> bytes, const std::string& path, const Port& port,
                   const ImageOptions& options);

}  // namespace npurt
