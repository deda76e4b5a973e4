// Lets sequences of different lengths share a run of a decoder that was exported for one length.
//
// Each batch item of the caches is then a slot. The graph sees a past of the slots' whole capacity, in which
// a sequence's entries come last, so its sizes never change. A run-time tensor tells each Attention the first
// key of each slot, and it reads none of the padding before that.
#pragma once

#include "fusion/segments/segment.h"

namespace npurt {

// Gives that tensor to each Attention that reads a cache. Refuses a segment unless padding_effects.h shows
// that its results are those of each sequence alone.
void hide_slot_padding(const LinearGraph& linear, Segment& segment, const InputPattern& first_keys,
                       const ShapeEnv& env);

}  // namespace npurt
