// A ConvTranspose whose windows tile its result is a pointwise convolution with a filter for each tap, and a
// DepthToSpace. With very few channels that fills the lanes, and the large result is never blocked.
#pragma once

#include "base/function_ref.h"
#include "fusion/planning.h"

namespace npurt {

// Returns whether the node is such a one. It then gives the convolution to `place`, and appends the views.
bool decompose_into_pixels(Planning& planning, const Node& node, FunctionRef<void(Node)> place);

}  // namespace npurt
