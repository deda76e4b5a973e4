// Keeps the group and instance norms between convolutions on blocked images. Both are composed from
// LayerNorm, whose rows would run across the blocks' lanes.
#pragma once

#include "graph/op_def.h"

namespace npurt {

// Only plans hold it. It normalizes each of the `groups` of an image's channels, with an `epsilon`. It has
// the name of the op that it replaces, by which a trimmed build keeps its kernel.
extern const OpDef kGroupNormOp;

struct Planning;
// After assign_roles(). Gives such norms to the target's kernel for that op, if it has one.
void find_image_norms(Planning& planning);

}  // namespace npurt
