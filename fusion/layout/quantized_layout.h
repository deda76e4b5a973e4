// The layout of quantized weights, which the CPU and the GPU both read as a file holds it.
#pragma once

#include "fusion/target.h"

namespace npurt {

// A WeightLayoutRule. The weight, its scales and its zero points have a panel [depth][16] for every 16
// columns. Where elements are integers or smaller than a byte, a column has four bytes of consecutive depths
// at a time. Blocks are in panels as they are.
std::optional<WeightLayout> quantized_panels(const Node& node, size_t input, DType dtype, int rank);

}  // namespace npurt
