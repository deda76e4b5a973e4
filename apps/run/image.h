// PNG and JPEG files as model inputs.
#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "graph/graph.h"

namespace npurt {

bool is_image(std::span<const std::byte> bytes);

// One image, RGB or grey and with its channels first or last as `port` declares. Floats run from 0 to 1,
// uint8 from 0 to 255. Alpha is dropped, and nothing is resized.
Tensor decode_image(std::span<const std::byte> bytes, const std::string& path, const Port& port);

}  // namespace npurt
