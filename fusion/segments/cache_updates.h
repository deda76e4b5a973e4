// In-place cache updates: Concats that lengthen a state, or a Loop's value, where it lies.
//
// A cache lies in memory with its growing axis outermost, so its strides never change and what a run adds is
// one dense block at its end. The graph reads and writes it through Transposes.
#pragma once

#include <span>
#include <vector>

#include "fusion/plan.h"
#include "fusion/segments/segment.h"

namespace npurt {

// Transpose's `perm` that makes `axis` the outermost, and the one that puts it back.
Shape axis_to_front(int axis, int rank);
Shape axis_from_front(int axis, int rank);

// Marks each Concat that makes a cache's output, or a carried value, of an input and further parts. What it
// adds is a buffer of its own, which on a device must start at a multiple of `alignment` bytes. Where entries
// do not fill those, they are written by a step that knows the length.
void mark_cache_updates(const LinearGraph& linear, Segment& segment, int64_t alignment, ShapeEnv& env);
bool is_cache_update(const Node& node);
bool appends_own_buffer(const Node& update);

// Whoever runs the plan gives the output memory that starts with the input's elements, points all `buffers`
// at it, and points `part` just behind those elements. No step that writes `part` depends on how far that is.
struct CacheUpdate {
  size_t input;
  size_t output;
  std::vector<ValueId> buffers;  // Those of the two ports, and of any steps between.
  ValueId part = kNoValue;       // Some have none.
  bool overwrites = false;       // It changes the input's elements; see overwrites.h.
};
std::vector<CacheUpdate> cache_updates_of(const Plan& plan);
// Makes those updates plain Concats again, in the graph that was marked. Returns whether there were any.
bool unmark_cache_updates(Graph& graph, std::span<const CacheUpdate> updates);

}  // namespace npurt
