// Makes a model's input take a camera's frames: uint8 pixels as NHWC.
#pragma once

#include <string>
#include <vector>

#include "convert/image_ports.h"

namespace npurt {

struct PixelInput {
  size_t index;  // Among the model's inputs.
  Graph prefix;  // From the pixels to what the model took. Its input is the new port.
};

// `graph` is as imported, or as a .fb file holds it. Refuses an input that is no image, or does not suit
// `levels`.
PixelInput plan_pixel_input(const Graph& graph, const std::string& name, const PixelLevels& levels);

// What the model takes for those pixels.
Tensor run_prefix(const PixelInput& input, const Tensor& pixels);

// `graph` may have been rewritten and quantized since.
void add_pixel_input(Graph& graph, const PixelInput& input);

}  // namespace npurt
