// Undoes the copying of each key and value head for a group of query heads, which Attention does by itself.
#pragma once

#include "fusion/rewrites/rewriter.h"

namespace npurt::rewrites {

// Changes Attention's operands, all of rank 4, where k and v are both repeated alike.
void share_repeated_heads(Rewriter& r, ValueId& q, ValueId& k, ValueId& v);

}  // namespace npurt::rewrites
