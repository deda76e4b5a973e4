// Adds the core ops If and Loop to a draft, with subgraphs that capture what they use of it.
#pragma once

#include <span>
#include <vector>

#include "base/function_ref.h"
#include "importers/draft.h"

namespace npurt {

using Values = std::vector<ValueId>;

Values joined(Values first, std::span<const ValueId> second);

struct BranchResults {
  Draft& draft;
  Values results;
};

// `cond` is a scalar. It finishes both branches' drafts, which lie inside `outer`.
Values add_if(Draft& outer, ValueId cond, const BranchResults& taken, const BranchResults& other);

// Takes (iteration, cond, carried...) and gives (cond, carried..., scan outputs...).
using LoopBody = FunctionRef<Values(Draft&, const Values&)>;

// The body is first lowered for the carried values' initial shapes, and again for vaguer ones until it
// keeps them.
Values add_loop(Draft& outer, ValueId trips, ValueId cond, const Values& initial, LoopBody lower);

}  // namespace npurt
