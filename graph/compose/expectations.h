// Checks that make an invalid use of an op an error, where the core ops that it becomes would broadcast, wrap
// or clamp. Each fails at conversion if it can, adds nothing where it surely holds, and is otherwise left to
// the run. A check lives in the value that it returns, so the caller has to go on with that.
#pragma once

#include "graph/compose/composer.h"

namespace npurt::compose {

// Lists of sizes, which count as joined.
using SizeLists = std::vector<ValueId>;

// As an expected size.
ValueId any_size(Composer& graph);

// `carrier`, provided that the list `actual` is as expected. `role` says in the message what it lists.
ValueId expect_sizes(Composer& graph, ValueId carrier, std::string_view role, ValueId actual,
                     SizeLists expected);
// `carrier`, provided that `operand` has the expected shape, or is kNoValue.
ValueId expect_shape(Composer& graph, ValueId carrier, std::string_view role, ValueId operand,
                     SizeLists expected);
// The same, but the operand may also be smaller as far as broadcasting allows.
ValueId expect_broadcast(Composer& graph, ValueId carrier, std::string_view role, ValueId operand,
                         SizeLists expected);
// The operand, provided that it has this many axes.
ValueId expect_rank(Composer& graph, ValueId operand, std::string_view role, int rank);

// The rows of `table` at `indices`, of which a negative one is out of range. The check costs nothing.
ValueId look_up(Composer& graph, ValueId table, ValueId indices);
// The numbers as int64, provided that all are from 0 to the scalar `limit`. They are looked up in the list of
// such numbers, which every device can do.
ValueId expect_up_to(Composer& graph, ValueId numbers, ValueId limit);
// The numbers, provided that none is negative. The check is a step of each run, on the host.
ValueId expect_not_negative(Composer& graph, ValueId numbers, std::string_view role);

}  // namespace npurt::compose
