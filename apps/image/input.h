// PNG and JPEG files as model inputs.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>

#include "convert/image_ports.h"

namespace npurt {

struct ImageOptions {
  bool operator==(const ImageOptions&) const = default;

  // A height and a width; or the length of the shorter side, and then the centre is cut to the port's sizes.
  std::optional<Shape> resize;
  PixelLevels levels;
};

void check_image_options(const ImageOptions& options);

// One upright image, grey, RGB or RGBA and with its channels first or last as `port` declares. A uint8 runs
// from 0 to 255.
Tensor image_input(std::span<const std::byte> bytes, const std::string& path, const Port& port,
                   const ImageOptions& options);

}  // namespace npurt
