// Rotary as views and elementwise ops, for a target that has no kernel for it.
#pragma once

#include "fusion/planning.h"

namespace npurt {

// Appends nodes that make the node's output. Its dtype is one that bytecode computes on.
// False for a dtype that bytecode cannot compute in.
bool decompose_rotary(Planning& planning, const Node& node);

}  // namespace npurt
