// A sequence whose length is known only at run time, held in tensors so that core ops can work on it and
// loops can carry it. Its elements have one rank.
#pragma once

#include "importers/onnx/composer.h"
#include "importers/onnx/scope.h"

namespace npurt::onnx {

struct PackedSequence {
  ValueId data;   // The elements, flattened, one after another.
  ValueId sizes;  // int64 [length, rank]. Without elements, the rank may be given as 0.
  // Both or neither. They follow from the sizes, which a Loop that appends would add up again in each trip.
  ValueId starts = kNoValue;  // int64 [length]: where each element begins in `data`.
  ValueId end = kNoValue;     // int64 [1]. Read off the size of `data`, it would make each trip bind anew.

  Operand operand() const;
};

// Takes a sequence of either kind.
PackedSequence pack(Composer& graph, const Operand& sequence);
bool has_starts(const Operand& operand);
// Lets element_at() find an element in constant time, also after append().
PackedSequence with_starts(Composer& graph, PackedSequence sequence);
// Lets inference know the elements' rank.
PackedSequence with_rank(Composer& graph, PackedSequence sequence, int64_t rank);

PackedSequence append(Composer& graph, PackedSequence sequence, ValueId element);
// `position` is an integer of one element, and may be negative.
ValueId element_at(Composer& graph, PackedSequence sequence, ValueId position);
// These two copy the elements.
PackedSequence insert(Composer& graph, PackedSequence sequence, ValueId element, ValueId position);
PackedSequence erase(Composer& graph, PackedSequence sequence, ValueId position);

// Cuts `x` into parts of the int64 `lengths`. Without `keeps_axis` they are all 1, and the axis is dropped.
PackedSequence split(Composer& graph, ValueId x, int64_t axis, ValueId lengths, bool keeps_axis);
// Concatenates the elements along one of their axes, or stacks them along a new one.
ValueId join(Composer& graph, PackedSequence sequence, int64_t axis, bool is_new_axis);

}  // namespace npurt::onnx
