// In-place cache updates: Concats that lengthen a state, or a Loop's value, where it lies.
//
// A cache lies in memory with its growing axis outermost, so its strides never change and what a run adds is
// one dense block at its end. The graph reads and writes it through Transposes.
#pragma once

#include <vector>

#include "fusion/plan.h"
#include "fusion/segments/segment.h"

namespace npurt {

// Transpose's `perm` that makes `axis` the outermost, and the one that puts it back.
Shape axis_to_front(int axis, int rank);
Shape axis_from_front(int axis, int rank);

// Marks each Concat that makes a cache's output of its input and one more part. On a device, entries must
// fill whole multiples of `alignment` bytes, since the part is a buffer of its own.
void mark_cache_updates(const LinearGraph& linear, Segment& segment, int64_t alignment, ShapeEnv& env);
// The same for a value that a Loop carries, and lengthens along its first axis.
void mark_carried_updates(const LinearGraph& linear, Segment& segment);
bool is_cache_update(const Node& node);

// Whoever runs the plan gives the output memory that starts with the input's elements, and points the
// buffer `part` just behind them. No step depends on how far that is.
struct CacheUpdate {
  size_t input;
  size_t output;
  ValueId part;
};
std::vector<CacheUpdate> cache_updates_of(const Plan& plan);

}  // namespace npurt
