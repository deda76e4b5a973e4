// Replaces nodes by views, joins and elementwise ops, which fuse with their neighbours.
#pragma once

#include "fusion/planning.h"

namespace npurt {

// Each returns whether it has appended nodes that compute the node's output.

// Where the node only moves data in a way that strides can express. That is better than any kernel.
bool decompose_into_views(Planning& planning, const Node& node);
// Where the node is arithmetic that bytecode can do in several steps, for a target with no kernel for it.
bool decompose_into_bytecode(Planning& planning, const Node& node);

}  // namespace npurt
