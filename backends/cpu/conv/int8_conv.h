// What the convolutions of 8-bit images share.
#pragma once

#include <optional>

#include "backends/cpu/kernels.h"

namespace npurt::cpu {

// A step is four channels of 16 filters, and the steps run over the taps within those channels.
std::optional<WeightLayout> int8_filter_layout(const Node& node, size_t input, DType dtype, int rank);

}  // namespace npurt::cpu
