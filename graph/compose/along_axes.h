// Compositions that line one tensor up with the axes of another, whether or not its rank is known.
#pragma once

#include "graph/compose/composer.h"

namespace npurt::compose {

// The list of the axes of `x` from `first` on.
ValueId axes_from(Composer& graph, ValueId x, int64_t first);

// Reduces the axes from `first` on to size 1.
ValueId reduce_from(Composer& graph, std::string_view op, ValueId x, int64_t first);

// Shapes `vector` so that it broadcasts along `axis` of `x`.
ValueId along_axis(Composer& graph, ValueId vector, ValueId x, int64_t axis);

// Stretches `axis` to `length` by repeating each element `times` times. Both are int64 scalars.
ValueId repeat_each(Composer& graph, ValueId value, int64_t axis, ValueId times, ValueId length);

// The number of elements in the axes [start, end), as a list of one.
ValueId merged_size(Composer& graph, ValueId x, int64_t start, int64_t end = kToEnd);

// Whether the two sizes are equal whatever the inputs are.
bool same_size(const Composer& graph, ValueId a, int64_t a_axis, ValueId b, int64_t b_axis);

}  // namespace npurt::compose
