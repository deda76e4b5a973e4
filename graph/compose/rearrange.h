// Compositions that only move elements, or pick them by their positions.
#pragma once

#include "graph/compose/composer.h"

namespace npurt::compose {

// The permutation that moves the last axis to the second place, and its inverse.
Shape channels_first_order(int rank);
Shape channels_last_order(int rank);

// Of an NCHW image. With `depth_first`, a channel's index runs fastest over the depth and slowest over the
// block's rows; otherwise the depth is slowest.
ValueId depth_to_space(Composer& graph, ValueId x, int64_t block, bool depth_first);
ValueId space_to_depth(Composer& graph, ValueId x, int64_t block, bool depth_first);

// Turns a vector into a tensor that broadcasts along that axis of x.
ValueId lined_up(Composer& graph, ValueId vector, ValueId x, int64_t axis);
// Each element's index along the axis, lined up with x.
ValueId positions(Composer& graph, ValueId x, int64_t axis);

// Reverses the first `lengths` [batch] elements along `time_axis`.
ValueId reverse_sequences(Composer& graph, ValueId x, ValueId lengths, int64_t time_axis, int64_t batch_axis);

}  // namespace npurt::compose
