// Finds the values that a Loop can carry on in the same memory, and the order in which their axes are stored.
#pragma once

#include "base/function_ref.h"
#include "fusion/segments/linear_graph.h"

namespace npurt {

// Sets `is_carried` and `cache_axis` for the variables of a body, and `cache_axis` for the operands of the
// Loops in any graph. Their bodies must have been traced; `body_at` gives that of an instruction.
//
// A value that each iteration lengthens or updates along one axis is stored as a cache is, with that axis
// outermost. It is transposed once on its way into the Loop, and once on its way out.
void trace_carried_values(LinearGraph& linear, FunctionRef<const LinearGraph&(int position)> body_at);

}  // namespace npurt
