// Joins ops into those that a device runs in one launch, where it has the kernel. A decoder's token is a few
// hundred small ops, and each launch costs more than most of them take.
#pragma once

#include "fusion/planning.h"

namespace npurt {

// Before roles are assigned. It makes kLinearOp of products by weights, and lets kAppendOp convert and turn
// its entries. The nodes that it leaves unused are dropped with the others.
void fuse_device_patterns(Planning& planning);

}  // namespace npurt
