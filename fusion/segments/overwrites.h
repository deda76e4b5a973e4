// Scatters that update a Loop's value where it lies.
//
// A plan is right whether or not a scatter's output shares its input's memory, as the kernel copies only
// where the two differ. So the planner tries to put all other readers first, and the finished steps tell
// whether the memory may be shared.
#pragma once

#include <vector>

#include "fusion/planning.h"
#include "fusion/segments/cache_updates.h"

namespace npurt {

// Marks the scatters into carried values that nothing reads after the segment.
void mark_overwrites(const LinearGraph& linear, Segment& segment);
bool is_overwrite(const Node& node);

// Moves the other readers of what a marked node overwrites before it. One that also needs that node's result
// gets an earlier copy of the part that it reads. It runs between assign_roles() and resolve_views().
void read_before_overwrites(Planning& planning);

// Adds each chain of marked nodes from an input to an output that may all share one block, on one side.
void add_overwrites(const Plan& plan, std::vector<CacheUpdate>& updates);

}  // namespace npurt
