// Pad's coordinate mapping along one axis.
#pragma once

#include <string_view>

#include "graph/ops/nn/grid_offsets.h"

namespace npurt {

// For each output position, the input position that it shows, or kOutside for the fill value. Negative
// pads crop first, and the other modes then extend what is left.
std::vector<int64_t> pad_sources(int64_t size, int64_t before, int64_t after, std::string_view mode);

}  // namespace npurt
