// Lets attention read keys and values in the type in which a cache stores them.
#pragma once

#include "fusion/planning.h"

namespace npurt {

// Gives an Attention the operands behind its keys and values, if the target's kernel takes those. Each must
// be a Cast to float32, or such a Cast times a scale for each key.
void read_narrow_caches(const Planning& planning, Node& attention);

}  // namespace npurt
