// Keeps joins, splits and shuffles of channels on blocked images, where they do not leave the blocks whole.
#pragma once

#include "graph/op_def.h"

namespace npurt {

// Only plans hold it. Channel c of its result is channel `channels[c]` of its input `inputs[c]`. All its
// inputs are blocked. It has a name by which a trimmed build keeps its kernel.
extern const OpDef kPickChannelsOp;

struct Planning;
// After assign_roles(). Where a join of images begins with all the parts of an earlier one, as in a DenseNet,
// it takes that one's result in their place. Likewise it takes a tensor in place of all its slices. No part
// is then written twice.
void merge_join_parts(Planning& planning);
// After that. Gives each chain of such moves between kernels on blocks to the target's kernel for the op
// above, if it has one.
void find_channel_moves(Planning& planning);

}  // namespace npurt
