// A sequence whose length is known only at run time, held in two tensors so that core ops can work on it and
// loops can carry it. Its elements have one rank.
#pragma once

#include "importers/onnx/composer.h"
#include "importers/onnx/scope.h"

namespace npurt::onnx {

struct PackedSequence {
  ValueId data;   // The elements, flattened, one after another.
  ValueId sizes;  // int64 [length, rank]. Without elements, the rank may be given as 0.

  Operand operand() const { return {Operand::Kind::kPackedSequence, {data, sizes}}; }
};

// Takes a sequence of either kind.
PackedSequence pack(Composer& graph, const Operand& sequence);
// Lets inference know the elements' rank.
PackedSequence with_rank(Composer& graph, PackedSequence sequence, int64_t rank);

PackedSequence append(Composer& graph, PackedSequence sequence, ValueId element);
// `position` is an integer of one element, and may be negative.
ValueId element_at(Composer& graph, PackedSequence sequence, ValueId position);

// Cuts `x` into parts of the int64 `lengths`. Without `keeps_axis` they are all 1, and the axis is dropped.
PackedSequence split(Composer& graph, ValueId x, int64_t axis, ValueId lengths, bool keeps_axis);
// Concatenates the elements along one of their axes, or stacks them along a new one.
ValueId join(Composer& graph, PackedSequence sequence, int64_t axis, bool is_new_axis);

}  // namespace npurt::onnx
