// Quantize and Dequantize as elementwise nodes, whose scales and zero points broadcast through views.
#pragma once

#include "fusion/planning.h"

namespace npurt {

// Each returns whether it has appended nodes that compute the node's output.
bool decompose_quantize(Planning& planning, const Node& node);
bool decompose_dequantize(Planning& planning, const Node& node);

}  // namespace npurt
