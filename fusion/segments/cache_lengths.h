// Makes the length of a KV cache a run-time tensor, with an element for each batch item.
//
// The plan of a decoder then runs on a past of the caches' capacity, so its sizes do not change from token to
// token, and sequences of different lengths share a run. The tensor gives each item's padding: the capacity
// less its length. An item's entries lie at the start of a cache, where an append adds to them and Attention
// finds them. In any other value, such as a mask, they are the last, as the model's arithmetic puts them
// there.
#pragma once

#include <optional>
#include <vector>

#include "fusion/segments/segment.h"

namespace npurt {

struct CacheLengths {
  std::vector<int> padded_symbols;  // They grow with the past, whose own length is the first.
  std::vector<size_t> masks;        // The other inputs that do. Their elements must all be equal.
  // Whether its kernels touch no entry beyond an item's length, so that a cache's memory may end there.
  bool skips_padding = false;
};

// For a whole model, after mark_cache_updates(). Both add the tensor as the last input, and need
// padding_effects.h to show that the padding changes no result.
//
// With slots, the items' lengths differ, and a model for which that cannot be shown is refused.
CacheLengths take_slot_lengths(const LinearGraph& linear, Segment& segment, ShapeEnv& env);
// Without them it is empty then, and for a run of several tokens; the segment keeps its exact sizes.
std::optional<CacheLengths> take_common_length(const LinearGraph& linear, Segment& segment, ShapeEnv& env);

struct Plan;
bool skips_padding(const Plan& plan);

}  // namespace npurt
