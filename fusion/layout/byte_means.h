// Gives the global average of a dequantized image to a kernel that sums the bytes of its blocks.
#pragma once

#include "graph/op_def.h"

namespace npurt {

// Only plans hold it. It is the mean of (x - `zero_point`) * `scale` over each channel's pixels, and keeps
// their axes. It has a name by which a trimmed build keeps its kernel.
extern const OpDef kByteMeanOp;

struct Planning;
// After assign_roles().
void find_byte_means(Planning& planning);

}  // namespace npurt
